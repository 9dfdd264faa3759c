// Makes a double click act once. A second POST would replace the first response, which may be shown only once.

// A submission can end without a navigation, as a download or the Stop button does.
const RESUBMIT_TIMEOUT_MS = 10_000;

let pendingSubmission = null;
let hasSeenFirstClick = false;

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  const control = event.submitter ?? event.target;
  const isDuplicate =
    pendingSubmission?.control === control && event.timeStamp - pendingSubmission.timeStamp < RESUBMIT_TIMEOUT_MS;
  if (isDuplicate) event.preventDefault();
  else pendingSubmission = { control, timeStamp: event.timeStamp };
});

// An edited form, or a page restored from the back/forward cache, makes a new submission.
for (const type of ["input", "pageshow"]) window.addEventListener(type, () => (pendingSubmission = null));

// After a fast response, the second click lands on whichever button the next page has at that position.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail === 1) hasSeenFirstClick = true;
    else if (event.detail === 2 && !hasSeenFirstClick && event.target.closest("button, a:not([rel=next], [rel=prev])")) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
