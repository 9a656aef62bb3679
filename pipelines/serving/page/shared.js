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

// What the user types in `field` outlasts a reload. Returns whether there was any.
export function remember(field, name) {
  try {
    field.addEventListener("input", () => sessionStorage.setItem(name, field.value));
    const kept = sessionStorage.getItem(name);
    if (kept !== null) field.value = kept;
    return kept !== null;
  } catch { // the browser allows no storage
    return false;
  }
}
