// Versioned edits, and the outbox that sends those of tags and free text in the background.
// An edit's version is the server time at which it was made. See annotation/services/reads/versions.py.

import { RETRY_DELAY_MS, isRetryable, postForm } from "./connection.js";
import { Drafts } from "./drafts.js";

export const TYPING_DELAY_MS = 800;
let clockOffset = 0;
let lastVersion = 0;

// `elapsedMs` is the time since the response that held `serverTime` arrived.
export function syncClock(serverTime, elapsedMs = 0) {
  if (!serverTime) return;
  clockOffset = serverTime + Math.round(elapsedMs) - Date.now();
  lastVersion = Math.max(lastVersion, serverTime);
}

// Versions increase even if the device's clock is set back.
export function encodeEdit(value) {
  lastVersion = Math.max(lastVersion + 1, Date.now() + clockOffset);
  return `${value}\n${lastVersion}`;
}

// Split encoded edits into values and versions, both by name. A value without a version gets version 0.
export function decodeEdits(edits) {
  const [values, versions] = [{}, {}];
  for (const [name, edit] of Object.entries(edits)) {
    const [, value, version = 0] = edit.match(/^(.*?)(?:\n(\d+))?$/s);
    values[name] = value;
    versions[name] = Number(version);
  }
  return { values, versions };
}

export function toRequestFields(edits) {
  const { values, versions } = decodeEdits(edits);
  return { ...values, versions: JSON.stringify(versions) };
}

// Edits stay in localStorage until the server confirms them. Keys are "<URL> <field>", so they outlive their case.
const outbox = new Drafts("tags", document.getElementById("reading").dataset.study);
// A stage can be rendered before an edit reaches the server, and be received after the edit is confirmed.
const localEdits = {};
let isSending, isFailing, sendTimeout;

// Return the encoded edits for `url` by field: the unsent ones, and those made since the page loaded.
export function getEdits(url, edits = { ...localEdits, ...outbox.getAll() }) {
  const entries = Object.entries(edits).filter(([key]) => key.startsWith(`${url} `));
  return Object.fromEntries(entries.map(([key, edit]) => [key.split(" ")[1], edit]));
}

export const getUnsentEdits = (url) => getEdits(url, outbox.getAll());

export function enqueueEdits(url, fields, delayMs = 0) {
  // Preview mode has no read to edit.
  if (!url) return;
  for (const [name, value] of Object.entries(fields)) {
    outbox.set(`${url} ${name}`, (localEdits[`${url} ${name}`] = encodeEdit(value)));
  }
  clearTimeout(sendTimeout);
  sendTimeout = setTimeout(sendEdits, delayMs);
}

// Send `value` without a version, so that it replaces no stored edit.
export function enqueueUneditedValue(url, name, value) {
  if (url && !(name in getUnsentEdits(url))) outbox.set(`${url} ${name}`, value);
}

export async function sendEdits() {
  const pendingEdits = Object.entries(outbox.getAll());
  isFailing &&= pendingEdits.length > 0;
  document.getElementById("unsent-edits").hidden = !isFailing;
  if (isSending || !pendingEdits.length) return;
  clearTimeout(sendTimeout);
  const [url] = pendingEdits[0][0].split(" ");
  const sent = Object.fromEntries(pendingEdits.filter(([key]) => key.startsWith(`${url} `)));
  isSending = true;
  const { statusCode } = await postForm(url, toRequestFields(getEdits(url, sent)));
  isSending = false;
  isFailing = isRetryable(statusCode);
  document.getElementById("unsent-edits").hidden = !isFailing;
  if (!isFailing) outbox.removeSent(sent);
  // An edit that was made during the request keeps its own delay.
  const isTyping = Object.entries(sent).some(([key]) => key in outbox.getAll());
  clearTimeout(sendTimeout);
  sendTimeout = setTimeout(sendEdits, isFailing ? RETRY_DELAY_MS : isTyping * TYPING_DELAY_MS);
}

document.addEventListener("visibilitychange", sendEdits);
