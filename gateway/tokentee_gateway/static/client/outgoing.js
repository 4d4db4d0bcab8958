// One published task's events that the gateway has not stored yet, and the latest that it has. It does no I/O.

/** With more characters than this unsent, the publishing code has to wait. */
const FULL = 1 << 20;
/** A failover can lose what was stored, so this many characters of it are kept to be sent again. */
const KEPT = 1 << 20;
const BATCH_EVENTS = 1000;
const OVERHEAD = 128;
const LOST = "Redis lost more of this answer than its publisher had kept.";
export const BATCH_SIZE = 1 << 16;

/** Half a surrogate pair is no text, and the gateway would refuse the whole batch. */
const toJson = (event) => JSON.stringify(event, (_, value) => value?.toWellFormed?.() ?? value);
const sizeOf = ({ events }) => events.length + OVERHEAD;
const ENDS_IN_HALF = /[\ud800-\udbff]$/;

export const problem = (code, message, status) => Object.assign(new Error(message), { code, status });

export function deferred() {
  let resolve;
  return Object.assign(new Promise((given) => (resolve = given)), { resolve });
}

export class Outgoing {
  status = "running";
  /** Why the task has failed, unless the publishing code has failed it. */
  error = null;
  hasEnding = false;
  isOver = false;
  answered = deferred();
  /** It resolves once the task is no longer queued behind others of its channel. */
  turn = deferred();
  over = deferred();
  room = null;
  stopping = new AbortController();
  #pending = [];
  #pendingSize = 0;
  #half = "";
  #stored = [];
  #unconfirmed = [];
  #storedSize = 0;
  #lastStored = 0;

  /** `onPending` is called when there is something for `nextBatch`. */
  constructor(taskId, onPending) {
    Object.assign(this, { taskId, onPending });
  }

  addText(type, piece) {
    let text = this.#half + piece;
    [text, this.#half] = ENDS_IN_HALF.test(text) ? [text.slice(0, -1), text.slice(-1)] : [text, ""];
    const last = this.#pending.at(-1);
    if (last?.type === type && last.text.length < BATCH_SIZE) last.text += text;
    else this.#pending.push({ type, text });
    this.#count(text.length);
  }

  add(event) {
    const json = toJson(event);
    this.#pending.push(json);
    this.hasEnding = event.type === "done";
    this.#count(json.length);
  }

  #count(size) {
    if ((this.#pendingSize += size) > FULL) this.room ??= deferred();
    this.onPending(this);
  }

  #makeRoom(size) {
    if ((this.#pendingSize -= size) > FULL) return;
    this.room?.resolve();
    this.room = null;
  }

  get hasMore() {
    return this.#pending.length + this.#unconfirmed.length > 0;
  }

  /** It is the same until `confirm`. With nothing to send it is empty, which keeps the task alive. */
  nextBatch() {
    if (this.#unconfirmed.length) return this.#unconfirmed[0];
    let size = 0, count = 0;
    while (count < Math.min(this.#pending.length, BATCH_EVENTS) && size < BATCH_SIZE) {
      const event = this.#pending[count++];
      size += (event.text ?? event).length;
    }
    const events = this.#pending.splice(0, count).map((event) => (typeof event === "string" ? event : toJson(event)));
    const batch = { number: this.#lastStored + 1, events: events.join(), count };
    if (count) this.#unconfirmed.push(batch);
    this.#makeRoom(size);
    return batch;
  }

  /** The number falls if Redis has lost batches. */
  confirm(lastStored) {
    const stored = this.#stored, unconfirmed = this.#unconfirmed;
    while (unconfirmed[0]?.number <= lastStored) {
      stored.push(unconfirmed.shift());
      this.#storedSize += sizeOf(stored.at(-1));
    }
    while (stored.at(-1)?.number > lastStored) {
      unconfirmed.unshift(stored.pop());
      this.#storedSize -= sizeOf(unconfirmed[0]);
    }
    while (this.#storedSize > KEPT) this.#storedSize -= sizeOf(stored.shift());
    const isBeyondRepair = lastStored < this.#lastStored && unconfirmed[0]?.number !== lastStored + 1;
    this.#lastStored = lastStored;
    if (isBeyondRepair) this.abandon(problem("state_lost", LOST));
  }

  /** The gateway will not take what is pending, so the task is failed instead. */
  abandon(error) {
    if (this.error) return this.end("failed");
    this.#dropEvents();
    this.error = error;
    this.add({ type: "done", error: { code: error.code, message: error.message } });
    this.stopping.abort(error);
  }

  hear({ status = "running", error }) {
    if (status === "running") this.turn.resolve();
    else if (status !== "queued") this.end(status, error && problem(error.code, error.message));
  }

  /** Nothing more is sent. */
  end(status, error) {
    if (this.isOver) return;
    Object.assign(this, { status, error: this.error ?? error ?? null, isOver: true });
    this.#dropEvents();
    this.#stored.length = 0;
    this.answered.resolve();
    this.turn.resolve();
    this.over.resolve();
    if (!this.hasEnding || this.error) this.stopping.abort(this.error ?? undefined);
  }

  #dropEvents() {
    this.#pending.length = this.#unconfirmed.length = 0;
    this.#makeRoom(this.#pendingSize);
  }
}
