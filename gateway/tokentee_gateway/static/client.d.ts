export type Status = "queued" | "running" | "completed" | "failed" | "cancelled";

export interface Problem {
  readonly code: string;
  readonly message: string;
  /** The upstream's HTTP status, if it gave one. */
  readonly status?: number;
  /** The provider's or the agent's own code. */
  readonly upstreamCode?: string;
}

export interface ToolCall {
  readonly callId: string;
  readonly name: string;
  /** JSON text, incomplete while the call streams. */
  readonly arguments: string;
  /** Missing for a function. The arguments of a `custom` call are free text. */
  readonly kind?: string;
}

/** A tool that the upstream ran. It has neither `result` nor `error` while it runs. */
export interface ToolRun {
  readonly callId: string;
  readonly name: string;
  readonly arguments: string;
  readonly result?: unknown;
  readonly error?: string;
}

export interface Source {
  readonly title?: string;
  /** As the upstream gave it. Check its scheme before linking to it. */
  readonly url?: string;
  readonly text?: string;
  /** What it supports in the bubble's text, in code points: `[...text].slice(start, end)`. */
  readonly start?: number;
  readonly end?: number;
}

/** One named `file` has `mediaType` and `url`. */
export interface Datum {
  readonly name: string;
  readonly data: unknown;
}

export type Part =
  | { readonly type: "text" | "reasoning"; readonly text: string }
  | ({ readonly type: "tool_call" } & ToolCall)
  | ({ readonly type: "tool_run" } & ToolRun)
  | ({ readonly type: "source" } & Source)
  | ({ readonly type: "data" } & Datum);

export interface Wait {
  readonly reason: string;
  readonly position?: number;
  /** ISO 8601. */
  readonly until?: string;
  /** The HTTP status with which the upstream has just refused. */
  readonly status?: number;
}

export interface Usage {
  readonly inputTokens: number;
  readonly outputTokens: number;
  readonly totalTokens: number;
  readonly reasoningTokens?: number;
  readonly cachedInputTokens?: number;
  readonly cacheWriteInputTokens?: number;
  readonly cost?: number;
  readonly estimated?: true;
}

/** One answer. It is a new object whenever it changes, and the same one otherwise. */
export interface Bubble {
  readonly msgId: string;
  /** Of the first step that has any. */
  readonly metadata: unknown;

  /** The gateway has not accepted its highest step. If that has `failed` too, `resend` tries again. */
  readonly unsent: boolean;
  /** Stop has been pressed, and the gateway has not confirmed it: the model may still be running. */
  readonly stopping: boolean;
  /** The answer has started again, after its worker was lost. */
  readonly restarted: boolean;

  // Joined over all steps, in order.
  readonly text: string;
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
  readonly sources: readonly Source[];
  readonly data: readonly Datum[];
  /** All of the above, and the upstream's own tools, in the order in which they came. */
  readonly parts: readonly Part[];
  /** How many `data` events `data` and `parts` leave out. */
  readonly dataOmitted: number;
  readonly partsOmitted: number;

  // Of the highest step.
  readonly step: number;
  /** Null until the gateway has accepted the task. */
  readonly taskId: string | null;
  readonly status: Status;
  readonly waiting: Wait | null;
  readonly finishReason: string | null;
  readonly cancelReason: string | null;
  readonly model: string | null;
  readonly usage: Usage | null;
  readonly error: Problem | null;
  readonly providerData: Readonly<Record<string, unknown>> | null;
}

export interface State {
  /** Oldest first. */
  readonly bubbles: readonly Bubble[];
  /** `failed` means that the gateway refused the connection. `reconnect()` and tab focus try again. */
  readonly connection: "closed" | "connecting" | "streaming" | "polling" | "reconnecting" | "failed";
  /** The latest problem that is no bubble's own. A new connection clears it. */
  readonly error: Problem | null;
  /** Whether `loadEarlier` may find more. */
  readonly hasEarlier: boolean;
}

export type ClientOptions = ({ channel: string; taskId?: never } | { taskId: string; channel?: never }) & {
  /** The gateway, with its prefix if it is mounted under one. By default the page's origin. */
  url?: string | URL;
  /** A function is called for the first request, and again whenever the gateway refuses its token. */
  token?: string | (() => string | Promise<string>);
  /** `auto`, the default, streams, and polls if the stream is held back. */
  transport?: "auto" | "stream" | "poll";
  /** Listeners hear once per `frame` (the default), or every 100 ms when the browser is `idle`. */
  batch?: "frame" | "idle";
  /** The gateway's `heartbeat` setting, in seconds. Default 15. */
  heartbeat?: number;
  /** Seconds that a stream may lag before it counts as stalled. Default 3. */
  patience?: number;
};

/** What a submit does if its channel has another bubble's unfinished task. "interrupt" needs the cancel scope. */
export type OnBusy = "parallel" | "queue" | "interrupt" | "reject";

export interface SendOptions {
  /** Random by default. Sending the same msgId, step and request again makes no second answer. */
  msgId?: string;
  step?: number;
  upstream?: string;
  params?: Record<string, string>;
  metadata?: unknown;
  cancelIfUnwatchedFor?: number;
  onBusy?: OnBusy;
}

/** Each function works when detached from the object. */
export interface Client {
  /** Submits the upstream's own request body. Its bubble exists on return; a refusal becomes the bubble's `error`. */
  readonly send: (request: object, options?: SendOptions) => string;
  /** Submits again a step that is `unsent` and has failed. */
  readonly resend: (msgId: string) => void;
  /** Adds up to 100 earlier tasks. Rejects if the gateway does not give them. */
  readonly loadEarlier: () => Promise<void>;
  /** Freezes the bubble and cancels all its steps. Gives false, and unfreezes it, if the cancel did not get through. */
  readonly stop: (msgId: string) => Promise<boolean>;
  /** The client is connected while it has a listener. Returns the function that unsubscribes. */
  readonly subscribe: (listener: (state: State) => void) => () => void;
  readonly getSnapshot: () => State;
  readonly getBubble: (msgId: string) => Bubble | undefined;
  /** The bubble, once its highest step has finished. Rejects if the gateway refuses the connection. */
  readonly wait: (msgId: string) => Promise<Bubble>;
  /** Drops the connection and resumes on a new one. */
  readonly reconnect: () => void;
}

export function createClient(options: ClientOptions): Client;

/** A `fetch` for a stock SDK. Its calls through a gateway resume after a lost connection, and an abort cancels them. */
export function createFetch(options?: { fetch?: typeof fetch }): typeof fetch;

/** Returns a subclass of AG-UI's `HttpAgent` whose `connectAgent()` joins the run of its thread. */
export function joinable<Agent extends new (...given: any[]) => object>(HttpAgent: Agent): Agent;

/** An event as the API describes it, or `{ type: "usage", usage }`. Text stands for a `delta`. */
export type Published = string | { readonly type: string; readonly [field: string]: unknown };

export interface NewTask {
  channel?: string;
  /** Random by default. */
  msgId?: string;
  step?: number;
  metadata?: unknown;
  user?: string;
  onBusy?: OnBusy;
  cancelIfUnwatchedFor?: number;
  /** Seconds until the first batch is due, if another process publishes. */
  startWithin?: number;
}

export interface OpenTask {
  readonly taskId: string;
  readonly msgId?: string;
  readonly eventsUrl?: string;
}

/** Await each write: it waits while the gateway is too far behind. Writes after a stop are dropped. */
export interface Answer {
  readonly taskId: string;
  readonly eventsUrl: string | undefined;
  /** It aborts when the task is cancelled or fails. Give it to the model's call and to the tools. */
  readonly signal: AbortSignal;
  readonly text: (text: string) => Promise<void>;
  readonly reasoning: (text: string) => Promise<void>;
  readonly send: (event: Published) => Promise<void>;
}

type Items = AsyncIterable<Published> | Iterable<Published> | ReadableStream<Published>;
type MakeItems = (signal: AbortSignal) => Items | Promise<Items>;
type Outcome = { readonly taskId: string; readonly status: Status };

export interface Publisher {
  /** Makes a task for `publish` or `run`, which any process may then call. */
  readonly openTask: (task?: NewTask) => Promise<Required<OpenTask>>;
  /** Ends the task when `block` ends, and fails it with what `block` throws. A cancel resolves it at once. */
  readonly publish: (task: NewTask | OpenTask, block: (answer: Answer) => unknown) => Promise<Outcome>;
  /** Resolves once the task is open, and publishes in the background. A repeated msgId does not run it again. */
  readonly run: (source: Items | MakeItems, task?: NewTask | OpenTask) => Promise<OpenTask>;
  /** Resolves when all runs have finished. */
  readonly close: () => Promise<void>;
}

export function createPublisher(options?: {
  url?: string | URL;
  /** An API key, or a token with the scope `publish`. */
  token?: string | (() => string | Promise<string>);
  /** Seconds that an outage may last. Default 60. */
  retryFor?: number;
  /** Gets what a run throws. Default `console.error`. */
  onError?: (error: unknown) => void;
}): Publisher;

export function isFinished(bubble: { readonly status: Status }): boolean;
