// Tags and their note. They go through the outbox, so they never block the next case.

import { TYPING_DELAY_MS, decodeEdits, enqueueEdits, enqueueUneditedValue, getEdits, sendEdits } from "./edits.js";

let container;

const getButtons = () => [...container.querySelectorAll("[aria-pressed]")];
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";

export function showTags() {
  container = document.getElementById("tags");
  if (container) {
    const { values } = decodeEdits(getEdits(container.dataset.url));
    for (const button of getButtons()) button.setAttribute("aria-pressed", values[button.value] ?? isPressed(button));
    const note = container.querySelector("input");
    note.value = values.note ?? note.value;
    addListeners(note);
  }
  sendEdits();
}

function addListeners(note) {
  const { url } = container.dataset;
  container.hidden = false;
  // The note is inside the read's form, but must not trigger its change handlers.
  container.addEventListener("change", (event) => event.stopPropagation());
  note.addEventListener("input", () => enqueueEdits(url, { note: note.value }, TYPING_DELAY_MS));
  note.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    focusStage();
    sendEdits();
  });
  for (const button of getButtons()) {
    button.addEventListener("click", ({ detail }) => {
      button.setAttribute("aria-pressed", !isPressed(button));
      enqueueEdits(url, { [button.value]: String(isPressed(button)) });
      // The server drops a note with its last tag.
      if (note.value) enqueueUneditedValue(url, "note", note.value);
      // After a click, Enter must confirm the answer and not press the tag again.
      if (detail) focusStage();
    });
  }
}

function focusStage() {
  document.getElementById("stage").focus({ preventScroll: true });
}

export function handleTagKey(key) {
  if (!container) return false;
  const button = getButtons().find(({ dataset }) => dataset.tagKey === key);
  if (button) {
    button.click();
    container.scrollIntoView({ block: "nearest" });
  } else if (key === "0" && getButtons().some(isPressed)) container.querySelector("input").focus();
  else return false;
  return true;
}
