// The state of the open case, and the actions that change it. `onChange` redraws the controls.

import { formatNumber } from "../viewer/teeth.js";
import { Viewer } from "../viewer/viewer.js";
import { fetchJson, sendRequest } from "./api.js";
import { arrangeScans } from "./arrangement.js";
import { Change } from "./change.js";
import { getElement, showError, showToast } from "./dom.js";
import { Measurements } from "./measurements.js";
import { enqueueEdit, flushEdits, hasPendingEdits, outbox } from "./outbox.js";
import { Overlay } from "./overlay.js";
import { Scan } from "./scan.js";
import { renumberTeeth } from "./tooth_edits.js";
import { createTools } from "./tools.js";

const MAX_UNDO_COUNT = 200;
const NUMBERING_KEY = "dentaljax-numbering";
export const BRUSH_RADIUS_RANGE_MM = [0.2, 6];
export const TOOTH_TARGET = { property: "labels", value: null }; // the selected tooth, or else the label under the pointer

export class Editor {
  scans = [];
  failedScans = []; // `{name, message}` for the case's scans that cannot be opened
  toolName = "select";
  tabName = "edit";
  layers = { gingiva: true, landmarks: false, contacts: false };
  brush = { target: TOOTH_TARGET, radius: 1.2, stopsAtCreases: false };
  isDragging = false;
  isSaving = false;

  constructor(onChange, onScanReplaced) {
    Object.assign(this, { onChange, onScanReplaced, viewer: new Viewer(getElement("viewport")) });
    this.viewer.numbering = localStorage.getItem(NUMBERING_KEY) ?? "fdi";
    this.viewer.isDoubtful = (scan, fdi) => scan.isDoubtful(fdi);
    this.overlay = new Overlay(this.viewer, () => this.#listLandmarks());
    this.tools = createTools(this);
    outbox.addEventListener("flush", () => this.synchronise());
  }

  static async loadScans(summaries) {
    const results = await Promise.allSettled(summaries.map((summary) => Scan.load(summary)));
    const failedScans = results.flatMap(({ reason }, index) => (reason ? [{ name: summaries[index].name, message: reason.message }] : []));
    return { scans: results.flatMap(({ value }) => value ?? []), failedScans };
  }

  openCase(caseId, { scans, failedScans }) {
    scans.sort((a, b) => (b.jaw === "upper") - (a.jaw === "upper"));
    Object.assign(this, { caseId, scans, failedScans, undoStack: [], redoStack: [], toolName: "select" });
    Object.assign(this.viewer, { surfaces: scans, selection: null, tool: this.tools.select });
    this.measurements = new Measurements(caseId, scans, () => this.update());
    this.brush.target = scans[0]?.classes.length ? { property: "labels", value: 1 } : TOOTH_TARGET;
    this.overlay.update({ brush: null, ruler: [] });
    if (!scans.length) return;
    this.isRegistered = arrangeScans(scans);
    const needsAttention = (scan) => scan.hasDraft || (!scan.isAccepted && scan.state.review.length);
    this.showScans([scans.find(needsAttention) ?? scans.find((scan) => !scan.isAccepted) ?? scans[0]]);
  }

  get visibleScans() {
    return this.viewer.visibleSurfaces;
  }

  get hasTeeth() {
    return this.scans.every(({ classes }) => !classes.length);
  }

  formatNumber = (fdi) => formatNumber(fdi, this.viewer.numbering);
  formatPlan = (plan) => [...plan].map((pair) => pair.map(this.formatNumber).join("\u2060→\u2060")).join(", ");

  update() {
    if (!this.scans.length) return;
    const { viewer, layers, measurements } = this;
    viewer.showsGingiva = layers.gingiva;
    for (const scan of this.scans) {
      const colours = layers.contacts ? measurements.getContactColours(scan) : null;
      if (scan.overlayColours !== colours) Object.assign(scan, { overlayColours: colours }).invalidateColours();
    }
    if (this.hasTeeth && (layers.landmarks || layers.contacts || this.tabName === "measure")) measurements.refresh();
    viewer.requestFrame();
    this.onChange();
  }

  showScans(scans, viewName = scans.length > 1 ? "front" : "occlusal") {
    for (const scan of this.scans) scan.isVisible = scans.includes(scan);
    if (!this.viewer.selection?.surface.isVisible) this.viewer.selection = null;
    this.viewer.setView(viewName === "occlusal" ? scans[0].displayedJaw : viewName);
    this.update();
  }

  // One jaw would hide the other's occlusal surface.
  setView(viewName) {
    const scans = viewName === "occlusal" ? [this.viewer.selection?.surface ?? this.visibleScans[0]] : this.visibleScans;
    this.showScans(scans, viewName);
  }

  setTool(toolName) {
    if (this.tools[toolName].needsTeeth && !this.hasTeeth) return;
    Object.assign(this, { toolName }).viewer.tool = this.tools[toolName];
    if (toolName === "landmark") this.layers.landmarks = true;
    if (toolName === "brush") this.tabName = "edit";
    this.overlay.update({ brush: null, ruler: [] });
    this.update();
  }

  setNumbering(numbering) {
    localStorage.setItem(NUMBERING_KEY, (this.viewer.numbering = numbering));
    this.update();
  }

  toggleLayer(name) {
    if (name === "gingiva" || this.hasTeeth) this.layers[name] = !this.layers[name];
    this.update();
  }

  scaleBrush(factor) {
    const [min, max] = BRUSH_RADIUS_RANGE_MM, { brush } = this.overlay.shapes;
    this.brush.radius = Math.min(max, Math.max(min, this.brush.radius * factor));
    this.overlay.update({ brush: brush && { ...brush, radius: this.brush.radius } });
    this.update();
  }

  selectTooth(selection) {
    this.viewer.selection = selection;
    if (selection && !selection.surface.isVisible) this.showScans([selection.surface]);
    this.update();
  }

  // Wraps a drag that edits a scan, so that the server's state is not applied in the middle of it.
  trackDrag({ move, finish, cancel }) {
    this.isDragging = true;
    const endDrag = (action) => () => {
      this.isDragging = false;
      action();
      this.update();
    };
    return { move, finish: endDrag(finish), cancel: endDrag(cancel) };
  }

  applyPlan(scan, plan, options) {
    const { selection } = this.viewer, fdi = selection?.surface === scan && (plan.get(selection.fdi) ?? selection.fdi);
    this.commitChange(renumberTeeth(new Change(scan), plan, options), fdi ? { surface: scan, fdi } : selection);
  }

  commitChange(change, selection = this.viewer.selection) {
    this.viewer.selection = selection;
    if (change.isEmpty) return this.update();
    this.undoStack = [...this.undoStack, change].slice(-MAX_UNDO_COUNT);
    this.redoStack = [];
    this.#sendChange(change);
  }

  undo = () => this.#revertLast(this.undoStack, this.redoStack);
  redo = () => this.#revertLast(this.redoStack, this.undoStack);

  #revertLast(source, destination) {
    if (!source.length || this.isDragging) return;
    const inverse = source.pop().revert();
    destination.push(inverse);
    if (!inverse.scan.teeth.has(this.viewer.selection?.fdi)) this.viewer.selection = null;
    if (!inverse.scan.isVisible) this.showScans([inverse.scan]);
    this.#sendChange(inverse);
  }

  #sendChange(change) {
    change.scan.markEdited();
    enqueueEdit(change.scan.id, change.toEdit());
    this.#rearrangeScans();
  }

  // A scan that becomes the other jaw or side is moved there, and the view follows it.
  #rearrangeScans() {
    const getRevisions = () => this.visibleScans.map(({ geometryRevision }) => geometryRevision).join(), revisions = getRevisions();
    this.isRegistered = arrangeScans(this.scans);
    if (getRevisions() !== revisions) this.showScans(this.visibleScans);
    else this.update();
  }

  // Applies changes from another tab or from disk.
  async synchronise() {
    const { scans } = this;
    const outcomes = await Promise.all(scans.map((scan) => scan.synchronise(() => this.isDragging).catch((error) => {
      if (!error.isTemporary && scan.lastErrorMessage !== error.message) showError(error);
      scan.lastErrorMessage = error.message;
    })));
    if (scans !== this.scans || !scans.length || this.isDragging) return;
    if (outcomes.includes("replaced")) {
      showToast("The scan's file was replaced. Edits to the previous mesh are kept, and return if it is restored");
      return this.onScanReplaced();
    }
    if (outcomes.includes("edited") && !this.isSaving) showToast("The labels were changed in another tab or on disk, and are merged with your edits");
    const shouldRetry = this.measurements.clearTemporaryError();
    if (outcomes.some(Boolean) || outbox.error || shouldRetry) this.#rearrangeScans();
  }

  accept = () => this.#writeScans(this.visibleScans.filter((scan) => !scan.isAccepted), async (scan) => {
    const { notes } = await fetchJson(`scans/${scan.id}/accept`, { method: "POST", json: { version: scan.state.version } });
    showToast([`Accepted ${scan.name}`, ...notes].join(". "));
  });

  discardDraft = (scan) => this.#writeScans([scan], async () => {
    await sendRequest(`scans/${scan.id}/draft?version=${scan.state.version}`, { method: "DELETE" });
    for (const name of ["undoStack", "redoStack"]) this[name] = this[name].filter((change) => change.scan !== scan);
    this.viewer.selection = null;
  });

  // Runs `write` only on a state that the user has seen.
  async #writeScans(scans, write) {
    if (this.isSaving || this.isDragging) return;
    const getEditCounts = () => scans.map(({ editCount }) => editCount).join(), reviewedEditCounts = getEditCounts();
    this.isSaving = true;
    this.update();
    try {
      await flushEdits();
      if (scans.some(({ id }) => hasPendingEdits(id))) throw outbox.error ?? new Error("Edits are still being stored: try again");
      await this.synchronise();
      if (getEditCounts() !== reviewedEditCounts) throw new Error("The labels have just changed: review them, and try again");
      for (const scan of scans) {
        await write(scan);
        await scan.synchronise(() => this.isDragging);
      }
    } catch (error) {
      showError(error);
    }
    this.isSaving = false;
    if (this.scans.length) this.#rearrangeScans();
  }

  #listLandmarks() {
    const { selection } = this.viewer;
    const landmarks = this.layers.landmarks ? this.visibleScans.flatMap((scan) => this.measurements.listLandmarks(scan)) : [];
    return landmarks.filter(({ scan, fdi }) => !selection || (selection.surface === scan && selection.fdi === fdi));
  }
}
