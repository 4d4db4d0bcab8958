// The frame of the activity pages: their figures, and whether what they show is current.

import { sleep } from "../client/http.js";
import { $, markCurrent, setState, setText } from "./dom.js";
import { call } from "./gateway.js";
import { showTask } from "./task.js";
import { showTasks } from "./tasks.js";
import { showUpstreams } from "./upstreams.js";
import { showUsage } from "./usage.js";
import { time } from "./words.js";

const REFRESH = 1000;

/** Each gets the id and the query in the address, and a signal for leaving. It gives `refresh(activity)`. */
const VIEWS = { activity: showTasks, task: showTask, upstreams: showUpstreams, usage: showUsage };

function showFigures(activity) {
  setText($("#count-workers"), activity?.workers.filter(({ draining }) => !draining).length ?? "?");
  setText($("#count-queued"), activity?.queued ?? "?");
  setText($("#count-running"), activity?.running ?? "?");
}

function showFreshness(state, label) {
  setState($("#freshness"), state, label);
  $("#freshness").title = label;
  $("#activity").dataset.freshness = state;
}

async function keepFresh(refresh, signal) {
  let updatedAt;
  while (!signal.aborted) {
    try {
      const activity = await call("activity");
      if (!signal.aborted) await refresh(activity);
      if (signal.aborted) return;
      updatedAt = Date.now();
      showFigures(activity);
      showFreshness("streaming", "Live");
    } catch (error) {
      if (signal.aborted) return;
      showFigures(null);
      showFreshness("failed", `${updatedAt ? `Not updated since ${time(updatedAt)}` : "Unknown"}. ${error.message}`);
    }
    do await sleep(REFRESH, signal);
    while (document.hidden && !signal.aborted);
  }
}

/** Returns the function that leaves the page. */
export function showActivity(name, id, query) {
  const leaving = new AbortController();
  for (const view of $(".views").children) view.hidden = view.id !== `view-${name}`;
  markCurrent($("#views"), `#${name === "task" ? "activity" : name}`);
  showFreshness("connecting", "Loading");
  keepFresh(VIEWS[name](id, query, leaving.signal), leaving.signal);
  return () => {
    leaving.abort();
    $("#confirm").close();
  };
}
