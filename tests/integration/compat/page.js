// A chat page as an app would write it. The tests drive it through `window.chat` and read what it renders.
import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { createElement as h, useEffect } from "react";
import { createRoot } from "react-dom/client";
import { createFetch } from "../../../gateway/tokentee_gateway/static/client.js";

const { gateway, api = `${gateway}/v1/ai-sdk/chat`, id, headers, durable, ownChat } =
  JSON.parse(new URLSearchParams(location.search).get("options"));
const saved = JSON.parse(sessionStorage.getItem(id) ?? "[]");
window.toolRuns = [];
window.finishes = [];

const options = {
  id,
  messages: saved,
  transport: new DefaultChatTransport({
    api,
    body: { model: "m" },
    headers,
    ...(durable && { fetch: createFetch() }),
  }),
  sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithToolCalls,
  onToolCall({ toolCall }) {
    if (toolCall.toolName === "tide") return; // The agent's route runs this one.
    toolRuns.push(toolCall.input);
    chat.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: { degrees: 21 } });
  },
  onFinish: ({ finishReason }) => finishes.push(finishReason ?? null),
};
const given = ownChat ? { chat: new Chat(options) } : options;

function Page() {
  const chat = useChat({ ...given, resume: true });
  useEffect(() => {
    window.chat = chat;
    sessionStorage.setItem(id, JSON.stringify(chat.messages));
  });
  const textOf = (message) => message.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  return h(
    "main",
    { "data-status": chat.status },
    chat.messages.map((message) => h("pre", { key: message.id, className: message.role }, textOf(message))),
  );
}

createRoot(document.body.appendChild(document.createElement("div"))).render(h(Page));
