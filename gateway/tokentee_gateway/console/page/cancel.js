// Cancels a task, once the operator has seen which one it is.

import { $, setText, showFacts } from "./dom.js";
import { call } from "./gateway.js";
import { dateAndTime } from "./words.js";

/** `onCancelled` gets the task as it then is. */
export function confirmCancel({ taskId, user, channel, createdAt, text }, onCancelled) {
  const dialog = $("#confirm"), problem = $("#confirm .problem");
  const facts = { Task: taskId, User: user, Channel: channel, Submitted: dateAndTime(createdAt), Text: text };
  showFacts($("#confirm-facts"), facts);
  setText(problem, "");
  $("#confirm .danger").onclick = async () => {
    try {
      const task = await call(`tasks/${taskId}/cancel`, { method: "POST" });
      dialog.close();
      onCancelled(task);
    } catch (error) {
      setText(problem, `It has not been cancelled. ${error.message}`);
    }
  };
  dialog.showModal();
}
