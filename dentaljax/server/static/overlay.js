// What is drawn over the 3D view: landmarks, the ruler, the brush outline and the split line.

import { getDistance, getMean, transformPoint } from "../viewer/arrays.js";
import { createShape, getElement } from "./dom.js";

const LANDMARK_DEPTH_TOLERANCE_MM = 1; // contact points lie just below the visible surface

export class Overlay {
  shapes = { brush: null, line: null, ruler: [] };
  visibleLandmarks = [];

  constructor(viewer, listLandmarks) {
    Object.assign(this, { viewer, listLandmarks });
    viewer.onFrame = (isSettled) => this.draw(isSettled);
  }

  update(shapes) {
    Object.assign(this.shapes, shapes);
    this.draw(false);
  }

  draw(updatesVisibility) {
    const { viewer, shapes: { brush, line, ruler } } = this, project = viewer.camera.createProjection();
    if (updatesVisibility) {
      const isVisible = viewer.createVisibilityTest(LANDMARK_DEPTH_TOLERANCE_MM);
      this.visibleLandmarks = this.listLandmarks().filter(({ scan, point }) => isVisible(...transformPoint(scan.matrix, point)));
    }
    const createCircle = ([cx, cy], r, className) => createShape("circle", { cx, cy, r, class: className });
    const createLine = ([[x1, y1], [x2, y2]]) => ["outline", "line"].map((className) => createShape("line", { x1, y1, x2, y2, class: className }));
    const elements = this.visibleLandmarks.map(({ scan, point, name }) =>
      createCircle(project(transformPoint(scan.matrix, point)), viewer.selection ? 5.5 : 3.5, `landmark ${name}`));
    if (brush) elements.push(createCircle(brush.pixel, brush.radius * viewer.camera.pixelsPerMm, "brush"));
    if (line) elements.push(...createLine(line));
    if (ruler.length === 2) {
      const [x, y] = project(getMean(ruler));
      elements.push(...createLine(ruler.map(project)), createShape("text", { x, y: y - 10 }, `${getDistance(...ruler).toFixed(2)} mm`));
    }
    getElement("overlay").replaceChildren(...elements, ...ruler.map((point) => createCircle(project(point), 4, "endpoint")));
  }
}
