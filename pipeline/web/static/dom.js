// Building and updating elements. Text is only ever set as text, never parsed as HTML.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const shownIn = new WeakMap();

// Fills `parent` by `build`, unless it shows `value` already. Rebuilding would lose the focus and any selection.
export function fill(parent, value, build) {
  const key = JSON.stringify(value ?? null);
  if (shownIn.get(parent) === key) return;
  shownIn.set(parent, key);
  parent.replaceChildren(...build().filter(Boolean));
}

export function setText(parent, text) {
  fill(parent, text, () => [text]);
}

// A line of words over a bar, which shows the finished share where that is known.
export function showActivity(parent, activity) {
  fill(parent, Boolean(activity), () => (activity ? [element("span"), element("progress")] : []));
  if (!activity) return;
  const [words, bar] = parent.children;
  const isKnown = typeof activity.share === "number";
  setText(words, activity.text);
  words.dataset.share = isKnown ? `${Math.floor(100 * activity.share)}%` : "";
  bar.ariaLabel = activity.text;
  if (isKnown) bar.value = activity.share;
  else bar.removeAttribute("value");
}

export function showProblem(parent, text) {
  parent.hidden = !text;
  setText(parent.querySelector("p"), text ?? "");
}

// The frame at the middle of a moment. `owner` is the address of a conversation, or of a video that a search found.
export function frameOf(owner, moment) {
  const seconds = (moment.start_seconds + moment.end_seconds) / 2;
  const frame = element("img", { loading: "lazy", alt: "", src: `${owner}/frame?at=${seconds.toFixed(2)}` });
  frame.onerror = () => frame.classList.add("missing");
  return frame;
}

// For frames that were asked for while the server was away.
export function reloadMissingFrames() {
  for (const frame of document.querySelectorAll("img.missing")) {
    frame.classList.remove("missing");
    frame.src = frame.getAttribute("src");
  }
}
