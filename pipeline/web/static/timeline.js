// Scenes, speech, sounds and text on screen under the player, on one scale of time.

import { addressOf, request } from "./connection.js";
import { $, element, fill, frameOf, setText, showActivity, showProblem } from "./dom.js";
import { clock, seek, seekButton, spanOf } from "./times.js";

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
const MAX_TICKS = 7;
const MIN_FILLED_SHARE = 1 / 30; // of the video. A shorter block is too narrow for a frame or a word
const FRAMES_ACROSS = 7; // that fill the lane of scenes
const MAX_ROWS = 3;
const EMPTY = { scenes: [], speech: [], sounds: null, screen_text: [], is_complete: false };

let shown = { id: null, key: null, timeline: EMPTY, duration: 1 };

// Fetches the timeline if the conversation's state says that it has changed.
export async function fetchTimeline(conversation) {
  const { id, timeline: { key }, duration_seconds: duration } = conversation;
  if (conversation.video !== "accepted" || (shown.id === id && shown.key === key)) return;
  const timeline = await request("GET", `${addressOf(id)}/timeline`);
  timeline.sounds &&= timeline.sounds.filter(({ text }) => text !== "speech"); // which has a lane of its own
  shown = { id, key, duration, timeline };
}

export function showTimeline(conversation) {
  $("#timeline").hidden = conversation?.video !== "accepted" || shown.id !== conversation.id;
  if ($("#timeline").hidden) return;
  const { id, key, timeline } = shown;
  const { activity, problem } = conversation.timeline;
  const toCome = timeline.is_complete ? null : problem || conversation.problem ? "Not made" : "Not ready yet";
  fill($("#lanes"), [id, key, toCome], () => [
    lane("Scenes", "scenes", [timeline.scenes], toCome),
    lane("Speech", "speech", [timeline.speech], toCome ?? "Nobody speaks"),
    lane("Sounds", "sounds", rowsOf(timeline.sounds ?? []), toCome ?? noSounds(timeline)),
    timeline.screen_text.length > 0 && lane("Text", "text", rowsOf(timeline.screen_text)),
    ruler(),
  ]);
  const lines = inOrder(worded(timeline));
  $("#transcript").hidden = !lines.length;
  setText($("#transcript summary"), `Everything that is ${timeline.screen_text.length ? "said, heard and written" : "said and heard"}`);
  fill($("#transcript ol"), [id, key], () => lines.map(transcriptLine));
  showActivity($("#timeline-activity"), timeline.is_complete ? null : activity);
  showProblem($("#timeline-problem"), problem && !timeline.is_complete && `There is no timeline, but you can still ask.\n${problem}`);
  followPlayer();
}

function noSounds({ sounds }) {
  return sounds ? "No other sounds" : "The model that names sounds is not available";
}

function lane(title, kind, rows, whenEmpty) {
  const tracks = rows.some((row) => row.length)
    ? rows.map((row) => element("div", { className: "track" }, ...row.map((moment, index) => block(kind, moment, row[index + 1]))))
    : [element("div", { className: "track note" }, whenEmpty)];
  return element("div", { className: `lane ${kind}` }, element("span", {}, title), element("div", {}, ...tracks));
}

// It is coloured for as long as the moment lasts. Its words may run on to the next one.
function block(kind, moment, next) {
  const share = (moment.end_seconds - moment.start_seconds) / shown.duration;
  const room = Math.max(share, ((next?.start_seconds ?? shown.duration) - moment.start_seconds) / shown.duration);
  const title = `${spanOf(moment)} ${moment.text}`.trim();
  const content = room < MIN_FILLED_SHARE ? [] : kind === "scenes" ? framesAlong(moment, share) : [moment.text];
  const button = seekButton(moment.start_seconds, { title, ariaLabel: title }, ...content);
  Object.assign(button.style, { left: percent(moment.start_seconds / shown.duration), maxWidth: percent(room) });
  button.style.setProperty("--share", share);
  return button;
}

// One frame, stretched over a long scene, would show only a blurred strip of it.
function framesAlong({ start_seconds: start, end_seconds: end }, share) {
  const length = Math.max(1, Math.floor(share * FRAMES_ACROSS));
  const edge = (index) => start + ((end - start) * index) / length;
  return Array.from({ length }, (_, index) => frameOf(addressOf(shown.id), { start_seconds: edge(index), end_seconds: edge(index + 1) }));
}

// Moments that overlap go in rows of their own. Those for which there is no row are only in the list below.
function rowsOf(moments) {
  const rows = [];
  for (const moment of inOrder(moments)) {
    const free = rows.find((row) => row.at(-1).end_seconds <= moment.start_seconds);
    if (free) free.push(moment);
    else if (rows.length < MAX_ROWS) rows.push([moment]);
  }
  return rows;
}

function ruler() {
  const step = TICK_SECONDS.find((seconds) => shown.duration / seconds <= MAX_TICKS) ?? TICK_SECONDS.at(-1);
  const track = element("div", { className: "ticks note" }, element("i", { id: "playhead" }));
  for (let seconds = 0; seconds < 0.93 * shown.duration; seconds += step) { // a later label would stick out
    track.appendChild(element("span", {}, clock(seconds))).style.left = percent(seconds / shown.duration);
  }
  track.onclick = ({ clientX }) => {
    const { left, width } = track.getBoundingClientRect();
    seek(((clientX - left) / width) * shown.duration);
  };
  return element("div", { className: "lane" }, element("span"), track);
}

function transcriptLine(moment) {
  const time = seekButton(moment.start_seconds, { className: "time" }, clock(moment.start_seconds));
  return element("li", {}, time, " ", wordsOf(moment));
}

const worded = ({ speech, sounds, screen_text }) => [...speech, ...(sounds ?? []), ...screen_text];
const inOrder = (moments) => [...moments].sort((a, b) => a.start_seconds - b.start_seconds);
const wordsOf = ({ source, text }) => ({ sound: `[${text}]`, text: `[on screen: ${text}]` })[source] ?? text;
const percent = (share) => `${100 * Math.min(1, share)}%`;

function followPlayer() {
  const [seconds, { timeline }] = [$("#player").currentTime, shown];
  $("#lanes").style.setProperty("--played", Math.min(1, seconds / shown.duration));
  const isNow = (moment) => moment.text && moment.start_seconds <= seconds && seconds < moment.end_seconds;
  setText($("#now"), [...worded(timeline), ...timeline.scenes].filter(isNow).map(wordsOf).join(" "));
}

$("#player").addEventListener("timeupdate", followPlayer);
