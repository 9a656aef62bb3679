// What both panels use. Text from the server or the user only ever goes into textContent.

export const byId = (id) => document.getElementById(id);
export const say = (text) => { byId("status").textContent = text; };
export const complain = (text) => { byId("problem").textContent = text; };

// A fetch with the key, which throws the server's own message.
export async function ask(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, { ...options, headers: { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) } });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

export function openSocket(path) {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const key = btoa(byId("key").value.trim()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, key ? ["stepgraph", `key.${key}`] : ["stepgraph"]);
  socket.binaryType = "arraybuffer";
  return socket;
}

export function showSliderValues() {
  for (const slider of document.querySelectorAll("input[type=range]")) {
    const show = () => { slider.previousElementSibling.textContent = slider.value; };
    slider.addEventListener("input", show);
    show();
  }
}

const START_SECONDS = 0.04; // before the first sample, and again after a gap

// Plays 16-bit PCM with no seam between its parts, which may split a sample.
export class Player {
  seconds = 0;
  #rest = new Uint8Array(0);
  #end = 0;

  constructor(rate, channels) {
    this.context = new AudioContext({ sampleRate: rate, latencyHint: "interactive" });
    this.channels = channels;
  }

  get secondsAhead() {
    return Math.max(this.#end - this.context.currentTime, 0);
  }

  add(bytes) {
    const all = new Uint8Array(this.#rest.length + bytes.length);
    all.set(this.#rest);
    all.set(bytes, this.#rest.length);
    const length = Math.floor(all.length / (2 * this.channels));
    this.#rest = all.slice(2 * this.channels * length);
    if (!length) return;
    const samples = new Int16Array(all.buffer, 0, length * this.channels);
    const buffer = this.context.createBuffer(this.channels, length, this.context.sampleRate);
    for (let channel = 0; channel < this.channels; channel++) {
      const target = buffer.getChannelData(channel);
      for (let i = 0; i < length; i++) target[i] = samples[i * this.channels + channel] / 32768;
    }
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    if (!this.secondsAhead) this.#end = Math.ceil((this.context.currentTime + START_SECONDS) * buffer.sampleRate) / buffer.sampleRate;
    source.start(this.#end);
    this.#end += buffer.duration;
    this.seconds += buffer.duration;
  }

  stop() {
    if (this.context.state !== "closed") this.context.close();
  }
}
