// Shows a growing text as Markdown. The gateway parses it; until then, and in an outage, new words show as they are.

import { sleep } from "../client/http.js";
import { element } from "./dom.js";
import { call } from "./gateway.js";

const PIECE = 12_000;
const MOST_CHARACTERS = 96_000;
const MOST_TEXTS = 50;
const SHORTEST_PAUSE = 80;
const PAUSE_AFTER_FAULT = 2000;
const BLOCKS = "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre table thead tbody tr th td".split(" ");
const TAGS = new Set([...BLOCKS, "code", "em", "strong", "s", "a", "hr"]);
const HOLDS_BLOCKS = [...BLOCKS, "pre > code"].join();

const due = new Set(), viewsByNode = new WeakMap();
let isFormatting = false;

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) viewsByNode.get(target).setVisible(isIntersecting);
});

function takeDue() {
  const batch = [];
  let size = 0;
  for (const view of [...due].reverse()) {
    const piece = view.nextPiece();
    if (batch.length && (batch.length === MOST_TEXTS || size + piece.text.length > PIECE)) break;
    due.delete(view);
    batch.push({ view, piece });
    size += piece.text.length;
  }
  return batch;
}

async function formatDue() {
  if (isFormatting) return;
  isFormatting = true;
  while (due.size) {
    const batch = takeDue(), began = performance.now();
    const body = batch.map(({ piece }) => piece.text.toWellFormed());
    const parsed = await call("markdown", { method: "POST", body }).catch(() => null);
    batch.forEach(({ view, piece }, at) => (parsed ? view.format(piece, parsed[at]) : view.ask()));
    // A block that is slow to parse is parsed less often.
    await sleep(parsed ? Math.max(SHORTEST_PAUSE, performance.now() - began) : PAUSE_AFTER_FAULT);
  }
  isFormatting = false;
}

function setAttributes(node, { href, start, align }) {
  const link = node.localName === "a" && href ? { href, target: "_blank", rel: "noopener noreferrer" } : {};
  for (const [name, value] of Object.entries({ href: null, target: null, rel: null, ...link, start, align })) {
    if (!value) node.removeAttribute(name);
    else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }
}

/** Makes the children of `parent`, from `first` on, match the trees. It keeps what it can, and so a selection too. */
function patch(parent, trees, first = 0) {
  trees.forEach((tree, index) => {
    const old = parent.childNodes[first + index];
    const isText = typeof tree === "string", tag = TAGS.has(tree[0]) ? tree[0] : "span";
    const fits = old && (isText ? old instanceof Text : old.localName === tag);
    const node = fits ? old : isText ? new Text() : element(tag);
    if (!isText) {
      if (!fits && parent.classList.contains("text")) node.dir = "auto";
      setAttributes(node, tree[1]);
      patch(node, tree.slice(2));
    } else if (node.data !== tree) {
      if (tree.startsWith(node.data)) node.appendData(tree.slice(node.length));
      else node.data = tree;
    }
    if (!fits) old ? old.replaceWith(node) : parent.append(node);
  });
  while (parent.childNodes.length > first + trees.length) parent.lastChild.remove();
}

function lengthOfLines(text, count) {
  const ends = /\r\n?|\n/g;
  for (let line = 0; line < count; line++) ends.exec(text);
  return ends.lastIndex;
}

export class MarkdownView {
  node = element("div.text");
  #rest = element("span.rest", "");
  #text = "";
  /** The blocks that are final, and the length of the text that they stand for. */
  #closed = { blocks: 0, length: 0 };
  #formattedLength = 0;
  #pieceLength = PIECE;
  #isVisible = false;
  #isWhole = false;

  constructor() {
    this.node.append(this.#rest);
    viewsByNode.set(this.node, this);
    observer.observe(this.node);
  }

  /** `isWhole` says that no more is coming. */
  update({ text, isWhole }) {
    if (!text.startsWith(this.#text)) {
      this.node.replaceChildren(this.#rest);
      this.#startOver();
    } else if (isWhole && !this.#isWhole && text.length <= PIECE && text.includes("]:")) {
      this.#closed = { blocks: 0, length: 0 }; // A link's address may be defined after the block that has the link.
      due.add(this);
    }
    [this.#text, this.#isWhole] = [text, isWhole];
    this.#showRest();
    this.ask();
  }

  #startOver() {
    [this.#closed, this.#formattedLength, this.#pieceLength] = [{ blocks: 0, length: 0 }, 0, PIECE];
  }

  setVisible(isVisible) {
    this.#isVisible = isVisible;
    if (this.node.isConnected) this.ask();
    else observer.unobserve(this.node);
  }

  /** A text that is still growing is formatted only while it is in sight. */
  ask() {
    const isBehind = this.#formattedLength < this.#text.length && this.#pieceLength <= MOST_CHARACTERS;
    if (isBehind && (this.#isVisible || this.#isWhole)) due.add(this);
    if (due.size) queueMicrotask(formatDue);
  }

  nextPiece() {
    const closed = this.#closed;
    return { closed, text: this.#text.slice(closed.length, closed.length + this.#pieceLength) };
  }

  format({ closed, text }, { blocks, closedBlocks, closedLines }) {
    if (closed !== this.#closed) return this.ask();
    this.#rest.remove();
    patch(this.node, blocks, closed.blocks);
    this.#formattedLength = closed.length + text.length;
    this.#closed = { blocks: closed.blocks + closedBlocks, length: closed.length + lengthOfLines(text, closedLines) };
    if (closedBlocks) this.#pieceLength = PIECE;
    else if (text.length === this.#pieceLength) this.#pieceLength *= 2;
    let last = this.node;
    while (last.lastChild?.matches?.(HOLDS_BLOCKS)) last = last.lastChild;
    last.append(this.#rest);
    this.#showRest();
    this.ask();
  }

  #showRest() {
    const formatted = this.#formattedLength, shown = this.#rest.firstChild;
    // The parser drops the white space at the end, which has to stand before the words that follow.
    const space = this.#text.slice(Math.max(0, formatted - 2), formatted).match(/\s*$/)[0];
    const rest = formatted < this.#text.length ? space + this.#text.slice(formatted) : "";
    if (rest.startsWith(shown.data)) shown.appendData(rest.slice(shown.length));
    else shown.data = rest;
  }
}
