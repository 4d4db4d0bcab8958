// The chat page: one channel's bubbles.

import { isFinished } from "../client.js";
import { bubbleView } from "./bubble.js";
import { connectComposer } from "./composer.js";
import { $, keyedList, setState, setText } from "./dom.js";
import { checkKey, clientFor } from "./gateway.js";
import { Questions } from "./questions.js";

const DROPPED_FOR = 2000;
const CONNECTIONS = {
  closed: "Disconnected", connecting: "Connecting", streaming: "Live", polling: "Polling",
  reconnecting: "Reconnecting", failed: "Refused",
};
const LAST_CHANNEL = "tokentee channel";

const newChannel = () => `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;

/** The one that the address names, or else this tab's last, or else the browser's last. */
function chooseChannel(named) {
  const storages = [sessionStorage, localStorage];
  const last = storages.map((storage) => storage.getItem(LAST_CHANNEL)).find(Boolean);
  const channel = /^[\w-]+$/.test(named) ? named : (last ?? newChannel());
  for (const storage of storages) storage.setItem(LAST_CHANNEL, channel);
  history.replaceState(null, "", `#chat/${channel}`);
  return channel;
}

/** Returns the function that leaves the page. */
export function showChat(named = "") {
  const channel = chooseChannel(named), client = clientFor({ channel }), questions = new Questions(channel);
  let ownProblem = "";
  const report = (message) => {
    ownProblem = message;
    render();
  };
  const retry = connectComposer(client, questions, report);
  const showBubbles = keyedList($("#turns"), ({ msgId }) => msgId, (bubble) => bubbleView(bubble, retry));
  const unfinished = () => client.getSnapshot().bubbles.filter((bubble) => !isFinished(bubble));

  function render() {
    const state = client.getSnapshot(), { bubbles, connection, error, hasEarlier } = state;
    showBubbles(bubbles);
    questions.forgetSent(client.getBubble);
    $("#welcome").toggleAttribute("hidden", bubbles.length > 0);
    $("#earlier").toggleAttribute("hidden", !hasEarlier);
    if (!unfinished().length && document.activeElement === $("#stop")) $("#prompt").focus();
    $("#stop").toggleAttribute("disabled", !unfinished().length);
    setState($("#connection"), connection, CONNECTIONS[connection]);
    setText($("#chat-problem"), ownProblem || (connection === "reconnecting" ? "" : (error?.message ?? "")));
    checkKey(state);
  }
  let unsubscribe = client.subscribe(render), comeback;
  for (const unsent of questions.unsent) client.send(...unsent);
  render();

  $("#stop").onclick = () => {
    for (const { msgId } of unfinished()) client.stop(msgId);
  };
  $("#earlier").onclick = () => {
    $(".scroller").focus({ preventScroll: true }); // The button may be about to go.
    client.loadEarlier().then(() => report(""), ({ message }) => report(`Nothing was loaded. ${message}`));
  };
  // The client holds a connection only while it has a listener.
  $("#drop").onclick = () => {
    unsubscribe();
    setState($("#connection"), "closed", "Dropped for 2 s");
    clearTimeout(comeback);
    comeback = setTimeout(() => (unsubscribe = client.subscribe(render)), DROPPED_FOR);
  };
  $("#second-tab").onclick = () => open(location.href);
  $("#new-chat").onclick = () => (location.hash = `chat/${newChannel()}`);

  return () => {
    clearTimeout(comeback);
    unsubscribe();
    showBubbles([]);
  };
}
