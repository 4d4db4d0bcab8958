// What a tab keeps of one chat through a reload: the draft, the questions that the gateway has not accepted, and the
// whole of those that are too long for a task's metadata.

const LONGEST_IN_METADATA = 8000;

export class Questions {
  #name;
  #kept;

  constructor(channel) {
    this.#name = `tokentee questions of ${channel}`;
    this.#kept = JSON.parse(sessionStorage.getItem(this.#name)) ?? { draft: "", unsent: {}, long: {} };
  }

  #save() {
    try {
      sessionStorage.setItem(this.#name, JSON.stringify(this.#kept));
    } catch {} // Storage is full, so they last only as long as the page.
  }

  get draft() {
    return this.#kept.draft;
  }

  set draft(text) {
    this.#kept.draft = text;
    this.#save();
  }

  /** Each is the arguments of the client's `send`. */
  get unsent() {
    return Object.values(this.#kept.unsent);
  }

  /** Returns the arguments for `send`. Viewers never see a request, so the question travels as metadata too. */
  add(msgId, text, request, upstream) {
    const isShortened = text.length > LONGEST_IN_METADATA;
    const metadata = { prompt: text.slice(0, LONGEST_IN_METADATA).toWellFormed(), upstream };
    if (isShortened) [metadata.isShortened, this.#kept.long[msgId]] = [true, text];
    this.#kept.unsent[msgId] = [request, { msgId, upstream, metadata }];
    this.#save();
    return this.#kept.unsent[msgId];
  }

  forgetSent(getBubble) {
    const sent = Object.keys(this.#kept.unsent).filter((msgId) => getBubble(msgId)?.unsent === false);
    for (const msgId of sent) delete this.#kept.unsent[msgId];
    if (sent.length) this.#save();
  }

  /** Returns null for a long question that another tab has asked. */
  whole({ msgId, metadata }) {
    return metadata.isShortened ? (this.#kept.long[msgId] ?? null) : metadata.prompt;
  }

  /** The bubbles, with their questions as whole as this tab has them. */
  inHistory(bubbles) {
    return bubbles.map((bubble) => {
      const prompt = this.#kept.long[bubble.msgId];
      return prompt ? { ...bubble, metadata: { ...bubble.metadata, prompt } } : bubble;
    });
  }
}
