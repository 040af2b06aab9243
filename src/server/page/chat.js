// The chat page. Text enters the document only as text nodes, never as markup.
'use strict';

const byId = (id) => document.getElementById(id);
const chat = byId('chat');
const settings = byId('settings');
const message = byId('message');

/** @type {Turn[]} Those that were answered. */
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

// One answer on the page.
class Answer {
    constructor() {
        this.text = '';
        this.undrawn = '';
        this.thoughts = make('div');
        this.fold =
            make('details', {hidden: true}, make('summary', {}, 'Reasoning'), this.thoughts);
        this.body = make('div', {className: 'content'});
        this.markdown = new Markdown(this.body);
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
        this.undrawn += delta?.content ?? '';
        if (finish_reason === 'length') this.note = 'cut at the limit';
        if (event.usage?.completion_tokens > (this.last?.tokens ?? 0)) {
            this.last = {tokens: event.usage.completion_tokens, ms: performance.now()};
            this.first ??= this.last;
        }
    }

    show(isLast) {
        const follows = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
        this.markdown.write(this.undrawn, isLast);
        this.undrawn = '';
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

// A question and its answer, with their buttons.
class Turn {
    constructor(text, images) {
        this.text = text;
        this.images = images;
        this.answer = new Answer();
        this.bubble = make('article', {className: 'user'}, ...makePictures(images), text);
        this.editButton = makeButton('Edit', () => this.edit());
        const again = makeButton('Regenerate', () => this.askAgain(text));
        again.className = 'again';
        this.element = make(
            'section', {}, this.bubble,
            make('div', {className: 'actions own'}, makeCopyButton(() => text), this.editButton),
            this.answer.element,
            make('div', {className: 'actions'}, makeCopyButton(() => this.answer.text), again));
    }

    describeQuestion() {
        const parts = this.images.map(({url}) => ({type: 'image_url', image_url: {url}}));
        if (this.text) parts.push({type: 'text', text: this.text});
        return {role: 'user', content: this.images.length ? parts : this.text};
    }

    askAgain(text) {
        if (!canAsk(text, this.images)) return;
        message.focus();
        ask(new Turn(text, this.images), turns.indexOf(this));
    }

    edit() {
        const field = make('textarea', {value: this.text, rows: 3, ariaLabel: 'Edited message'});
        const cancel = () => {
            editor.replaceWith(this.bubble);
            this.editButton.focus();
        };
        const resend = () => this.askAgain(field.value);
        const buttons = make('div', {}, makeButton('Cancel', cancel), makeButton('Send', resend));
        const editor =
            make('div', {className: 'editor'}, ...makePictures(this.images), field, buttons);
        onEnter(field, resend);
        editor.onkeydown = ({key}) => {
            if (key === 'Escape') cancel();
        };
        this.bubble.replaceWith(editor);
        field.focus();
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

function describeRequest(turn) {
    const {system, ...sampling} = Object.fromEntries(new FormData(settings));
    const earlier = turns.flatMap(
        (past) => [past.describeQuestion(), {role: 'assistant', content: past.answer.text}]);
    const first = system.trim() ? [{role: 'system', content: system}] : [];
    const request = {
        messages: [...first, ...earlier, turn.describeQuestion()],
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

function makePictures(images) {
    return images.length ? [make('div', {className: 'images'}, ...images.map(makeImage))] : [];
}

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
        if (type === 'paste' && data.types.includes('text/html') && data.getData('text/plain'))
            return;
        event.preventDefault();
        act?.(data.files);
    });
}

/**
 * Asks in place of the turns from `place` on, which come back if no answer does.
 * @return {Promise<boolean>} Whether the question was left without an answer.
 */
async function ask(turn, place) {
    const history = turns;  // New chat may replace it meanwhile
    const replaced = history.splice(place);
    const {answer} = turn;
    for (const {element} of replaced) element.remove();
    chat.append(turn.element);
    chat.scrollTop = chat.scrollHeight;
    byId('error').textContent = '';
    setRunning(new AbortController());
    try {
        await stream(describeRequest(turn), running.signal, answer);
    } catch (error) {
        answer.note = running.signal.aborted ? 'stopped' : 'failed';
        if (!running.signal.aborted) showError(error);
    }
    cancelAnimationFrame(answer.frame);
    answer.show(true);
    setRunning(null);
    byId('announcement').textContent = answer.text;
    if (answer.last) {
        history.push(turn);
    } else {
        history.push(...replaced);
        turn.element.replaceWith(...replaced.map(({element}) => element));
    }
    return !answer.last && history === turns;
}

function canAsk(text, images) {
    if (running || !(text.trim() || images.length)) return false;
    if (!settings.checkValidity()) showSettings(true);
    return settings.reportValidity();
}

async function send() {
    const text = message.value, images = attached;
    if (!canAsk(text, images)) return;
    setMessage('');
    setAttached([]);
    const isUnanswered = await ask(new Turn(text, images), turns.length);
    if (isUnanswered) {  // so it goes back to be sent again
        setMessage([text, message.value].filter(Boolean).join('\n'));
        setAttached([...images, ...attached]);
    }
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

function onEnter(field, act) {
    field.onkeydown = (event) => {
        if (event.key === 'Enter' && !event.shiftKey && !event.isComposing) {
            event.preventDefault();
            act();
        }
    };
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
onEnter(message, send);
document.onkeydown = (event) => {
    if (event.key === 'Escape') running?.abort();
};
settings.oninput = ({target}) => remember(target.name, target.value);

for (const field of settings.elements) field.value = recall(field.name);
byId('key').value = recall('key');
connect();
