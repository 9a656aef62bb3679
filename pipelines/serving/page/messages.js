// The server's errors, in words for the page's reader.

const BY_CODE = {
  server_busy: "The server is busy with other people. Try again in a moment.",
  generation_failed: "The server failed while it made the sound. Try again; if it keeps failing, its log says why.",
  speech_incomplete: "The speech was cut short, and some words were not spoken. Speak again with another seed, or say less at once.",
  model_not_found: "That model is no longer on the server. Choose another.",
  timeout: "The connection stalled, and the server gave up. Try again.",
  body_too_large: "That is more than this server takes at once. Make it shorter.",
  voice_not_found: "That voice is no longer on the server. Choose another.",
  voice_damaged: "That voice's file is damaged. Delete it, and add it again.",
  voice_exists: "There is a voice with that name already. Choose another name.",
  voice_too_long: "The recording and its words are too long for this server. Use a shorter recording, and type only what it says.",
  too_many_voices: "The server has no room for more voices. Delete one first.",
};
const FIELDS = {
  input: "The text", instructions: "The instruction", audio_sample: "The recording", ref_text: "What the recording says",
  name: "The name", seed: "The seed", language: "The language", blend: "The prompt",
};

export const SERVER_STATES = {
  connecting: "Connecting…",
  unreachable: "The server is not answering. Check that it is running, and your connection. This page carries on when it is back.",
  loading: "The server is loading its model. This page carries on when it is ready.",
  draining: "The server is shutting down. This page carries on when it is back.",
  failed: "The server has failed, and must be started again. This page carries on when it is back.",
};

export function inPlainWords({ code, message }) {
  if (code in BY_CODE) return BY_CODE[code];
  if (/cache\.\w+/.test(message)) return "That is too long for this server. Shorten the text or the instruction.";
  if (/no style encoder/.test(message)) return "This server can't read prompts. Empty them, or install stepgraph's music extra on it.";
  return message
    .replace(/^[a-z_]+(\[\d+\]\S*)?(?= )/, (field) => FIELDS[field.replace(/\[.*/, "")] ?? field)
    .replace(/\b(?:input\.)?(?:audio_sample|ref_audio)\b/g, "the recording")
    .replace(/\b(?:input\.)?ref_text\b/g, "its words")
    .replace("Split it.", "Shorten it.");
}
