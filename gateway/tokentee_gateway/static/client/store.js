// Holds the tasks of each bubble, and tells listeners of changes in batches.

import { FOLDS, contentOf, endOf, isFinished, noContent, viewOf } from "./fold.js";

const BATCH = 100;
const FINISHED_IN_A_STREAM = 100;

const { freeze } = Object;

export class Store {
  state = freeze({ bubbles: freeze([]), connection: "closed", error: null, hasEarlier: false });
  listeners = new Set();
  /** By taskId. A task is `sealed` once a GET has settled it: events still on their way would repeat its text. */
  tasks = new Map();
  bubbles = new Map();
  /** Whether a listing has reached the channel's first task. */
  hasAll = false;
  #stopping = new Set();
  #changed = new Set();
  #ranked = 0;
  #rankedEarlier = 0;
  #batchPending = false;
  #urgent = false;

  constructor(batch) {
    this.batch = batch;
  }

  unfinished() {
    return [...this.tasks.values()].filter((task) => !isFinished(task));
  }

  /** Returns the task at a step, and makes it if need be. One that was sent from here has no taskId yet. */
  place({ msgId, step, taskId = null, metadata = null }) {
    if (!this.bubbles.has(msgId)) this.bubbles.set(msgId, { msgId, steps: new Map(), rank: Number.MAX_VALUE });
    const bubble = this.bubbles.get(msgId);
    let task = bubble.steps.get(step);
    if (!task || (task.taskId ? taskId && taskId !== task.taskId : isFinished(task))) {
      this.tasks.delete(task?.taskId);
      task = { bubble, step, taskId, metadata, ...noContent(), ...endOf({ status: "queued" }) };
      bubble.steps.set(step, task);
      this.#changed.add(bubble);
    }
    if (taskId && !this.tasks.has(taskId)) {
      this.tasks.set(taskId, Object.assign(task, { taskId, body: null }));
      this.#changed.add(bubble);
    }
    return task;
  }

  /** Bubbles take the gateway's order, which every tab shares. Those it has not yet named wait at the end. */
  change(task, fields) {
    if (task.bubble.rank === Number.MAX_VALUE) task.bubble.rank = this.#ranked++;
    if (task.sealed) return;
    this.#urgent ||= Boolean((fields.text && !task.text) || (fields.reasoning && !task.reasoning));
    this.#changed.add(Object.assign(task, fields).bubble);
  }

  apply(event) {
    const fold = FOLDS[event.type];
    const task = fold === FOLDS.queued || fold === FOLDS.snapshot ? this.place(event) : this.tasks.get(event.taskId);
    if (fold && task) this.change(task, { waiting: null, ...fold(task, event), heardAt: Date.now(), checked: false });
  }

  /** Takes a task as a GET gave it. */
  adopt(found) {
    const fields = { ...contentOf(found), ...endOf(found), metadata: found.metadata, sealed: isFinished(found) };
    fields.restarted = found.attempt - 1 > found.continued;
    const polled = JSON.stringify(fields);
    if (this.tasks.get(found.taskId)?.polled === polled) return;
    this.change(this.place(found), { ...fields, polled, callAt: null });
  }

  /** Takes listed tasks, newest first, each of which goes before all others. Returns how many were new. */
  addEarlier(listed) {
    const unknown = listed.filter((found) => isFinished(found) && !this.tasks.has(found.taskId));
    for (const found of unknown) this.adopt(found);
    for (const bubble of listed.map(({ msgId }) => this.bubbles.get(msgId)).filter(Boolean)) {
      this.#changed.add(Object.assign(bubble, { rank: --this.#rankedEarlier }));
    }
    return unknown.length;
  }

  setStopping(msgId, isStopping) {
    this.#stopping[isStopping ? "add" : "delete"](msgId);
    if (this.bubbles.has(msgId)) this.#changed.add(this.bubbles.get(msgId));
  }

  fail(task, error) {
    this.change(task, { status: "failed", error, sealed: Boolean(task.taskId) });
  }

  /** Pins a bubble to what listeners last saw, or lets it go. Folding goes on underneath. */
  pin(msgId, pinned) {
    if (!pinned && !this.bubbles.has(msgId)) return;
    if (!this.bubbles.has(msgId)) this.change(this.place({ msgId, step: 0 }), { status: "cancelled" });
    const bubble = this.bubbles.get(msgId);
    bubble.stopped = pinned ? (bubble.stopped ?? bubble.view ?? { ...noContent(), status: "queued" }) : null;
    this.#changed.add(bubble);
  }

  publish(fields) {
    const changed = this.#changed.size > 0;
    for (const bubble of this.#changed) bubble.view = viewOf(bubble, this.#stopping.has(bubble.msgId));
    this.#changed.clear();
    this.#urgent = false;
    const inOrder = () => freeze([...this.bubbles.values()].sort((a, b) => a.rank - b.rank).map(({ view }) => view));
    const hasEarlier = !this.hasAll && this.tasks.size >= FINISHED_IN_A_STREAM;
    this.state = freeze({ ...this.state, ...fields, hasEarlier, ...(changed && { bubbles: inOrder() }) });
    for (const listener of [...this.listeners]) {
      try {
        listener(this.state);
      } catch (error) {
        queueMicrotask(() => { throw error; }); // The app's bug must not pass for a broken connection.
      }
    }
  }

  /** Publishes now after a pause or for an answer's first words, and otherwise with the next batch. */
  publishSoon() {
    if (!this.#changed.size || (this.#batchPending && !this.#urgent)) return;
    const wasPending = this.#batchPending;
    this.#batchPending = true;
    this.publish();
    if (wasPending) return;
    nextBatch(this.batch).then(() => {
      this.#batchPending = false;
      this.publishSoon();
    });
  }
}

function nextBatch(batch) {
  return new Promise((resolve) => {
    if (batch === "idle" && globalThis.requestIdleCallback) {
      return setTimeout(() => requestIdleCallback(resolve, { timeout: BATCH }), BATCH);
    }
    setTimeout(resolve, BATCH); // A hidden tab has no frames, and nor has Node.
    if (batch === "frame") globalThis.requestAnimationFrame?.(resolve);
  });
}
