// The pointer tools. Each is a `viewer.tool`, with a label, a shortcut key and a hint.

import { transformPoint } from "../viewer/arrays.js";
import { GINGIVA } from "../viewer/teeth.js";
import { fetchJson } from "./api.js";
import { paintDab } from "./brush.js";
import { Change } from "./change.js";
import { showError, showToast } from "./dom.js";
import { flushEdits } from "./outbox.js";
import { insertTooth, mergeTooth, selectFacesBeyondLine } from "./tooth_edits.js";

const LANDMARK_GRAB_RADIUS_PIXELS = 14;
const MIN_LINE_LENGTH_PIXELS = 10;
const LINE_SAMPLE_COUNT = 20;
const LINE_SAMPLE_OFFSETS_MM = [0.3, 1, 2.5];

const getPixelDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const interpolatePixels = (a, b, count) =>
  Array.from({ length: count }, (_, index) => a.map((value, axis) => value + ((b[axis] - value) * (index + 1)) / count));

export function createTools(editor) {
  const { viewer, overlay } = editor;

  function pickTooth(pixel) {
    const hit = viewer.pick(pixel), fdi = hit?.surface.labels[hit.face];
    return hit?.surface.teeth.has(fdi) ? { surface: hit.surface, fdi } : null;
  }

  // Returns the tooth that is most visible on both sides of a line, which may run along a gap in it.
  function findDividedTooth(start, end) {
    const scale = viewer.camera.pixelsPerMm / getPixelDistance(start, end);
    const normal = [(start[1] - end[1]) * scale, (end[0] - start[0]) * scale];
    const [left, right] = [-1, 1].map((sign) => LINE_SAMPLE_OFFSETS_MM.flatMap((offset) =>
      interpolatePixels(start, end, LINE_SAMPLE_COUNT).flatMap(([x, y]) => pickTooth([x + sign * offset * normal[0], y + sign * offset * normal[1]]) ?? [])));
    const countSamples = ({ fdi }) => Math.min(...[left, right].map((teeth) => teeth.filter((tooth) => tooth.fdi === fdi).length));
    return left.filter(countSamples).sort((a, b) => countSamples(b) - countSamples(a))[0];
  }

  function commitInsertion(change, faces, neighbour) {
    const insertion = insertTooth(change, faces, neighbour);
    if (!insertion) {
      change.revert();
      return showToast("Every number in this jaw is taken: delete or merge a tooth first", { isError: true });
    }
    editor.commitChange(change, { surface: change.scan, fdi: insertion.fdi });
    showToast(`Added ${editor.formatNumber(insertion.fdi)}${insertion.plan.size ? `, and renumbered ${editor.formatPlan(insertion.plan)}` : ""}`);
  }

  const select = {
    label: "Select",
    key: "v",
    hint: "Click a tooth to select it. Drag to rotate, Shift-drag to pan, scroll to zoom.",
    click: (pixel) => editor.selectTooth(pickTooth(pixel)),
  };

  const brush = {
    label: "Brush",
    key: "b",
    hint: "Drag on the scan to paint. Drag beside it, or with the right button, to rotate.",
    hover: (pixel) => overlay.update({ brush: pixel && { pixel, radius: editor.brush.radius } }),
    startDrag(startPixel) {
      const start = viewer.pick(startPixel);
      if (!start) return null;
      const scan = start.surface, change = new Change(scan), settings = { ...editor.brush, ...editor.brush.target };
      settings.value ??= viewer.selection?.surface === scan ? viewer.selection.fdi : scan.labels[start.face];
      let previous = startPixel;
      const move = (pixel) => {
        const dabCount = Math.ceil(getPixelDistance(previous, pixel) / (0.5 * settings.radius * viewer.camera.pixelsPerMm)) || 1;
        for (const hit of interpolatePixels(previous, pixel, dabCount).map((dabPixel) => viewer.pick(dabPixel))) {
          if (hit?.surface === scan) paintDab(viewer, hit, change, settings);
        }
        previous = pixel;
        scan.colourRevision++; // the teeth are regrouped only when the stroke ends
        viewer.requestFrame();
      };
      const finish = () => {
        scan.invalidateColours();
        editor.commitChange(change);
      };
      move(startPixel);
      return editor.trackDrag({ move, finish, cancel: () => change.revert() });
    },
  };

  const add = {
    label: "Add tooth",
    key: "a",
    needsTeeth: true,
    hint: "Click the middle of a crown that has no number.",
    async click(pixel) {
      const hit = viewer.pick(pixel);
      if (!hit) return;
      const scan = hit.surface, { selection } = viewer;
      if (scan.labels[hit.face] > GINGIVA) return showToast("This tooth has a number. To divide it in two, use Split");
      try {
        await flushEdits();
        const crown = await fetchJson(`scans/${scan.id}/crown?face=${hit.face}`);
        const faces = crown.faces.filter((face) => scan.labels[face] <= GINGIVA);
        if (!faces.length || !editor.scans.includes(scan)) return;
        const isNumberChosen = selection?.surface === scan && !scan.teeth.has(selection.fdi);
        if (isNumberChosen) editor.commitChange(new Change(scan).setLabels(faces, selection.fdi));
        else commitInsertion(new Change(scan), faces);
      } catch (error) {
        showError(error);
      }
    },
  };

  const split = {
    label: "Split",
    key: "s",
    needsTeeth: true,
    hint: "Draw a line across a tooth to divide it in two. Drag with the right button to rotate.",
    startDrag(start) {
      let end = start;
      const cancel = () => overlay.update({ line: null });
      function finish() {
        cancel();
        if (getPixelDistance(start, end) < MIN_LINE_LENGTH_PIXELS) return;
        const tooth = findDividedTooth(start, end);
        const faces = tooth ? selectFacesBeyondLine(tooth.surface, tooth.fdi, viewer.camera, start, end) : [];
        if (faces.length) commitInsertion(new Change(tooth.surface), faces, tooth.fdi);
        else showToast("The line must cross a tooth");
      }
      return { move: (pixel) => overlay.update({ line: [start, (end = pixel)] }), finish, cancel };
    },
  };

  const merge = {
    label: "Merge",
    key: "m",
    needsTeeth: true,
    hint: "Click the tooth whose number to keep, then the part to join to it.",
    click(pixel) {
      const tooth = pickTooth(pixel), { selection } = viewer;
      if (!tooth || tooth.surface !== selection?.surface || tooth.fdi === selection.fdi) return editor.selectTooth(tooth);
      editor.commitChange(mergeTooth(new Change(tooth.surface), tooth.fdi, selection.fdi));
      editor.setTool("select");
    },
  };

  const landmark = {
    label: "Landmark",
    key: "l",
    needsTeeth: true,
    hint: "Drag a landmark along its tooth. Click a tooth to show only its landmarks.",
    click: select.click,
    startDrag(pixel) {
      const project = viewer.camera.createProjection();
      const getDistance = ({ scan, point }) => getPixelDistance(project(transformPoint(scan.matrix, point)), pixel);
      const [grabbed] = overlay.visibleLandmarks.toSorted((a, b) => getDistance(a) - getDistance(b));
      if (!grabbed || getDistance(grabbed) > LANDMARK_GRAB_RADIUS_PIXELS) return null;
      const { scan, fdi, name, cuspIndex, cusps } = grabbed, change = new Change(scan);
      function move(target) {
        const hit = viewer.pick(target);
        if (hit?.surface !== scan || scan.labels[hit.face] !== fdi) return;
        const point = transformPoint(scan.matrix.inverse(), hit.point);
        change.setValue("landmarks", fdi, { ...scan.landmarks[fdi], [name]: cusps ? cusps.with(cuspIndex, point) : point });
        overlay.draw(true);
      }
      return editor.trackDrag({ move, finish: () => editor.commitChange(change), cancel: () => change.revert() });
    },
  };

  const ruler = {
    label: "Ruler",
    key: "r",
    hint: "Click two points to measure the distance between them.",
    click(pixel) {
      const hit = viewer.pick(pixel), { ruler: points } = overlay.shapes;
      overlay.update({ ruler: !hit ? [] : points.length === 1 ? [...points, hit.point] : [hit.point] });
    },
  };

  return { select, brush, add, split, merge, landmark, ruler };
}
