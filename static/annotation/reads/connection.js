// POST requests, and the status messages for their failures. A statusCode of 0 is a network error.

export const RETRY_DELAY_MS = 2000;

export function showStatus(text, level = "") {
  const status = document.getElementById("status");
  if (!status) return;
  status.textContent = text;
  status.dataset.level = level;
}

const isSignedOut = (statusCode) => statusCode === 401 || statusCode === 403;

export const isRetryable = (statusCode) => [0, 429].includes(statusCode) || statusCode >= 500 || isSignedOut(statusCode);

function describeFailure(statusCode) {
  if (isSignedOut(statusCode)) return "you are signed out";
  if (statusCode === 0) return "no connection";
  if (statusCode === 429) return "the server is busy";
  return isRetryable(statusCode) ? "the server is not answering" : "this page is out of date, so please reload it";
}

export function showFailureStatus(statusCode) {
  if (!isRetryable(statusCode)) return showStatus(`Not saved: ${describeFailure(statusCode)}.`, "error");
  showStatus(`Not saved yet: ${describeFailure(statusCode)}. Your work is kept on this device. `, "error");
  if (isSignedOut(statusCode)) document.getElementById("status")?.append(createSignInLink());
}

function createSignInLink() {
  const href = document.getElementById("reading").dataset.signInUrl;
  return Object.assign(document.createElement("a"), { textContent: "Sign in", href });
}

// For a request that is not retried. Signing in opens another tab, so that the form stays on screen.
export function showFormFailure(output, prefix, statusCode) {
  output.textContent = `${prefix}: ${describeFailure(statusCode)}.`;
  if (isSignedOut(statusCode)) output.append(" ", Object.assign(createSignInLink(), { target: "_blank" }));
  output.scrollIntoView({ block: "nearest" });
}

// Signing in again changes the token, so the one in the page may be stale.
export const getCsrfToken = () => document.cookie.match(/(?:^|; )csrftoken=([^;]+)/)?.[1] ?? "";

export async function postForm(url, fields) {
  try {
    const response = await fetch(url, {
      method: "POST",
      headers: { "HX-Request": "true", "X-CSRFToken": getCsrfToken() },
      body: new URLSearchParams(fields),
      redirect: "error",
      keepalive: true,
      signal: AbortSignal.timeout(10000),
    });
    return { statusCode: response.status, body: response.ok ? await response.json() : null };
  } catch {
    return { statusCode: 0, body: null };
  }
}
