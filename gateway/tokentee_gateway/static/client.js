// tokentee's client for browsers and Node. client.d.ts describes its interface.

import { Connection } from "./client/connection.js";
import { isFinished } from "./client/fold.js";
import { Http, newId, problemOf } from "./client/http.js";
import { Stops } from "./client/stops.js";
import { Store } from "./client/store.js";

export { joinable } from "./client/ag-ui.js";
export { createFetch } from "./client/fetch.js";
export { createPublisher } from "./client/publisher.js";
export { isFinished };

const SUBMIT_FOR = 60_000;
const STOP_FOR = 600_000;

export function createClient({ url = "", channel, taskId, token, batch = "frame", ...options }) {
  if (!channel === !taskId) throw new TypeError("createClient needs either a channel or a taskId.");
  const path = channel ? `channels/${encodeURIComponent(channel)}` : `tasks/${encodeURIComponent(taskId)}`;
  const store = new Store(batch);
  const http = new Http(url, token);
  const connection = new Connection(store, http, path, { taskId, ...options });
  const stops = new Stops(http.base + path);
  const getBubble = (msgId) => store.bubbles.get(msgId)?.view;

  function subscribe(listener) {
    const entry = (state) => listener(state); // One function may be subscribed twice.
    if (store.listeners.add(entry).size === 1) connection.restart();
    return () => {
      if (store.listeners.delete(entry) && !store.listeners.size) connection.restart();
    };
  }

  function send(request, { msgId = newId(), step = 0, ...fields } = {}) {
    if (!channel) throw new TypeError("send needs a client for a channel.");
    submit({ msgId, step, metadata: fields.metadata }, JSON.stringify({ ...fields, request, channel, msgId, step }));
    return msgId;
  }

  function resend(msgId) {
    const task = store.bubbles.get(msgId)?.steps.get(getBubble(msgId).step);
    if (task?.body && isFinished(task)) submit({ msgId, step: task.step, metadata: task.metadata }, task.body);
  }

  function submit(names, body) {
    const task = store.place(names);
    if (!task.taskId) task.body = body;
    http.post("tasks", body, SUBMIT_FOR, () => !task.bubble.stopped).then(
      (created) => {
        store.place(created);
        store.publishSoon();
        connection.wake();
      },
      (error) => {
        if (task.taskId) return store.publish({ error: problemOf(error) }); // The bubble holds an earlier answer.
        store.fail(task, problemOf(error));
        store.publish();
      },
    );
    store.publish();
  }

  function stop(msgId) {
    store.pin(msgId, true);
    return cancel(msgId, Date.now() + STOP_FOR);
  }

  async function cancel(msgId, until) {
    const target = channel ? `${path}/messages/${encodeURIComponent(msgId)}` : path;
    stops.add(msgId, until);
    store.setStopping(msgId, true);
    store.publish();
    let error;
    try {
      const reply = await http.post(`${target}/cancel`, undefined, until - Date.now());
      for (const found of reply.tasks ?? [reply]) if (store.tasks.has(found.taskId)) store.adopt(found);
    } catch (refusal) {
      error = problemOf(refusal);
      store.pin(msgId, false); // The answer goes on, and the bubble should say so.
    }
    stops.delete(msgId);
    store.setStopping(msgId, false);
    store.publish(error && { error });
    return !error;
  }

  let loading, earliestListed = "";

  /** The first pages hold tasks that are known, which are read again for their order. */
  async function loadPages() {
    for (let added = 0; store.state.hasEarlier && !added; ) {
      const page = await http.get(`${path}?order=newest&after=${earliestListed}`);
      added = store.addEarlier(page.tasks);
      earliestListed = page.next;
      store.hasAll = page.next === null;
      store.publish();
    }
  }

  const loadEarlier = () => (loading ??= loadPages().finally(() => (loading = null)));

  function wait(msgId) {
    return new Promise((resolve, reject) => {
      const check = () => {
        const bubble = getBubble(msgId);
        const { connection, error } = store.state;
        if (bubble && isFinished(bubble)) resolve(bubble);
        else if (connection === "failed") reject(Object.assign(new Error(error.message), error));
        else return;
        unsubscribe();
      };
      const unsubscribe = subscribe(check);
      check();
    });
  }

  for (const [msgId, until] of stops.pending()) cancel(msgId, until);
  const getSnapshot = () => store.state;
  return { send, resend, stop, subscribe, getSnapshot, getBubble, wait, loadEarlier, reconnect: connection.restart };
}
