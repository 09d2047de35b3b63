// Positions a case's scans in the clinical frame.

import { transformPoint } from "../viewer/arrays.js";
import { CLINICAL_FRAMES } from "../viewer/surface.js";

const MAX_OCCLUSION_OFFSET_MM = 15;
const MIN_OCCLUSION_COSINE = 0.85;
const SEPARATION_MM = 9;

// Two jaws that face each other in their files' coordinates keep their relative position. Others are drawn apart.
// Returns whether the relative position was kept.
export function arrangeScans(scans) {
  const jaws = scans.map((scan) => scan.jaw ?? scan.displayedJaw ?? "lower");
  let matrices = scans.map((scan, index) => CLINICAL_FRAMES[jaws[index]].multiply(scan.pose));
  const isPair = scans.length === 2 && jaws[0] !== jaws[1], isRegistered = isPair && isNearIdentity(matrices[0].multiply(matrices[1].inverse()));
  if (isRegistered) matrices.fill(matrices[jaws.indexOf("lower")]);
  else if (isPair) matrices = matrices.map((matrix, index) => new DOMMatrix().translate(0, (jaws[index] === "upper" ? 1 : -1) * SEPARATION_MM).multiply(matrix));
  scans.forEach((scan, index) => {
    if (String(scan.matrix) !== String(matrices[index])) scan.setTransform(matrices[index], jaws[index]);
  });
  return isRegistered;
}

const isNearIdentity = (matrix) =>
  Math.hypot(...transformPoint(matrix, [0, 0, 0])) < MAX_OCCLUSION_OFFSET_MM && Math.min(matrix.m22, matrix.m33) > MIN_OCCLUSION_COSINE;
