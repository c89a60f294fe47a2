// Times as a player shows them, and buttons that move the player there.

import { $, element } from "./dom.js";

const TIME = /(?<![\d:])(\d+(?::[0-5]\d){1,2})(?!:?\d)/;
const SOURCES = { picture: "seen", caption: "seen", speech: "said", sound: "heard", text: "written" };

export function clock(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const second = (rounded % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${second}` : `${minutes}:${second}`;
}

export function spanOf(moment, decimals = 0) {
  const [start, end] = [clock(moment.start_seconds, decimals), clock(moment.end_seconds, decimals)];
  return start === end ? start : `${start}–${end}`;
}

export const sourceOf = (moment) => SOURCES[moment.source] ?? "";

// On a phone the player is often above the screen, so it is brought into view.
export function seek(seconds) {
  $("#player").currentTime = seconds;
  $("#screen").scrollIntoView({ block: "nearest" });
}

export function seekButton(seconds, properties, ...children) {
  return element("button", { onclick: () => seek(seconds), ...properties }, ...children);
}

// The parts of a text, with a button for each time that lies within the video.
export function withTimeButtons(text, durationSeconds) {
  return text.split(TIME).map((part, index) => {
    const seconds = part.split(":").reduce((sum, number) => 60 * sum + Number(number), 0);
    const isTime = index % 2 === 1 && seconds <= Math.ceil(durationSeconds);
    return isTime ? seekButton(seconds, { className: "time" }, part) : part;
  });
}
