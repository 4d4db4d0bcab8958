// One task: what it is doing, its facts, its timeline and its answer.

import { isFinished } from "../client.js";
import { bubbleView } from "./bubble.js";
import { confirmCancel } from "./cancel.js";
import { $, element, keyedList, link, setState, setText, showFacts } from "./dom.js";
import { call, clientFor } from "./gateway.js";
import { searchFor } from "./tasks.js";
import { STATUSES, dateAndTime, duration, joined, time, tokens, whyQuiet, whyWaiting } from "./words.js";

const SILENT_AFTER = 3000;
const CANCEL_REASONS = { request: "on request", unwatched: "as nobody watched", interrupted: "by a newer message" };

function ending({ status, cancelReason, error }) {
  if (error) return `${STATUSES[status]}: ${error.code}`;
  return cancelReason ? `${STATUSES[status]} ${CANCEL_REASONS[cancelReason] ?? cancelReason}` : STATUSES[status];
}

function describe(moment, task) {
  if (moment.type === "waiting") return whyWaiting(moment);
  const words = { queued: "Submitted", start: `Attempt ${moment.attempt} started`, output: "Output, until this time" };
  return words[moment.type] ?? ending(task);
}

function whatNow(task, last, upstream) {
  if (isFinished(task)) return ending(task);
  const quietFor = Date.now() - new Date(last.at);
  const isUnserved = task.status === "queued" && task.waiting?.reason !== "channel" && !upstream?.workers;
  const why = isUnserved ? `No worker serves the upstream ${task.upstream}` : whyQuiet(task, last.type === "output");
  if (!why && quietFor < SILENT_AFTER) return "Output is arriving";
  return `${why || "The upstream has been silent"}, since ${time(last.at)} (${duration(quietFor)})`;
}

function factsOf(task) {
  const { taskId, msgId, step, channel, user, upstream, answeredBy, usage, error, createdAt, finishedAt } = task;
  const searched = (name, value) => value && link(searchFor({ [name]: value }), value);
  return {
    Task: taskId,
    msgId: searched("msgId", msgId),
    Step: step && String(step),
    Channel: searched("channel", channel),
    User: searched("user", user),
    Upstream: searched("upstream", upstream),
    "Answered by": answeredBy !== upstream && answeredBy,
    Model: task.model,
    Attempts: joined(String(task.attempt), task.continued && `${task.continued} went on from the text so far`),
    Submitted: dateAndTime(createdAt),
    Ended: finishedAt && `${dateAndTime(finishedAt)}, after ${duration(new Date(finishedAt) - new Date(createdAt))}`,
    "Finish reason": task.finishReason,
    Usage: usage && joined(
      `${tokens(usage, usage.inputTokens)} in`,
      `${tokens(usage, usage.outputTokens)} out`,
      usage.cost && `cost ${usage.cost}`,
    ),
    "Upstream's error": joined(error?.status && `HTTP ${error.status}`, error?.upstreamCode),
  };
}

function momentView() {
  const at = element("span.muted"), what = element("span.what");
  const update = (moment) => {
    setText(at, moment.when);
    setText(what, moment.what);
  };
  return { node: element("li", at, what), update };
}

export function showTask(taskId = "", _, signal) {
  const title = $("#task-title"), state = element("span.state");
  const showMoments = keyedList($("#timeline"), (_, index) => index, momentView);
  const showBubbles = keyedList($("#watched"), ({ msgId }) => msgId, (bubble) => bubbleView(bubble));
  let timeline = [], unsubscribe;

  function show(task, upstream) {
    const since = ({ at }) => `${time(at)}  +${duration(new Date(at) - new Date(task.createdAt))}`;
    if (task) setState(state, task.status, STATUSES[task.status]);
    else setState(state, "", "");
    setText($("#task-now"), task ? whatNow(task, timeline.at(-1), upstream) : "");
    setText($("#task-error"), task?.error?.message ?? "");
    showFacts($("#task-facts"), task ? factsOf(task) : {});
    showMoments(task ? timeline.map((moment) => ({ when: since(moment), what: describe(moment, task) })) : []);
    $("#cancel-task").hidden = !task || isFinished(task);
    $("#cancel-task").onclick = () => confirmCancel(task, () => title.focus());
  }

  title.replaceChildren("Task ", state);
  title.focus();
  show(null);
  signal.onabort = () => {
    unsubscribe?.();
    showBubbles([]);
    showMoments([]);
  };

  return async ({ upstreams }) => {
    const [task] = /^[0-9a-f]{32}$/.test(taskId) ? (await call(`tasks?taskId=${taskId}`)).tasks : [];
    if (task && timeline.at(-1)?.type !== "done") ({ timeline } = await call(`tasks/${taskId}/timeline`));
    if (signal.aborted) return;
    show(task, upstreams.find(({ name }) => name === task?.upstream));
    if (task) {
      unsubscribe ??= clientFor({ taskId }).subscribe(({ bubbles }) => showBubbles(bubbles));
    } else {
      showBubbles([]);
      setText($("#task-now"), "There is no such task. It may have expired or been deleted.");
    }
  };
}
