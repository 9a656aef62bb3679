import { Player, ask, byId, complain, say } from "./shared.js";

const DEMOS = { talker: "Hello from stepgraph. Type something, and listen.", dialogue: "[S1] Is this stepgraph? [S2] It is." };
const WAV_HEADER_BYTES = 44;
let stopLast = () => {};

export async function listVoices() {
  const { voices } = await (await ask("v1/audio/voices")).json();
  byId("voice").replaceChildren(...voices.map(({ id, name }) => new Option(name, id)));
}

export function setUpSpeech(pipeline) {
  byId("text").value ||= DEMOS[pipeline];
  byId("style-field").hidden = pipeline !== "talker";
  byId("hush").addEventListener("click", () => {
    stopLast();
    say("Stopped.");
  });
  byId("speech").addEventListener("submit", (event) => {
    event.preventDefault();
    speak();
  });
}

async function speak() {
  stopLast();
  const request = new AbortController();
  let player = null;
  const stop = (stopLast = () => {
    request.abort();
    player?.stop();
    byId("hush").disabled = true;
  });
  byId("hush").disabled = false;
  byId("save").hidden = true;
  complain("");
  say("Waiting for the first sound…");
  const began = performance.now();
  try {
    const response = await ask("v1/audio/speech", { method: "POST", signal: request.signal, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body()) });
    const about = `first sound after ${Math.round(performance.now() - began)} ms, seed ${response.headers.get("X-Stepgraph-Seed")}`;
    const warning = response.headers.get("X-Stepgraph-Warning");
    complain(warning ? `Note: ${warning}.` : "");
    say(`Speaking: ${about}.`);
    player = new Player(Number(response.headers.get("X-Sample-Rate")), 1);
    const parts = await playAll(response.body.getReader(), player);
    await offerFile(new Blob(parts));
    say(`${player.seconds.toFixed(2)} s of sound: ${about}.`);
    setTimeout(() => stopLast === stop && stop(), 1000 * player.secondsAhead + 500);
  } catch (error) {
    if (request.signal.aborted) return;
    complain(player ? `The sound broke off: ${error.message}` : error.message);
    say("Ready.");
    stop();
  }
}

function body() {
  const seed = byId("seed").value;
  return {
    input: byId("text").value,
    voice: byId("voice").value,
    instructions: byId("instructions").value,
    speed: Number(byId("speed").value),
    seed: seed ? Number(seed) : null,
    response_format: "wav",
  };
}

async function playAll(reader, player) {
  const parts = [];
  let header = WAV_HEADER_BYTES;
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    parts.push(read.value);
    player.add(read.value.subarray(header));
    header = Math.max(header - read.value.length, 0);
  }
  return parts;
}

// A stream's header has no sizes, so the file gets them here.
async function offerFile(blob) {
  const wav = new DataView(await blob.arrayBuffer());
  wav.setUint32(4, wav.byteLength - 8, true);
  wav.setUint32(WAV_HEADER_BYTES - 4, wav.byteLength - WAV_HEADER_BYTES, true);
  URL.revokeObjectURL(byId("save").href);
  byId("save").href = URL.createObjectURL(new Blob([wav], { type: "audio/wav" }));
  byId("save").hidden = false;
}
