// Talking to the server. Its state is shown in one place, for as long as it holds.

import { SERVER_STATES, inPlainWords } from "./messages.js";
import { byId, show } from "./shared.js";

const POLL_MS = 2000, ANSWER_MS = 4000;
const WRAPPING = /^[\s\u200b-\u200f\ufeff“”„‘’«»]+|[\s\u200b-\u200f\ufeff“”„‘’«»]+$/g; // what editors and chats add to a key
let key = "", startedAt = 0; // of the server that last answered
let state = "connecting"; // or "ready", "locked", or another of SERVER_STATES

// It tells of "ready", with the models, and of each later "poll".
export const server = new EventTarget();

// Its message is for the reader. One that the server's state explains has none.
export class Refusal extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

function enter(next, notice = SERVER_STATES[next] ?? "") {
  state = next;
  show("notice", notice);
  if (next === "locked" || next === "ready") byId("unlock").hidden = next === "ready";
  byId("status").hidden = next !== "ready";
}

export function refusalFor(error) {
  if (!(error.code in SERVER_STATES)) return new Refusal(inPlainWords(error), error.code);
  enter(error.code);
  return new Refusal("", error.code);
}

export async function ask(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) } });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    if (await isUp()) throw new Refusal("The connection broke before the server answered. Try again, or with less at once.");
    throw new Refusal("");
  }
  if (response.ok) return response;
  if (response.status === 401) {
    enter("locked", key ? "The server does not accept that API key. Enter its current one." : "This server asks for its API key.");
    throw new Refusal("", "invalid_api_key");
  }
  const body = await response.json().catch(() => null); // a proxy's errors are not ours
  throw refusalFor(body?.error ?? { code: response.status === 413 ? "body_too_large" : "unreachable" });
}

export const askJson = async (path) => (await ask(path, { signal: AbortSignal.timeout(ANSWER_MS) })).json();

export function openSocket(path) {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, key ? ["stepgraph", `key.${encoded}`] : ["stepgraph"]);
  socket.binaryType = "arraybuffer";
  return socket;
}

// Returns the server's health if it is ready, and otherwise shows what it is.
async function isUp() {
  const health = await fetch("health", { signal: AbortSignal.timeout(ANSWER_MS) }).then((response) => response.json()).catch(() => null);
  if (health?.status === "ready") return health;
  enter(health?.status in SERVER_STATES ? health.status : "unreachable");
  return null;
}

// Returns whether the server can be used. After a restart it may have another model, or another key.
export async function check(withNewKey = false) {
  const health = await isUp();
  if (!health || (state === "locked" && health.needs_key && !withNewKey)) return false;
  try {
    const models = (await askJson("v1/models")).data;
    const isNews = state !== "ready" || models[0].created !== startedAt;
    startedAt = models[0].created;
    enter("ready");
    server.dispatchEvent(new CustomEvent(isNews ? "ready" : "poll", { detail: { models } }));
    return true;
  } catch (error) {
    if (error instanceof Refusal && error.message) enter("unreachable", error.message);
    return false;
  }
}

async function unlock(event) {
  event.preventDefault();
  const typed = byId("key").value.replace(WRAPPING, "");
  if (!/^[!-~]+$/.test(typed)) {
    show("notice", "An API key has only plain letters, digits and signs, with no spaces. Paste it again.");
    return;
  }
  for (key of new Set([typed, typed.replace(/^(["'`])(.+)\1$/, "$2")])) if (await check(true)) break;
}

export async function watch() {
  byId("unlock").addEventListener("submit", unlock);
  for (;;) {
    if (!document.hidden || state === "connecting") await check();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
