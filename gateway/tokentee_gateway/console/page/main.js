// Shows the page that the address names, or the sign-in form whenever the gateway wants a key.

import { showActivity } from "./activity.js";
import { showChat } from "./chat.js";
import { $, markCurrent } from "./dom.js";
import { call, savedKey, signIn, signOut, whenRefused } from "./gateway.js";

let leave = () => {};

function show(page) {
  leave();
  leave = () => {};
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== page;
  $("#pages").hidden = page === "sign-in";
  $("#account").hidden = page === "sign-in" || !savedKey();
  markCurrent($("#pages"), `#${page}`);
}

function route() {
  const [path, query] = location.hash.slice(1).split("?");
  const [name, id] = path.split("/");
  const isChat = !["activity", "task", "upstreams", "usage"].includes(name);
  show(isChat ? "chat" : "activity");
  leave = isChat ? showChat(id) : showActivity(name, id, new URLSearchParams(query));
}

function askForKey() {
  if (!$("#sign-in").hidden) return;
  show("sign-in");
  $("#key").focus();
}

$("#sign-in form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    $("#tenant").textContent = await signIn($("#key").value.trim());
    $("#key").value = $("#sign-in .problem").textContent = "";
    route();
  } catch (error) {
    $("#sign-in .problem").textContent = error.status === 401 ? "The gateway does not know this key." : error.message;
  }
};
$("#sign-out").onclick = signOut;
whenRefused(askForKey);
addEventListener("hashchange", () => $("#sign-in").hidden && route());

// Any other failure is an outage, which the pages report and outlast.
$("#tenant").textContent = (await call("activity").catch(() => null))?.tenant ?? "";
if ($("#sign-in").hidden) route();
