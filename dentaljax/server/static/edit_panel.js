// The panel's "Edit" tab: the brush, the selected tooth, and each visible scan.

import { getFdi, getJaw, getSlot, getToothName, GINGIVA, hasPrimaryForm, isPrimary } from "../viewer/teeth.js";
import { Change } from "./change.js";
import { capitalise, closeDialog, createButton, createElement, createSwatch, createToggle, showDialog } from "./dom.js";
import { BRUSH_RADIUS_RANGE_MM, TOOTH_TARGET } from "./editor.js";
import { planJawChange, planMissingTooth, planShift, planSideChange, planSwap } from "./renumbering.js";
import { createStatusBadge } from "./status.js";
import { deleteTooth, listNumbers } from "./tooth_edits.js";

const IGNORE_LABEL = -1;
const BRACES_COLOUR = "#4d576b";

export const createSection = (title, ...children) => createElement("section", {}, createElement("h2", {}, title), ...children);

export function createEditPanel(editor) {
  return [
    editor.toolName === "brush" && createBrushSection(editor),
    editor.viewer.selection && createToothSection(editor, editor.viewer.selection),
    ...editor.visibleScans.map((scan) => createScanSection(editor, scan)),
    ...editor.failedScans.map(({ name, message }) => createSection(name, createElement("p.note.error", {}, message))),
  ];
}

export function deleteSelectedTooth(editor) {
  const { surface, fdi } = editor.viewer.selection ?? {};
  if (surface?.teeth.has(fdi)) editor.commitChange(deleteTooth(new Change(surface), fdi), null);
}

function createBrushSection(editor) {
  const { brush, viewer: { selection }, visibleScans: [scan] } = editor;
  const createLabelTarget = (name, value) => [name, scan.getColour(value), { property: "labels", value }];
  const toothName = selection ? `Tooth ${editor.formatNumber(selection.fdi)}` : "Extend a label";
  const targets = editor.hasTeeth
    ? [
        [toothName, selection?.surface.getColour(selection.fdi) ?? "transparent", TOOTH_TARGET],
        createLabelTarget("Gingiva", GINGIVA),
        ["Braces", BRACES_COLOUR, { property: "braces", value: 1 }],
        ["Erase braces", "transparent", { property: "braces", value: 0 }],
      ]
    : scan.classes.map(createLabelTarget);
  const buttons = [...targets, createLabelTarget("Ignore", IGNORE_LABEL)].map(([name, colour, target]) => {
    const isCurrent = target.property === brush.target.property && target.value === brush.target.value;
    return createToggle([createSwatch(colour), name], isCurrent, () => {
      brush.target = target;
      editor.update();
    });
  });
  const [min, max] = BRUSH_RADIUS_RANGE_MM, formatRadius = () => `${brush.radius.toFixed(1)} mm`;
  const output = createElement("output", {}, formatRadius());
  const slider = createElement("input", { type: "range", min, max, step: 0.1, value: brush.radius });
  slider.oninput = () => {
    brush.radius = slider.valueAsNumber;
    output.textContent = formatRadius();
  };
  const checkbox = createElement("input", { type: "checkbox", checked: brush.stopsAtCreases });
  checkbox.onchange = () => (brush.stopsAtCreases = checkbox.checked);
  return createSection(
    "Brush",
    createElement("div.actions.targets", {}, buttons),
    createElement("label", {}, "Radius", slider, output),
    createElement("label", {}, checkbox, "Stop at creases"),
    brush.target === TOOTH_TARGET && !selection && createElement("p.muted", {}, "A stroke paints the label that it starts on. To paint one tooth, select it in the chart."),
  );
}

function createToothSection(editor, { surface: scan, fdi }) {
  const number = editor.formatNumber(fdi), title = [createSwatch(scan.getColour(fdi)), `${number} · ${capitalise(getToothName(fdi))}`];
  if (!scan.teeth.has(fdi)) {
    const actions = [createButton("Add with a click", () => editor.setTool("add")), createButton("Paint it", () => editor.setTool("brush"))];
    return createSection(title, createElement("p.muted", {}, "No faces have this number."), createElement("div.actions", {}, actions));
  }
  const numbers = listNumbers(scan), confidence = scan.state.confidences[fdi], missingPlan = planMissingTooth(numbers, fdi);
  const createNumberButton = (slot) => {
    const target = getFdi(getJaw(fdi), slot, isPrimary(fdi));
    return createToggle(editor.formatNumber(target), target === fdi, () => chooseRenumbering(editor, scan, fdi, target), {
      className: numbers.includes(target) ? "" : "absent",
      ariaLabel: `Renumber as ${editor.formatNumber(target)}`,
    });
  };
  const counterpart = getFdi(getJaw(fdi), getSlot(fdi), !isPrimary(fdi));
  return createSection(
    title,
    confidence !== undefined && createElement(scan.isDoubtful(fdi) ? "p.note" : "p.muted", {}, `Confidence in this number: ${Math.round(100 * confidence)}%`),
    createElement("h3", {}, "Renumber as"),
    createElement("div.number-picker", {}, [7, 6, 5, 4, 3, 2, 1, 0, 8, 9, 10, 11, 12, 13, 14, 15].map(createNumberButton)),
    createElement("div.actions", {},
      createButton(`Mark ${number} as missing`, () => editor.applyPlan(scan, missingPlan), {
        disabled: !missingPlan,
        title: missingPlan ? editor.formatPlan(missingPlan) : "The teeth distal to it would run out of numbers",
      }),
      createButton("Delete tooth", () => deleteSelectedTooth(editor), { title: "Label its faces as gingiva (Delete)" }),
      hasPrimaryForm(fdi) && createButton(isPrimary(fdi) ? "Make permanent" : "Make primary", () => editor.applyPlan(scan, planSwap(numbers, fdi, counterpart))),
      scan.landmarks[fdi] && createButton("Reset landmarks", () => {
        const change = new Change(scan);
        change.setValue("landmarks", fdi, undefined);
        editor.commitChange(change);
      })),
  );
}

// Asks only if moving the neighbours would give another result.
function chooseRenumbering(editor, scan, fdi, target) {
  if (target === fdi) return;
  const numbers = listNumbers(scan), swap = planSwap(numbers, fdi, target), shift = planShift(numbers, fdi, target);
  if (shift?.size === 1) return editor.applyPlan(scan, shift);
  const createChoice = (title, plan) => {
    const description = plan ? editor.formatPlan(plan) : "The last tooth would run out of numbers";
    return createButton([createElement("b", {}, title), createElement("span.muted", {}, description)], () => {
      closeDialog();
      const isPlanCurrent = String(listNumbers(scan)) === String(numbers); // another tab may have edited the scan
      if (isPlanCurrent) editor.applyPlan(scan, plan);
    }, { className: "choice", disabled: !plan });
  };
  showDialog(`Renumber ${editor.formatNumber(fdi)} as ${editor.formatNumber(target)}`, [
    createChoice("Shift its neighbours too", shift),
    createChoice(swap.size > 1 ? "Swap the two teeth" : "Only this tooth", swap),
  ]);
}

function createScanSection(editor, scan) {
  const { review, is_accepted: isAccepted } = scan.state, numbers = listNumbers(scan);
  const status = isAccepted ? "accepted" : !scan.jaw && editor.hasTeeth ? "no teeth found" : review.length ? "review" : "ok";
  const confirmDiscard = () => showDialog("Discard the edits?", createElement("p", {}, `${scan.name} returns to the labels in its label file. This cannot be undone.`),
    createButton("Discard", () => {
      closeDialog();
      editor.discardDraft(scan);
    }, { className: "danger" }));
  const applyMirror = (plan) => editor.applyPlan(scan, plan, { preservesMesial: true });
  return createSection(
    [scan.jaw ? `${capitalise(scan.jaw)} jaw` : "Scan", createStatusBadge({ status, has_draft: scan.hasDraft })],
    createElement("p.muted", {}, [scan.name, scan.jaw && `${numbers.length} teeth`, `${scan.faceCount.toLocaleString("en")} faces`].filter(Boolean).join(" · ")),
    isAccepted ? [] : review.map((reason) => createElement("p.note", {}, capitalise(reason))),
    createElement("div.actions", {},
      scan.jaw && createButton(`Change to ${scan.jaw === "upper" ? "lower" : "upper"} jaw`, () => applyMirror(planJawChange(numbers))),
      scan.jaw && createButton("Swap right and left", () => applyMirror(planSideChange(numbers))),
      scan.hasDraft && createButton("Discard edits", confirmDiscard)),
  );
}
