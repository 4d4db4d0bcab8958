// tokentee's client for browsers and Node. client.d.ts describes its interface.

const REQUEST_TIMEOUT = 30_000;
const SUBMIT_FOR = 60_000;
const STOP_FOR = 600_000;
const POLL_FOR = 300_000; // Then a stream gets another chance.
const POLL_BUSY = 500;
const POLL_IDLE = 2000;
const BATCH = 100;
const DATA_KEPT = 100;

const { freeze } = Object;

export const isFinished = ({ status }) => status !== "queued" && status !== "running";

// ---- Folding: events in, immutable bubbles out ----

const noContent = () => ({ text: "", reasoning: "", toolCalls: [], sources: [], data: [] });
const contentOf = ({ text, reasoning, toolCalls, sources, data }) => ({ text, reasoning, toolCalls, sources, data });
const endOf = ({ status, finishReason = null, usage = null, error = null, providerData = null }) =>
  ({ status, finishReason, usage, error, providerData });

/** What each type of event changes in its task. */
const FOLDS = {
  __proto__: null,
  queued: (_, { metadata }) => ({ ...noContent(), ...endOf({ status: "queued" }), metadata }),
  start: () => ({ status: "running" }),
  delta: (task, { text }) => ({ text: task.text + text }),
  reasoning: (task, { text }) => ({ reasoning: task.reasoning + text }),
  tool_call(task, { index, callId, name, arguments: piece }) {
    const toolCalls = task.toolCalls.slice();
    const call = toolCalls[index] ?? { callId: "", name: "", arguments: "" };
    toolCalls[index] = { callId: callId || call.callId, name: name || call.name, arguments: call.arguments + piece };
    return { toolCalls };
  },
  source: (task, { type, taskId, msgId, ...source }) => ({ sources: [...task.sources, source] }),
  data: (task, { name, data }) => ({ data: [...task.data, { name, data }].slice(-DATA_KEPT) }),
  snapshot: (task, event) =>
    ({ ...contentOf(event), metadata: event.metadata, status: isFinished(task) ? task.status : "running" }),
  done: (_, event) => endOf(event),
};

function viewOf({ msgId, steps, stopped }) {
  const tasks = [...steps.values()].sort((a, b) => a.step - b.step);
  const last = tasks.at(-1);
  const text = (field) => tasks.reduce((whole, task) => whole + task[field], "");
  const list = (field) => freeze(tasks.flatMap((task) => task[field]).map(freeze));
  const view = {
    msgId, taskId: last.taskId, step: last.step, ...endOf(last),
    metadata: tasks.find((task) => task.metadata !== null)?.metadata ?? null,
    text: text("text"), reasoning: text("reasoning"),
    toolCalls: list("toolCalls"), sources: list("sources"), data: list("data"),
  };
  if (!stopped) return freeze(view);
  const hadEnded = isFinished(stopped) && stopped.step === last.step;
  return freeze({ ...view, ...contentOf(stopped), ...(hadEnded ? {} : { status: "cancelled", error: null }) });
}

/** Holds the tasks of each bubble, and tells listeners of changes in batches. */
class Store {
  state = freeze({ bubbles: freeze([]), connection: "closed", error: null });
  listeners = new Set();
  /** By taskId. A task is `sealed` once a GET has settled it: events still on their way would repeat its text. */
  tasks = new Map();
  bubbles = new Map();
  #changed = new Set();
  #ranked = 0;
  #cooling = false;
  #urgent = false;

  constructor(batch) {
    this.batch = batch;
  }

  unfinished() {
    return [...this.tasks.values()].filter((task) => !isFinished(task));
  }

  /** The task at a step, made if need be. One sent from here has no taskId until the gateway gives it. */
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
      this.tasks.set(taskId, Object.assign(task, { taskId }));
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
    if (fold && task) this.change(task, { ...fold(task, event), heardAt: Date.now(), checked: false });
  }

  /** Takes a task as a GET gave it. */
  adopt(found) {
    const fields = { ...contentOf(found), ...endOf(found), metadata: found.metadata, sealed: isFinished(found) };
    const polled = JSON.stringify(fields);
    if (this.tasks.get(found.taskId)?.polled !== polled) this.change(this.place(found), { ...fields, polled });
  }

  fail(task, error) {
    this.change(task, { status: "failed", error, sealed: Boolean(task.taskId) });
  }

  /** Pins a bubble to what listeners last saw, or lets it go. Folding goes on underneath. */
  pin(msgId, pinned) {
    if (!this.bubbles.has(msgId)) this.change(this.place({ msgId, step: 0 }), { status: "cancelled" });
    const bubble = this.bubbles.get(msgId);
    bubble.stopped = pinned ? (bubble.stopped ?? bubble.view ?? { ...noContent(), status: "queued" }) : null;
    this.#changed.add(bubble);
  }

  publish(fields) {
    const changed = this.#changed.size > 0;
    for (const bubble of this.#changed) bubble.view = viewOf(bubble);
    this.#changed.clear();
    this.#urgent = false;
    const inOrder = () => freeze([...this.bubbles.values()].sort((a, b) => a.rank - b.rank).map(({ view }) => view));
    this.state = freeze({ ...this.state, ...fields, ...(changed && { bubbles: inOrder() }) });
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
    if (!this.#changed.size || (this.#cooling && !this.#urgent)) return;
    const wasCooling = this.#cooling;
    this.#cooling = true;
    this.publish();
    if (wasCooling) return;
    nextBatch(this.batch).then(() => {
      this.#cooling = false;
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

// ---- HTTP: tokens, errors and retries ----

const problemOf = ({ code, message }) => freeze({ code: typeof code === "string" ? code : "network_error", message });

function sleep(ms, signal) {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
}

/** Jittered, so that the clients of a gateway that died do not all come back together. */
const backoff = (failures, error) =>
  (error?.retryAfter || 100) + Math.random() * Math.min(500 * 2 ** failures, 10_000);

async function refusal(response) {
  const { status, headers } = response;
  const said = (await response.json().catch(() => null))?.error;
  return Object.assign(new Error(said?.message ?? `The server answered ${status}.`), {
    status,
    code: said?.code ?? "http_error",
    // Only the gateway's own word is final: a proxy may answer 404 during a deploy.
    final: Boolean(said?.code) && status < 500 && status !== 408 && status !== 429,
    retryAfter: headers.get("retry-after") * 1000,
  });
}

class Http {
  #credential;

  constructor(url, token) {
    this.base = `${String(url).replace(/\/+$/, "")}/v1/`;
    this.getToken = async () => (typeof token === "function" ? token() : token);
    this.renews = typeof token === "function";
  }

  async open(path, init, mayRenew = this.renews) {
    const credential = (this.#credential ??= this.getToken());
    const discard = () => { if (this.#credential === credential) this.#credential = null; };
    const token = await credential.catch((error) => {
      discard();
      throw Object.assign(new Error(`Getting a token failed: ${error?.message}`), { code: "token_failed" });
    });
    const headers = { ...init.headers, ...(token && { authorization: `Bearer ${token}` }) };
    const signal = init.signal ?? AbortSignal.timeout(REQUEST_TIMEOUT);
    // Without no-store, a browser makes a second tab wait for the first tab's stream to end.
    const response = await fetch(this.base + path, { ...init, headers, signal, cache: "no-store" });
    if (response.ok) return response;
    const error = await refusal(response);
    if (error.status !== 401) throw error;
    discard();
    if (!mayRenew) throw error;
    return this.open(path, init, false);
  }

  async get(path) {
    return (await this.open(path, {})).json();
  }

  /** Repeats the call until the gateway answers it. Submits and cancels are both idempotent. */
  async post(path, body, lasting, wanted = () => true) {
    const deadline = Date.now() + lasting;
    const init = { method: "POST", body, headers: { "content-type": "application/json" } };
    for (let failures = 0; ; failures++) {
      try {
        return await (await this.open(path, init)).json();
      } catch (error) {
        if (error.final || error.status === 413 || Date.now() > deadline) throw error;
        await sleep(backoff(failures, error));
        if (!wanted()) throw error;
      }
    }
  }
}

// ---- The connection: one stream or one polling loop, for as long as anyone listens ----

const LOST = freeze({ code: "state_lost", message: "This task is no longer stored. Ask again." });
const isGone = (error) => error.final && error.status === 404;

class Connection {
  #attempt = new AbortController();
  #running = false;
  #lastId = "";
  #lastListed = "";
  #pollUntil = 0;
  #heardAt = 0;
  #failures = 0;

  constructor(store, http, path, { taskId, transport = "auto", heartbeat = 15, patience = 3 }) {
    Object.assign(this, { store, http, path, taskId, heartbeat: heartbeat * 1000, patience: patience * 1000 });
    this.transport = globalThis.ReadableStream ? transport : "poll";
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
    const overdue = Date.now() - this.#heardAt > this.heartbeat + this.patience;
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

  async #run() {
    this.#running = true;
    await null; // React mounts an effect twice in development; that should cost one connection.
    this.#listen("addEventListener");
    if (this.#wanted()) this.#report("connecting");
    while (this.#wanted()) {
      const { signal } = (this.#attempt = new AbortController());
      try {
        await (this.transport === "poll" || Date.now() < this.#pollUntil ? this.#poll(signal) : this.#stream(signal));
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
    this.#running = false;
    this.#report("closed");
  }

  async #stream(signal) {
    const line = new AbortController();
    const timers = [];
    let spoke = false, stalled = false;
    const expectWithin = (ms) => {
      if (!line.signal.aborted) timers.push(setTimeout(() => { stalled = true; line.abort(); }, ms));
    };
    const heard = () => {
      this.#heardAt = Date.now();
      timers.splice(0).forEach(clearTimeout);
      expectWithin(2 * this.heartbeat + this.patience);
    };
    signal.addEventListener("abort", () => line.abort());
    try {
      expectWithin(2 * this.patience);
      const headers = { accept: "text/event-stream", ...(this.#lastId && { "last-event-id": this.#lastId }) };
      const reader = (await this.http.open(`${this.path}/events`, { headers, signal: line.signal })).body.getReader();
      // Node leaves a read pending for ever if the abort comes after the response's last byte.
      line.signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
      heard();
      this.#report("streaming");
      this.#checkQuietTasks(line.signal, () => expectWithin(this.patience));
      const feed = this.#parser();
      for (let piece; !(piece = await reader.read()).done; ) {
        spoke = true;
        this.#failures = 0;
        heard();
        feed(piece.value);
        this.store.publishSoon();
      }
      throw new Error("The stream ended.");
    } catch (error) {
      if (!stalled) throw error;
      // A stream that once spoke has died. One that never did is being held back.
      if (spoke || this.transport === "stream") throw new Error("The stream fell silent.");
      this.#pollUntil = Date.now() + POLL_FOR;
    } finally {
      timers.forEach(clearTimeout);
      line.abort();
    }
  }

  #parser() {
    const decoder = new TextDecoder();
    let rest = "", id = "";
    return (bytes) => {
      const lines = decoder.decode(bytes, { stream: true }).split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("id:")) id = line.slice(3).trim();
        if (!line.startsWith("data:")) continue;
        this.store.apply(JSON.parse(line.slice(5)));
        this.#lastId = id; // Only now: a cut between the two lines must not skip the event.
      }
    };
  }

  /** Asks once about each task that falls quiet. It may be lost, or the stream may be withholding its events. */
  async #checkQuietTasks(signal, onBehind) {
    for (const task of this.store.unfinished()) task.checked = false;
    const isDue = (task) => !task.checked && !(Date.now() - task.heardAt < this.patience);
    while (!signal.aborted) {
      await sleep(this.patience, signal);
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

  /** Null for a task that is gone, which ends its bubble. */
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

// ---- The interface ----

const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("-");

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
