// The message box, with its choice of upstream and model.

import { newId } from "../client/http.js";
import { $ } from "./dom.js";
import { call } from "./gateway.js";
import { requestFor, takesModel } from "./requests.js";

// The upstream `default` takes tasks before any worker has announced it.
const UNANNOUNCED = {
  name: "default",
  model: null,
  chat: {
    request: { model: "$model", messages: "$messages" },
    roles: { user: { role: "user", content: "$text" }, assistant: { role: "assistant", content: "$text" } },
  },
};
const prompt = $("#prompt"), choice = $("#upstream"), model = $("#model");
let upstreams = [UNANNOUNCED];

const chosen = () => upstreams.find(({ name }) => name === choice.value) ?? upstreams[0];
const modelSetting = () => `tokentee model for ${chosen().name}`;

function showModel() {
  model.value = localStorage.getItem(modelSetting()) ?? "";
  model.placeholder = chosen().model ?? "name";
  model.disabled = !takesModel(chosen());
}

async function loadUpstreams() {
  const announced = (await call("upstreams").catch(() => null))?.upstreams ?? [];
  if (announced.length) upstreams = announced;
  const wanted = localStorage.getItem("tokentee upstream") ?? "default";
  choice.replaceChildren(...upstreams.map(({ name }) => new Option(name, name, false, name === wanted)));
  showModel();
}

/** Returns the function that tries a bubble's question again. `report` shows a problem, or none for "". */
export function connectComposer(client, questions, report) {
  let loaded = loadUpstreams(), isPreparing = false;

  /** `onKept` is called once the question no longer depends on where it was typed. */
  async function ask(text, earlier, onKept = () => {}) {
    if (isPreparing) return;
    isPreparing = true;
    if (upstreams[0] === UNANNOUNCED) loaded = loaded.then(loadUpstreams); // A worker may have started since.
    await loaded;
    isPreparing = false;
    const upstream = chosen(), request = requestFor(upstream, model.value.trim(), questions.inHistory(earlier), text);
    client.send(...questions.add(newId(), text, request, upstream.name));
    onKept();
    report("");
    $(".scroller").scrollTop = 0;
  }

  function retry(bubble) {
    prompt.focus(); // Its button may be about to go.
    if (bubble.unsent) return client.resend(bubble.msgId);
    const { bubbles } = client.getSnapshot(), text = questions.whole(bubble);
    if (text) ask(text, bubbles.slice(0, bubbles.indexOf(bubble)));
    else report("Only the tab that asked this long question has all of it.");
  }

  $("#composer").onsubmit = (event) => {
    event.preventDefault();
    const typed = prompt.value;
    const clear = () => (questions.draft = prompt.value = prompt.value.replace(typed, ""));
    if (typed.trim()) ask(typed.trim(), client.getSnapshot().bubbles, clear);
  };
  prompt.value = questions.draft;
  prompt.oninput = () => (questions.draft = prompt.value);
  prompt.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    $("#composer").requestSubmit();
  };
  choice.onchange = () => {
    localStorage.setItem("tokentee upstream", choice.value);
    showModel();
  };
  model.oninput = () => localStorage.setItem(modelSetting(), model.value);
  for (const each of $("#suggestions").children) each.onclick = () => ask(each.textContent, [], () => prompt.focus());
  prompt.focus();
  return retry;
}
