// Keyboard shortcuts, and the help dialog that lists them.

import { getFdi, getJaw, getSlot, SLOT_COUNT } from "../viewer/teeth.js";
import { createElement, getElement, showDialog } from "./dom.js";
import { deleteSelectedTooth } from "./edit_panel.js";
import { VIEW_NAMES } from "./editor_screen.js";

const BRUSH_STEP = 1.25;

// Each is the keys, their description, and an action that gets the editor, the index of the key, and the screen.
const EDITOR_SHORTCUTS = [
  [["V", "B", "A"], "Select, brush, add a tooth", selectTool],
  [["S", "M"], "Split, merge", selectTool],
  [["L", "R"], "Move a landmark, ruler", selectTool],
  [["[", "]"], "Smaller or larger brush", (editor, { index }) => editor.scaleBrush(index ? BRUSH_STEP : 1 / BRUSH_STEP)],
  [["←", "→"], "Select the adjacent tooth", (editor, { index }) => selectAdjacentTooth(editor, index ? 1 : -1)],
  [["Delete", "Backspace"], "Delete the selected tooth", deleteSelectedTooth],
  [["Escape"], "Leave the tool, or deselect", (editor) => (editor.toolName === "select" ? editor.selectTooth(null) : editor.setTool("select"))],
  [["1", "2", "3", "4", "5"], "Occlusal, front, right, left, back", (editor, { index }) => editor.setView(VIEW_NAMES[index])],
  [["J"], "Upper jaw, lower jaw, both", cycleJaws],
  [["G", "K", "C"], "Gingiva, landmarks, contacts", (editor, { index }) => editor.toggleLayer(["gingiva", "landmarks", "contacts"][index])],
  [["Ctrl+Z"], "Undo", (editor) => editor.undo()],
  [["Ctrl+Shift+Z", "Ctrl+Y"], "Redo", (editor) => editor.redo()],
  [["Ctrl+S"], "Accept: write the label file", (editor) => editor.accept()],
  [["N"], "Next jaw or case", (_, { screen }) => screen.openNext()],
];
const OTHER_CONTROLS = [
  [["/"], "Search the case list"],
  [["?"], "This help"],
  [["Drag", "Right-drag"], "Rotate"],
  [["Shift-drag"], "Pan"],
  [["Scroll", "Pinch"], "Zoom"],
];

function selectTool(editor, { key }) {
  editor.setTool(Object.keys(editor.tools).find((name) => editor.tools[name].key === key.toLowerCase()));
}

function cycleJaws(editor) {
  const { scans, visibleScans } = editor, next = visibleScans.length > 1 ? scans[0] : scans[scans.indexOf(visibleScans[0]) + 1];
  editor.showScans(next ? [next] : scans);
}

function selectAdjacentTooth(editor, step) {
  const { surface = editor.visibleScans[0], fdi } = editor.viewer.selection ?? {};
  const jaw = fdi ? getJaw(fdi) : surface.jaw, start = fdi ? getSlot(fdi) : step > 0 ? -1 : SLOT_COUNT;
  for (let slot = start + step; slot >= 0 && slot < SLOT_COUNT; slot += step) {
    const number = [getFdi(jaw, slot), getFdi(jaw, slot, true)].find((candidate) => surface.teeth.has(candidate));
    if (number) return editor.selectTooth({ surface, fdi: number });
  }
}

function formatKey({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const name = { ArrowLeft: "←", ArrowRight: "→" }[key] ?? (key.length === 1 ? key.toUpperCase() : key);
  if (altKey) return "[]".includes(key) ? key : ""; // some layouts type brackets with AltGr or Option
  return ctrlKey || metaKey ? `Ctrl+${shiftKey ? "Shift+" : ""}${name}` : name;
}

export function showHelp() {
  const rows = [...EDITOR_SHORTCUTS, ...OTHER_CONTROLS].map(([keys, description]) =>
    createElement("div", {}, createElement("span", {}, description), keys.map((key) => createElement("kbd", {}, key))));
  showDialog("Shortcuts", [
    createElement("div.shortcuts", {}, rows),
    createElement("p.muted", {}, "Each edit is stored at once as a draft. Accepting writes it to the label file, which training then uses. To paint your own classes in place of teeth, list them in labelling.json in the served directory."),
    createElement("p.muted", {}, "dentaljax is research software, and not a medical device."),
  ]);
}

export function attachShortcuts(screen) {
  addEventListener("keydown", (event) => {
    const key = formatKey(event), isTyping = event.target.matches("input[type=search], select");
    if (isTyping || document.querySelector("dialog").open || (event.target.matches("input") && "←→".includes(key))) return;
    const [keys, , action] = (screen.isReady && EDITOR_SHORTCUTS.find(([candidates]) => candidates.includes(key))) || [];
    if (key === "?") showHelp();
    else if (key === "/") getElement("search").focus();
    else if (!action) return;
    else if (!screen.editor.isDragging) action(screen.editor, { key, index: keys.indexOf(key), screen });
    event.preventDefault();
  });
}
