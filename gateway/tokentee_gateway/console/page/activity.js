// The activity page: workers, queues and the tenant's latest tasks.

import { isFinished } from "../client.js";
import { bubbleView } from "./bubble.js";
import { $, button, element, keyedList, setState, setText } from "./dom.js";
import { call, clientFor } from "./gateway.js";

const REFRESH = 1000;
const CHART_SECONDS = 120; // The width of the chart's viewBox.

const report = (error) => setText($("#activity-problem"), error?.message ?? "");

/** A row of a name and what `describe(item)` says of it. */
const rowView = (describe) => (first) => {
  const about = element("span.muted");
  const node = element("li", element("b", first.name ?? first.id), about);
  return { node, update: (item) => setText(about, describe(item)) };
};
const aboutWorker = ({ concurrency, draining, upstreams }) =>
  `${draining ? "draining" : `${concurrency} slots`} · ${upstreams.join(", ")}`;
const aboutUpstream = ({ kind, model, queued, oldestSeconds }) =>
  [kind, model, `${queued} queued`, queued && `oldest ${Math.round(oldestSeconds)} s`].filter(Boolean).join(" · ");

function watch(taskId) {
  const client = clientFor({ taskId });
  const show = keyedList($("#watched"), ({ msgId }) => msgId, (bubble) => bubbleView(bubble, client.stop));
  const unsubscribe = client.subscribe(({ bubbles, error }) => {
    show(bubbles);
    setText($("#watch-problem"), error?.message ?? "");
  });
  $("#watch").onclose = () => {
    unsubscribe();
    show([]);
  };
  setText($("#watch-title"), `Task ${taskId.slice(0, 8)}`);
  $("#watch").showModal();
}

function taskView({ taskId, upstream, createdAt }) {
  const state = element("span.state"), text = element("span.excerpt");
  const about = element("span.muted", `${upstream} · ${new Date(createdAt).toLocaleTimeString()}`);
  const cancel = button("Cancel", () => call(`tasks/${taskId}/cancel`, "POST").catch(report));
  const node = element("li", state, text, about, element("span.actions", cancel, button("Watch", () => watch(taskId))));
  function update(task) {
    setState(state, task.status);
    setText(text, task.error?.message ?? task.text);
    cancel.toggleAttribute("hidden", isFinished(task));
  }
  return { node, update };
}

function drawChart(samples) {
  const peak = Math.max(...samples.map(({ running }) => running));
  const x = ({ at }) => CHART_SECONDS - (samples.at(-1).at - at) / 1000;
  const line = samples.map((sample) => `${x(sample)},${39 - (37 * sample.running) / (peak || 1)}`).join(" ");
  $("#chart polyline").setAttribute("points", line);
  $("#chart polygon").setAttribute("points", `${x(samples[0])},40 ${line} ${CHART_SECONDS},40`);
  setText($("#chart-note"), `last 2 minutes, peak ${peak}`);
}

const showWorkers = keyedList($("#workers"), ({ id }) => id, rowView(aboutWorker));
const showUpstreams = keyedList($("#upstreams"), ({ name }) => name, rowView(aboutUpstream));
const showTasks = keyedList($("#tasks"), ({ taskId }) => taskId, taskView);
let samples = [];

async function refresh() {
  const [activity, ...pages] = await Promise.all(["activity", "tasks", "tasks?status=running"].map((path) => call(path)));
  const { workers, upstreams, queued, running } = activity;
  // A long task stays listed while short ones come and go.
  const tasks = [...new Map(pages.flatMap((page) => page.tasks).map((task) => [task.taskId, task])).values()];
  setText($("#count-workers"), workers.length);
  setText($("#count-queued"), queued);
  setText($("#count-running"), running);
  samples = [...samples.filter(({ at }) => Date.now() - at < CHART_SECONDS * 1000), { at: Date.now(), running }];
  drawChart(samples);
  showWorkers(workers);
  showUpstreams(upstreams);
  showTasks(tasks);
}

/** Returns the function that leaves the page. */
export function showActivity() {
  let left = false;
  async function tick() {
    if (left) return;
    if (!document.hidden) await refresh().then(report, report);
    setTimeout(tick, REFRESH);
  }
  tick();
  return () => {
    left = true;
    $("#watch").close();
  };
}
