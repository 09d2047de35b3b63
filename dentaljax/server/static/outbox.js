// Edits that the server has not confirmed. They wait in localStorage, from which any tab sends them in order.

import { sendRequest } from "./api.js";
import { showToast } from "./dom.js";

const KEY_PREFIX = "dentaljax-edit:";
const RETRY_INTERVAL_MS = 2000;

const tabId = crypto.randomUUID();
const overflow = new Map(); // edits that localStorage had no room for
const rejectedKeys = new Set(); // kept for a later visit: their scan may be restored, or be in another directory
let lastTimestamp = 0;

export const outbox = Object.assign(new EventTarget(), { error: null });

const getScanId = (key) => key.split(":").at(-1);

function listKeys() {
  const keys = [...Object.keys(localStorage), ...overflow.keys()];
  return keys.filter((key) => key.startsWith(KEY_PREFIX) && !rejectedKeys.has(key)).sort();
}

export const hasPendingEdits = (scanId) => listKeys().some((key) => !scanId || getScanId(key) === scanId);

export function enqueueEdit(scanId, edit) {
  lastTimestamp = Math.max(Date.now(), lastTimestamp + 1);
  const key = `${KEY_PREFIX}${lastTimestamp}:${tabId}:${scanId}`, text = JSON.stringify(edit);
  try {
    localStorage.setItem(key, text);
  } catch {
    overflow.set(key, text);
  }
  flushEdits();
}

export async function flushEdits() {
  if (!hasPendingEdits()) return;
  await navigator.locks.request(KEY_PREFIX, async () => {
    outbox.error = null;
    const blockedScanIds = new Set();
    for (const key of listKeys()) {
      const text = overflow.get(key) ?? localStorage.getItem(key);
      if (!text || blockedScanIds.has(getScanId(key))) continue;
      try {
        await sendRequest(`scans/${getScanId(key)}/draft`, { method: "PATCH", json: JSON.parse(text) });
        if (!overflow.delete(key)) localStorage.removeItem(key);
      } catch (error) {
        // 422 is the status while a label file is invalid, as it is in the middle of a manual edit.
        if (error.isTemporary || error.status === 422) {
          outbox.error = error;
          blockedScanIds.add(getScanId(key));
        } else {
          rejectedKeys.add(key);
          if (key.includes(tabId)) showToast(`An edit was not applied: ${error.message}`, { isError: true });
        }
      }
    }
  });
  outbox.dispatchEvent(new Event("flush"));
}

setInterval(flushEdits, RETRY_INTERVAL_MS);
addEventListener("beforeunload", (event) => {
  if (hasPendingEdits() && (outbox.error || overflow.size)) event.preventDefault();
});
