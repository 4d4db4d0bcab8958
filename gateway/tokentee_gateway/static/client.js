// tokentee's client for browsers and Node. client.d.ts describes its interface.

import { Connection } from "./client/connection.js";
import { isFinished } from "./client/fold.js";
import { Http, newId, problemOf } from "./client/http.js";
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
    const body = JSON.stringify({ ...fields, request, channel, msgId, step });
    const task = store.place({ msgId, step, metadata: fields.metadata });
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
    return msgId;
  }

  async function stop(msgId) {
    const target = channel ? `${path}/messages/${encodeURIComponent(msgId)}` : path;
    store.pin(msgId, true);
    store.publish();
    try {
      await http.post(`${target}/cancel`, undefined, STOP_FOR);
      return true;
    } catch (error) {
      store.pin(msgId, false); // The answer goes on, and the bubble should say so.
      store.publish({ error: problemOf(error) });
      return false;
    }
  }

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

  return { send, stop, subscribe, getSnapshot: () => store.state, getBubble, wait, reconnect: connection.restart };
}
