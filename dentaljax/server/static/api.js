// The HTTP client. URLs are relative to the page, whose path holds the token.

import { getElement } from "./dom.js";

export class ApiError extends Error {
  // `status` is 0 if there was no response.
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isTemporary() {
    return this.status === 0 || this.status === 401 || this.status >= 500;
  }
}

export const waitFor = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function showConnectionProblem(text) {
  Object.assign(getElement("connection"), { textContent: text, hidden: !text });
}

export async function sendRequest(path, { json, ...options } = {}) {
  if (json) Object.assign(options, { body: JSON.stringify(json), headers: { "Content-Type": "application/json" } });
  let response;
  try {
    response = await fetch(`api/v1/${path}`, options);
  } catch {
    showConnectionProblem("The server is not responding. Your edits are kept in this browser, and are sent when it is back.");
    throw new ApiError("The server is not responding", 0);
  }
  showConnectionProblem(response.status === 401 ? "The server was restarted. Open the address that it printed: your edits are kept." : "");
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new ApiError(detail, response.status);
}

// Returns null for an empty response.
export async function fetchJson(path, options) {
  const response = await sendRequest(path, options);
  return response.status === 204 ? null : response.json();
}

export async function downloadFile(path) {
  const response = await sendRequest(path);
  const download = decodeURIComponent(response.headers.get("Content-Disposition").split("UTF-8''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
