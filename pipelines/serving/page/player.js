const START_SECONDS = 0.04; // before the first sample, and again after a gap

// Plays 16-bit PCM with no seam between its parts, which may split a sample. Safari lets one play only if it was made
// inside a click, so it is made before the server has answered.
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

export const WAV_HEADER_BYTES = 44;

// A mono file of 16-bit samples, which `parts` hold.
export function wavFile(parts, rate) {
  const samples = new Blob(parts), header = new DataView(new ArrayBuffer(WAV_HEADER_BYTES));
  new Uint8Array(header.buffer).set(new TextEncoder().encode("RIFF....WAVEfmt ....................data"));
  const words = { 4: samples.size + 36, 16: 16, 20: 0x10001, 24: rate, 28: 2 * rate, 32: 0x100002, 40: samples.size };
  for (const [place, value] of Object.entries(words)) header.setUint32(place, value, true);
  return new Blob([header, samples], { type: "audio/wav" });
}
