// Selects the faces under a spherical brush.

import { transformPoint } from "../viewer/arrays.js";

const MAX_CONCAVE_TURN_RADIANS = 0.17;
const TURN_TOLERANCE_RADIANS = 0.02; // a smaller improvement does not visit a face again
const FREE_CURVATURE_PER_MM = 0.3; // a gentler hollow, or scanner noise, is not a crease

// Paints the visible faces within `radius` millimetres of `hit`, by calling `change.setValue(property, face, value)`.
export function paintDab(viewer, hit, change, { property, value, radius, stopsAtCreases }) {
  const { surface, point: [x, y, z] } = hit, { centres } = surface, values = surface[property];
  const isVisible = viewer.createVisibilityTest();
  const isInside = (face) => (centres[3 * face] - x) ** 2 + (centres[3 * face + 1] - y) ** 2 + (centres[3 * face + 2] - z) ** 2 <= radius ** 2;
  const [viewX, viewY] = transformPoint(viewer.camera.rotation, hit.point);
  const groups = stopsAtCreases ? [floodToCreases(surface, hit.face, isInside)] : viewer.getGrid(surface).listFacesNear(viewX, viewY, radius);
  change.setValue(property, hit.face, value);
  for (const faces of groups) {
    for (const face of faces) {
      if (values[face] === value || !isInside(face) || (!viewer.showsGingiva && !surface.labels[face])) continue;
      if (isVisible(centres[3 * face], centres[3 * face + 1], centres[3 * face + 2])) change.setValue(property, face, value);
    }
  }
}

// Concave turning is summed along a path, so that a crease stops the fill at any mesh resolution.
function floodToCreases({ neighbours, centres, faceNormals }, seedFace, isInside) {
  const turns = new Map([[seedFace, 0]]), queue = [seedFace];
  for (const face of queue) {
    const turn = turns.get(face);
    for (let edge = 0; edge < 3; edge++) {
      const neighbour = neighbours[3 * face + edge];
      if (!isInside(neighbour)) continue;
      let squaredDistance = 0, squaredAngle = 0, convexity = 0;
      for (let axis = 0; axis < 3; axis++) {
        const step = centres[3 * neighbour + axis] - centres[3 * face + axis];
        const normalChange = faceNormals[3 * neighbour + axis] - faceNormals[3 * face + axis];
        squaredDistance += step * step;
        squaredAngle += normalChange * normalChange;
        convexity += step * normalChange;
      }
      const concaveAngle = convexity < 0 ? Math.sqrt(squaredAngle) : 0;
      const total = turn + Math.max(0, concaveAngle - FREE_CURVATURE_PER_MM * Math.sqrt(squaredDistance));
      if (total > MAX_CONCAVE_TURN_RADIANS || total > (turns.get(neighbour) ?? Infinity) - TURN_TOLERANCE_RADIANS) continue;
      turns.set(neighbour, total);
      queue.push(neighbour);
    }
  }
  return turns.keys();
}
