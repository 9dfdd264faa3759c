// The study's read questions. Free text is saved as it is typed; the rest is sent with the answer.

import { postForm } from "./connection.js";
import { TYPING_DELAY_MS, decodeEdits, enqueueEdits, getEdits, getUnsentEdits, toRequestFields } from "./edits.js";

// The server trims a text, so white space does not answer a required question.
function validateText(textarea) {
  textarea.setCustomValidity(textarea.required && !textarea.value.trim() ? "This question still needs an answer." : "");
}

export class ReadQuestions {
  constructor(container, confirmAnswer) {
    Object.assign(this, { container, url: container.dataset.url });
    this.textareas = [...container.querySelectorAll("textarea")];
    this.groups = [...container.querySelectorAll(".response-group")];
    const { values } = decodeEdits(getEdits(this.url));
    for (const textarea of this.textareas) {
      // The reader can type before this script has loaded.
      if (textarea.value !== textarea.defaultValue) enqueueEdits(this.url, { [textarea.name]: textarea.value });
      else textarea.value = values[textarea.name] ?? textarea.value;
      validateText(textarea);
      // Typing counts as a change of the form at once, and not when the box loses focus.
      textarea.addEventListener("change", (event) => event.stopPropagation());
      textarea.addEventListener("input", () => {
        validateText(textarea);
        enqueueEdits(this.url, { [textarea.name]: textarea.value }, TYPING_DELAY_MS);
        textarea.form.dispatchEvent(new Event("change", { bubbles: true }));
      });
    }
    for (const box of container.querySelectorAll("textarea, [type=number]")) {
      box.addEventListener("keydown", (event) => {
        const isConfirmation = event.key === "Enter" && (event.ctrlKey || event.metaKey || box.type === "number");
        if (event.isComposing || !(isConfirmation || event.key === "Escape")) return;
        event.preventDefault();
        if (!isConfirmation) document.getElementById("stage").focus({ preventScroll: true });
        else if (!event.repeat) confirmAnswer();
      });
    }
    container.addEventListener("focusin", ({ target }) => this.setKeyTarget(target));
    container.addEventListener("focusout", () => this.setKeyTarget(container));
    this.setKeyTarget(container);
  }

  // Digits answer the focused group, or else the confidence question, or else the first group.
  setKeyTarget(element) {
    const confidenceGroup = this.groups.find((group) => group.querySelector("[data-kind=confidence]"));
    this.keyTarget = element.closest(".response-group") ?? confidenceGroup ?? this.groups[0];
    for (const group of this.groups) group.classList.toggle("key-target", group === this.keyTarget);
  }

  handleKey(key) {
    const input = /^[1-6]$/.test(key) && this.keyTarget?.querySelectorAll("input")[key - 1];
    if (!input) return false;
    input.click();
    input.focus();
    return true;
  }

  // The edited texts with their versions. The server keeps its own copy of a text that was not edited here.
  getRequestFields() {
    const edits = getEdits(this.url);
    const shownTexts = Object.fromEntries(this.textareas.map(({ name, value }) => [name, value]));
    const { values } = decodeEdits(edits);
    const shownEdits = Object.entries(edits).filter(([name]) => values[name] === shownTexts[name]);
    return { ...shownTexts, versions: toRequestFields(Object.fromEntries(shownEdits)).versions };
  }

  // Show the text that another tab or device has typed, unless this one has typed meanwhile.
  async refresh() {
    if (!this.url || !this.textareas.length) return;
    const previousTexts = this.textareas.map(({ value }) => value);
    const { body } = await postForm(this.url, toRequestFields(getUnsentEdits(this.url)));
    if (!body?.drafts) return;
    this.textareas.forEach((textarea, index) => {
      const text = body.drafts[textarea.name] ?? "";
      if (textarea.value === previousTexts[index] && text !== textarea.value.trim()) textarea.value = text;
      validateText(textarea);
    });
  }
}
