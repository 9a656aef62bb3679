// The list of voices, and adding one from the microphone or a file.

import { wavFile } from "./player.js";
import { ask, askJson, server } from "./server.js";
import { byId, complain, say, show } from "./shared.js";

const RATE = 24000, LONGEST_SECONDS = 59; // the server takes 60
let clones = false, usual = null; // the server's default voice, if it has one
let listed = [];
let model = ""; // whose voices are listed
let recording = null, recorder = null;
let isOpening = false; // the microphone has been asked for

export function showVoices({ id, capabilities, defaults }) {
  if (defaults.voice !== usual || id !== model) byId("voice").value = "";
  model = id;
  clones = capabilities.cloning;
  usual = defaults.voice;
  byId("cloning").hidden = !clones;
  byId("transcript").required = !capabilities.cloning_without_text;
  byId("transcript").placeholder = capabilities.cloning_without_text ? "Optional, but the likeness is better with it" : "Word for word";
  refreshVoices();
}

export async function refreshVoices(chosen) {
  const asked = model;
  const voices = await askJson(`v1/audio/voices?model=${encodeURIComponent(asked)}`).then((answer) => answer.voices, () => null);
  if (!voices || asked !== model) return;
  if (usual && !voices.some(({ id }) => id === usual)) voices.unshift({ id: usual, name: usual });
  const select = byId("voice"), before = select.value;
  if (JSON.stringify(voices) !== JSON.stringify(listed) || !select.options.length) { // an open menu must not jump
    select.replaceChildren(...voices.map(({ id, name }) => new Option(name, id)));
    if (!voices.length) select.append(new Option("None yet", ""));
    if (!voices.length) byId("cloning").open = true;
    if (before && !voices.some(({ id }) => id === before) && chosen === undefined) say(`The voice “${before}” is no longer on the server.`);
  }
  listed = voices;
  select.value = [chosen, before, usual, voices[0]?.id].find((name) => voices.some(({ id }) => id === name)) ?? "";
  select.disabled = !voices.length;
  byId("voice-field").hidden = !clones && voices.length < 2;
  showButtons();
}

function showButtons() {
  byId("hear").hidden = byId("delete").hidden = !listed.find(({ id }) => id === byId("voice").value)?.saved;
}

server.addEventListener("poll", () => clones && !byId("speech").hidden && refreshVoices());
byId("voice").addEventListener("change", showButtons);

byId("delete").addEventListener("click", async () => {
  const name = byId("voice").value;
  if (!confirm(`Delete the voice “${name}” from the server, for all who use it?`)) return;
  complain("");
  try {
    await ask(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
    say(`The voice “${name}” is deleted.`);
  } catch (error) {
    complain(error.message);
  }
  refreshVoices(null);
});

function use(file) {
  recording = file;
  URL.revokeObjectURL(byId("preview").src);
  if (file) byId("preview").src = URL.createObjectURL(file);
  byId("preview").hidden = !file;
}

byId("new-voice").addEventListener("input", () => show("voice-problem", ""));
byId("file").addEventListener("change", () => use(byId("file").files[0]));
byId("record").addEventListener("click", () => (recorder ? recorder.stop() : record()));

async function record() {
  show("voice-problem", "");
  if (isOpening) return;
  let microphone;
  isOpening = true;
  try { // a call's filters would be cloned too
    microphone = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: false, noiseSuppression: false } });
  } catch {
    return show("voice-problem", isSecureContext
      ? "There is no microphone, or this page may not use it. Allow it in the browser, or choose a file."
      : "A browser records only on localhost or over HTTPS. Choose a file instead.");
  } finally {
    isOpening = false;
  }
  const began = performance.now();
  const ticking = setInterval(() => {
    const seconds = (performance.now() - began) / 1000;
    show("record", `Stop recording (${Math.floor(seconds)} s)`);
    if (seconds > LONGEST_SECONDS) recorder.stop();
  }, 200);
  recorder = new MediaRecorder(microphone);
  recorder.ondataavailable = async ({ data }) => {
    clearInterval(ticking);
    for (const track of microphone.getTracks()) track.stop();
    byId("file").value = "";
    use(await asWav(data).catch(() => show("voice-problem", "Nothing was recorded. Record a sentence or two.")));
    recorder = null;
    show("record", "Record");
  };
  recorder.start();
  show("record", "Stop recording");
}

// What browsers record has no length in its header, so their own players can't seek in it.
async function asWav(blob) {
  const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await blob.arrayBuffer());
  return wavFile([Int16Array.from(sound.getChannelData(0), (sample) => 32767 * Math.max(-1, Math.min(sample, 1)))], RATE);
}

byId("new-voice").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (recorder) return show("voice-problem", "Stop the recording first.");
  if (!recording) return show("voice-problem", "Record the voice first, or choose a file.");
  const form = new FormData();
  form.set("model", model);
  form.set("name", byId("name").value);
  form.set("ref_text", byId("transcript").value);
  form.set("audio_sample", recording, "recording");
  show("voice-problem", "");
  Object.assign(byId("add"), { disabled: true, textContent: "Adding…" });
  try {
    const { id } = await (await ask("v1/audio/voices", { method: "POST", body: form })).json();
    byId("new-voice").reset();
    use(null);
    byId("cloning").open = false;
    await refreshVoices(id);
    complain("");
    say(`The voice “${id}” is added, and chosen.`);
  } catch (error) {
    show("voice-problem", error.message);
  }
  Object.assign(byId("add"), { disabled: false, textContent: "Add voice" });
});
