// The answering phase. The selected option and responses survive a reload; only the server grades it.

import { showStatus } from "./connection.js";
import { Drafts } from "./drafts.js";

const MIN_VISIBLE_RATIO = 0.7;

export class AnsweringPhase {
  constructor(form, token) {
    this.form = form;
    this.drafts = new Drafts(token, "answer");
    this.groups = [...form.querySelectorAll(".options")];
    for (const [name, value] of Object.entries(this.drafts.getAll())) {
      if (form.elements[name]) form.elements[name].value = value;
    }
    form.addEventListener("input", ({ target }) => {
      if (target.name && target.type !== "textarea") this.drafts.set(target.name, target.value);
    });
    if (form.querySelector(".figure-thumbnails")) this.observeFigures();
  }

  // Only a study that has read questions loads their module. If that fails, they remain plain form fields.
  async loadQuestions(container) {
    const module = await import("./questions.js").catch(() => null);
    if (module && container.isConnected) this.questions = new module.ReadQuestions(container, () => this.confirmAnswer());
  }

  // On a wide screen, the thumbnails are hidden while every figure of the vignette is in view.
  observeFigures() {
    const offScreenFigures = new Set();
    this.figureObserver = new IntersectionObserver((entries) => {
      for (const { target, intersectionRatio } of entries) {
        offScreenFigures[intersectionRatio < MIN_VISIBLE_RATIO ? "add" : "delete"](target);
      }
      this.form.querySelector(".figure-thumbnails").classList.toggle("redundant", !offScreenFigures.size);
    }, { threshold: MIN_VISIBLE_RATIO });
    for (const figure of this.form.querySelectorAll(".vignette .case-figure")) this.figureObserver.observe(figure);
  }

  findUnansweredGroup() {
    return this.groups.find((group) => !group.querySelector(":checked"));
  }

  handleKey(key) {
    const focusedGroup = document.activeElement.closest(".options");
    const group = focusedGroup ?? this.findUnansweredGroup() ?? this.groups.at(-1);
    const option = [...group.querySelectorAll("input")].find((input) => input.dataset.key === key.toUpperCase());
    if (option) {
      option.click();
      (this.findUnansweredGroup()?.querySelector("input") ?? option).focus();
    } else if (key === "Enter") this.confirmAnswer();
    else if (key === "?") document.getElementById("dont-know")?.requestSubmit();
    else return Boolean(this.questions?.handleKey(key));
    return true;
  }

  confirmAnswer() {
    if (this.findUnansweredGroup()) return showStatus("Choose an answer first.", "error");
    const invalidField = this.form.querySelector("#read-questions :is(input, textarea):invalid");
    if (!invalidField) return this.form.requestSubmit();
    invalidField.focus();
    showStatus("This question still needs an answer.", "error");
  }

  stop() {
    this.figureObserver?.disconnect();
  }
}
