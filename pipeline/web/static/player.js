// The player, and what stands in its place while a video is on its way.

import { addressOf } from "./connection.js";
import { $, setText, showActivity } from "./dom.js";

const player = $("#player");
let startSeconds = NaN;

// Where the video is to stand once it is there. NaN leaves it where it is.
export function startAt(seconds) {
  startSeconds = seconds;
}

export function showVideo(conversation, upload) {
  const isAccepted = conversation?.video === "accepted";
  setText($("#name"), conversation?.name ?? "");
  $("#name").title = conversation?.name ?? "";
  // The last video stays in the hidden player, so that it comes back as it was if the new one is refused.
  player.hidden = !isAccepted;
  if (isAccepted) load(`${addressOf(conversation.id)}/video`);
  else player.pause();
  const activity = isAccepted ? null : arrival(conversation, upload);
  showActivity($("#arriving"), activity);
  $("#arriving").classList.toggle("stopped", Boolean(activity?.isStopped));
}

function load(address) {
  if (player.getAttribute("src") !== address) player.src = address;
  if (Number.isFinite(startSeconds)) player.currentTime = startSeconds;
  startSeconds = NaN;
}

function arrival(conversation, upload) {
  if (conversation?.activity) return conversation.activity;
  if (upload || conversation?.video === "uploading") return { text: "Uploading", share: upload?.share };
  if (conversation?.video === "missing") return { text: "The upload did not finish. Choose the file again.", isStopped: true };
  return { text: "Opening" };
}

addEventListener("reconnected", () => {
  if (!player.error) return;
  const seconds = player.currentTime;
  player.load();
  player.currentTime = seconds;
});
