// Keeps one stream or one polling loop going, for as long as anyone listens.

import { isFinished } from "./fold.js";
import { backoff, problemOf, sleep } from "./http.js";
import { Share } from "./share.js";
import { eventParser } from "./sse.js";

const POLL_FOR = 300_000; // Then a stream gets another chance.
const POLL_BUSY = 500;
const POLL_IDLE = 2000;

const LOST = Object.freeze({ code: "state_lost", message: "This task is no longer stored. Ask again." });
const isGone = (error) => error.final && error.status === 404;

export class Connection {
  #attempt = new AbortController();
  #running = false;
  #lastId = "";
  #lastListed = "";
  #pollUntil = 0;
  #heardAt = 0;
  #failures = 0;
  #share;

  constructor(store, http, path, { taskId, transport = "auto", heartbeat = 15, patience = 3 }) {
    Object.assign(this, { store, http, path, taskId, heartbeat: heartbeat * 1000, lagLimit: patience * 1000 });
    this.transport = globalThis.ReadableStream ? transport : "poll";
    this.#share = new Share(http.base, () => this.transport === "auto" && this.#attempt.abort());
  }

  /** Drops the stream or cuts the wait short, and goes on if anyone listens. */
  restart = () => {
    this.#pollUntil = this.#failures = 0;
    this.#attempt.abort();
    if (!this.#running) this.#run();
  };

  /** Like `restart`, but it spares a stream that is alive. */
  wake = () => {
    const { connection } = this.store.state;
    const overdue = Date.now() - this.#heardAt > this.heartbeat + this.lagLimit;
    if (connection === "streaming" ? overdue : connection !== "connecting") this.#attempt.abort();
  };

  #listen(method) {
    globalThis[method]?.("online", this.restart);
    globalThis[method]?.("focus", this.wake);
    globalThis.document?.[method]("visibilitychange", this.wake);
  }

  #report(connection, error = null) {
    if (connection !== this.store.state.connection || error) this.store.publish({ connection, error });
  }

  #wanted() {
    const task = this.store.tasks.get(this.taskId);
    return this.store.listeners.size > 0 && !(task && isFinished(task));
  }

  #mayStream() {
    if (this.transport !== "auto") return this.transport === "stream";
    return this.#share.mayStream && Date.now() >= this.#pollUntil;
  }

  async #run() {
    this.#running = true;
    await null; // React mounts an effect twice in development; that should cost one connection.
    this.#listen("addEventListener");
    if (this.#wanted()) this.#report("connecting");
    if (this.#wanted() && this.transport !== "poll") this.#share.open();
    while (this.#wanted()) {
      const { signal } = (this.#attempt = new AbortController());
      try {
        await (this.#mayStream() ? this.#stream(signal) : this.#poll(signal));
      } catch (error) {
        const followed = this.store.tasks.get(this.taskId);
        if (followed && isGone(error)) this.store.fail(followed, LOST);
        if (!this.#wanted()) break;
        this.#pollUntil = 0; // Polling fails too, so the fault was not a proxy's.
        this.#report(error.final ? "failed" : "reconnecting", signal.aborted ? null : problemOf(error));
        await sleep(error.final ? 2 ** 31 - 1 : backoff(this.#failures++, error), signal);
      }
    }
    this.#listen("removeEventListener");
    this.#share.close();
    this.#running = false;
    this.#report("closed");
  }

  async #stream(signal) {
    const request = new AbortController();
    const timers = [];
    let hasDelivered = false, stalled = false;
    const expectWithin = (ms) => {
      if (!request.signal.aborted) timers.push(setTimeout(() => { stalled = true; request.abort(); }, ms));
    };
    const heard = () => {
      this.#heardAt = Date.now();
      timers.splice(0).forEach(clearTimeout);
      expectWithin(2 * this.heartbeat + this.lagLimit);
    };
    signal.addEventListener("abort", () => request.abort());
    try {
      expectWithin(2 * this.lagLimit);
      // Without JSON it would be taken for an EventSource, which is not told of passing errors.
      const headers = { accept: "text/event-stream, application/json" };
      if (this.#lastId) headers["last-event-id"] = this.#lastId;
      const response = await this.http.open(`${this.path}/events`, { headers, signal: request.signal });
      const reader = response.body.getReader();
      // Node leaves a read pending for ever if the abort comes after the response's last byte.
      request.signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
      heard();
      this.#report("streaming");
      this.#checkQuietTasks(request.signal, () => expectWithin(this.lagLimit));
      const feed = eventParser((data, id) => {
        const event = JSON.parse(data);
        this.store.apply(event);
        this.#lastId = id;
      });
      for (let piece; !(piece = await reader.read()).done; ) {
        hasDelivered = true;
        this.#failures = 0;
        heard();
        feed(piece.value);
        this.store.publishSoon();
      }
      throw Object.assign(new Error("The stream ended."), { code: "network_error" });
    } catch (error) {
      if (!stalled) throw error;
      // A stream that once delivered has died. One that never did is being held back.
      if (hasDelivered || this.transport === "stream") {
        throw Object.assign(new Error("The stream fell silent."), { code: "network_error" });
      }
      this.#pollUntil = Date.now() + POLL_FOR;
    } finally {
      timers.forEach(clearTimeout);
      request.abort();
    }
  }

  /** Asks once about each task that falls quiet. It may be lost, or the stream may be withholding its events. */
  async #checkQuietTasks(signal, onBehind) {
    for (const task of this.store.unfinished()) task.checked = false;
    const isDue = (task) => !task.checked && !(Date.now() - task.heardAt < this.lagLimit);
    while (!signal.aborted) {
      await sleep(this.lagLimit, signal);
      for (const task of this.store.unfinished().filter(isDue)) {
        const found = signal.aborted ? null : await this.#fetchTask(task).catch(() => null);
        if (!found || isFinished(task)) continue;
        task.checked = true;
        const hasMore = found.text.length > task.text.length || found.reasoning.length > task.reasoning.length;
        if (!task.heardAt || hasMore || isFinished(found)) onBehind();
        if (isFinished(found)) this.store.adopt(found);
      }
      this.store.publishSoon();
    }
  }

  /** Returns null for a task that is gone, which ends its bubble. */
  async #fetchTask(task) {
    try {
      return await this.http.get(`tasks/${task.taskId}`);
    } catch (error) {
      if (!isGone(error)) throw error;
      this.store.fail(task, LOST);
      return null;
    }
  }

  async #poll(signal) {
    const known = this.store.unfinished();
    const listed = this.taskId ? [await this.http.get(this.path)] : await this.#newTasks();
    const others = known.filter((task) => !listed.some(({ taskId }) => taskId === task.taskId));
    for (const found of [...listed, ...(await Promise.all(others.map((task) => this.#fetchTask(task))))]) {
      if (found) this.store.adopt(found);
    }
    if (!this.taskId && !this.#lastListed) this.store.addEarlier(listed.toReversed());
    this.store.hasAll = true;
    this.#lastListed = listed.at(-1)?.taskId ?? this.#lastListed;
    this.#lastId = ""; // The text is now ahead of any event id, so a later stream starts over.
    this.#failures = 0;
    this.#report("polling");
    this.store.publishSoon();
    await sleep(this.store.unfinished().length ? POLL_BUSY : POLL_IDLE, signal);
  }

  async #newTasks() {
    const tasks = [];
    for (let after = this.#lastListed; after !== null; ) {
      const page = await this.http.get(`${this.path}?after=${after}`);
      tasks.push(...page.tasks);
      after = page.next;
    }
    return tasks;
  }
}
