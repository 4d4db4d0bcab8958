// Calls to the gateway, with their tokens, errors and retries.

const REQUEST_TIMEOUT = 30_000;

const UNREACHABLE = "The gateway cannot be reached.";

const { freeze } = Object;

export const problemOf = ({ code, message }) =>
  freeze(typeof code === "string" ? { code, message } : { code: "network_error", message: UNREACHABLE });

export const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("-");

export function sleep(ms, signal) {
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

/** The wait is random, so that the clients of a gateway that died do not all come back together. */
export const backoff = (failures, error) =>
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

export class Http {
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
    // A call without a body is a cancel, which has to outlast its page.
    const init = { method: "POST", body, headers: { "content-type": "application/json" }, keepalive: !body };
    for (let failures = 0; ; failures++) {
      try {
        return await (await this.open(path, init)).json();
      } catch (error) {
        if (error.final || error.status === 413 || Date.now() + (error.retryAfter || 0) > deadline) throw error;
        await sleep(backoff(failures, error));
        if (!wanted()) throw error;
      }
    }
  }
}
