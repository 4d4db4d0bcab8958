// Over HTTP/1.1 a browser opens six connections to a host, for all its tabs together. If streams took them all, a Stop
// could not be sent. So only the clients that were opened or looked at last may stream, and the others poll.

import { newId } from "./http.js";

const MOST_STREAMS = 3;

export class Share {
  #id = newId();
  #claimedAt = 0;
  #newer = new Set();
  #channel;

  /** `onChange` is called when `mayStream` has changed. */
  constructor(base, onChange) {
    Object.assign(this, { base, onChange });
  }

  get mayStream() {
    return this.#newer.size < MOST_STREAMS;
  }

  open() {
    if (!globalThis.document) return;
    this.origin = new URL(this.base, document.baseURI).origin;
    this.#channel = new BroadcastChannel(`tokentee streams to ${this.origin}`);
    this.#channel.onmessage = ({ data }) => this.#changing(() => this.#hear(data));
    this.#listen("addEventListener");
    this.#claim();
  }

  close() {
    if (!this.#channel) return;
    this.#listen("removeEventListener");
    this.#release();
    this.#channel.close();
    this.#channel = null;
  }

  #listen(method) {
    for (const type of ["focus", "pageshow"]) globalThis[method](type, this.#claim);
    globalThis[method]("pagehide", this.#release);
  }

  #claim = () => {
    this.#claimedAt = Date.now();
    this.#channel.postMessage({ id: this.#id, at: this.#claimedAt });
    this.#changing(() => this.#newer.clear());
  };

  #release = () => this.#channel.postMessage({ id: this.#id, at: 0 });

  #hear({ id, at }) {
    const isNewer = at > this.#claimedAt || (at === this.#claimedAt && id > this.#id);
    if (isNewer && !this.#sharesOneConnection()) this.#newer.add(id);
    else this.#newer.delete(id);
  }

  #sharesOneConnection() {
    const isProof = ({ name, nextHopProtocol }) => name.startsWith(`${this.origin}/`) && /^h[23]/.test(nextHopProtocol);
    return performance.getEntries().some(isProof);
  }

  #changing(change) {
    const before = this.mayStream;
    change();
    if (before !== this.mayStream) this.onChange();
  }
}
