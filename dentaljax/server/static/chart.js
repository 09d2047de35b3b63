// The tooth chart, with the patient's right on the left.

import { getFdi, getJaw, getToothName, isPrimary, SLOT_COUNT } from "../viewer/teeth.js";
import { capitalise, createElement, createSwatch, createToggle } from "./dom.js";

export function createChart(editor) {
  const numbers = editor.scans.flatMap((scan) => [...scan.teeth.keys()]);
  const hasPrimaryTeeth = (jaw) => numbers.some((fdi) => isPrimary(fdi) && getJaw(fdi) === jaw);
  const rows = [["upper", true], ["upper", false], ["lower", false], ["lower", true]];
  return rows.filter(([jaw, isPrimaryRow]) => !isPrimaryRow || hasPrimaryTeeth(jaw)).map(([jaw, isPrimaryRow]) => {
    const cells = Array.from({ length: SLOT_COUNT }, (_, slot) => {
      const fdi = getFdi(jaw, slot, isPrimaryRow);
      return isPrimary(fdi) === isPrimaryRow ? createCell(editor, fdi) : createElement("span");
    });
    return createElement("div.chart-row", {}, createElement("b", {}, "R"), cells, createElement("b", {}, "L"));
  });
}

// A tooth that is absent can be selected too, to add or paint it.
function createCell(editor, fdi) {
  const scans = [...editor.visibleScans, ...editor.scans], owner = scans.find((scan) => scan.teeth.has(fdi));
  const onlyScan = editor.scans.length === 1 && scans[0]; // it may hold both jaws
  const surface = owner ?? scans.find((scan) => (scan.jaw ?? getJaw(fdi)) === getJaw(fdi)) ?? onlyScan;
  const isSelected = editor.viewer.selection?.fdi === fdi, state = !owner ? "absent" : owner.isDoubtful(fdi) ? "doubtful" : "";
  const cell = createToggle(editor.formatNumber(fdi), isSelected, () => editor.selectTooth(isSelected ? null : { surface, fdi }), {
    className: state,
    disabled: !surface,
    title: [capitalise(getToothName(fdi)), state].filter(Boolean).join(", "),
  });
  cell.append(createSwatch(owner?.getColour(fdi) ?? "transparent"));
  return cell;
}
