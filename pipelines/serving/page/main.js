import { showMusic, stopMusic } from "./music.js";
import { server, watch } from "./server.js";
import { byId, complain, show, showSliderValues } from "./shared.js";
import { showSpeech, stopSpeech } from "./speech.js";

const ONE_CLICK_BUTTONS = "#speak, #hear, #record, #play"; // a second click would undo the first
let models = [];

function showModel() {
  const model = models.find(({ id }) => id === byId("model-choice").value);
  const plays = model.pipeline === "music";
  const name = models.length > 1 ? "" : model.id;
  show("model", name + (model.weights === "random" ? " (random weights: the sound is noise)" : ""));
  byId("music").hidden = !plays;
  byId("speech").hidden = plays;
  byId(plays ? "music-actions" : "speech-actions").after(byId("messages"));
  (plays ? showMusic : showSpeech)(model);
  showSliderValues();
}

server.addEventListener("ready", ({ detail }) => {
  const chosen = byId("model-choice").value;
  models = detail.models;
  byId("model-choice").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen)));
  byId("model-field").hidden = models.length < 2;
  showModel();
});
byId("model-choice").addEventListener("change", () => {
  stopMusic();
  stopSpeech();
  complain("");
  showModel();
});
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest(ONE_CLICK_BUTTONS)) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
addEventListener("input", showSliderValues);
watch();
