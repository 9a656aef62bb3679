// Everything that was spoken since the page was opened, newest first.

import { byId } from "./shared.js";

// `flaw` says why it is not whole, if it is not.
export function addTake({ text, voice, seed, seconds, file, flaw }) {
  const item = byId("take").content.firstElementChild.cloneNode(true), part = (name) => item.querySelector(name);
  const url = URL.createObjectURL(file);
  part(".words").textContent = text;
  part(".about").textContent = [voice, `${seconds.toFixed(2)} s`, `seed ${seed}`].filter(Boolean).join(" · ");
  part(".flaw").textContent = flaw ?? "";
  part("audio").src = url;
  Object.assign(part("a"), { href: url, download: `speech-${seed}${flaw ? "-incomplete" : ""}.wav`, textContent: flaw ? "Save this part" : "Save as WAV" });
  part(".reuse").addEventListener("click", () => {
    byId("seed").value = seed;
    byId("seed").focus();
  });
  part(".remove").addEventListener("click", () => {
    URL.revokeObjectURL(url);
    item.remove();
    byId("history").hidden = !byId("takes").children.length;
  });
  byId("takes").prepend(item);
  byId("history").hidden = false;
}
