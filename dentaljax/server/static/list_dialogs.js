// The case list's dialogs: training, and the export of the whole directory.

import { downloadFile, fetchJson, sendRequest, waitFor } from "./api.js";
import { closeDialog, createButton, createElement, formatCount, showDialog, showError, showToast } from "./dom.js";

const PROGRESS_POLL_INTERVAL_MS = 500;

function createCommand(text) {
  const copyText = () => navigator.clipboard.writeText(text).then(() => showToast("Copied"), showError);
  return createElement("div.command", {}, createElement("code", {}, text), createButton("Copy", copyText));
}

export function showTrainingDialog({ accepted_count: count, train_command: trainCommand, serve_command: serveCommand }) {
  const resegment = () => sendRequest("scans/resegment", { method: "POST" }).then(closeDialog, showError);
  showDialog("Train on the accepted scans", [
    createElement("p", {}, `${formatCount(count, "scan")} accepted. Training uses only those, and sets some patients aside for validation and testing, so accept the scans of five or more patients first.`),
    createElement("h3", {}, "1. Fine-tune the model"),
    createCommand(trainCommand),
    createElement("h3", {}, "2. Stop this server, and serve the new model"),
    createCommand(serveCommand),
    createElement("h3", {}, "3. Replace the remaining predictions"),
    createElement("p.muted", {}, "Accepted and edited scans keep their labels."),
    createButton("Segment again with the current model", resegment),
  ]);
}

export async function showTableDialog() {
  const bar = createElement("progress"), text = createElement("p", {}, "Starting…");
  const buttons = ["teeth.csv", "cases.csv"].map((name) =>
    createButton(`Download ${name}`, () => downloadFile(`tables/${name}`).catch(showError), { className: "primary", disabled: true }));
  const note = "The tables and each case's report are also written to the served directory. They use the label files, without drafts.";
  showDialog("Export all cases", [text, bar, createElement("p.muted", {}, note)], ...buttons);
  try {
    let progress = await fetchJson("tables", { method: "POST" });
    while (progress.is_running && bar.checkVisibility()) {
      Object.assign(bar, { max: progress.case_count, value: progress.finished_count });
      text.textContent = `Measured ${progress.finished_count} of ${formatCount(progress.case_count, "case")}…`;
      await waitFor(PROGRESS_POLL_INTERVAL_MS);
      progress = await fetchJson("tables");
    }
    if (progress.error) throw new Error(progress.error);
    text.textContent = `The tables cover ${formatCount(progress.case_count, "case")}. cases.csv gives the cause for any that could not be measured.`;
    for (const button of buttons) button.disabled = false;
  } catch (error) {
    Object.assign(text, { textContent: error.message, className: "note error" });
  }
  bar.hidden = true;
}
