import { Keyboard } from "./keyboard.js";
import { Player, byId, complain, openSocket, say } from "./shared.js";

const FIRST_PROMPTS = ["disco funk", "", ""];
const MOST_SECONDS_AHEAD = 0.6; // past it a frame is dropped, so that a hiccup does not delay every later note
let socket = null;
let keyboard = null;

const number = (id) => Number(byId(id).value);
const CONTROLS = {
  temperature: () => ({ temperature: number("temperature") }),
  "top-k": () => ({ top_k: number("top-k") }),
  "follow-style": () => ({ guidance: { tokens: { style: number("follow-style"), notes: number("follow-notes") } } }),
  "follow-notes": () => CONTROLS["follow-style"](),
  drums: () => ({ drums: JSON.parse(byId("drums").value) }),
  "other-notes": () => ({ other_notes: byId("other-notes").value }),
};

function style() {
  const parts = [...byId("prompts").children]
    .map((row) => ({ text: row.querySelector(".words").value.trim(), weight: Number(row.querySelector(".weight").value) }))
    .filter(({ text, weight }) => text && weight);
  return { blend: parts.length ? parts : null };
}

function steer(change) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "steer", ...change }));
}

export function setUpMusic() {
  for (const text of FIRST_PROMPTS) {
    const row = byId("prompt").content.firstElementChild.cloneNode(true);
    row.querySelector(".words").value = text;
    row.querySelector(".words").addEventListener("change", () => steer(style()));
    row.querySelector(".weight").addEventListener("input", () => steer(style()));
    byId("prompts").append(row);
  }
  for (const [id, read] of Object.entries(CONTROLS)) byId(id).addEventListener("input", () => steer(read()));
  keyboard = new Keyboard((strike) => steer({ notes: keyboard.notes, strike }));
  byId("play").addEventListener("click", () => (socket ? stop() : play()));
}

function stop() {
  socket.onclose({ code: 1000 });
}

function play() {
  const own = (socket = openSocket("v1/audio/music/stream"));
  let player = null;
  complain("");
  say("Starting…");
  byId("play").textContent = "Stop";
  own.onopen = () => {
    const controls = Object.assign({}, ...Object.values(CONTROLS).map((read) => read()));
    own.send(JSON.stringify({ type: "start", ...style(), ...controls, notes: keyboard.notes, onsets: true }));
  };
  own.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      if (player.secondsAhead < MOST_SECONDS_AHEAD) player.add(new Uint8Array(data));
      const playing = `Playing: ${Math.floor(player.seconds)} s.`;
      if (byId("status").textContent !== playing) say(playing);
      return;
    }
    const message = JSON.parse(data);
    if (message.type === "started") player = new Player(message.sample_rate, message.channels);
    if (message.type === "error") complain(message.error.message);
    if (message.type === "error" && !player) stop();
  };
  own.onclose = ({ code }) => {
    own.onopen = own.onmessage = own.onclose = socket = null;
    own.close();
    player?.stop();
    byId("play").textContent = "Play";
    say("Stopped.");
    if (code !== 1000 && !byId("problem").textContent) complain("The connection was lost.");
  };
}
