// The 3D view: surfaces, a camera, tooth numbers and the markers of the patient's right and left.

import { getMean, transformPoint } from "./arrays.js";
import { Camera, STANDARD_VIEWS } from "./camera.js";
import { attachControls } from "./controls.js";
import { RayGrid } from "./ray_grid.js";
import { Renderer } from "./renderer.js";
import { formatNumber, GINGIVA } from "./teeth.js";

const SAMPLES_PER_TOOTH = 48;
const MIN_VISIBLE_SAMPLE_COUNT = 4;
const MIN_NUMBER_SPACING_PIXELS = 24;
const DEPTH_TOLERANCE_MM = 0.02;
const IDLE_DELAY_MS = 120;
const SIDE_MARKER_INSET_PIXELS = 26;

const sampleItems = (items, count) => Array.from({ length: count }, (_, index) => items[Math.floor((index * items.length) / count)]);
const createSpan = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });

export class Viewer {
  surfaces = [];
  selection = null; // { surface, fdi }
  numbering = "fdi"; // or "universal", "palmer", or "" for no numbers
  showsGingiva = true;
  tool = null;
  onFrame = null; // called with whether the camera has stopped rotating
  isDoubtful = () => false;
  #grids = new WeakMap();
  #numbers = [];
  #isFramePending = false;
  #idleTimer = 0;
  #settledRotation = null;

  constructor(element) {
    this.canvas = element.querySelector("canvas");
    this.camera = new Camera(this.canvas);
    this.renderer = new Renderer(this.canvas, () => this.requestFrame());
    this.numberLayer = createSpan("numbers", "");
    this.sideMarkers = ["R", "L"].map((text) => createSpan("side-marker", text));
    this.canvas.after(this.numberLayer, ...this.sideMarkers);
    attachControls(this);
    new ResizeObserver(() => this.requestFrame()).observe(this.canvas);
  }

  get visibleSurfaces() {
    return this.surfaces.filter(({ isVisible }) => isVisible);
  }

  // `name` is a key of STANDARD_VIEWS. The view fits the teeth, so that a cast base does not reduce their scale.
  setView(name) {
    this.camera.rotation = STANDARD_VIEWS[name];
    const points = this.visibleSurfaces.flatMap((surface) => {
      const groups = surface.teeth.size > 2 ? [...surface.teeth.values()] : [Uint32Array.from(surface.labels.keys())];
      return groups.flatMap((faces) => sampleItems(faces, Math.ceil(2000 / groups.length)).map(surface.getCentre));
    });
    if (points.length) this.camera.fitPoints(points);
    this.#settledRotation = this.camera.rotation;
    this.requestFrame();
  }

  getGrid(surface) {
    const grid = this.#grids.get(surface), { rotation } = this.camera;
    if (grid?.rotation === rotation && grid.geometryRevision === surface.geometryRevision) return grid;
    return this.#grids.set(surface, new RayGrid(surface, rotation)).get(surface);
  }

  // Returns `{surface, face, point}` for the visible face at `pixel`, or null.
  pick(pixel) {
    const [x, y] = this.camera.unproject(pixel), hit = this.#castRay(x, y);
    return hit && { ...hit, point: transformPoint(this.camera.rotation.inverse(), [x, y, hit.depth]) };
  }

  // Returns a function of x, y and z in the clinical frame: whether no face is more than `tolerance` in front.
  createVisibilityTest(tolerance = DEPTH_TOLERANCE_MM) {
    const m = this.camera.rotation.toFloat64Array(), hiddenLabel = this.#hiddenLabel;
    const grids = this.visibleSurfaces.map((surface) => this.getGrid(surface));
    return (x, y, z) => {
      const viewX = m[0] * x + m[4] * y + m[8] * z, viewY = m[1] * x + m[5] * y + m[9] * z;
      const maxDepth = m[2] * x + m[6] * y + m[10] * z + tolerance;
      for (const grid of grids) if (grid.castRay(viewX, viewY, hiddenLabel)?.depth > maxDepth) return false;
      return true;
    };
  }

  requestFrame() {
    if (!this.#isFramePending) requestAnimationFrame(() => this.drawFrame());
    this.#isFramePending = true;
  }

  // Visibility needs a new grid for each rotation, so it is updated only once the camera is idle.
  drawFrame() {
    this.#isFramePending = false;
    this.renderer.draw(this.surfaces, this.camera, { selection: this.selection, hiddenLabel: this.#hiddenLabel });
    clearTimeout(this.#idleTimer);
    const isSettled = this.#settledRotation === this.camera.rotation;
    if (isSettled) this.#findNumberAnchors();
    else {
      this.#idleTimer = setTimeout(() => {
        this.#settledRotation = this.camera.rotation;
        this.#findNumberAnchors();
        this.#positionMarkers();
        this.onFrame?.(true);
      }, IDLE_DELAY_MS);
    }
    this.#positionMarkers();
    this.onFrame?.(isSettled);
  }

  get #hiddenLabel() {
    return this.showsGingiva ? null : GINGIVA;
  }

  #castRay(x, y) {
    const hits = this.visibleSurfaces.map((surface) => this.getGrid(surface).castRay(x, y, this.#hiddenLabel));
    return hits.filter(Boolean).sort((a, b) => b.depth - a.depth)[0] ?? null;
  }

  // A number is centred on the visible part of its tooth.
  #findNumberAnchors() {
    const isVisible = this.createVisibilityTest();
    this.#numbers = (this.numbering ? this.visibleSurfaces : [])
      .flatMap((surface) => [...surface.teeth].map(([fdi, faces]) => {
        const points = sampleItems(faces, SAMPLES_PER_TOOTH).map(surface.getCentre).filter((point) => isVisible(...point));
        return { surface, fdi, sampleCount: points.length, anchor: getMean(points) };
      }))
      .filter(({ sampleCount }) => sampleCount >= MIN_VISIBLE_SAMPLE_COUNT)
      .sort((a, b) => b.sampleCount - a.sampleCount);
  }

  #positionMarkers() {
    const project = this.camera.createProjection(), pixels = [], elements = [];
    for (const { surface, fdi, anchor } of this.#numbers) {
      const [left, top] = project(anchor);
      if (pixels.some(([x, y]) => Math.hypot(left - x, top - y) < MIN_NUMBER_SPACING_PIXELS)) continue;
      const element = createSpan("number", formatNumber(fdi, this.numbering));
      element.classList.toggle("selected", this.selection?.surface === surface && this.selection.fdi === fdi);
      element.classList.toggle("doubtful", this.isDoubtful(surface, fdi));
      Object.assign(element.style, { left: `${left}px`, top: `${top}px` });
      pixels.push([left, top]);
      elements.push(element);
    }
    this.numberLayer.replaceChildren(...elements);

    // In a lateral view only the near side is marked.
    const [x, y, z] = transformPoint(this.camera.rotation, [-1, 0, 0]), isLateral = Math.abs(z) > 0.8;
    this.sideMarkers.forEach((marker, index) => {
      const sign = index ? -1 : 1, scale = sign / Math.max(Math.abs(x), Math.abs(y));
      const [dx, dy] = isLateral ? [-sign, 0] : [x * scale, -y * scale];
      marker.hidden = !this.visibleSurfaces.some((surface) => surface.jaw) || (isLateral && sign * z < 0);
      const getOffset = (fraction) => `calc(50% + ${fraction.toFixed(3)} * (50% - ${SIDE_MARKER_INSET_PIXELS}px))`;
      Object.assign(marker.style, { left: getOffset(dx), top: getOffset(dy) });
    });
  }
}
