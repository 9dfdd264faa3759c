// The labelling phase. Each label is sent as it is entered, with at most one request in flight.

import { RETRY_DELAY_MS, isRetryable, postForm, showStatus, showFailureStatus } from "./connection.js";
import { Drafts } from "./drafts.js";
import { decodeEdits, encodeEdit, syncClock, toRequestFields } from "./edits.js";

const KEY_OFFSETS = { ArrowUp: -1, ArrowLeft: -1, Backspace: -1, ArrowDown: 1, ArrowRight: 1 };

export class LabellingPhase {
  constructor(form, token, phaseTimer) {
    Object.assign(this, { form, phaseTimer, drafts: new Drafts(token, "label") });
    this.rows = [...form.querySelectorAll(".sentence")];
    if (matchMedia("(max-width: 60rem)").matches) form.querySelector(".guide").open = false;
    form.addEventListener("change", ({ target }) => this.recordLabel(target));
    form.addEventListener("focusin", ({ target }) => {
      if (target.closest(".sentence")) this.setCurrent(this.rows.indexOf(target.closest(".sentence")));
    });
    form.addEventListener("htmx:confirm", (event) => {
      if (this.isClosed || this.findFirstUnlabelled() === this.rows.length) return;
      event.preventDefault();
      this.focusSentence(this.findFirstUnlabelled());
      showStatus("This sentence still needs a label.", "error");
    });
    form.addEventListener("htmx:configRequest", ({ detail }) => {
      Object.assign(detail.parameters, toRequestFields(this.drafts.getAll()));
    });
    this.showLabels({});
    this.setCurrent(this.findFirstUnlabelled());
    // In the next frame, because htmx scrolls to the top after a swap.
    if (form.querySelector(":checked")) requestAnimationFrame(() => this.scrollToCurrent());
    if (this.hasDrafts()) this.saveDrafts();
    else if (form.querySelector(":checked")) showStatus("✓ Saved", "success");
  }

  hasDrafts() {
    return Object.keys(this.drafts.getAll()).length > 0;
  }

  findFirstUnlabelled() {
    const index = this.rows.findIndex((row) => !row.querySelector(":checked"));
    return index < 0 ? this.rows.length : index;
  }

  showLabels(labels) {
    for (const [name, value] of Object.entries({ ...labels, ...decodeEdits(this.drafts.getAll()).values })) {
      this.form.elements[name].value = value;
    }
    const labelledCount = this.form.querySelectorAll(":checked").length;
    this.form.querySelector("#label-count").textContent = `${labelledCount} of ${this.rows.length} labelled`;
  }

  // The index after the last sentence is the submit button, so that an extra keypress changes no label.
  setCurrent(index) {
    this.index = Math.min(Math.max(index, 0), this.rows.length);
    this.rows.forEach((row, rowIndex) => row.classList.toggle("current", rowIndex === this.index));
  }

  focusSentence(index) {
    this.setCurrent(index);
    (this.rows[this.index] ?? this.form.querySelector(".primary")).focus({ preventScroll: true });
    this.scrollToCurrent();
  }

  scrollToCurrent() {
    this.rows[this.index]?.scrollIntoView({ block: "nearest" });
  }

  getNextIndex(index) {
    return index + 1 < this.rows.length ? index + 1 : this.findFirstUnlabelled();
  }

  recordLabel(input) {
    this.drafts.set(input.name, encodeEdit(input.value));
    this.showLabels({});
    this.setCurrent(this.getNextIndex(this.rows.indexOf(input.closest(".sentence"))));
    this.saveDrafts();
  }

  handleKey(key) {
    if (["1", "2", "3"].includes(key)) {
      const index = this.index;
      if (index < this.rows.length) {
        this.rows[index].querySelectorAll("input")[key - 1].click();
        this.focusSentence(this.getNextIndex(index));
      }
    } else if (key in KEY_OFFSETS) this.focusSentence(this.index + KEY_OFFSETS[key]);
    else if (key === "Enter") this.form.requestSubmit();
    else return false;
    return true;
  }

  // Send the drafts, and show the stored labels, which include those of other tabs and devices.
  async saveDrafts() {
    if (this.isStopped) return;
    if (!this.isFailing && this.hasDrafts()) showStatus("Saving…");
    if (this.isSaving) return;
    clearTimeout(this.retryTimeout);
    const sent = this.drafts.getAll();
    this.isSaving = true;
    const fields = { ...toRequestFields(sent), ...this.phaseTimer.tick() };
    const { statusCode, body } = await postForm(this.form.dataset.saveUrl, fields);
    this.isSaving = false;
    if (this.isStopped) return;
    this.isFailing = !body;
    if (body?.closed) {
      // Finished, skipped or regraded. The response to a submit says which, and whether these labels are stored.
      this.isClosed = true;
      if (!document.querySelector("#stage .htmx-request")) this.form.requestSubmit();
    } else if (body) {
      syncClock(body.now);
      this.drafts.removeSent(sent);
      const hasReplaced = this.applyStoredLabels(body.labels);
      if (hasReplaced) this.form.dispatchEvent(new Event("labels-replaced", { bubbles: true }));
      if (this.hasDrafts()) this.saveDrafts();
      else if (hasReplaced) showStatus("Later labels from another tab or device are now shown. Check them before you submit.");
      else if (this.form.querySelector(":checked")) showStatus("✓ Saved", "success");
    } else {
      showFailureStatus(statusCode);
      if (isRetryable(statusCode)) this.retryTimeout = setTimeout(() => this.saveDrafts(), RETRY_DELAY_MS);
    }
  }

  // Returns whether a label that was displayed has changed.
  applyStoredLabels(labels) {
    const previousInputs = [...this.form.querySelectorAll(":checked")];
    const isAtFirstUnlabelled = this.index === this.findFirstUnlabelled();
    const entries = labels.map((label, index) => [`s${index + 1}`, label]);
    this.showLabels(Object.fromEntries(entries.filter(([, label]) => label)));
    if (isAtFirstUnlabelled && this.index !== this.findFirstUnlabelled()) {
      this.setCurrent(this.findFirstUnlabelled());
      this.scrollToCurrent();
    }
    return previousInputs.some((input) => !input.checked);
  }

  stop() {
    this.isStopped = true;
  }
}
