// Sends what all of a publisher's answers have pending, in one request at a time, and listens for their ends.

import { newId, sleep } from "./http.js";
import { BATCH_SIZE, Outgoing, problem } from "./outgoing.js";

const KEEP_ALIVE_EVERY = 1000;
const REQUEST_SIZE = 1 << 18;
const MOST_BATCHES = 1000;
const MOST_EVENTS = 5000;
/** A gateway that hangs has to be given up on well within its publisher_timeout. */
const ANSWER_WITHIN = 4000;
/** In characters a millisecond. */
const SLOWEST_LINE = 100;
const WAIT_FOR_END = 20;

/** It stays short, since a gateway that is back soon takes silence for a lost publisher. */
const pause = (signal) => sleep(100 + Math.random() * 400, signal);

export class Sender {
  /** The name under which each open answer is sent. */
  #names = new Map();
  #due = new Set();
  #inFlight = new Set();
  #failingSince = new WeakMap();
  #isSending = false;
  #keepAlive;

  constructor(http, retryFor) {
    Object.assign(this, { http, retryFor });
  }

  /** Makes this the task's only publisher, or throws. */
  async begin(taskId) {
    const outgoing = new Outgoing(taskId, this.#flush);
    const flushAll = () => this.#names.forEach((_, each) => this.#flush(each));
    if (!this.#names.size) this.#keepAlive = setInterval(flushAll, KEEP_ALIVE_EVERY);
    this.#names.set(outgoing, newId());
    outgoing.over.then(() => {
      if (this.#names.delete(outgoing) && !this.#names.size) clearInterval(this.#keepAlive);
    });
    this.#flush(outgoing);
    await outgoing.answered;
    if (outgoing.error) throw outgoing.error;
    this.#listen(outgoing);
    return outgoing;
  }

  #flush = (outgoing) => {
    if (this.#inFlight.has(outgoing)) return;
    this.#due.add(outgoing);
    if (!this.#isSending) this.#sendDue();
  };

  async #sendDue() {
    this.#isSending = true;
    await null; // What is written in the same turn goes together.
    while (this.#due.size) {
      const batches = this.#takeDue();
      if (batches.length) await this.#send(batches);
    }
    this.#isSending = false;
  }

  /** Other answers' tokens must not wait for a large batch, nor for an ending, which waits for Redis's replicas. */
  #takeDue() {
    const batches = [], endings = [];
    let size = 0, count = 0;
    for (const outgoing of this.#due) {
      const batch = outgoing.nextBatch();
      const taken = batches.length + endings.length;
      if (size > REQUEST_SIZE || count + batch.count > MOST_EVENTS || taken === MOST_BATCHES) break;
      this.#due.delete(outgoing);
      if (outgoing.isOver) continue;
      this.#inFlight.add(outgoing);
      const item = { outgoing, name: this.#names.get(outgoing), ...batch };
      if (batch.events.length >= BATCH_SIZE) {
        this.#send([item]);
        continue;
      }
      (outgoing.hasEnding ? endings : batches).push(item);
      [size, count] = [size + batch.events.length, count + batch.count];
    }
    if (endings.length) this.#send(endings);
    return batches;
  }

  async #send(batches) {
    const items = batches.map(({ outgoing: { taskId }, name, number, events }) =>
      `{"taskId":${JSON.stringify(taskId)},"publisher":"${name}","batch":${number},"events":[${events}]}`);
    const body = `[${items}]`, signal = AbortSignal.timeout(Math.ceil(ANSWER_WITHIN + body.length / SLOWEST_LINE));
    const answers = batches.map(({ outgoing }) => outgoing);
    let replies;
    try {
      const init = { method: "POST", body, headers: { "content-type": "application/json" }, signal };
      replies = await (await this.http.open("events", init)).json();
    } catch (error) {
      if (!error.final && error.status !== 413) return void this.#retry(answers, error);
      // The fault may be that of one alone.
      if (batches.length > 1) return Promise.all(batches.map((batch) => this.#send([batch])));
      return this.#refused(answers[0], error);
    }
    answers.forEach((outgoing, at) => this.#answered(outgoing, replies[at]));
  }

  #answered(outgoing, reply) {
    if (reply.refused && reply.refused.code !== "batch_gap") {
      const { code, message, status } = reply.refused, error = problem(code, message, status);
      return status >= 500 ? this.#retry([outgoing], error) : this.#refused(outgoing, error);
    }
    this.#failingSince.delete(outgoing);
    outgoing.hear(reply);
    if (!outgoing.isOver) outgoing.confirm(reply.batch);
    outgoing.answered.resolve();
    this.#release(outgoing);
  }

  #refused(outgoing, error) {
    if ([400, 413, 422].includes(error.status)) outgoing.abandon(error);
    else outgoing.end("failed", error);
    this.#release(outgoing);
  }

  async #retry(answers, error) {
    for (const outgoing of answers) {
      this.#failingSince.set(outgoing, this.#failingSince.get(outgoing) ?? Date.now());
      if (Date.now() - this.#failingSince.get(outgoing) >= this.retryFor) outgoing.end("failed", error);
    }
    await pause();
    for (const outgoing of answers) {
      this.#inFlight.delete(outgoing);
      this.#flush(outgoing);
    }
  }

  #release(outgoing) {
    this.#inFlight.delete(outgoing);
    if (outgoing.hasMore) this.#flush(outgoing);
  }

  async #listen(outgoing) {
    const path = `tasks/${encodeURIComponent(outgoing.taskId)}/status?wait=${WAIT_FOR_END}`;
    while (!outgoing.isOver) {
      const began = Date.now(), request = new AbortController(), abort = () => request.abort();
      const timer = setTimeout(abort, WAIT_FOR_END * 1000 + ANSWER_WITHIN);
      outgoing.stopping.signal.addEventListener("abort", abort);
      try {
        outgoing.hear(await (await this.http.open(path, { signal: request.signal })).json());
      } catch {
        this.#flush(outgoing); // The reply to a batch says what has become of the task.
      }
      clearTimeout(timer);
      outgoing.stopping.signal.removeEventListener("abort", abort);
      if (Date.now() - began < 1000 && !outgoing.isOver) await pause();
    }
  }
}
