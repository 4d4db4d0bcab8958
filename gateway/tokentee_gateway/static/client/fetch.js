// A fetch that makes a stock SDK's calls through a gateway durable.

import { ChatStream } from "./chat-stream.js";
import { backoff, newId, sleep } from "./http.js";
import { Reply } from "./reply.js";

const PASS_THROUGH = /^(.*?)\/v1\/(proxy\/.+|chat\/completions|responses|messages)$/;
const CHAT = /^(.*?)\/v1\/ai-sdk\/chat(\/[^/]+\/stream)?$/;
const RESUME = /\/v1\/(ai-sdk\/chat|proxy\/[^/]+)\/[^/]+\/stream$/;
const PASSING = [408, 500, 502, 503, 504];
const FIRST_SILENCE = 40_000;
const WAITS_FOR_GATEWAY = 20_000;
const WAITS_TO_RESUME = 300_000;
const NAMES_KEPT = 100;

/**
 * One call, over as many connections as it takes. Its `protocol` is a Reply or a ChatStream:
 * `accepts(response)`, `feed(bytes)`, `head`, `ended`, `resumePath` and `cancel`.
 */
class Call {
  #taskId = null;
  #connection = new AbortController();
  #stopped = new AbortController();
  #isSending = false;
  #failures = 0;
  #waited = 0;

  constructor(send, root, first, protocol) {
    Object.assign(this, { send, root, first, protocol });
  }

  /** Yields once the head has come. If the gateway refuses the call, it returns that response. */
  async *pieces() {
    const { protocol } = this, stopped = this.#stopped.signal;
    while (!protocol.ended) {
      let failure;
      try {
        const response = await this.#connect();
        if (!protocol.accepts(response)) throw await this.#refusal(response);
        yield* this.#read(response);
        failure = new TypeError("The gateway ended the reply early.");
      } catch (error) {
        failure = error;
      }
      stopped.throwIfAborted();
      if (protocol.ended && !failure.final) return;
      const wait = backoff(this.#failures++ - 2);
      if (failure.final || (this.#waited += wait) > (this.#taskId ? WAITS_TO_RESUME : WAITS_FOR_GATEWAY)) {
        if (failure.response && !protocol.head) return failure.response;
        throw failure;
      }
      await sleep(wait, stopped);
      stopped.throwIfAborted();
    }
  }

  async #connect() {
    const { url, ...init } = this.#taskId ? this.#about(this.protocol.resumePath, "GET") : this.first;
    const connection = (this.#connection = new AbortController());
    const silence = setTimeout(() => connection.abort(), FIRST_SILENCE);
    this.#isSending = true;
    try {
      const response = await this.send(url, { ...init, signal: connection.signal });
      this.#taskId ??= response.ok ? response.headers.get("x-task-id") : null;
      return response;
    } finally {
      clearTimeout(silence);
      this.#isSending = false;
      if (this.#stopped.signal.aborted) this.#cancel();
    }
  }

  async #refusal(response) {
    const passes = PASSING.includes(response.status) || (this.#taskId && response.status === 429);
    const said = this.protocol.head ? await response.text() : "";
    return Object.assign(new TypeError(`Cannot resume: ${response.status} ${said}`), { response, final: !passes });
  }

  async *#read(response) {
    const reader = response.body.getReader(), connection = this.#connection;
    // A connection that a phone slept through looks open, and only the missing heartbeats show that it is not.
    const patience = 2500 * response.headers.get("x-heartbeat") + 1000;
    this.#failures = this.#waited = 0;
    // In Node, an abort alone may leave a read pending for good.
    connection.signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
    for (;;) {
      const silence = setTimeout(() => connection.abort(), patience);
      const { done, value } = await reader.read().finally(() => clearTimeout(silence));
      if (done) return;
      const pieces = this.protocol.feed(value);
      if (this.protocol.head) yield pieces;
    }
  }

  #about(path, method) {
    const { url, body, ...init } = this.first, target = new URL(url), [name, query] = path.split("?");
    const headers = new Headers(init.headers);
    for (const field of ["content-type", "content-length"]) headers.delete(field);
    target.pathname = `${this.root}/v1/tasks/${this.#taskId}/${name}`;
    for (const pair of new URLSearchParams(query)) target.searchParams.set(...pair);
    return { ...init, url: target.href, method, headers, cache: "no-store" };
  }

  /** Unless it `cancels`, it only hangs up. A request in flight is seen through, since its response names the task. */
  stop(reason, cancels = () => true) {
    if (this.#stopped.signal.aborted) return;
    this.cancels = cancels;
    this.#stopped.abort(reason);
    if (!this.#isSending) this.#cancel();
  }

  async #cancel() {
    this.#connection.abort();
    if (!this.#taskId || this.protocol.ended || !(await this.cancels())) return;
    const { url, ...init } = this.#about(...this.protocol.cancel);
    for (let failures = 0; failures < 8; failures++) {
      const response = await this.send(url, { ...init, keepalive: true }).catch(() => null);
      await response?.body?.cancel();
      if (response && !PASSING.includes(response.status)) return;
      await sleep(backoff(failures));
    }
  }
}

/** The response as the SDK would have had it from one unbroken connection. */
async function respond(call, signal, cancels) {
  const pieces = call.pieces();
  let onAbort;
  const aborted = new Promise((_, reject) => {
    onAbort = () => {
      call.stop(signal.reason, cancels);
      reject(signal.reason);
    };
  });
  aborted.catch(() => {});
  signal?.addEventListener("abort", onAbort, { once: true });
  const release = () => signal?.removeEventListener("abort", onAbort);
  const next = () => Promise.race([pieces.next(), aborted]).then(
    (result) => (result.done && release(), result),
    (error) => (release(), Promise.reject(error)),
  );
  let result = await next();
  if (result.done) return result.value;
  const body = new ReadableStream({
    async pull(controller) {
      while (!result.done && !result.value.length) result = await next();
      if (result.done) return controller.close();
      for (const piece of result.value.splice(0)) controller.enqueue(piece);
    },
    cancel(reason) {
      release();
      call.stop(reason, cancels);
    },
  });
  return new Response(body, call.protocol.head);
}

export function createFetch({ fetch: send = (...given) => globalThis.fetch(...given) } = {}) {
  /** An SDK's own retry is a new request, and must get the name of the one that it repeats. */
  const unanswered = new Map();
  /** The latest call to resume each chat. */
  const resumes = new Map();

  function nameFor(headers, identity) {
    const isRetry = Number(headers.get("x-stainless-retry-count")) > 0;
    const [name] = (isRetry && [...unanswered].find(([, known]) => known === identity)) || [newId()];
    unanswered.delete(name);
    return name;
  }

  return async function durableFetch(input, options = {}) {
    const { signal: given, ...init } = options;
    const url = new URL(input.url ?? input, globalThis.location?.href);
    const method = (init.method ?? input.method ?? "GET").toUpperCase(), signal = given ?? input.signal;
    const chat = CHAT.exec(url.pathname), found = chat ?? PASS_THROUGH.exec(url.pathname);
    const isResume = RESUME.test(url.pathname);
    if (!found || method !== (isResume ? "GET" : "POST")) return send(input, options);
    signal?.throwIfAborted();
    const request = new Request(input.url ? input : url, { duplex: "half", ...init });
    const { headers } = request, body = isResume ? undefined : await request.text(), identity = url + body;
    const name = nameFor(headers, identity), named = new Headers([...headers, ["x-call-id", name]]);
    const first = { ...init, url: url.href, method, headers: named, body };
    const call = new Call(send, found[1], first, chat ? new ChatStream() : new Reply());
    if (isResume) resumes.set(url.href, call);
    // useChat aborts a resume that another replaces, and one that React has started twice. Neither is a Stop.
    const cancels = async () => !isResume || (call.protocol.head && (await sleep(0), resumes.get(url.href) === call));
    try {
      return await respond(call, signal, cancels);
    } finally {
      if (!call.protocol.head) unanswered.set(name, identity);
      if (unanswered.size > NAMES_KEPT) unanswered.delete(unanswered.keys().next().value);
    }
  };
}
