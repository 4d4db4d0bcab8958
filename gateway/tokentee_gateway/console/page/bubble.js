// One question and its answer.

import { isFinished } from "../client.js";
import { button, element, keyedList, setState, setText } from "./dom.js";
import { asDetail, partView, shownParts, sourceView } from "./parts.js";
import { STATUSES, counted, joined, tokens, whyQuiet } from "./words.js";

const RESTARTED = "This answer started again, because its worker was lost.";
const COPIED_FOR = 1500;

function stateOf({ status, unsent, stopping, waiting }) {
  if (stopping) return ["waiting", "Stopping"];
  if (unsent) return status === "failed" ? ["failed", "Not sent"] : ["waiting", "Sending"];
  return waiting && !isFinished({ status }) ? ["waiting", "Waiting"] : [status, STATUSES[status]];
}

function factsOf(bubble) {
  const { status, usage, finishReason, cancelReason, data, parts, unsent } = bubble;
  const progress = status === "running" && data.at(-1);
  return joined(
    !unsent && whyQuiet(bubble, parts.length),
    progress && progress.name !== "file" && (progress.data?.title ?? progress.name),
    usage && tokens(usage, usage.outputTokens || usage.totalTokens),
    status === "completed" && finishReason !== "stop" && finishReason?.replaceAll("_", " "),
    cancelReason !== "request" && cancelReason,
  );
}

/** Unlike navigator.clipboard, this works on a page that is served without HTTPS. */
function copy(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", put);
  return isCopied;
}

/** The events that are neither text nor files, such as a workflow's output. They are written out only when opened. */
function eventsView() {
  const summary = element("summary"), latest = element("pre"), node = element("details.events", summary, latest);
  let events = [];
  const show = () => node.open && setText(latest, asDetail(events));
  node.ontoggle = show;
  function update({ data, dataOmitted }) {
    events = data.filter(({ name }) => name !== "file");
    node.hidden = !events.length;
    setText(summary, counted(events.length + dataOmitted, "other event"));
    show();
  }
  return { node, update };
}

/** `retry(bubble)` is called by its Retry button. Without it there is none. */
export function bubbleView({ msgId }, retry) {
  let shown;
  const question = Object.assign(element("p.question"), { dir: "auto" });
  const notice = element("p.notice"), parts = element("div.parts"), sources = element("ol.sources");
  const events = eventsView(), problem = element("p.problem");
  const state = Object.assign(element("span.state"), { role: "status" }), facts = element("span.muted");
  const copyButton = button("Copy", () => {
    setText(copyButton, copy(shown.text) ? "Copied" : "Not copied");
    setTimeout(() => setText(copyButton, "Copy"), COPIED_FOR);
  });
  const retryButton = button("Retry", () => retry(shown));
  const details = element("a.button", "Details");
  const footer = element("footer", state, facts, element("span.actions", copyButton, retryButton, details));
  const answer = element("div.answer.card", notice, parts, sources, events.node, problem, footer);
  const node = element("article.turn", question, answer);
  node.dataset.msgId = msgId;
  const showParts = keyedList(parts, ({ type }, index) => `${index} ${type}`, partView);
  const showSources = keyedList(sources, (_, index) => index, sourceView);

  function update(bubble) {
    shown = bubble;
    const { prompt, isShortened } = bubble.metadata ?? {}, hasEnded = isFinished(bubble);
    setText(question, typeof prompt === "string" ? prompt + (isShortened ? "…" : "") : "");
    setText(notice, bubble.restarted ? RESTARTED : "");
    showParts(shownParts(bubble.parts, hasEnded));
    showSources(bubble.sources);
    events.update(bubble);
    setText(problem, bubble.error?.message ?? "");
    setState(state, ...stateOf(bubble));
    setText(facts, factsOf(bubble));
    copyButton.hidden = !bubble.text;
    retryButton.hidden = !retry || !hasEnded || bubble.stopping || typeof prompt !== "string";
    details.hidden = !retry || !bubble.taskId;
    if (bubble.taskId && !details.hash.endsWith(bubble.taskId)) details.href = `#task/${bubble.taskId}`;
  }
  return { node, update };
}
