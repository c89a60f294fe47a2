// The questions and answers, with what each answer rests on.

import { addressOf } from "./connection.js";
import { $, element, fill, frameOf } from "./dom.js";
import { clock, seekButton, sourceOf, spanOf, withTimeButtons } from "./times.js";

const WAITING = { unsent: "Not sent yet", waiting: "Waiting its turn", answering: "Answering" };
const WHOLE_SHARE = 0.95; // of the video, as a timeline may end a little before it
const AT_END_PIXELS = 40;

// The conversation stays scrolled to its end as it grows, unless the visitor has scrolled back.
const talk = $("#talk");
let follows = true;
const follow = () => follows && (talk.scrollTop = talk.scrollHeight);
talk.onscroll = () => (follows = talk.scrollHeight - talk.scrollTop - talk.clientHeight < AT_END_PIXELS);
new ResizeObserver(follow).observe(talk);

export function showTurns(conversation, onRetry) {
  const [list, turns, earlierHeight] = [$("#turns"), conversation?.turns ?? [], talk.scrollHeight];
  follows ||= turns.length > list.children.length;
  while (list.children.length > turns.length) list.lastChild.remove();
  turns.forEach((turn, index) => {
    const item = list.children[index] ?? list.appendChild(element("div", { className: "turn" }));
    const isByAnother = Boolean(turn.model) && turn.model !== conversation.model;
    item.dataset.state = turn.state;
    item.ariaBusy = turn.state === "answering";
    fill(item, [turn, isByAnother], () => [
      element("p", { className: "question" }, turn.question),
      ...reply(conversation, turn, onRetry),
      isByAnother && element("p", { className: "note" }, `Answered by ${turn.model}`),
    ]);
  });
  if (talk.scrollHeight !== earlierHeight) follow();
}

function reply(conversation, turn, onRetry) {
  if (turn.state === "failed") {
    const retry = element("button", { onclick: () => onRetry(turn) }, "Retry");
    return [element("div", { className: "problem" }, element("p", {}, turn.problem), retry)];
  }
  if (!turn.answer && turn.state !== "answered") return [element("p", { className: "note pending" }, WAITING[turn.state])];
  const words = turn.answer ? withTimeButtons(turn.answer, conversation.duration_seconds) : ["(The model said nothing.)"];
  // A trained run reads all of a video. Its evidence may tell which part mattered most.
  const strongest = turn.evidence?.spans.find((span) => span.weight >= 1);
  const moments = (strongest ? [strongest] : turn.moments).map((moment) => momentButton(conversation, moment));
  const answer = element("p", { className: "answer" }, ...words);
  const frames = moments.length > 0 && element("div", { className: "moments" }, ...moments);
  return [element("div", { className: "reply" }, answer, frames), turn.evidence && evidenceBar(turn.evidence)];
}

function momentButton(conversation, moment) {
  // "No" and the like rest on all of the video. Nothing was seen in the frame that stands for it.
  const isWhole = !moment.text && moment.end_seconds - moment.start_seconds >= WHOLE_SHARE * conversation.duration_seconds;
  const label = element("span", {}, ...(isWhole ? ["The whole video"] : [element("b", {}, spanOf(moment)), ` ${sourceOf(moment)}`]));
  const words = moment.text && element("span", { className: "words" }, moment.text);
  const frame = frameOf(addressOf(conversation.id), moment);
  return seekButton(moment.start_seconds, { className: "moment", title: moment.text ?? "" }, frame, label, words);
}

function evidenceBar({ summary, spans }) {
  const note = element("p", { className: "note" }, summary);
  if (!spans.length) return element("div", { className: "evidence" }, note);
  const [start, end] = [spans[0].start_seconds, spans.at(-1).end_seconds];
  const decimals = end - start < spans.length * 2 ? 1 : 0;
  const buttons = spans.map((span) => {
    const button = seekButton(span.start_seconds, { title: spanOf(span, decimals), ariaLabel: spanOf(span, decimals) });
    button.style.flexGrow = 100 * (span.end_seconds - span.start_seconds);
    button.style.setProperty("--weight", span.weight);
    return button;
  });
  const ends = [start, (start + end) / 2, end].map((seconds) => element("span", {}, clock(seconds, decimals)));
  const bar = element("div", { className: "bar" }, ...buttons);
  return element("div", { className: "evidence" }, bar, element("div", { className: "ends note" }, ...ends), note);
}
