// The notes that sound, from the page's keys, the computer's keyboard and Web MIDI.

import { byId } from "./shared.js";

const LETTERS = "AWSEDFTGYHUJK"; // an octave, by their places on a US keyboard
const BLACK = new Set([1, 3, 6, 8, 10]);
const DRUM_CHANNEL = 9, SUSTAIN = 64, ALL_OFF = [120, 123];

export class Keyboard {
  #down = new Map(); // what holds each key, and its pitch
  #sustained = new Set();
  #pedal = false;
  #lowest = 60;

  // `onChange` is given the pitches that were just struck.
  constructor(onChange) {
    this.onChange = onChange;
    byId("keys").replaceChildren(...[...LETTERS].map((letter, step) => this.#newKey(letter, step)));
    addEventListener("keydown", (event) => this.#keyDown(event));
    addEventListener("keyup", (event) => this.#release(event.code));
    addEventListener("blur", () => [...this.#down.keys()].filter((holder) => !holder.startsWith("midi")).forEach((holder) => this.#release(holder)));
    byId("midi").addEventListener("click", () => this.#connectMidi());
    this.#draw();
  }

  get notes() {
    return [...new Set([...this.#down.values(), ...this.#sustained])];
  }

  #newKey(letter, step) {
    const key = Object.assign(document.createElement("span"), { textContent: letter, className: BLACK.has(step) ? "black" : "" });
    key.addEventListener("pointerdown", () => {
      document.activeElement.blur(); // so that the letters play too
      this.#press(`pointer${step}`, this.#lowest + step);
    });
    for (const kind of ["pointerup", "pointerleave", "pointercancel"]) key.addEventListener(kind, () => this.#release(`pointer${step}`));
    return key;
  }

  #keyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (byId("music").hidden || event.target.matches("input:not([type=range])")) return;
    const step = event.code.startsWith("Key") ? LETTERS.indexOf(event.code[3]) : -1;
    const shift = { KeyZ: -12, KeyX: 12 }[event.code];
    if (step >= 0 || shift) event.preventDefault(); // a menu would take the letter for a choice
    if (event.repeat) return;
    if (step >= 0) this.#press(event.code, this.#lowest + step);
    if (shift) this.#lowest = Math.min(Math.max(this.#lowest + shift, 12), 108);
    this.#draw();
  }

  #press(holder, pitch) {
    this.#down.set(holder, pitch);
    this.#changed([pitch]);
  }

  #release(holder) {
    if (!this.#down.has(holder)) return;
    if (this.#pedal) this.#sustained.add(this.#down.get(holder));
    this.#down.delete(holder);
    this.#changed([]);
  }

  #changed(struck) {
    this.#draw();
    this.onChange(struck);
  }

  #draw() {
    [...byId("keys").children].forEach((key, step) => key.classList.toggle("down", this.notes.includes(this.#lowest + step)));
    byId("octave").textContent = `C${this.#lowest / 12 - 1}`;
  }

  async #connectMidi() {
    try {
      const access = await navigator.requestMIDIAccess();
      access.onstatechange = () => {
        const inputs = [...access.inputs.values()];
        for (const input of inputs) input.onmidimessage = ({ data }) => this.#onMidi(...data);
        byId("midi-state").textContent = `MIDI: ${inputs.map((input) => input.name).join(", ") || "no device yet"}.`;
      };
      access.onstatechange();
    } catch {
      byId("midi-state").textContent = "This browser gives no MIDI here. It needs permission, and localhost or HTTPS.";
    }
  }

  #onMidi(status, number, value) {
    const kind = status & 0xf0, channel = status & 0x0f;
    if (channel === DRUM_CHANNEL) return;
    if (kind === 0x90 && value) this.#press(`midi${channel}:${number}`, number);
    else if (kind === 0x90 || kind === 0x80) this.#release(`midi${channel}:${number}`);
    else if (kind === 0xb0 && (number === SUSTAIN || ALL_OFF.includes(number))) {
      this.#pedal = number === SUSTAIN && value >= 64;
      if (number !== SUSTAIN) this.#down.clear();
      if (!this.#pedal) this.#sustained.clear();
      this.#changed([]);
    }
  }
}
