// The reading page's entry point: phase changes, keyboard shortcuts and failed requests.

import { handleFigureKey } from "../figures/page.js";
import { AnsweringPhase } from "./answering.js";
import {
  RETRY_DELAY_MS, getCsrfToken, isRetryable, postForm, showFailureStatus, showFormFailure, showStatus,
} from "./connection.js";
import { Drafts } from "./drafts.js";
import { syncClock } from "./edits.js";
import { restoreForms } from "./forms.js";
import { LabellingPhase } from "./labelling.js";
import { showTags, handleTagKey } from "./tagging.js";
import { PhaseTimer } from "./timer.js";

const PHASES = { answering: AnsweringPhase, labelling: LabellingPhase };
// An Enter this soon after the feedback appears was meant for the practice case.
const FEEDBACK_KEY_DELAY_MS = 1000;
let stage, phase, phaseTimer, retryTimeout, enteredAt;
let firstClickStage;

async function enterStage() {
  const previousStage = stage;
  stage = document.getElementById("stage");
  if (stage === previousStage) return;
  phase?.stop();
  phaseTimer?.stop();
  clearTimeout(retryTimeout);
  const { token, url, now } = stage.dataset;
  enteredAt = previousStage ? performance.now() : -Infinity;
  // Loading the scripts can take seconds, by which every edit would be backdated.
  const navigation = !previousStage && performance.getEntriesByType("navigation")[0];
  syncClock(Number(now), navigation ? performance.now() - navigation.responseStart : 0);
  // A reload must show this stage. Labelling scrolls to its current sentence by itself.
  if (url) history.replaceState(null, "", url);
  history.scrollRestoration = stage.dataset.phase === "labelling" ? "manual" : "auto";
  if (previousStage) {
    if (previousStage.dataset.token !== token) {
      Drafts.removeAll(previousStage.dataset.token);
      // Cancel the previous case's downloads, which would compete with this one's.
      for (const image of previousStage.querySelectorAll("img")) image.removeAttribute("src");
    }
    (stage.querySelector("[autofocus]") ?? stage).focus({ preventScroll: true });
  }
  phaseTimer = token ? new PhaseTimer(stage.dataset) : null;
  phase = token ? new PHASES[stage.dataset.phase](document.getElementById("read-form"), token, phaseTimer) : null;
  showTags();
  restoreForms();
  const { dataset } = stage;
  const questions = document.getElementById("read-questions");
  if (questions) await phase.loadQuestions(questions);
  dataset.ready = "";
}

function closeMenu(menu) {
  menu.open = false;
  stage.focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const menu = document.querySelector(".menu[open]");
  if (menu && key === "Escape") closeMenu(menu);
  // The Enter that sent a practice case must not also dismiss its feedback.
  const isAccidental = event.repeat || performance.now() - enteredAt < FEEDBACK_KEY_DELAY_MS;
  if (!phase && key === "Enter" && isAccidental && target.matches("[autofocus]")) event.preventDefault();
  if (!phase || menu || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, [type=number]")) return;
  if (key === "Enter" && target.closest("a, button, summary") && !event.repeat) return;
  // A held key would label a whole case, or confirm an answer, by accident.
  if (event.repeat && (/^([\w?]|Enter)$/.test(key) || event.code.startsWith("Digit"))) return event.preventDefault();
  // On some layouts the digits need Shift, and on others "?" is a shifted digit.
  const pressedKey = key !== "?" && /^Digit\d$/.test(event.code) ? event.code.at(-1) : key;
  if (handleTagKey(pressedKey) || phase.handleKey(pressedKey) || handleFigureKey(pressedKey)) event.preventDefault();
});

// The second click of a double click must not act on the stage that the first one loaded.
document.addEventListener("click", (event) => {
  if (event.detail === 1) firstClickStage = stage;
  else if (event.detail > 1 && firstClickStage !== stage) event.preventDefault();
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
}, true);

document.addEventListener("focusin", ({ target }) => {
  if (target.closest("#read-form")) document.querySelector(".menu[open]")?.removeAttribute("open");
});

function reportTime() {
  const { timeUrl, phase } = stage.dataset;
  if (timeUrl) postForm(timeUrl, { phase, ...phaseTimer.tick() });
}

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.parameters.csrfmiddlewaretoken = getCsrfToken();
  if (phaseTimer) Object.assign(detail.parameters, phaseTimer.tick());
  if (["read-form", "dont-know"].includes(detail.elt.id)) {
    Object.assign(detail.parameters, phase.questions?.getRequestFields());
  }
  // Undo leaves the current read, but is a request about the previous one.
  if (detail.elt.id === "undo") reportTime();
});

// Reading continues without a reload after a sign-in from another tab, so this form's token can be stale.
document.getElementById("sign-out").addEventListener("submit", ({ target }) => {
  target.elements.csrfmiddlewaretoken.value = getCsrfToken();
});

// A captive portal or proxy can return its own page with status 200.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target !== stage || detail.isError || detail.xhr.responseText.includes('id="stage"')) return;
  detail.shouldSwap = false;
  detail.isError = true;
});

function handleFlagResponse(form, xhr, successful) {
  const output = form.querySelector("output");
  if (!successful && xhr.status !== 400) return showFormFailure(output, "Not sent", xhr.status);
  output.value = successful ? "" : xhr.responseText;
  if (!successful) return;
  form.reset();
  closeMenu(form.closest(".menu"));
}

document.addEventListener("htmx:afterRequest", ({ detail: { requestConfig, xhr, successful } }) => {
  const form = requestConfig.elt;
  const statusCode = xhr.status === 200 ? 0 : xhr.status;
  if (form.closest(".flag")) return handleFlagResponse(form, xhr, successful);
  if (successful) return;
  retryTimeout = clearTimeout(retryTimeout);
  const stepError = document.getElementById("step-error");
  if (form.id !== "read-form") return showFormFailure(stepError, form.dataset.failurePrefix, statusCode);
  showFailureStatus(statusCode);
  if (isRetryable(statusCode)) retryTimeout = setTimeout(() => form.requestSubmit(), RETRY_DELAY_MS);
});

// Cancel the retry: the reader has not confirmed a change made after the failed request.
document.addEventListener("change", ({ target }) => {
  if (!target.closest("#read-form")) return;
  if (phase instanceof AnsweringPhase) showStatus("An answer is final.");
  retryTimeout = clearTimeout(retryTimeout);
});

// A submit that is waiting for a retry did not confirm labels from another device.
document.addEventListener("labels-replaced", () => clearTimeout(retryTimeout));

document.addEventListener("htmx:afterSettle", enterStage);
addEventListener("focus", () => {
  phase?.saveDrafts?.();
  phase?.questions?.refresh();
});
document.addEventListener("visibilitychange", () => {
  phaseTimer?.tick();
  // The reader may continue on another device. Labelling reports its time with every save.
  if (phase?.saveDrafts) phase.saveDrafts();
  else if (document.hidden) reportTime();
  else phase?.questions?.refresh();
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
enterStage();
