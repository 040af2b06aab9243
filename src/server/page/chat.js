// The chat page. Text enters the document only as text nodes, never as markup.
'use strict';

const byId = (id) => document.getElementById(id);
const chat = byId('chat');
const settings = byId('settings');
const message = byId('message');

let turns = [];
/** @type {{name: string, url: string}[]} The images for the next message. */
let attached = [];
/** @type {?AbortController} */
let running = null;

// Kept for this tab only. A browser that forbids storage throws.
function remember(name, value) {
    try {
        sessionStorage.setItem(name, value);
    } catch {
    }
}

function recall(name) {
    try {
        return sessionStorage.getItem(name) ?? '';
    } catch {
        return '';
    }
}

function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
}

/**
 * Splits text at its code fences. One that is still open runs to the end.
 * @param {string} text
 * @return {{language: ?string, lines: string[]}[]} Prose has no language.
 */
function splitBlocks(text) {
    const blocks = [{language: null, lines: []}];
    let opening = null;
    for (const line of text.split('\n')) {
        const [, indent, fence, label] = /^( *)(`{3,}|~{3,})([^`]*)$/.exec(line) ?? [];
        if (fence && !opening) {
            opening = {fence, indent: new RegExp(`^ {0,${indent.length}}`)};
            blocks.push({language: label.trim(), lines: []});
        } else if (fence && fence.startsWith(opening.fence) && !label.trim()) {
            opening = null;
            blocks.push({language: null, lines: []});
        } else {
            blocks.at(-1).lines.push(opening ? line.replace(opening.indent, '') : line);
        }
    }
    return blocks;
}

function makeProse(text) {
    const paragraph = make('p');
    text.split(/(`[^`\n]+`|\*\*[^*\s][^*\n]*\*\*)/).forEach((part, index) => {
        if (index % 2 === 0)
            paragraph.append(part);
        else if (part[0] === '`')
            paragraph.append(make('code', {}, part.slice(1, -1)));
        else
            paragraph.append(make('strong', {}, part.slice(2, -2)));
    });
    return paragraph;
}

function makeCode(language, text) {
    // The clipboard exists only on localhost and under HTTPS.
    const copy = make('button', {type: 'button', hidden: !navigator.clipboard}, 'Copy');
    copy.onclick = () =>
        navigator.clipboard.writeText(text).then(() => copy.textContent = 'Copied');
    const caption = make('figcaption', {}, language || 'code', copy);
    return make('figure', {}, caption, make('pre', {tabIndex: 0}, make('code', {}, text)));
}

// One answer on the page. Finished blocks stay as they are, so that a selection in them lasts.
class Answer {
    constructor() {
        this.text = '';
        this.shown = [];
        this.thoughts = make('div');
        this.fold =
            make('details', {hidden: true}, make('summary', {}, 'Reasoning'), this.thoughts);
        this.body = make('div', {className: 'content'});
        this.figures = make('footer', {}, 'Reading…');
        this.element =
            make('article', {className: 'assistant'}, this.fold, this.body, this.figures);
    }

    take(event) {
        const {delta, finish_reason} = event.choices[0] ?? {};
        if (delta?.reasoning) {
            this.fold.hidden = false;
            this.thoughts.append(delta.reasoning);
        }
        this.text += delta?.content ?? '';
        if (finish_reason === 'length') this.note = 'cut at the limit';
        if (event.usage?.completion_tokens > (this.last?.tokens ?? 0)) {
            this.last = {tokens: event.usage.completion_tokens, ms: performance.now()};
            this.first ??= this.last;
        }
    }

    showText() {
        const blocks = splitBlocks(this.text);
        // A line may stop being a fence as it grows.
        for (const {element} of this.shown.splice(blocks.length)) element.remove();
        blocks.forEach(({language, lines}, index) => {
            const whole = lines.join('\n');
            const text = language === null ? whole.replace(/^\n+/, '').trimEnd() : whole;
            const before = this.shown[index];
            if (before?.text === text && before.language === language) return;
            const element = language === null ? makeProse(text) : makeCode(language, text);
            if (before)
                before.element.replaceWith(element);
            else
                this.body.append(element);
            this.shown[index] = {language, text, element};
        });
    }

    show() {
        const follows = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
        this.showText();
        if (this.last) {
            const seconds = (this.last.ms - this.first.ms) / 1000;
            const rate = (this.last.tokens - this.first.tokens) / seconds;
            const speed = seconds > 0.05 && `${rate.toFixed(1)} tokens/s`;
            const figures = [`${this.last.tokens} tokens`, speed, this.note];
            this.figures.textContent = figures.filter(Boolean).join(' · ');
        }
        if (follows) chat.scrollTop = chat.scrollHeight;
    }
}

// Paths are relative, so that the page also works behind a proxy's prefix.
async function call(path, options = {}) {
    const key = byId('key').value.trim();
    const headers = {'Content-Type': 'application/json'};
    if (key) headers.Authorization = `Bearer ${key}`;
    const reply = await fetch(path, {...options, headers});
    if (reply.ok) return reply;
    if (reply.status === 401) {
        byId('unlock').hidden = false;
        byId('key').select();
        byId('key').focus();
        throw new Error(key ? 'The server refused this key.' : '');
    }
    const body = await reply.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered with status ${reply.status}.`);
}

function showError(error) {
    const isNetwork = error instanceof TypeError;
    byId('error').textContent = (isNetwork ? 'The server cannot be reached: ' : '') + error.message;
}

function describeRequest(question) {
    const {system, ...sampling} = Object.fromEntries(new FormData(settings));
    const request = {
        messages:
            [...(system.trim() ? [{role: 'system', content: system}] : []), ...turns, question],
        stream: true,
        stream_options: {include_usage: true, continuous_usage_stats: true},
    };
    for (const [name, value] of Object.entries(sampling))
        if (value !== '') request[name] = Number(value);
    return JSON.stringify(request);
}

async function stream(body, signal, answer) {
    const reply = await call('v1/chat/completions', {method: 'POST', body, signal});
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unread = '';;) {
        const {value, done} = await reader.read();
        if (done) throw new Error('The connection closed before the answer ended.');
        const events = (unread + value).split('\n\n');
        unread = events.pop();
        for (const lines of events.filter((event) => event.startsWith('data: '))) {
            const data = lines.slice('data: '.length);
            if (data === '[DONE]') return;
            const event = JSON.parse(data);
            if (event.error) throw new Error(event.error.message);
            answer.take(event);
        }
        // Drawing once a frame keeps up with any rate of tokens.
        answer.frame ||= requestAnimationFrame(() => {
            answer.frame = 0;
            answer.show();
        });
    }
}

function setMessage(text) {
    message.value = text;
    fitMessage();
}

function fitMessage() {
    message.style.height = 'auto';
    message.style.height = `${message.scrollHeight + 2}px`;
}

function setRunning(controller) {
    running = controller;
    byId('send').textContent = running ? 'Stop' : 'Send';
    chat.setAttribute('aria-busy', Boolean(running));
}

const makeImage = ({name, url}) => make('img', {src: url, alt: name});

function setAttached(images) {
    attached = images;
    byId('attached').hidden = !images.length;
    byId('attached').replaceChildren(...images.map((image) => {
        const button =
            make('button', {type: 'button', title: `Remove ${image.name}`}, makeImage(image));
        button.onclick = () => setAttached(attached.filter((other) => other !== image));
        return button;
    }));
}

function readImage(file) {
    return new Promise((resolve, reject) => {
        const reader = new FileReader();
        reader.onload = () => resolve({name: file.name, url: reader.result});
        reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
        if (byId('files').accept.split(',').includes(file.type))
            reader.readAsDataURL(file);
        else
            reject(new Error(`${file.name} is not a PNG, JPEG or WebP image.`));
    });
}

async function attach(files) {
    byId('error').textContent = '';
    for (const file of [...files])
        await readImage(file).then((image) => setAttached([...attached, image]), showError);
    message.focus();
}

// Takes over a paste or a drop that brings files, if the model sees.
function onFiles(type, act) {
    document.addEventListener(type, (event) => {
        const data = event.clipboardData ?? event.dataTransfer;
        if (byId('attach').hidden || !data.types.includes('Files')) return;
        // Office programs copy a picture of the text beside it.
        if (type === 'paste' && data.types.includes('text/html') && data.getData('text/plain')) return;
        event.preventDefault();
        act?.(data.files);
    });
}

function describeQuestion(text, images) {
    const parts = images.map(({url}) => ({type: 'image_url', image_url: {url}}));
    if (text) parts.push({type: 'text', text});
    return {role: 'user', content: images.length ? parts : text};
}

async function ask(text, images) {
    const question = describeQuestion(text, images);
    const history = turns;  // New chat may replace it meanwhile
    const bubble = make('article', {className: 'user'}, text);
    if (images.length) bubble.prepend(make('div', {className: 'images'}, ...images.map(makeImage)));
    const answer = new Answer();
    chat.append(bubble, answer.element);
    chat.scrollTop = chat.scrollHeight;
    byId('error').textContent = '';
    setMessage('');
    setAttached([]);
    setRunning(new AbortController());
    try {
        await stream(describeRequest(question), running.signal, answer);
    } catch (error) {
        answer.note = running.signal.aborted ? 'stopped' : 'failed';
        if (!running.signal.aborted) showError(error);
    }
    setRunning(null);
    answer.show();
    byId('announcement').textContent = answer.text;
    if (answer.last) {
        history.push(question, {role: 'assistant', content: answer.text});
    } else if (history === turns) {  // nothing came, so the question goes back to be sent again
        bubble.remove();
        answer.element.remove();
        setMessage([text, message.value].filter(Boolean).join('\n'));
        setAttached([...images, ...attached]);
    }
}

function send() {
    if (running || !(message.value.trim() || attached.length)) return;
    if (!settings.checkValidity()) showSettings(true);
    if (settings.reportValidity()) ask(message.value, attached);
}

function showSettings(shown) {
    settings.hidden = !shown;
    byId('toggle').setAttribute('aria-expanded', shown);
}

async function connect() {
    try {
        const models = await (await call('v1/models')).json();
        byId('model').textContent = models.data[0].id;
        byId('attach').hidden = !models.data[0].max_images;
        byId('error').textContent = '';
        byId('unlock').hidden = true;
        remember('key', byId('key').value);
        message.focus();
    } catch (error) {
        showError(error);
    }
}

function onSubmit(form, act) {
    form.addEventListener('submit', (event) => {
        event.preventDefault();
        act();
    });
}

onSubmit(byId('composer'), () => running ? running.abort() : send());
onSubmit(byId('unlock'), connect);
onFiles('paste', attach);
onFiles('dragover');
onFiles('drop', attach);
byId('attach').onclick = () => byId('files').click();
byId('files').onchange = ({target}) => {
    attach(target.files);
    target.value = '';  // so that the same file can be chosen again
};
byId('toggle').onclick = () => showSettings(settings.hidden);
byId('clear').onclick = () => {
    running?.abort();
    turns = [];
    chat.replaceChildren();
    byId('error').textContent = '';
    message.focus();
};
message.oninput = fitMessage;
message.onkeydown = (event) => {
    if (event.key === 'Enter' && !event.shiftKey && !event.isComposing) {
        event.preventDefault();
        send();
    }
};
document.onkeydown = (event) => {
    if (event.key === 'Escape') running?.abort();
};
settings.oninput = ({target}) => remember(target.name, target.value);

for (const field of settings.elements) field.value = recall(field.name);
byId('key').value = recall('key');
connect();
