// Talking to the server. Every change waits in an outbox, which outlasts a reload, until the server has taken it.

import { $, reloadMissingFrames } from "./dom.js";

const RETRY_MS = 1000;
const TIMEOUT_MS = 15000;

export const addressOf = (id) => `/api/conversations/${id}`;
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The server has answered, and said no. Any other failure is the connection's, and is tried again.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function showConnected(isConnected) {
  if (isConnected && !$("#offline").hidden) {
    reloadMissingFrames();
    dispatchEvent(new Event("reconnected"));
  }
  $("#offline").hidden = isConnected;
}

export async function request(method, address, body, signal = AbortSignal.timeout(TIMEOUT_MS)) {
  let response, text, isJson;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(address, { method, signal, headers, body: body && JSON.stringify(body) });
    text = await response.text();
    isJson = response.headers.get("Content-Type")?.includes("json");
    if (response.status >= 500 && !isJson) throw new Error(text); // from a proxy, or a server that is stopping
  } catch (error) {
    if (error.name !== "AbortError") showConnected(false);
    throw error;
  }
  showConnected(true);
  const value = isJson && text ? JSON.parse(text) : null;
  if (!response.ok) throw new Refusal(response.status, value?.detail ?? text);
  return value;
}

// Its entries are {conversation, method, path, body}. They are sent in order. The browser's tabs share it, and may
// both send an entry, which the server allows.
export class Outbox {
  #isSending = false;

  // `onSent(entry, refusal)` is awaited before the entry leaves the outbox.
  constructor(onSent) {
    this.onSent = onSent;
  }

  get entries() {
    return JSON.parse(localStorage.outbox ?? "[]");
  }

  of(conversation) {
    return this.entries.filter((entry) => entry.conversation === conversation);
  }

  add(conversation, method, path, body) {
    localStorage.outbox = JSON.stringify([...this.entries, { key: newId(), conversation, method, path, body }]);
    this.send();
  }

  async send() {
    if (this.#isSending) return;
    this.#isSending = true;
    for (let entry; (entry = this.entries[0]); ) {
      let refusal;
      try {
        await request(entry.method, addressOf(entry.conversation) + entry.path, entry.body);
      } catch (error) {
        if (!(error instanceof Refusal)) {
          await pause(RETRY_MS);
          continue;
        }
        refusal = error;
      }
      await this.onSent(entry, refusal);
      localStorage.outbox = JSON.stringify(this.entries.filter(({ key }) => key !== entry.key));
    }
    this.#isSending = false;
  }
}

// Sends a file, again and again if the connection drops. `fetch` would not tell how far it is.
export class Upload {
  share = 0;
  #request = null;
  #isCancelled = false;

  constructor(conversation, file) {
    Object.assign(this, { conversation, file });
  }

  // Resolves when there is no more to send. The conversation's state then tells whether the file was taken.
  async send(onProgress) {
    while (!this.#isCancelled && (await this.#isReadable())) {
      const status = await this.#attempt(onProgress);
      if (status && status < 500) return;
      await pause(RETRY_MS);
    }
  }

  cancel() {
    this.#isCancelled = true;
    this.#request?.abort();
  }

  // A folder, or a file that has been moved, fails just as a dropped connection does.
  #isReadable() {
    return this.file.slice(0, 1).arrayBuffer().then(() => true, () => false);
  }

  #attempt(onProgress) {
    return new Promise((resolve) => {
      const sending = (this.#request = new XMLHttpRequest());
      sending.upload.onprogress = ({ loaded, total }) => {
        this.share = loaded / Math.max(1, total);
        onProgress();
      };
      sending.onloadend = () => resolve(sending.status);
      sending.open("PUT", `${addressOf(this.conversation)}/video`);
      sending.send(this.file);
    });
  }
}
