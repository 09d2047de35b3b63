// An orthographic camera. View space is the clinical frame after `rotation`: x to the right, y up, z to the viewer.

import { transformPoint } from "./arrays.js";

const DEGREES_PER_PIXEL = 0.4;
const MIN_RADIUS_MM = 1, MAX_RADIUS_MM = 400;
const FIT_MARGIN_MM = 9;

export const STANDARD_VIEWS = {
  upper: new DOMMatrix().rotate(-90, 0, 0),
  lower: new DOMMatrix().rotate(90, 0, 0),
  front: new DOMMatrix(),
  right: new DOMMatrix().rotate(0, 75, 0),
  left: new DOMMatrix().rotate(0, -75, 0),
  back: new DOMMatrix().rotate(0, 180, 0),
};

export class Camera {
  rotation = new DOMMatrix();
  target = [0, 0, 0]; // the point at the centre of the view
  radius = 40; // half of the view's shorter side, in millimetres

  constructor(element) {
    this.element = element;
  }

  get pixelsPerMm() {
    return Math.min(this.element.clientWidth, this.element.clientHeight) / (2 * this.radius) || 1;
  }

  // Returns a function from the clinical frame to CSS pixels.
  createProjection() {
    const [x, y] = transformPoint(this.rotation, this.target), { pixelsPerMm, rotation } = this;
    const { clientWidth, clientHeight } = this.element;
    return (point) => {
      const [viewX, viewY] = transformPoint(rotation, point);
      return [clientWidth / 2 + (viewX - x) * pixelsPerMm, clientHeight / 2 - (viewY - y) * pixelsPerMm];
    };
  }

  // Returns x and y in view space.
  unproject([left, top]) {
    const [x, y] = transformPoint(this.rotation, this.target), { clientWidth, clientHeight } = this.element;
    return [x + (left - clientWidth / 2) / this.pixelsPerMm, y - (top - clientHeight / 2) / this.pixelsPerMm];
  }

  fitPoints(points) {
    const viewPoints = points.map((point) => transformPoint(this.rotation, point));
    const [low, high] = [Math.min, Math.max].map((select) => [0, 1, 2].map((axis) => select(...viewPoints.map((point) => point[axis]))));
    this.target = transformPoint(this.rotation.inverse(), low.map((value, axis) => (value + high[axis]) / 2));
    const width = this.element.clientWidth || 1, height = this.element.clientHeight || 1;
    const getMmPerPixel = (axis, pixels) => (high[axis] - low[axis] + 2 * FIT_MARGIN_MM) / pixels;
    this.radius = (Math.max(getMmPerPixel(0, width), getMmPerPixel(1, height)) * Math.min(width, height)) / 2;
  }

  rotate(dx, dy) {
    this.rotation = new DOMMatrix().rotate(dy * DEGREES_PER_PIXEL, dx * DEGREES_PER_PIXEL, 0).multiply(this.rotation);
  }

  pan(dx, dy) {
    const offset = transformPoint(this.rotation.inverse(), [-dx / this.pixelsPerMm, dy / this.pixelsPerMm, 0]);
    this.target = this.target.map((value, axis) => value + offset[axis]);
  }

  // The point under the pixel `[left, top]` stays there.
  zoom(factor, [left, top]) {
    const dx = left - this.element.clientWidth / 2, dy = top - this.element.clientHeight / 2;
    this.pan(-dx, -dy);
    this.radius = Math.min(MAX_RADIUS_MM, Math.max(MIN_RADIUS_MM, this.radius / factor));
    this.pan(dx, dy);
  }
}
