import { Keyboard } from "./keyboard.js";
import { Player } from "./player.js";
import { check, openSocket, refusalFor } from "./server.js";
import { byId, complain, keep, kept, say, show } from "./shared.js";

const PROMPT_ROWS = 3, FIRST_PROMPT = "disco funk";
const MOST_SECONDS_AHEAD = 0.6; // past it a frame is dropped, so that a hiccup does not delay every later note
const STALL_SECONDS = 2;
const PACE_SECONDS = 3, SLOWEST_PACE = 0.95; // over which the server's speed is judged, and what still plays well
const ENDINGS = {
  max_frames: "The music has reached this server's limit on length. Press Play to start again.",
  cache_full: "The server has run out of room for the music. Press Play to start again.",
};
const touched = new Set(); // the controls that the user has set; the others are the server's
let socket = null;
let model = null;
let typed = kept("prompts"); // the user's own rows, if they have changed any
let hasOwnStyle = false; // the server has a style that no prompt shows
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
  row.addEventListener("input", () => {
    typed = rows().map((each) => ({ text: each.words.value, weight: Number(each.weight.value) }));
    keep("prompts", typed);
  });
  words.addEventListener("input", () => {
    complain("");
    if (socket) show("style", "Press Enter to use this prompt.");
  });
  words.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && words.blur()); // the letters are notes again
  words.addEventListener("blur", () => byId("style").textContent.startsWith("Press Enter") && restyle());
  row.querySelector(".weight").addEventListener("input", restyle);
  byId("prompts").append(row);
}

export const stopMusic = () => socket?.onclose({ code: 1000 });

export function showMusic(chosenModel) {
  model = chosenModel;
  const { defaults } = model;
  const given = defaults.blend ?? (defaults.prompt ? [{ text: defaults.prompt }] : []);
  const parts = typed ?? (defaults.has_style ? given : [{ text: FIRST_PROMPT }]);
  const heaviest = Math.max(1, ...parts.map(({ weight }) => weight ?? 1));
  hasOwnStyle = defaults.has_style && !given.length;
  while (rows().length < Math.max(PROMPT_ROWS, parts.length)) addRow();
  rows().forEach(({ words, weight }, n) => { [words.value, weight.value] = [parts[n]?.text ?? "", (parts[n]?.weight ?? 1) / heaviest]; });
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
byId("play").addEventListener("click", () => (socket ? stopMusic() : play()));

function play() {
  const own = (socket = openSocket("v1/audio/music/stream"));
  const player = new Player(model.sample_rate, 2);
  let heardAt = performance.now(), hasStarted = false, isExplained = false, ending = "Stopped.";
  let span = null, pace = 1; // the sound that has come since a moment, and the last such span's speed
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
    own.send(JSON.stringify({ type: "start", model: model.id, ...style, ...controls, notes: keyboard.notes, onsets: true }));
    if (!parts.length && !hasOwnStyle) steer({ blend: null });
  };
  own.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      heardAt = performance.now();
      if (player.secondsAhead < MOST_SECONDS_AHEAD) player.add(new Uint8Array(data));
      if (span) span.seconds += data.byteLength / (2 * player.channels * model.sample_rate);
      const elapsed = span && (heardAt - span.began) / 1000;
      if (elapsed > PACE_SECONDS) pace = span.seconds / elapsed;
      if (!span || elapsed > PACE_SECONDS) span = { began: heardAt, seconds: 0 };
      const slow = ` The server makes it at ${pace.toFixed(2)} times real time, so it has gaps.`;
      return say(`Playing: ${Math.floor(player.seconds)} s.${pace < SLOWEST_PACE ? slow : ""}`);
    }
    const message = JSON.parse(data), isTyping = byId("style").textContent.startsWith("Press Enter");
    if (message.type === "started") [hasStarted, player.channels] = [true, message.channels];
    if (message.type === "done") ending = ENDINGS[message.finish_reason] ?? "The music has ended. Press Play to start again.";
    if (message.type === "changed" && "style_tokens" in message.change && !isTyping) show("style", `Style now: ${asked}.`);
    if (message.type !== "error") return;
    complain(refusalFor(message.error).message);
    isExplained = !hasStarted || message.status !== 400;
    if (byId("style").textContent.startsWith("Changing")) show("style", "The style has not changed.");
    if (!hasStarted) own.onclose({ code: 1000 });
  };
  own.onclose = async ({ code }) => {
    own.onopen = own.onmessage = own.onclose = socket = null;
    own.close();
    setTimeout(() => player.stop(), ending === "Stopped." ? 0 : 1000 * player.secondsAhead);
    clearInterval(watching);
    byId("play").textContent = "Play";
    show("style", "");
    say(ending);
    if (code !== 1000 && !isExplained && await check()) complain("The connection was lost. Press Play to start again.");
  };
}
