import { showMusic } from "./music.js";
import { server, watch } from "./server.js";
import { byId, show, showSliderValues } from "./shared.js";
import { showSpeech } from "./speech.js";

server.addEventListener("ready", ({ detail: { model, pipeline } }) => {
  const plays = pipeline === "music";
  show("model", model.id + (model.weights === "random" ? " (random weights: the sound is noise)" : ""));
  byId("music").hidden = !plays;
  byId("speech").hidden = plays;
  byId(plays ? "music-actions" : "speech-actions").after(byId("messages"));
  (plays ? showMusic : showSpeech)(model);
  showSliderValues();
});
addEventListener("input", showSliderValues);
watch();
