// The gateway that served this page, and the key for it.

import { createClient } from "../client.js";

const ANSWER_WITHIN = 5000;

const url = new URL("..", import.meta.url);
const KEY = `tokentee key for ${url.pathname}`;
const otherTabs = new BroadcastChannel(KEY);
let onRefused = () => {};

export const savedKey = () => sessionStorage.getItem(KEY) ?? undefined;
export const whenRefused = (listener) => (onRefused = listener);
export const clientFor = (topic) => createClient({ url, token: savedKey(), ...topic });

/** Tells the listener of `whenRefused` if a client's state says that its key no longer works. */
export function checkKey({ error }) {
  if (error?.code === "unauthorized") onRefused();
}

async function callWith(key, path, { method = "GET", body } = {}) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const init = { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(ANSWER_WITHIN) };
  const response = await fetch(new URL(`v1/${path}`, url), init).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.ok) return response.json();
  const said = await response.json().catch(() => null);
  const message = said?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function call(path, options) {
  const key = savedKey();
  try {
    return await callWith(key, path, options);
  } catch (error) {
    if (error.status === 401 && key === savedKey()) onRefused();
    throw error;
  }
}

/** Returns the tenant. `tokentee key` prints it and a colon before the key, and a key may hold a colon itself. */
export async function signIn(typed) {
  for (const key of new Set([typed, typed.slice(typed.indexOf(":") + 1)])) {
    try {
      const tenant = await tenantOf(key);
      sessionStorage.setItem(KEY, key);
      return tenant;
    } catch (error) {
      if (error.status !== 401 || !key.includes(":") || key !== typed) throw error;
    }
  }
}

const tenantOf = async (key) => (await callWith(key, "activity")).tenant;

/** It also drops the drafts, which the next person at this browser must not see. */
function forget() {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith("tokentee ")) sessionStorage.removeItem(name);
  location.reload();
}

otherTabs.onmessage = forget;

export function signOut() {
  otherTabs.postMessage("signed out");
  forget();
}
