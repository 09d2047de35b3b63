// The names and badges of scan statuses.

import { createElement } from "./dom.js";

const STATUS_LABELS = {
  review: ["Needs review", "warning"],
  "no teeth found": ["No teeth found", "warning"],
  failed: ["Failed", "error"],
  ok: ["Predicted", ""],
  segmenting: ["Segmenting…", "active"],
  queued: ["Queued", ""],
  accepted: ["Accepted", "success"],
};

export const isPending = ({ status }) => status === "queued" || status === "segmenting";

export function createStatusBadge({ status, has_draft: hasDraft }) {
  const [text, className] = hasDraft && status !== "failed" ? ["Edited", "active"] : STATUS_LABELS[status];
  return createElement(`span.badge.${className}`, {}, text);
}
