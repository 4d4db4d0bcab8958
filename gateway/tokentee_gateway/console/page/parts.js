// The views of an answer's parts.

import { element, growingText, setText } from "./dom.js";
import { MarkdownView } from "./markdown.js";

const LONGEST_DETAIL = 20_000;

const isWebAddress = (url) => /^https?:\/\//i.test(url); // A javascript: link would run in this page.
const outsideLink = (...children) =>
  Object.assign(element("a", ...children), { target: "_blank", rel: "noopener noreferrer" });

export function asDetail(value) {
  const text = typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
  return text.length > LONGEST_DETAIL ? `${text.slice(0, LONGEST_DETAIL)}…` : text;
}

function reasoningView() {
  const thoughts = element("div.reasoning"), show = growingText(thoughts);
  const node = Object.assign(element("details.thoughts", element("summary", "Reasoning"), thoughts), { open: true });
  return { node, update: ({ text }) => show(text) };
}

function toolView() {
  const label = element("span.muted"), name = element("b"), input = element("code"), outcome = element("pre");
  const node = element("div.tool", element("p", label, name), input, outcome);
  function update(call) {
    const hasEnded = "result" in call || "error" in call;
    const ofRun = "error" in call ? "Tool failed" : hasEnded ? "Tool ran" : "Tool started";
    setText(label, call.type === "tool_run" ? ofRun : "Tool call");
    setText(name, call.name);
    setText(input, asDetail(call.arguments));
    setText(outcome, hasEnded ? asDetail(call.error ?? call.result) : "");
    outcome.classList.toggle("problem", "error" in call);
  }
  return { node, update };
}

/** Only a file that came within the answer is shown. One at an address would be a request to another host. */
function fileContent({ url, mediaType }) {
  const label = `File (${mediaType ?? "unknown type"})`;
  if (/^data:image\//i.test(url)) return Object.assign(element("img"), { src: url, alt: label });
  if (/^data:audio\//i.test(url)) return Object.assign(element("audio"), { src: url, controls: true });
  if (/^data:/i.test(url)) return Object.assign(element("a", label), { href: url, download: "file" });
  return isWebAddress(url) ? Object.assign(outsideLink(label), { href: url }) : label;
}

function fileView() {
  const node = element("p.file");
  let shown;
  function update({ data }) {
    if (shown !== data?.url || !node.firstChild) node.replaceChildren(fileContent(data ?? {}));
    shown = data?.url;
  }
  return { node, update };
}

export function sourceView() {
  const link = outsideLink();
  const update = ({ title, url, text }) => {
    setText(link, title || url || text || "Source");
    link.title = text ?? url ?? "";
    if (isWebAddress(url)) link.href = url;
    else link.removeAttribute("href");
  };
  return { node: element("li", link), update };
}

const VIEWS = {
  text: () => new MarkdownView(), reasoning: reasoningView, tool_call: toolView, tool_run: toolView, data: fileView,
};

export const partView = ({ type }) => VIEWS[type]();

/** Leaves out sources and progress, and joins the text around them, since they may fall inside a table or a list. */
export function shownParts(parts, hasEnded) {
  const shown = [];
  for (const part of parts.filter(({ type, name }) => (type === "data" ? name === "file" : type in VIEWS))) {
    const text = part.type === "text" && shown.at(-1)?.type === "text" ? shown.pop().text + part.text : part.text;
    shown.push(part.type === "text" ? { type: "text", text, isWhole: true } : part);
  }
  if (shown.at(-1)?.type === "text") shown.at(-1).isWhole = hasEnded;
  return shown;
}
