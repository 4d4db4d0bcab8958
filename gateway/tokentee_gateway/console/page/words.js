// The words for states, times and numbers, which all pages share.

export const STATUSES = {
  queued: "Queued", running: "Running", completed: "Done", cancelled: "Stopped", failed: "Failed",
};

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...facts) => facts.filter((fact) => fact && typeof fact === "string").join(" · ");

const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const time = (at) => timeFormat.format(new Date(at));
export const dateAndTime = (at) => dateFormat.format(new Date(at));

export function duration(millis) {
  const seconds = Math.max(0, millis) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const tokens = ({ estimated }, count) => `${estimated ? "about " : ""}${counted(count, "token")}`;

export function whyWaiting({ reason, position, until, status }) {
  const cause = status ? `The upstream answered ${status}` : "The upstream did not answer";
  const known = {
    __proto__: null,
    queue: `Number ${position} in the upstream's line`,
    channel: "Waiting for the earlier answers in its channel",
    retry: `${cause}; trying again${until ? ` at ${time(until)}` : ""}`,
    fallback: `${cause}; trying a fallback`,
    takeover: "Its worker was lost; waiting for another",
  };
  return (reason !== "queue" || position) && known[reason] ? known[reason] : `Waiting: ${reason}`;
}

/** Why an unfinished task or bubble shows nothing new, as far as that is known. */
export function whyQuiet({ status, waiting }, hasOutput) {
  if (status !== "queued" && status !== "running") return "";
  if (waiting) return whyWaiting(waiting);
  if (status === "queued") return "Waiting for a worker";
  return hasOutput ? "" : "Waiting for the first words";
}
