// The panel's "Measure" tab, and the legend of the landmarks and the contact map.

import { getToothName } from "../viewer/teeth.js";
import { capitalise, createElement, createSwatch } from "./dom.js";
import { createSection } from "./edit_panel.js";

const TOOTH_MEASUREMENTS = [
  ["mesiodistal_width_mm", "Mesiodistal width", "mm"],
  ["buccolingual_width_mm", "Buccolingual width", "mm"],
  ["crown_height_mm", "Crown height", "mm"],
  ["tip_degrees", "Tip", "°"],
  ["torque_degrees", "Torque", "°"],
];
const LANDMARK_NAMES = ["mesial", "distal", "cusps", "incisal", "facial", "inner", "outer"];

export function createMeasurePanel(editor) {
  const { measurements: { result, error, isCurrent }, viewer: { selection } } = editor;
  if (!editor.hasTeeth) return createSection("No measurements", createElement("p.muted", {}, "They need numbered teeth, and this case has custom classes."));
  if (error && isCurrent) return createSection("No measurements", createElement("p.note.error", {}, error.message));
  if (!result) return createSection("Measuring…", createElement("progress"));
  const { analysis, definitions } = result, tooth = editor.measurements.getTooth(selection?.fdi);
  const createRow = (title, value, unit, { usual_range: range, is_unusual: isUnusual, reason } = {}) => {
    const detail = reason ?? (range && `Usual: ${[range].flat().join(" to ")}`);
    return createElement("tr", {},
      createElement("th", { scope: "row" }, title, detail && createElement("small", {}, capitalise(detail))),
      createElement(isUnusual ? "td.unusual" : "td", {}, formatValue(editor, value, unit)));
  };
  const createTable = (title, rows) => createSection(title, createElement(isCurrent ? "table" : "table.stale", {}, rows));
  const groups = Map.groupBy(Object.entries(definitions), ([, { group }]) => group);
  return [
    tooth && createTable(`${editor.formatNumber(tooth.fdi)} · ${capitalise(getToothName(tooth.fdi))}`,
      TOOTH_MEASUREMENTS.map(([key, title, unit]) => createRow(title, tooth[key], unit))),
    ...[...groups].map(([group, entries]) => createTable(capitalise(group), entries.map(([key, definition]) =>
      createRow(definition.title, analysis.measurements[key], definition.unit, { ...definition, reason: analysis.unavailable[key] })))),
  ];
}

function formatValue(editor, value, unit) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (Array.isArray(value)) return value.map(editor.formatNumber).join(", ") || "None";
  return typeof value === "number" ? `${value.toFixed(1)}${unit === "°" ? "" : "\u00a0"}${unit}` : value;
}

export function createLegend({ layers, measurements: { result, error }, hasTeeth }) {
  if (!hasTeeth || !(layers.landmarks || layers.contacts)) return [];
  if (!result) return [createElement("div", {}, error?.message ?? "Measuring…")];
  const hasContacts = Object.keys(result.contact_colours).length > 0;
  const createEntry = (swatch, text) => createElement("span", {}, swatch, text);
  return [
    layers.landmarks && createElement("div", {}, LANDMARK_NAMES.map((name) => createEntry(createElement(`span.swatch.landmark.${name}`), capitalise(name)))),
    layers.contacts && createElement("div", {}, hasContacts
      ? ["Gap, mm", ...result.contact_legend.map(([distance, colour]) => createEntry(createSwatch(colour), String(distance)))]
      : "The contact map needs both jaws, in occlusion"),
  ].filter(Boolean);
}
