// Everything that was spoken since the page was opened, newest first.

import { byId } from "./shared.js";

const unsaved = new Set();

// `asked` is the take's request. `flaw` says why it is not whole, if it is not. `restore` fills the form from it.
export function addTake({ asked, seed, seconds, file, flaw, restore }) {
  const item = byId("take").content.firstElementChild.cloneNode(true);
  const part = (name) => item.querySelector(name);
  const url = URL.createObjectURL(file);
  const about = [
    !byId("model-field").hidden && asked.model,
    !byId("voice-field").hidden && asked.voice,
    asked.language,
    asked.speed !== 1 && `speed ${asked.speed}`,
    asked.instructions && `“${asked.instructions}”`,
    `${seconds.toFixed(2)} s`,
    `seed ${seed}`,
  ];
  part(".words").textContent = asked.input;
  part(".about").textContent = about.filter(Boolean).join(" · ");
  part(".flaw").textContent = flaw ?? "";
  part("audio").src = url;
  Object.assign(part("a"), { href: url, download: `speech-${seed}${flaw ? "-incomplete" : ""}.wav`, textContent: flaw ? "Save this part" : "Save as WAV" });
  part("a").addEventListener("click", () => unsaved.delete(item));
  part(".reuse").addEventListener("click", () => {
    byId("seed").value = seed;
    byId("seed").focus();
  });
  part(".restore").addEventListener("click", restore);
  part(".remove").addEventListener("click", () => {
    URL.revokeObjectURL(url);
    unsaved.delete(item);
    item.remove();
    byId("history").hidden = !byId("takes").children.length;
  });
  unsaved.add(item);
  byId("takes").prepend(item);
  byId("history").hidden = false;
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault()); // the browser then asks
