import { Keyboard } from "./keyboard.js";
import { Player } from "./player.js";
import { check, openSocket, refusalFor } from "./server.js";
import { byId, complain, remember, say, show } from "./shared.js";

const PROMPT_ROWS = 3, FIRST_PROMPT = "disco funk";
const MOST_SECONDS_AHEAD = 0.6; // past it a frame is dropped, so that a hiccup does not delay every later note
const STALL_SECONDS = 2;
const touched = new Set(); // the controls that the user has set; the others are the server's
let socket = null;
let isTyped = false, hasOwnStyle = false; // the server has a style that no prompt shows
let asked = ""; // the newest style that was sent, in words

const number = (id) => Number(byId(id).value);
const CONTROLS = {
  temperature: () => ({ temperature: number("temperature") }),
  "top-k": () => ({ top_k: number("top-k") }),
  "follow-style": () => ({ guidance: { tokens: { style: number("follow-style"), notes: number("follow-notes") } } }),
  "follow-notes": () => CONTROLS["follow-style"](),
  drums: () => ({ drums: JSON.parse(byId("drums").value) }),
  "other-notes": () => ({ other_notes: byId("other-notes").value }),
};

const rows = () => [...byId("prompts").children].map((row) => ({ words: row.querySelector(".words"), weight: row.querySelector(".weight") }));
const blend = () => rows().map(({ words, weight }) => ({ text: words.value.trim(), weight: Number(weight.value) })).filter(({ text, weight }) => text && weight);
const inWords = (parts) => parts.map(({ text }) => `“${text}”`).join(" + ");

function addRow() {
  const row = byId("prompt").content.firstElementChild.cloneNode(true), words = row.querySelector(".words");
  isTyped = remember(words, `prompt ${byId("prompts").children.length}`) || isTyped;
  words.addEventListener("input", () => {
    isTyped = true;
    complain("");
    if (socket) show("style", "Press Enter to use this prompt.");
  });
  words.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && words.blur()); // the letters are notes again
  words.addEventListener("blur", () => byId("style").textContent.startsWith("Press Enter") && restyle());
  row.querySelector(".weight").addEventListener("input", restyle);
  byId("prompts").append(row);
}

export function showMusic({ defaults }) {
  const given = defaults.blend ?? (defaults.prompt ? [{ text: defaults.prompt }] : []);
  const parts = defaults.has_style ? given : [{ text: FIRST_PROMPT }], heaviest = Math.max(1, ...parts.map(({ weight }) => weight ?? 1));
  hasOwnStyle = defaults.has_style && !given.length;
  while (rows().length < Math.max(PROMPT_ROWS, parts.length)) addRow();
  if (!isTyped) rows().forEach(({ words, weight }, n) => { [words.value, weight.value] = [parts[n]?.text ?? "", (parts[n]?.weight ?? 1) / heaviest]; });
  const { temperature, top_k: topK, guidance_tokens: scales, drums = null, other_notes: others } = defaults;
  const values = { temperature, "top-k": topK, "follow-style": scales?.style, "follow-notes": scales?.notes, drums, "other-notes": others };
  for (const [id, value] of Object.entries(values)) if (value !== undefined && !touched.has(id)) byId(id).value = String(value);
  if (!socket) say("Ready.");
}

function steer(change) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "steer", ...change }));
}

function restyle() {
  if (!socket) return;
  const parts = blend();
  asked = inWords(parts) || "no style";
  show("style", `Changing to ${asked}…`);
  steer({ blend: parts.length ? parts : null });
}

for (const [id, read] of Object.entries(CONTROLS)) {
  byId(id).addEventListener("input", () => {
    touched.add(id);
    steer(read());
  });
}
const keyboard = new Keyboard((strike) => steer({ notes: keyboard.notes, strike }));
byId("play").addEventListener("click", () => (socket ? socket.onclose({ code: 1000 }) : play()));

function play() {
  const own = (socket = openSocket("v1/audio/music/stream"));
  let player = null, heardAt = performance.now(), isExplained = false;
  const watching = setInterval(() => {
    const seconds = Math.floor((performance.now() - heardAt) / 1000);
    if (seconds >= STALL_SECONDS) say(`No sound has come for ${seconds} s: the server is stuck, or too slow. Wait, or press Stop and then Play.`);
  }, 250);
  complain("");
  say("Starting…");
  byId("play").textContent = "Stop";
  own.onopen = () => {
    const parts = blend(), controls = Object.assign({}, ...[...touched].map((id) => CONTROLS[id]()));
    asked = inWords(parts) || (hasOwnStyle ? "the server's own" : "no style");
    const style = parts.length ? { blend: parts } : {};
    own.send(JSON.stringify({ type: "start", ...style, ...controls, notes: keyboard.notes, onsets: true }));
    if (!parts.length && !hasOwnStyle) steer({ blend: null });
  };
  own.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      heardAt = performance.now();
      if (player.secondsAhead < MOST_SECONDS_AHEAD) player.add(new Uint8Array(data));
      return say(`Playing: ${Math.floor(player.seconds)} s.`);
    }
    const message = JSON.parse(data), isTyping = byId("style").textContent.startsWith("Press Enter");
    if (message.type === "started") player = new Player(message.sample_rate, message.channels);
    if (message.type === "changed" && "style_tokens" in message.change && !isTyping) show("style", `Style now: ${asked}.`);
    if (message.type !== "error") return;
    complain(refusalFor(message.error).message);
    isExplained = !player || message.status !== 400;
    if (byId("style").textContent.startsWith("Changing")) show("style", "The style has not changed.");
    if (!player) own.onclose({ code: 1000 });
  };
  own.onclose = async ({ code }) => {
    own.onopen = own.onmessage = own.onclose = socket = null;
    own.close();
    player?.stop();
    clearInterval(watching);
    byId("play").textContent = "Play";
    show("style", "");
    say("Stopped.");
    if (code !== 1000 && !isExplained && await check()) complain("The connection was lost. Press Play to start again.");
  };
}
