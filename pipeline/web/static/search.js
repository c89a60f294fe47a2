// The search box, and the moments that it finds.

import { Refusal, request } from "./connection.js";
import { $, element, frameOf, setText } from "./dom.js";
import { sourceOf, spanOf } from "./times.js";

const WEAK_SCORE = 0.2; // scores run from 0 to 1

let underWay = null;

export function setUpSearch(onChosen) {
  $("#search").onsubmit = (event) => {
    event.preventDefault();
    search($("#search-text").value.trim(), onChosen);
  };
  $("#close-results").onclick = () => {
    underWay?.abort();
    $("#results").hidden = true;
  };
}

async function search(text, onChosen) {
  if (!text) return;
  underWay?.abort();
  const { signal } = (underWay = new AbortController());
  $("#results").hidden = false;
  $("#hits").replaceChildren();
  setText($("#results-note"), "Searching. The first search takes longer, as it loads a model.");
  try {
    const hits = await request("GET", `/api/library?text=${encodeURIComponent(text)}`, undefined, signal);
    setText($("#results-note"), hits.length ? `The closest moments to “${text}”, best first` : `Nothing matches “${text}”.`);
    $("#hits").replaceChildren(...hits.map((hit) => element("li", {}, hitButton(hit, onChosen))));
  } catch (error) {
    if (signal.aborted) return;
    setText($("#results-note"), error instanceof Refusal ? error.message : "The search did not reach the server. Try again.");
  }
}

function hitButton(hit, onChosen) {
  const isWeak = hit.score < WEAK_SCORE;
  return element(
    "button",
    { className: isWeak ? "moment weak" : "moment", title: `${hit.video}\n${hit.text}`.trim(), onclick: () => onChosen(hit) },
    frameOf(`/api/library/${hit.key}`, hit),
    element("b", { className: "name" }, hit.video),
    element("span", {}, `${spanOf(hit)} ${sourceOf(hit)}`, isWeak && " · weak"),
    hit.text && element("span", { className: "words" }, hit.text),
  );
}
