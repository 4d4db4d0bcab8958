// An AG-UI page. The tests drive it through `window.agent`.
import { HttpAgent } from "@ag-ui/client";
import { createFetch, joinable } from "../../../gateway/tokentee_gateway/static/client.js";

const { url, threadId } = JSON.parse(new URLSearchParams(location.search).get("options"));
const initialMessages = JSON.parse(sessionStorage.getItem(threadId) ?? "[]");

window.agent = new (joinable(HttpAgent))({ url, threadId, initialMessages, fetch: createFetch() });
window.errors = [];
agent.subscribe({
  onMessagesChanged: ({ messages }) => sessionStorage.setItem(threadId, JSON.stringify(messages)),
  onRunErrorEvent: ({ event }) => void errors.push(event.code),
});
window.joined = agent.connectAgent().catch((error) => errors.push(String(error)));
