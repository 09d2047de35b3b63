// The editor's screen: opens a case, and draws the controls from the editor's state.

import { downloadFile, fetchJson, waitFor } from "./api.js";
import { createChart } from "./chart.js";
import { capitalise, closeDialog, createButton, createElement, createIcon, createToggle, getElement, replaceContent, setButtonText, showDialog, showError, showMessage, showToast } from "./dom.js";
import { createEditPanel } from "./edit_panel.js";
import { Editor } from "./editor.js";
import { createLegend, createMeasurePanel } from "./measure_panel.js";
import { flushEdits, hasPendingEdits, outbox } from "./outbox.js";
import { isPending } from "./status.js";

const QUEUE_POLL_INTERVAL_MS = 400;
export const VIEW_NAMES = ["occlusal", "front", "right", "left", "back"];
const EXPORTS = [
  ["analysis.html", "Case report", "A printable page with views, landmarks and measurements"],
  ["solids.zip", "Solids", "A closed STL model of each tooth and of the gingiva"],
  ["teeth.csv", "Teeth, CSV", "One row for each tooth"],
  ["cases.csv", "Measurements, CSV", "One row for the case"],
  ["analysis.json", "Analysis, JSON", "Landmarks, frames and measurements"],
];

export class EditorScreen {
  editor = null;
  #caseId = null;
  #openCount = 0;

  constructor(findNextCase) {
    this.findNextCase = findNextCase;
    getElement("undo").onclick = () => this.editor.undo();
    getElement("redo").onclick = () => this.editor.redo();
    getElement("accept").onclick = () => this.editor.accept();
    getElement("next").onclick = () => this.openNext();
    getElement("open-export").onclick = () => this.#showExportDialog();
    getElement("numbering").onchange = ({ target }) => this.editor.setNumbering(target.value);
  }

  get isReady() {
    return Boolean(this.editor?.scans.length);
  }

  close() {
    this.#openCount++;
    this.editor?.openCase(null, { scans: [], failedScans: [] });
  }

  async open(caseId) {
    this.close();
    this.#caseId = caseId;
    const openCount = this.#openCount, isCancelled = () => openCount !== this.#openCount;
    getElement("case-name").textContent = "";
    this.#showPlaceholder("Loading…", createElement("progress"));
    try {
      this.editor ??= new Editor(() => this.#render(), () => this.open(this.#caseId));
      const loaded = await this.#loadCase(caseId, isCancelled);
      if (isCancelled()) return;
      if (!loaded.scans.length) return this.#showPlaceholder("This case cannot be opened", ...loaded.failedScans.map(({ message }) => message));
      this.#showPlaceholder("");
      this.editor.openCase(caseId, loaded);
    } catch (error) {
      if (!isCancelled()) this.#showPlaceholder("This case cannot be opened", error.message, createButton("Try again", () => this.open(caseId)));
    }
  }

  // Opening a scan whose file has changed queues it again, so the status is also checked after a failure.
  async #loadCase(caseId, isCancelled) {
    let loaded = null;
    while (!isCancelled()) {
      const { name, scans } = await fetchJson(`cases/${caseId}`);
      if (isCancelled()) break;
      getElement("case-name").textContent = name;
      if (scans.some(isPending)) {
        loaded = null;
        this.#showPlaceholder("Segmenting…", createElement("progress"), "This case is next in the queue.");
        await waitFor(QUEUE_POLL_INTERVAL_MS);
      } else if (loaded || !(loaded = await Editor.loadScans(scans)).failedScans.length) break;
    }
    return loaded;
  }

  // The case's other jaw comes first, if it has not been accepted.
  openNext() {
    const { scans = [], visibleScans = [] } = this.editor ?? {}, lastVisibleIndex = scans.indexOf(visibleScans.at(-1));
    const isReviewed = visibleScans.every((scan) => scan.isAccepted);
    const scan = scans.find((candidate, index) => !candidate.isVisible && !candidate.isAccepted && (isReviewed || index > lastVisibleIndex));
    if (scan) return this.editor.showScans([scan]);
    const caseId = this.findNextCase(this.#caseId);
    location.hash = caseId ? `case/${caseId}` : "";
  }

  #showPlaceholder(title, ...details) {
    showMessage(getElement("editor-message"), title, ...details);
    for (const id of ["undo", "redo", "accept", "open-export"]) getElement(id).disabled = Boolean(title);
    setButtonText(getElement("accept"), "Accept");
    getElement("save-status").textContent = "";
  }

  #render() {
    const { editor } = this, { scans, visibleScans, tools, hasTeeth } = editor;
    const getScanLabel = (scan) => (scans.filter(({ jaw }) => jaw === scan.jaw).length === 1 && scan.jaw) || scan.name.split("/").at(-1);
    const unaccepted = visibleScans.filter((scan) => !scan.isAccepted), isSingle = visibleScans.length === 1;
    const scope = scans.length === 1 ? "" : unaccepted.length > 1 ? " both" : ` ${unaccepted[0]?.jaw ?? "scan"}`;
    setButtonText(getElement("accept"), editor.isSaving ? "Saving…" : unaccepted.length ? `Accept${scope}` : "Accepted");
    getElement("accept").disabled = editor.isSaving || !unaccepted.length;
    getElement("undo").disabled = !editor.undoStack.length;
    getElement("redo").disabled = !editor.redoStack.length;
    getElement("open-export").disabled = getElement("numbering").hidden = getElement("chart").hidden = !hasTeeth;
    getElement("numbering").value = editor.viewer.numbering;
    getElement("save-status").textContent = this.#formatSaveStatus();
    getElement("viewport").dataset.tool = editor.toolName;
    const isApart = !isSingle && !editor.isRegistered;
    getElement("hint").textContent = isApart ? "These scans are not in occlusion, so they are drawn apart." : tools[editor.toolName].hint;

    replaceContent(getElement("tools"), Object.entries(tools).map(([name, { label, key, needsTeeth }]) =>
      createToggle([createIcon(name), label], name === editor.toolName, () => editor.setTool(name), {
        title: `${label} (${key.toUpperCase()})`,
        disabled: needsTeeth && !hasTeeth,
      })));
    getElement("jaws").hidden = scans.length === 1;
    replaceContent(getElement("jaws"),
      scans.map((scan) => createToggle(capitalise(getScanLabel(scan)), isSingle && scan.isVisible, () => editor.showScans([scan]))),
      createToggle("Both", !isSingle, () => editor.showScans(scans)));
    replaceContent(getElement("views"), VIEW_NAMES.map((name, index) =>
      createButton(capitalise(name), () => editor.setView(name), { title: `${capitalise(name)} view (${index + 1})` })));
    getElement("layers").hidden = !hasTeeth;
    replaceContent(getElement("layers"), Object.entries(editor.layers).map(([name, isShown]) =>
      createToggle(capitalise(name), isShown, () => editor.toggleLayer(name))));
    replaceContent(getElement("tabs"), ["edit", "measure"].map((tabName) =>
      createToggle(capitalise(tabName), tabName === editor.tabName, () => Object.assign(editor, { tabName }).update())));
    replaceContent(getElement("panel"), editor.tabName === "edit" ? createEditPanel(editor) : createMeasurePanel(editor));
    replaceContent(getElement("chart"), hasTeeth && createChart(editor));
    replaceContent(getElement("legend"), createLegend(editor));
    getElement("legend").hidden = !getElement("legend").childElementCount;
  }

  #formatSaveStatus() {
    const { scans } = this.editor;
    if (scans.some(({ id }) => hasPendingEdits(id))) return outbox.error ? `Edits kept in this browser: ${outbox.error.message}` : "Storing edits…";
    return scans.some(({ hasDraft }) => hasDraft) ? "Draft stored" : "";
  }

  #showExportDialog() {
    const exportFile = async (name, title) => {
      closeDialog();
      showToast(`${title}: preparing the file…`);
      await flushEdits();
      if (this.editor.scans.some(({ id }) => hasPendingEdits(id))) throw outbox.error ?? new Error("Edits are still being stored: try again");
      await downloadFile(`cases/${this.#caseId}/exports/${name}`);
    };
    showDialog("Export this case", EXPORTS.map(([name, title, description]) =>
      createButton([createElement("b", {}, title), createElement("span.muted", {}, description)], () => exportFile(name, title).catch(showError), { className: "choice" })));
  }
}
