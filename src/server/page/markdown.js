// Draws Markdown as it streams in. Text enters the document only as text nodes, never as markup.
'use strict';

const MAX_NESTING = 16;
// An unfinished line longer than this is drawn anew only once it has doubled.
const SHORT_LINE = 2000;
const SAFE_SCHEMES = ['http:', 'https:', 'mailto:'];

function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
}

const makeButton = (label, onclick) => make('button', {type: 'button', onclick}, label);

async function copy(text) {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    // That exists only on localhost and under HTTPS.
    document.oncopy = (event) => {
        event.clipboardData.setData('text/plain', text);
        event.preventDefault();
    };
    const copied = document.execCommand('copy');
    document.oncopy = null;
    if (!copied) throw new Error('The browser did not copy.');
}

function makeCopyButton(readText) {
    return makeButton('Copy', async ({target}) => {
        target.textContent = await copy(readText()).then(() => 'Copied', () => 'Not copied');
        setTimeout(() => target.textContent = 'Copy', 2000);
    });
}

// No part reads past the next opening of its own kind, so a line takes linear time.
const INLINE = new RegExp(
    [
        /\\(?<escaped>[*_`|#~])/,
        /``(?<spaced>[^`]+(?:`[^`]+)*)``/,
        /`(?<code>[^`]+)`/,
        /(?<image>!)?\[(?<label>[^[\]]*)\]\((?<target>[^\s()]+(?:\([^\s()]*\)[^\s()]*)*)\)/,
        /(?<address>\bhttps?:\/\/(?:[^\s<>()[\]"`*]|\([^\s<>()]*\))+)/,
        /\*\*(?=\S)(?<strong>\*?[^*]+(?:\*[^*]+)*\*?)(?<=\S)\*\*/,
        /(?<![\w*])\*(?=\S)(?<starred>[^*]+)(?<=\S)\*(?![\w*])/,
        /(?<!\w)_(?=\S)(?<underlined>[^_]+)(?<=\S)_(?!\w)/,
        /~~(?<struck>[^~]+)~~/,
    ].map((part) => part.source)
        .join('|'),
    'g');

/** Null unless the address is whole and of a safe scheme. */
function makeLink(address) {
    try {
        const {href, protocol} = new URL(address);
        if (!SAFE_SCHEMES.includes(protocol)) return null;
        return make('a', {href, title: href, target: '_blank', rel: 'noopener noreferrer'});
    } catch {
        return null;
    }
}

function makeBareLink(text) {
    let end = text.length;
    while ('.,:;!?\''.includes(text[end - 1])) end--;
    const link = makeLink(text.slice(0, end));
    link?.append(text.slice(0, end));
    return link ? [link, text.slice(end)] : [text];
}

// An image stays text: fetching it would tell its host what the model wrote.
function makeSpan({0: source, groups}, inLink) {
    const {escaped, spaced, code, image, label, target, address, strong, struck} = groups;
    if (escaped) return [escaped];
    if (code || spaced) return [make('code', {}, code ?? spaced.trim())];
    if (address) return inLink ? [source] : makeBareLink(address);
    if (target) {
        const link = !image && makeLink(target);
        return [link ? addInline(link, label || target, true) : source];
    }
    const tag = strong ? 'strong' : struck ? 'del' : 'em';
    return [addInline(make(tag), strong ?? struck ?? groups.starred ?? groups.underlined, inLink)];
}

function addInline(element, text, inLink = false) {
    let drawn = 0;
    for (const match of text.matchAll(INLINE)) {
        element.append(text.slice(drawn, match.index), ...makeSpan(match, inLink));
        drawn = match.index + match[0].length;
    }
    element.append(text.slice(drawn));
    return element;
}

function splitCells(row) {
    const cells = row.trim().replace(/^\||(?<!\\)\|$/g, '').split(/(?<!\\)\|/);
    return cells.map((cell) => cell.trim().replaceAll('\\|', '|'));
}

/** The columns' alignments, if `row` is the dashes under a table's head. */
function readAlignments(row) {
    const cells = row.includes('|') ? splitCells(row.replace(/^[\s>]+/, '')) : [''];
    if (!cells.every((cell) => /^:?-+:?$/.test(cell))) return null;
    return cells.map((cell) => cell.endsWith(':') ? cell[0] === ':' ? 'center' : 'right' : '');
}

function makeRow(tag, line, alignments) {
    const row = make('tr');
    splitCells(line).forEach(
        (cell, column) =>
            row.append(addInline(make(tag, {className: alignments[column] ?? ''}), cell)));
    return row;
}

const indentOf = (line) => line.search(/[^ ]|$/);

// A finished line is drawn once and stays, with any selection in it. The unfinished end is drawn as
// a draft, which the next write takes back.
class Markdown {
    constructor(root) {
        this.root = root;
        this.containers = [];  // the open quotes and list items, outermost first
        this.leaf = null;      // the open paragraph, table or code in the last of them
        this.unfinished = '';
        this.draft = null;
        this.added = [];
    }

    write(text, isLast = false) {
        this.unfinished += text;
        const endsLine = isLast || text.includes('\n');
        const drafted = this.draft?.length ?? 0;
        if (!endsLine && drafted > SHORT_LINE && this.unfinished.length < 2 * drafted) {
            this.add(this.draft.end, text);
            return;
        }
        this.takeDraftBack();
        const lines = this.unfinished.split('\n');
        // A line with a bar may be a table's head, which only the next one tells.
        const drafts = isLast ? 0 : lines.at(-2)?.includes('|') ? 2 : 1;
        const finished = lines.length - drafts;
        this.unfinished = lines.slice(finished).join('\n');
        if (!lines.at(-1)) lines.pop();
        this.addLines(lines, 0, finished);
        this.added = [];
        this.draft = {containers: [...this.containers], leaf: this.leaf};
        this.addLines(lines, finished, lines.length);
        this.draft.length = lines.slice(finished)[drafts - 1]?.length ?? 0;
        this.draft.end = this.leaf?.element ?? this.parent;
    }

    takeDraftBack() {
        if (!this.draft) return;
        for (const node of this.added) node.remove();
        ({containers: this.containers, leaf: this.leaf} = this.draft);
    }

    get parent() {
        return this.containers.at(-1)?.element ?? this.root;
    }

    add(parent, child) {
        const node = typeof child === 'string' ? new Text(child) : child;
        this.added.push(parent.appendChild(node));
        return node;
    }

    addLines(lines, start, end) {
        for (let i = start; i < Math.min(end, lines.length); i++) {
            const line = lines[i].replace(/\r$/, '');
            if (this.leaf?.fence)
                this.addCode(this.stayInContainers(line));
            else
                this.addProse(
                    line.replace(/^\t+/, (tabs) => '    '.repeat(tabs.length)), lines[i + 1] ?? '');
        }
    }

    // Gives the line without the marks of the containers that it is in, and closes the others.
    // Models indent loosely: two spaces stay in any item, and code stays wherever it began.
    stayInContainers(line) {
        for (const [depth, {indent, width}] of this.containers.entries()) {
            const spaces = indentOf(line);
            if (width && (spaces >= indent + 2 || spaces === line.length)) {
                line = line.slice(Math.min(spaces, width));
            } else if (!width && line[spaces] === '>') {
                line = line.slice(spaces + 1).replace(/^ /, '');
            } else if (!this.leaf?.fence) {
                this.containers.length = depth;
                this.leaf = null;
                break;
            }
        }
        return line;
    }

    addItem(number) {
        const tag = number ? 'ol' : 'ul';
        const last = this.parent.lastChild;
        const list = last?.localName === tag ? last : this.add(this.parent, make(tag));
        return this.add(list, make('li', number ? {value: Number(number)} : {}));
    }

    openContainers(line) {
        while (this.containers.length < MAX_NESTING && !Markdown.isRule(line)) {
            const [mark, quote, number] = /^ *(?:(>) ?|(?:[-*+]|(\d{1,9})[.)]) +)/.exec(line) ?? [];
            if (!mark) break;
            const element =
                quote ? this.add(this.parent, make('blockquote')) : this.addItem(number);
            this.containers.push({element, indent: indentOf(mark), width: quote ? 0 : mark.length});
            this.leaf = null;
            line = line.slice(mark.length);
        }
        return line;
    }

    static isRule(line) {
        return /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(' ', ''));
    }

    addProse(whole, next) {
        const line = this.openContainers(this.stayInContainers(whole));
        const text = line.trim();
        const [fence] = /^(?:`{3,}(?=[^`]*$)|~{3,})/.exec(text) ?? [];
        const [hashes] = /^#{1,6}(?= )/.exec(text) ?? [];
        const before = this.leaf;
        this.leaf = null;
        if (fence) {
            this.openCode(fence, text.slice(fence.length).trim(), indentOf(line));
        } else if (hashes) {
            const tag = `h${Math.min(hashes.length + 1, 6)}`;  // the page has the h1
            this.add(this.parent, addInline(make(tag), text.slice(hashes.length).trim()));
        } else if (Markdown.isRule(text)) {
            this.add(this.parent, make('hr'));
        } else if (before?.alignments && text.includes('|')) {
            this.addRow(before, text);
        } else if (text.includes('|') && readAlignments(next)) {
            this.openTable(text, readAlignments(next));
        } else if (text) {
            this.addToParagraph(before?.isParagraph ? before : null, line);
        }
    }

    addToParagraph(open, line) {
        this.leaf = open ?? {isParagraph: true, element: this.add(this.parent, make('p'))};
        this.add(this.leaf.element, addInline(make('span', {}, open ? '\n' : ''), line));
    }

    openTable(head, alignments) {
        const element = make('tbody');
        const table =
            make('table', {}, make('thead', {}, makeRow('th', head, alignments)), element);
        this.add(this.parent, make('div', {className: 'table', tabIndex: 0}, table));
        this.leaf = {element, alignments, awaitsDashes: true};
    }

    addRow({element, alignments, awaitsDashes}, line) {
        if (!awaitsDashes) this.add(element, makeRow('td', line, alignments));
        this.leaf = {element, alignments};
    }

    openCode(fence, language, indent) {
        const element = make('code');
        const caption =
            make('figcaption', {}, language || 'code', makeCopyButton(() => element.textContent));
        this.add(this.parent, make('figure', {}, caption, make('pre', {tabIndex: 0}, element)));
        this.leaf = {element, fence, indent};
    }

    addCode(line) {
        const {element, fence, indent} = this.leaf;
        const text = line.trim();
        if (text.startsWith(fence) && /^(`+|~+)$/.test(text)) {
            this.leaf = null;
            return;
        }
        const code = line.slice(Math.min(indent, indentOf(line)));
        this.add(element, element.firstChild ? `\n${code}` : code);
    }
}
