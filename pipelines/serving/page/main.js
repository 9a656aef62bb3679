import { setUpMusic } from "./music.js";
import { ask, byId, complain, say, showSliderValues } from "./shared.js";
import { listVoices, setUpSpeech } from "./speech.js";

async function whenReady() {
  for (;;) {
    const health = await fetch("health").then((response) => response.json()).catch(() => ({ status: "unreachable" }));
    if (health.status === "ready") return health;
    say(`The server is ${health.status}…`);
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function show(pipeline) {
  complain("");
  try {
    const [model] = (await (await ask("v1/models")).json()).data;
    byId("model").textContent = model.id + (model.weights === "random" ? " (random weights: the sound is noise)" : "");
    if (pipeline !== "music") await listVoices();
  } catch (error) {
    complain(error.message);
    return;
  }
  byId("unlock").hidden = true;
  byId(pipeline === "music" ? "music" : "speech").hidden = false;
  say("Ready.");
}

const { pipeline, needs_key: needsKey } = await whenReady();
if (pipeline === "music") setUpMusic();
else setUpSpeech(pipeline);
showSliderValues();
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  show(pipeline);
});
byId("unlock").hidden = !needsKey;
if (needsKey) say("This server asks for its API key.");
else show(pipeline);
