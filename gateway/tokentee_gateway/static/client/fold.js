// The fold: what a task's events add up to, and the bubble that its tasks make together.

const DATA_KEPT = 100;
const DATA_IN_PARTS = 1000;

const { freeze } = Object;

export const isFinished = ({ status }) => status !== "queued" && status !== "running";

const withoutIds = ({ taskId, msgId, id, ...fields }) => fields;
const withoutType = ({ type, ...fields }) => fields;

/** The parts of an answer that comes as its views alone. */
function partsOf({ text, reasoning, toolCalls, sources, data }) {
  const tagged = (type, list) => list.map((fields) => ({ type, ...fields }));
  return [
    ...tagged("reasoning", reasoning ? [{ text: reasoning }] : []), ...tagged("text", text ? [{ text }] : []),
    ...tagged("tool_call", toolCalls), ...tagged("source", sources), ...tagged("data", data),
  ];
}

export const noContent = () => contentOf({ text: "", reasoning: "", toolCalls: [], sources: [], data: [] });

export function contentOf(whole) {
  const { text, reasoning, toolCalls, sources, data, dataOmitted = 0, partsOmitted = 0, waiting = null } = whole;
  const parts = whole.parts?.length ? whole.parts : partsOf(whole);
  return { text, reasoning, toolCalls, sources, data, parts, dataOmitted, partsOmitted, waiting };
}

export const endOf = ({
  status, finishReason = null, usage = null, error = null, providerData = null, model = null, cancelReason = null,
}) => ({ status, finishReason, usage, error, providerData, model, cancelReason });

/** Parts are replaced and never changed, since listeners hold the earlier ones. */
function withPart(parts, at, part) {
  const copy = parts.slice();
  copy[at < 0 ? parts.length : at] = part;
  return copy;
}

function extended({ parts }, type, text) {
  const last = parts.at(-1);
  if (last?.type === type) return withPart(parts, parts.length - 1, { type, text: last.text + text });
  return text ? [...parts, { type, text }] : parts;
}

/** What each type of event changes in its task, apart from ending a wait. */
export const FOLDS = {
  __proto__: null,
  queued: (_, { metadata }) =>
    ({ ...noContent(), ...endOf({ status: "queued" }), metadata, callAt: null, restarted: false }),
  // An attempt that goes on from the text so far has no snapshot before it.
  start: ({ restarted, parts }, { attempt }) =>
    ({ status: "running", restarted: restarted || (attempt > 1 && !parts.length) }),
  waiting: (_, event) => ({ waiting: withoutType(withoutIds(event)) }),
  delta: (task, { text }) => ({ text: task.text + text, parts: extended(task, "text", text) }),
  reasoning: (task, { text }) => ({ reasoning: task.reasoning + text, parts: extended(task, "reasoning", text) }),
  tool_call(task, { index, callId, name, arguments: piece, kind }) {
    // Where in the parts each call is, by its index.
    const callAt = task.callAt ?? task.parts.flatMap(({ type }, at) => (type === "tool_call" ? [at] : []));
    callAt[index] ??= task.parts.length;
    const known = task.toolCalls[index] ?? { callId: "", name: "", arguments: "" };
    const named = { callId: callId || known.callId, name: name || known.name, ...(kind && { kind }) };
    const call = { ...known, ...named, arguments: known.arguments + piece };
    const parts = withPart(task.parts, callAt[index], { type: "tool_call", ...call });
    return { toolCalls: withPart(task.toolCalls, index, call), parts, callAt };
  },
  tool_run({ parts }, event) {
    const at = parts.findIndex(({ type, callId }) => type === "tool_run" && callId === event.callId);
    const kept = (field) => ({ [field]: event[field] || parts[at]?.[field] || "" });
    return { parts: withPart(parts, at, { ...withoutIds(event), ...kept("name"), ...kept("arguments") }) };
  },
  source: ({ sources, parts }, event) =>
    ({ sources: [...sources, withoutType(withoutIds(event))], parts: [...parts, withoutIds(event)] }),
  data(task, { name, data }) {
    const count = task.data.length + task.dataOmitted;
    const fits = count < DATA_IN_PARTS || name === "file";
    return {
      data: [...task.data, { name, data }].slice(-DATA_KEPT),
      dataOmitted: Math.max(0, count + 1 - DATA_KEPT),
      ...(fits ? { parts: [...task.parts, { type: "data", name, data }] } : { partsOmitted: task.partsOmitted + 1 }),
    };
  },
  snapshot: (task, event) => (
    { ...contentOf(event), metadata: event.metadata, status: isFinished(task) ? task.status : "running", callAt: null }
  ),
  done: (_, event) => endOf(event),
};

/** A source's offsets count code points in its task's text, which in a bubble follows that of the earlier steps. */
function shifted(item, earlier) {
  if (item.end === undefined || !earlier.length) return item;
  const by = earlier.reduce((sum, { text }) => sum + [...text].length, 0);
  return { ...item, start: (item.start ?? 0) + by, end: item.end + by };
}

/** `isStopping` says that the gateway has not confirmed a Stop. */
export function viewOf({ msgId, steps, stopped }, isStopping) {
  const tasks = [...steps.values()].sort((a, b) => a.step - b.step);
  const last = tasks.at(-1);
  const sum = (field) => tasks.map((task) => task[field]).reduce((whole, more) => whole + more);
  const list = (field) => freeze(tasks.flatMap((task, step) => {
    const earlier = tasks.slice(0, step);
    return task[field].map((item) => freeze(shifted(item, earlier)));
  }));
  const hasEnded = last.taskId !== null && isFinished(last);
  const view = {
    unsent: last.taskId === null && !stopped, stopping: isStopping && !hasEnded,
    restarted: tasks.some((task) => task.restarted),
    msgId, taskId: last.taskId, step: last.step, ...endOf(last), waiting: last.waiting,
    metadata: tasks.find((task) => task.metadata !== null)?.metadata ?? null,
    text: sum("text"), reasoning: sum("reasoning"), dataOmitted: sum("dataOmitted"), partsOmitted: sum("partsOmitted"),
    parts: list("parts"), toolCalls: list("toolCalls"), sources: list("sources"), data: list("data"),
  };
  // An answer that has ended before the Stop reached it is shown as it is, unless it would have the page run tools.
  if (!stopped || (hasEnded && last.status !== "cancelled" && !last.toolCalls.length)) return freeze(view);
  const hadEnded = isFinished(stopped) && stopped.step === last.step;
  const end = hadEnded ? {} : { status: "cancelled", error: null };
  return freeze({ ...view, ...contentOf(stopped), waiting: null, ...end });
}
