// What both panels use. Text from the server or the user only ever goes into textContent.

export const byId = (id) => document.getElementById(id);

// A screen reader repeats whatever is written again.
export function show(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export const say = (text) => show("status", text);
export const complain = (text) => show("problem", text);

export function showSliderValues() {
  for (const slider of document.querySelectorAll("input[type=range]")) slider.previousElementSibling.textContent = slider.value;
}

// What `keep` is given outlasts a reload, in this tab alone, unless the browser allows no storage.
export function keep(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {}
}

export function kept(name) {
  try {
    return JSON.parse(sessionStorage.getItem(name));
  } catch {
    return null;
  }
}

// Keeps what the user types in `field`. Returns whether there was any from before.
export function remember(field, name) {
  field.addEventListener("input", () => keep(name, field.value));
  field.value = kept(name) ?? field.value;
  return kept(name) !== null;
}
