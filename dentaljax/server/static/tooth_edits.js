// Edits of whole teeth. Each adds to a Change.

import { getDistance, getMean, transformPoint } from "../viewer/arrays.js";
import { getFdi, getJaw, getSlot, GINGIVA, isOnRight } from "../viewer/teeth.js";
import { getDistalStep, planInsertion } from "./renumbering.js";

const MOLAR_SLOTS = { right: 2, left: 13 };

export const listNumbers = (scan) => [...scan.teeth.keys()];
const getCentroid = (scan, faces) => getMean(faces.map(scan.getCentre));

// Moved landmarks follow their tooth. Mesial and distal exchange if only this tooth's direction to the midline does.
export function renumberTeeth(change, plan, { preservesMesial = false } = {}) {
  const { teeth } = change.scan, landmarks = { ...change.scan.landmarks };
  for (const fdi of plan.keys()) change.setValue("landmarks", fdi, undefined);
  for (const [from, to] of plan) {
    let points = landmarks[from];
    if (points && !preservesMesial && isOnRight(from) !== isOnRight(to)) {
      points = Object.fromEntries(Object.entries(points).map(([name, point]) => [{ mesial: "distal", distal: "mesial" }[name] ?? name, point]));
    }
    change.setLabels(teeth.get(from), to).setValue("landmarks", to, points);
  }
  return change;
}

export function mergeTooth(change, fdi, target) {
  for (const number of [fdi, target]) change.setValue("landmarks", number, undefined);
  return change.setLabels(change.scan.teeth.get(fdi), target);
}

export const deleteTooth = (change, fdi) => mergeTooth(change, fdi, GINGIVA);

// Numbers `faces` by their position beside `neighbour`, by default the nearest tooth. Returns `{fdi, plan}`, or null.
export function insertTooth(change, faces, neighbour = null) {
  const { scan } = change, centre = getCentroid(scan, faces);
  change.setLabels(faces, GINGIVA);
  const centres = new Map([...scan.teeth].map(([fdi, toothFaces]) => [fdi, getCentroid(scan, toothFaces)]));
  neighbour ??= listNumbers(scan).sort((a, b) => getDistance(centres.get(a), centre) - getDistance(centres.get(b), centre))[0];
  const insertion = neighbour
    ? planInsertion(listNumbers(scan), neighbour, findSlotStep(centres, neighbour, centre))
    : { fdi: getFdi(scan.displayedJaw, MOLAR_SLOTS[centre[0] < 0 ? "right" : "left"]), plan: new Map() };
  if (insertion) renumberTeeth(change, insertion.plan).setLabels(faces, insertion.fdi);
  return insertion;
}

// Returns 1 if `point` is on the side of `fdi` that has the higher slots, and otherwise -1.
function findSlotStep(centres, fdi, point) {
  const row = [...centres.keys()].filter((number) => getJaw(number) === getJaw(fdi)).sort((a, b) => getSlot(a) - getSlot(b));
  const [previous, next] = [-1, 1].map((step) => centres.get(row[row.indexOf(fdi) + step] ?? fdi));
  const projection = point.reduce((sum, value, axis) => sum + (value - centres.get(fdi)[axis]) * (next[axis] - previous[axis]), 0);
  return Math.sign(projection) || getDistalStep(fdi);
}

// Returns the faces of `fdi` on the smaller side of the line between two pixels, at any depth.
export function selectFacesBeyondLine(scan, fdi, camera, startPixel, endPixel) {
  const [x0, y0] = camera.unproject(startPixel), [x1, y1] = camera.unproject(endPixel);
  const normal = transformPoint(camera.rotation.inverse(), [y0 - y1, x1 - x0, 0]), offset = (y0 - y1) * x0 + (x1 - x0) * y0;
  const isAbove = (face) => scan.getCentre(face).reduce((sum, value, axis) => sum + value * normal[axis], 0) > offset;
  const { true: above = [], false: below = [] } = Object.groupBy(scan.teeth.get(fdi), isAbove);
  return above.length < below.length ? above : below;
}
