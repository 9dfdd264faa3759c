// Keeps what is entered in a form[data-draft] through a reload or a new sign-in.
// The drafts are personal, so they are in sessionStorage, which is cleared when the tab closes.

import { Drafts } from "./drafts.js";

const getDrafts = (form) => new Drafts(form.dataset.draft, "form", sessionStorage);

export function restoreForms() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    for (const [name, value] of Object.entries(getDrafts(form).getAll())) {
      if (form.elements[name]) form.elements[name].value = value;
    }
  }
}

document.addEventListener("input", ({ target }) => {
  // The consent checkbox is never restored: its text may have changed.
  if (target.form?.dataset.draft && target.type !== "checkbox") getDrafts(target.form).set(target.name, target.value);
});

document.addEventListener("reset", ({ target }) => {
  const drafts = getDrafts(target);
  drafts.removeSent(drafts.getAll());
});

restoreForms();
