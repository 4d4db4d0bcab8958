// The list of stored tasks. Rows never move by themselves, since the operator may be about to press one.

import { isFinished } from "../client.js";
import { confirmCancel } from "./cancel.js";
import { $, button, element, keyedList, link, setEmptyText, setState, setText } from "./dom.js";
import { call } from "./gateway.js";
import { STATUSES, counted, dateAndTime, joined, whyQuiet } from "./words.js";

const KINDS_OF_NAME = ["msgId", "channel", "user"];
const MOST_REFRESHED = 100;
const LONGEST_EXCERPT = 200;

export const searchFor = (filters) => `#activity?${new URLSearchParams(filters)}`;

const search = (filters, more) => call(`tasks?${new URLSearchParams({ ...filters, ...more })}`);

function taskView(first, onCancelled) {
  const { taskId, user, channel, msgId, upstream, createdAt } = first;
  const state = element("span.state"), text = element("span.excerpt"), open = link(`#task/${taskId}`, taskId);
  const about = joined(dateAndTime(createdAt), user && `user ${user}`, channel, msgId !== taskId && msgId, upstream);
  let shown;
  const cancel = button("Cancel", () => confirmCancel(shown, (task) => {
    open.focus(); // The button is about to go.
    onCancelled(task);
  }));
  open.className = "id";
  const node = element("li", state, text, cancel, open, element("span.about.muted", about));
  function update(task) {
    shown = task;
    setState(state, task.status, STATUSES[task.status] ?? "Gone");
    const failure = task.error && `${task.error.code}: ${task.error.message}`;
    setText(text, (failure || whyQuiet(task, task.text) || task.text).slice(0, LONGEST_EXCERPT));
    cancel.classList.toggle("absent", isFinished(task));
  }
  return { node, update };
}

function setOptions(select, any, labels, chosen) {
  const options = Object.entries({ "": any, ...(chosen && { [chosen]: chosen }), ...labels });
  if (select.dataset.options === String(options)) return;
  select.dataset.options = options;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === chosen)));
}

/** Returns the kinds of name under which tasks have this one. */
async function kindsOf(name) {
  const pages = await Promise.all(KINDS_OF_NAME.map((kind) => search({ [kind]: name }, { limit: 1 })));
  return KINDS_OF_NAME.filter((_, at) => pages[at].tasks.length);
}

export function showTasks(_, query, signal) {
  const { find = "", ...filters } = Object.fromEntries([...query].filter(([, value]) => value));
  const form = $("#search"), list = $("#tasks");
  let rows = null, next = null, newest = null, kinds = null;
  const onCancelled = (task) => show(withNews([task]));
  const showRows = keyedList(list, ({ taskId }) => taskId, (task) => taskView(task, onCancelled));
  const withNews = (news) => rows.map((row) => news.find(({ taskId }) => taskId === row.taskId) ?? row);

  function show(changed) {
    if (signal.aborted) return;
    showRows((rows = changed));
    setEmptyText(list, query.size ? "No stored task matches." : "No tasks yet.");
    $("#older").hidden = !next;
    const known = new Set(rows.map(({ taskId }) => taskId));
    const count = newest.tasks.filter((task) => !known.has(task.taskId) && task.createdAt >= rows[0].createdAt).length;
    $("#newer").hidden = !count;
    setText($("#newer"), `Show ${counted(count, "new task")}${count === newest.tasks.length ? " or more" : ""}`);
  }

  function showNewest() {
    next = newest.next;
    show(newest.tasks);
  }

  function showTitle() {
    const named = KINDS_OF_NAME.filter((kind) => filters[kind]).map((kind) => `${kind} ${filters[kind]}`);
    const others = kinds.slice(1).flatMap((kind) => [" · ", link(searchFor({ [kind]: find }), `also a ${kind}`)]);
    $("#matches").replaceChildren(named.length ? `Tasks of ${named.join(", ")}` : "Tasks", ...others);
  }

  /** Returns false if it names a task, whose page is then opened. */
  async function interpretFind() {
    if (/^[0-9a-f]{32}$/.test(find) && (await search({ taskId: find })).tasks.length) {
      if (!signal.aborted) location.replace(`#task/${find}`);
      return false;
    }
    kinds = find ? await kindsOf(find) : [];
    if (find) filters[kinds[0] ?? "msgId"] = find;
    if (!signal.aborted) showTitle();
    return true;
  }

  /** Rows that have left the first page, or no longer match, still show what becomes of their tasks. */
  async function newsOfOthers() {
    const ids = rows.filter((row) => !isFinished(row) && !newest.tasks.some(({ taskId }) => taskId === row.taskId))
      .slice(0, MOST_REFRESHED).map(({ taskId }) => taskId);
    const { tasks } = ids.length ? await search({ taskId: ids }) : { tasks: [] };
    return [...tasks, ...rows.filter(({ taskId }) => ids.includes(taskId)).map((row) => ({ ...row, status: "gone" }))];
  }

  form.elements.find.value = find || KINDS_OF_NAME.map((kind) => filters[kind]).find(Boolean) || "";
  const shownName = form.elements.find.value;
  for (const select of form.querySelectorAll("select")) delete select.dataset.options;
  setOptions(form.elements.status, "Any status", STATUSES, filters.status);
  setOptions(form.elements.upstream, "Any upstream", {}, filters.upstream);
  form.onchange = ({ target }) => target.localName === "select" && form.requestSubmit();
  form.onsubmit = (event) => {
    event.preventDefault();
    const { find: typed, ...chosen } = Object.fromEntries(new FormData(form));
    const names = typed === shownName ? Object.fromEntries(query) : { find: typed.trim() };
    const address = searchFor(Object.entries({ ...names, ...chosen }).filter(([, value]) => value));
    if (address !== location.hash) location.hash = address;
    else if (newest) showNewest();
  };
  $("#newer").onclick = () => {
    showNewest();
    list.querySelector("a")?.focus();
  };
  $("#older").onclick = async () => {
    const count = rows.length, after = next, page = await search(filters, { after }).catch(() => null);
    if (!page || after !== next) return; // The next refresh says what is wrong.
    next = page.next;
    show([...rows, ...page.tasks]);
    list.children[count]?.querySelector("a").focus();
  };
  signal.onabort = () => showRows([]);
  setEmptyText(list, "");
  setText($("#matches"), "Tasks");
  $("#older").hidden = $("#newer").hidden = true;

  return async ({ upstreams }) => {
    const names = Object.fromEntries([...upstreams.map(({ name }) => name), "publisher"].map((name) => [name, name]));
    setOptions(form.elements.upstream, "Any upstream", names, filters.upstream);
    if (!kinds && !(await interpretFind())) return;
    newest = await search(filters);
    if (!rows?.length) return showNewest();
    const others = await newsOfOthers();
    show(withNews([...newest.tasks, ...others]));
  };
}
