// The page shows one conversation: the one in its address, as the server last told it, with whatever still waits in
// the outbox on top. An action only changes the address or adds to the outbox, and `show` does the rest.

import { addressOf, newId, Outbox, pause, Refusal, request, Upload } from "./connection.js";
import { $, element, fill, setText, showActivity, showProblem } from "./dom.js";
import { showVideo, startAt } from "./player.js";
import { setUpSearch } from "./search.js";
import { fetchTimeline, showTimeline } from "./timeline.js";
import { showTurns } from "./turns.js";

const BUSY_POLL_MS = 200;
const IDLE_POLL_MS = 1500;

const outbox = new Outbox(onSent);
const uploads = new Map(); // by conversation
let overview = null; // the models, the limits and this browser's conversations
let told = null; // the open conversation, as the server last told it
let openId = null;
let leftId = null; // the one before, until the server has heard that it was left
let refreshes = 0;
let timer;

// The address

function go(id, { replace = false, seconds = null } = {}) {
  const address = id ? `/c/${id}${seconds === null ? "" : `?t=${seconds}`}` : "/";
  history[replace ? "replaceState" : "pushState"](null, "", address);
  followAddress();
}

function followAddress() {
  const id = location.pathname.match(/^\/c\/([^/]+)/)?.[1] ?? null;
  if (id !== openId) [leftId, openId, told] = [openId ?? leftId, id, null];
  startAt(Number.parseFloat(new URLSearchParams(location.search).get("t")));
  show();
  refresh({ withOverview: true });
}

// What the server says

async function refresh({ withOverview = false } = {}) {
  clearTimeout(timer);
  const [turn, id] = [++refreshes, openId];
  const isLatest = () => turn === refreshes; // an earlier reply may arrive after a later one
  try {
    if (withOverview || !overview || !id) overview = await request("GET", "/api/overview");
    if (id && isLatest()) await refreshConversation(id, isLatest);
  } catch (error) {
    if (error instanceof Refusal && isLatest()) notify(error.message);
  }
  if (!isLatest()) return;
  show();
  const isBusy = told?.activity || told?.timeline.activity || uploads.size || outbox.entries.length;
  timer = setTimeout(refresh, isBusy && $("#offline").hidden ? BUSY_POLL_MS : IDLE_POLL_MS);
}

async function refreshConversation(id, isLatest) {
  const isUnsent = outbox.of(id).some(isBeginning);
  try {
    const state = await request("GET", addressOf(id) + (leftId ? `?left=${leftId}` : ""));
    if (isLatest()) [told, leftId] = [state, null];
    if (isLatest()) await fetchTimeline(state);
  } catch (error) {
    if (error.status !== 404) throw error;
    if (isLatest() && !isUnsent) leave(error.message, null);
  }
  if (isLatest() && told?.refusal) {
    giveBack(current().turns.map((turn) => turn.question));
    remove(id);
    leave(told.refusal, told.previous);
  }
}

async function onSent(entry, refusal) {
  const isOpen = entry.conversation === openId;
  if (refusal && isQuestion(entry)) giveBack([entry.body.text]);
  if (refusal && isBeginning(entry)) {
    uploads.get(entry.conversation)?.cancel();
    if (isOpen) leave(refusal.message, entry.body.previous);
  } else if (refusal && isOpen) notify(refusal.message);
  await refresh({ withOverview: true }); // so that the change is in the state before it leaves the outbox
  setTimeout(show);
}

const isBeginning = (entry) => entry.method === "PUT" && entry.path === "";
const isQuestion = (entry) => entry.path.startsWith("/turns/");

// The open conversation, as it will be once the outbox is empty.
function current() {
  let state = told;
  for (const entry of outbox.of(openId)) {
    if (isBeginning(entry)) state ??= { ...entry.body, id: openId, video: "unsent", is_upload: !entry.body.library_key, turns: [] };
    else if (state && entry.path === "/model") state = { ...state, model: entry.body.model, problem: null };
    else if (state && entry.path === "/problems") state = { ...state, problem: null };
    else if (state && isQuestion(entry) && !state.turns.some(({ id }) => entry.path.endsWith(id))) {
      state = { ...state, turns: [...state.turns, { question: entry.body.text, state: "unsent" }] };
    }
  }
  return state;
}

// Actions

function begin(details, seconds) {
  const id = newId();
  outbox.add(id, "PUT", "", { model: $("#model").value || null, previous: openId, ...details });
  notify("");
  go(id, { seconds });
  return id;
}

function chooseFile(file) {
  const limit = overview?.max_upload_mb ?? Infinity;
  if (file.size > limit * 1e6) return notify(`${file.name} is over the limit of ${limit} MB.`);
  const cutOff = current()?.video === "missing" && !uploads.has(openId) ? current() : null;
  const id = begin({ name: file.name, ...(cutOff && { previous: cutOff.previous }) });
  sendFile(id, file);
  if (cutOff) { // this file takes the place of one that never arrived, and answers its questions
    for (const turn of cutOff.turns) ask(turn.question);
    remove(cutOff.id);
  }
  show();
}

async function sendFile(id, file) {
  const upload = new Upload(id, file);
  uploads.set(id, upload);
  while (outbox.of(id).some(isBeginning)) await pause(BUSY_POLL_MS / 4);
  await upload.send(show);
  await refresh();
  uploads.delete(id);
  show();
}

function openHit(hit) {
  const isBegun = hit.conversation && [openId, ...overview.conversations.map(({ id }) => id)].includes(hit.conversation);
  if (isBegun) go(hit.conversation, { seconds: hit.start_seconds });
  else hit.conversation = begin({ name: hit.video, library_key: hit.key }, hit.start_seconds);
  $("#viewer").scrollIntoView({ block: "nearest" });
}

function ask(text, turnId = newId()) {
  outbox.add(openId, "PUT", `/turns/${turnId}`, { text });
  show();
}

function remove(id) {
  uploads.get(id)?.cancel();
  uploads.delete(id);
  outbox.add(id, "DELETE", "");
}

function leave(reason, toId) {
  notify(reason);
  go(toId, { replace: true });
}

// Questions that cannot be asked return to the box, so that no typing is lost.
function giveBack(questions) {
  const kept = $("#question").value;
  setDraft([...questions.filter((question) => !kept.includes(question)), kept].join(" ").trim());
}

function setDraft(text) {
  $("#question").value = sessionStorage.draft = text;
}

function notify(text) {
  const isNew = text && $("#notice-text").textContent !== text;
  showProblem($("#notice"), text);
  if (isNew) $("#notice").scrollIntoView({ block: "nearest" });
}

// Showing the state

function show() {
  const conversation = current();
  document.title = conversation ? `${conversation.name} · Talk about a video` : "Talk about a video";
  document.body.classList.toggle("empty", !openId);
  $("#viewer").hidden = !openId;
  showVideo(conversation, uploads.get(openId));
  showTimeline(conversation);
  if (overview) showOverview(conversation);
  showProblem($("#problem"), conversation?.problem);
  showActivity($("#activity"), conversation?.video === "accepted" ? conversation.activity : null);
  showTurns(conversation, (turn) => ask(turn.question, turn.id));
}

function showOverview(conversation) {
  const { models, conversations, has_search, max_upload_mb, kept_days } = overview;
  const model = conversation?.model ?? ($("#model").value || models[0].name);
  const names = [...new Set([...models.map(({ name }) => name), model])];
  fill($("#model"), names, () => names.map((name) => element("option", { value: name }, name)));
  if ($("#model").value !== model) $("#model").value = model;
  const about = conversation?.caption ? `Caption (machine-written): ${conversation.caption}` : models.find(({ name }) => name === model)?.note;
  setText($("#intro"), openId ? (about ?? "") : "Choose a video, then ask what happens in it, what is said, and when.");
  $("#chat").dataset.ready = Boolean(conversation?.is_ready);
  $("#search").hidden = !has_search;
  setText($("#drop-text"), openId ? "Drop or choose another video" : "Drop a video here, or choose one");
  setText($("#drop-note"), `Up to ${max_upload_mb} MB. It stays on the server until you delete it, or leave it unopened for ${kept_days} days.`);
  const others = conversations.filter(({ id }) => id !== openId && !outbox.of(id).some(({ method, path }) => method === "DELETE" && !path));
  $("#earlier").hidden = !others.length;
  fill($("#earlier ul"), others, () => others.map(earlierItem));
}

function earlierItem({ id, name, questions }) {
  const link = element("a", { href: `/c/${id}`, title: name, onclick: (event) => followLink(event, id) }, name);
  return element("li", {}, link, element("span", { className: "note" }, `${questions} question${questions === 1 ? "" : "s"}`));
}

function followLink(event, id) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return; // which ask for a new tab or window
  event.preventDefault();
  notify("");
  go(id);
  scrollTo(0, 0);
}

// Events

$("#ask").onsubmit = (event) => {
  event.preventDefault();
  const text = $("#question").value.trim();
  if (!openId) return notify("Choose a video first.");
  if (!text) return;
  setDraft("");
  ask(text);
};
$("#question").oninput = () => (sessionStorage.draft = $("#question").value);
$("#file").onchange = ({ target }) => {
  if (target.files.length) chooseFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
$("#model").onchange = ({ target }) => {
  if (openId) outbox.add(openId, "PUT", "/model", { model: target.value });
  show();
};
for (const button of document.querySelectorAll(".retry")) {
  button.onclick = () => {
    outbox.add(openId, "DELETE", "/problems");
    show();
  };
}
$("#delete").onclick = () => {
  const video = current()?.is_upload ? "Its video is deleted from the server too." : "The video stays in the workspace.";
  if (!confirm(`Delete this conversation? ${video}`)) return;
  remove(openId);
  go(null, { replace: true });
};
$("#dismiss").onclick = () => notify("");
$("#home").onclick = (event) => followLink(event, null);

// A file may be dropped anywhere. Left to itself, the browser would open it in the page's place.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("#drop").classList.add("over");
});
addEventListener("dragleave", () => $("#drop").classList.remove("over"));
addEventListener("drop", (event) => {
  $("#drop").classList.remove("over");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  chooseFile(event.dataTransfer.files[0]);
});
addEventListener("beforeunload", (event) => uploads.size && event.preventDefault());
addEventListener("popstate", followAddress);

setDraft(sessionStorage.draft ?? "");
setUpSearch(openHit);
followAddress();
outbox.send();
