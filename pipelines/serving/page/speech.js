import { Player, WAV_HEADER_BYTES, wavFile } from "./player.js";
import { Refusal, ask, check, refusalFor } from "./server.js";
import { byId, complain, remember, say } from "./shared.js";
import { addTake } from "./takes.js";
import { refreshVoices, showVoices } from "./voices.js";

const CUT_SHORT = {
  max_frames: "it reached this server's limit on length. Say less at once.",
  budget: "the model did not find the text's end. Speak again, with another seed.",
};
const STUB_MS = 600; // a take that another replaces so soon was asked for twice, and is not kept
let stopLast = () => {};
let model = null;
let newestAt = 0; // when the newest take was asked for
let sample = ""; // a text that the model can say
let isTyped = remember(byId("text"), "text");
remember(byId("instructions"), "instructions");

export const stopSpeech = () => stopLast();

export function showSpeech(chosenModel) {
  model = chosenModel;
  const { capabilities, defaults } = model;
  byId("text-limits").textContent = capabilities.text_limits ?? "";
  byId("text-limits").hidden = !capabilities.text_limits;
  sample = defaults.input ?? "";
  if (!isTyped) byId("text").value = sample;
  byId("style-field").hidden = !capabilities.instructions;
  const languages = capabilities.languages.filter((name) => name !== "auto"), chosen = byId("language").value;
  byId("language-field").hidden = languages.length < 2;
  byId("language").replaceChildren(new Option("Default", ""), ...languages.map((name) => new Option(name[0].toUpperCase() + name.slice(1), name, false, name === chosen)));
  showVoices(model);
  if (byId("hush").disabled) say("Ready.");
}

byId("text").addEventListener("input", () => { isTyped = true; });
byId("request").addEventListener("input", () => complain(""));
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  speak(byId("text").value);
});
byId("hear").addEventListener("click", () => speak(sample));
byId("hush").addEventListener("click", () => {
  stopLast();
  say("Stopped.");
});
addEventListener("play", ({ target }) => { // one sound at a time
  byId("hush").click();
  for (const audio of document.querySelectorAll("audio")) if (audio !== target) audio.pause();
}, true);

async function speak(text) {
  stopLast();
  say("");
  if (byId("voice").disabled) return complain("This model has no voice of its own. Add one first, under “Add a voice”.");
  for (const audio of document.querySelectorAll("audio")) audio.pause();
  const request = new AbortController(), asked = body(text), began = performance.now();
  const take = { asked, parts: [], restore: () => restore({ ...asked, seed: take.seed }) };
  const player = new Player(model.sample_rate, 1);
  newestAt = began;
  const stop = (stopLast = () => {
    request.abort();
    player.stop();
    byId("hush").disabled = true;
  });
  byId("hush").disabled = false;
  complain("");
  say("Waiting for the first sound…");
  try {
    const response = await ask("v1/audio/speech", { method: "POST", signal: request.signal, headers: { "Content-Type": "application/json" }, body: JSON.stringify(asked) });
    const wait = `first sound after ${Math.round(performance.now() - began)} ms`;
    Object.assign(take, { seed: response.headers.get("X-Stepgraph-Seed"), rate: Number(response.headers.get("X-Sample-Rate")) });
    say(`Speaking: ${wait}.`);
    const reason = await playAll(response.body, player, take.parts);
    if (reason === "end") say(`${player.seconds.toFixed(2)} s of sound: ${wait}.`);
    else {
      take.flaw = "Cut short";
      say("");
      complain(`The speech was cut short: ${CUT_SHORT[reason] ?? "speak again."}`);
    }
    setTimeout(() => stopLast === stop && stop(), 1000 * player.secondsAhead + 500);
  } catch (error) {
    take.flaw = request.signal.aborted ? "Stopped early" : "Broke off";
    take.isStub = newestAt !== began && newestAt - began < STUB_MS;
    if (request.signal.aborted) return;
    stop();
    say("");
    if (error instanceof Refusal) complain(error.message);
    else if (await check()) complain("The connection broke in the middle of the speech. Speak again.");
    if (error.code === "voice_not_found") refreshVoices();
  } finally {
    if (player.seconds && !take.isStub) addTake({ ...take, seconds: player.seconds, file: wavFile(take.parts, take.rate) });
  }
}

async function restore(asked) {
  byId("model-choice").value = asked.model;
  if (!byId("model-choice").value) byId("model-choice").value = model.id; // the server no longer has it
  byId("model-choice").dispatchEvent(new Event("change"));
  const values = { text: asked.input, language: asked.language, instructions: asked.instructions, speed: asked.speed, seed: asked.seed };
  for (const [id, value] of Object.entries(values)) {
    byId(id).value = value ?? "";
    byId(id).dispatchEvent(new Event("input", { bubbles: true }));
  }
  byId("text").focus();
  await refreshVoices(asked.voice);
}

function body(input) {
  const seed = byId("seed").value.trim();
  return {
    input,
    model: model.id,
    voice: byId("voice").value,
    language: byId("language").value || null,
    instructions: byId("style-field").hidden ? null : byId("instructions").value,
    speed: Number(byId("speed").value),
    seed: seed ? Number(seed) : null,
    response_format: "wav", // at the server's own rate
    stream_format: "sse", // only its last event tells whether the speech is whole
  };
}

// Returns why the speech ended.
async function playAll(stream, player, parts) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let header = WAV_HEADER_BYTES, rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line.slice("data: ".length)))) {
      if (event.type === "error") throw refusalFor(event.error);
      if (event.type === "speech.audio.done") return event.finish_reason;
      const bytes = Uint8Array.from(atob(event.audio), (character) => character.charCodeAt(0));
      parts.push(bytes.subarray(header));
      player.add(parts.at(-1));
      header = Math.max(header - bytes.length, 0);
    }
  }
  throw new Error("The stream ended early.");
}
