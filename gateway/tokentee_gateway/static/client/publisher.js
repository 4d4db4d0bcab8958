// Publishes the answers of code that runs in this process.

import { Http, newId } from "./http.js";
import { Sender } from "./sender.js";

/** A write that nobody awaits must not crash the process after a stop, so a late one is dropped and not refused. */
function answerFor(outgoing, eventsUrl) {
  const { signal } = outgoing.stopping;
  const write = (add) => {
    if (signal.aborted) return Promise.resolve();
    if (outgoing.hasEnding) throw new TypeError("Nothing may follow done.");
    add();
    return outgoing.room ?? Promise.resolve();
  };
  const addText = (type, text) => {
    if (typeof text !== "string") throw new TypeError(`Expected text, and got ${typeof text}.`);
    return write(() => text && outgoing.addText(type, text));
  };
  return {
    taskId: outgoing.taskId,
    eventsUrl,
    signal,
    text: (text) => addText("delta", text),
    reasoning: (text) => addText("reasoning", text),
    send(event) {
      if (typeof event === "string") return addText("delta", event);
      if (typeof event?.type !== "string") throw new TypeError("An event is text, or an object with a type.");
      return write(() => outgoing.add(event));
    },
  };
}

/** Ends the task as the block ends. After a stop it does not wait for the block, which may ignore its signal. */
async function runBlock(outgoing, eventsUrl, block) {
  const { signal } = outgoing.stopping;
  const stopped = new Promise((resolve) => signal.addEventListener("abort", resolve));
  try {
    await outgoing.turn;
    if (!signal.aborted) await Promise.race([stopped, block(answerFor(outgoing, eventsUrl))]);
    if (!outgoing.hasEnding && !outgoing.isOver) outgoing.add({ type: "done" });
  } catch (error) {
    // Viewers get only its type, since its text may hold a key or a prompt.
    const message = `The publisher's code threw ${error instanceof Error ? error.name : "a value"}.`;
    if (!outgoing.hasEnding && !outgoing.isOver) outgoing.add({ type: "done", error: message });
    if (!signal.aborted) throw error;
  } finally {
    await outgoing.over;
  }
  if (outgoing.error) throw outgoing.error;
  return { taskId: outgoing.taskId, status: outgoing.status };
}

async function sendAll(source, answer) {
  const items = await (typeof source === "function" ? source(answer.signal) : source);
  // A stream's own iterator would wait for the next item before it let go.
  const reader = items.getReader?.();
  const iterator = reader ? null : (items[Symbol.asyncIterator] ?? items[Symbol.iterator]).call(items);
  const close = async () => (reader ? reader.cancel() : iterator.return?.());
  answer.signal.addEventListener("abort", () => close().catch(() => {}));
  try {
    for (let next; !answer.signal.aborted && !(next = await (reader?.read() ?? iterator.next())).done; ) {
      await answer.send(next.value);
    }
  } finally {
    await close().catch(() => {});
  }
}

export function createPublisher({ url = "", token, retryFor = 60, onError = console.error } = {}) {
  const http = new Http(url, token), sender = new Sender(http, retryFor * 1000), runs = new Set();

  const openTask = ({ msgId = newId(), ...fields } = {}) =>
    http.post("tasks", JSON.stringify({ ...fields, msgId, publish: true }), retryFor * 1000);
  const taskFor = async (given = {}) => (given.taskId ? given : openTask(given));

  async function publish(given, block) {
    const task = await taskFor(given);
    return runBlock(await sender.begin(task.taskId), task.eventsUrl, block);
  }

  function run(source, given) {
    const opening = taskFor(given).then(async (task) => {
      const outgoing = await sender.begin(task.taskId).catch((error) => {
        if (error.code !== "conflict") throw error;
      });
      return { task, outgoing };
    });
    const start = ({ task, outgoing }) =>
      outgoing && runBlock(outgoing, task.eventsUrl, (answer) => sendAll(source, answer)).catch(onError);
    const running = opening.then(start, () => {}); // The caller gets that error.
    runs.add(running);
    running.finally(() => runs.delete(running));
    return opening.then(({ task }) => task);
  }

  async function close() {
    while (runs.size) await Promise.all(runs);
  }

  return { openTask, publish, run, close };
}
