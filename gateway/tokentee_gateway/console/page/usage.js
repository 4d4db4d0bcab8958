// Tokens by day, user and upstream.

import { $, element, link, setEmptyText, setText } from "./dom.js";
import { call } from "./gateway.js";
import { searchFor } from "./tasks.js";
import { counted, joined, number } from "./words.js";

const DAYS = 31;
const DAY = 86_400_000;
const USERS_IN_COLOUR = 5;
const REFRESH = 5000;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const dayBefore = (days) => new Date(Date.now() - days * DAY).toISOString().slice(0, 10);

function swatch(index) {
  const node = element("span.swatch");
  node.dataset.series = index < USERS_IN_COLOUR ? index : "others";
  return node;
}

function drawChart(usage, users) {
  const days = Array.from({ length: DAYS }, (_, n) => dayBefore(DAYS - 1 - n));
  const totals = days.map((day) => sum(usage.filter((row) => row.day === day).map((row) => row.totalTokens)));
  const peak = Math.max(...totals);
  $("#chart").replaceChildren(...days.map((day, at) => {
    const shares = users.slice(0, USERS_IN_COLOUR).map(({ user, byDay }) => [user, byDay[day] ?? 0]);
    const others = totals[at] - sum(shares.map(([, count]) => count));
    const segment = (name, count, index) => {
      const node = Object.assign(swatch(index), { title: `${day}, ${name}: ${counted(count, "token")}` });
      node.style.height = `${(100 * Math.max(0, count)) / (peak || 1)}%`;
      return node;
    };
    const ofUsers = shares.map(([user, count], index) => segment(user, count, index));
    return element("div", ...ofUsers, segment("others", others));
  }));
  setText($("#first-day"), days[0]);
  setText($("#chart-note"), `${counted(sum(totals), "token")} in ${DAYS} days, at most ${number(peak)} in one`);
}

function show(usage, users) {
  drawChart(usage, users);
  const rest = sum(usage.map((row) => row.totalTokens)) - sum(users.map((user) => user.totalTokens));
  const row = (index, name, count) =>
    element("li", swatch(index), name, element("span.figure", counted(count, "token")));
  $("#spenders").replaceChildren(
    ...users.map(({ user, totalTokens }, index) => row(index, link(searchFor({ user }), user), totalTokens)),
    ...(rest > 0 ? [row(Infinity, element("span.muted", "Other users, and tasks without one"), rest)] : []),
  );
  $("#days").replaceChildren(...usage.map(({ day, upstream, requests, inputTokens, outputTokens, cost }) => {
    const figures = [`${counted(inputTokens, "token")} in`, `${number(outputTokens)} out`, cost && `cost ${cost}`];
    const about = element("span.figure", joined(counted(requests, "request"), ...figures));
    return element("li", element("span.muted", day), element("b", upstream), about);
  }));
  for (const list of [$("#spenders"), $("#days")]) setEmptyText(list, "No task has ended in these days.");
}

export function showUsage(_id, _query, signal) {
  let readAt = 0, shown;
  for (const node of [$("#chart"), $("#chart-note"), $("#spenders"), $("#days")]) node.replaceChildren();
  for (const list of [$("#spenders"), $("#days")]) setEmptyText(list, "");
  return async () => {
    if (Date.now() - readAt < REFRESH) return;
    const [{ usage }, { users }] = await Promise.all([call(`usage?days=${DAYS}`), call(`usage/users?days=${DAYS}`)]);
    readAt = Date.now();
    if (!signal.aborted && shown !== (shown = JSON.stringify([usage, users]))) show(usage, users);
  };
}
