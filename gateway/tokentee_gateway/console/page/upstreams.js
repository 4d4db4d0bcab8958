// What each upstream and each worker is doing.

import { $, element, keyedList, link, setEmptyText, setState, setText } from "./dom.js";
import { searchFor } from "./tasks.js";
import { counted, duration, joined } from "./words.js";

function stateOf({ workers, concurrency, running, queued }) {
  if (!workers) return ["failed", "No worker"];
  if (queued) return ["waiting", concurrency && running >= concurrency ? "At its cap" : "Tasks wait"];
  return running ? ["running", "Running"] : ["idle", "Idle"];
}

function upstreamView({ name }) {
  const state = element("span.state"), about = element("span.muted");
  const links = ["running", "queued", "failed"].map((status) => link(searchFor({ upstream: name, status })));
  const [running, queued, failed] = links;
  function update(upstream) {
    const { kind, model, workers, concurrency, oldestSeconds } = upstream;
    setState(state, ...stateOf(upstream));
    const cap = concurrency && `at most ${counted(concurrency, "call")} at once`;
    const longestWait = upstream.queued ? `, for up to ${duration(oldestSeconds * 1000)}` : "";
    setText(about, joined(kind, model, counted(workers, "worker"), cap));
    setText(running, `${upstream.running} running`);
    setText(queued, `${upstream.queued} queued${longestWait}`);
    setText(failed, `${upstream.failed} failed in the last hour`);
    failed.classList.toggle("problem", upstream.failed > 0);
  }
  return { node: element("li", state, element("b", name), about, element("span.links", ...links)), update };
}

function workerView({ id }) {
  const state = element("span.state"), about = element("span.muted");
  function update({ concurrency, draining, upstreams }) {
    setState(state, ...(draining ? ["waiting", "Draining"] : ["running", "Ready"]));
    const room = draining ? "finishes its tasks and takes no more" : counted(concurrency, "slot");
    setText(about, joined(room, upstreams.join(", ")));
  }
  return { node: element("li", state, element("b.id", id), about), update };
}

const showEach = keyedList($("#upstreams"), ({ name }) => name, upstreamView);
const showWorkers = keyedList($("#workers"), ({ id }) => id, workerView);

export function showUpstreams() {
  showEach([]);
  showWorkers([]);
  for (const list of [$("#upstreams"), $("#workers")]) setEmptyText(list, "");
  return ({ upstreams, workers }) => {
    showEach(upstreams);
    showWorkers(workers);
    setEmptyText($("#upstreams"), "None has been announced yet.");
    setEmptyText($("#workers"), "None is running, so tasks wait. Start one with: tokentee worker");
  };
}
