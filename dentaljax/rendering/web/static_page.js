// The page of `segment --write html`, which defines ARRAYS and POSE.

import { createMatrix, decodeArray } from "./arrays.js";
import { CLINICAL_FRAMES, Surface } from "./surface.js";
import { Viewer } from "./viewer.js";

const surface = new Surface({
  vertices: decodeArray(ARRAYS.vertices, Float32Array),
  faces: decodeArray(ARRAYS.faces, Uint32Array),
  labels: decodeArray(ARRAYS.labels, Int8Array),
  palette: decodeArray(ARRAYS.palette, Uint8Array),
});
const jaw = surface.jaw ?? "lower";
surface.setTransform(CLINICAL_FRAMES[jaw].multiply(createMatrix(POSE)), jaw);

const viewer = new Viewer(document.querySelector("main"));
const rows = document.querySelectorAll("tbody tr");
document.getElementById("no-webgl").remove();

function updateViewer(changes) {
  Object.assign(viewer, changes).requestFrame();
  for (const row of rows) row.classList.toggle("selected", Number(row.dataset.fdi) === viewer.selection?.fdi);
}

const toggleSelection = (fdi) => updateViewer({ selection: fdi > 0 && fdi !== viewer.selection?.fdi ? { surface, fdi } : null });

for (const row of rows) row.onclick = () => toggleSelection(Number(row.dataset.fdi));
for (const button of document.querySelectorAll("nav button")) button.onclick = () => viewer.setView(button.value || jaw);
document.querySelector("select").onchange = ({ target }) => updateViewer({ numbering: target.value });
document.querySelector("input").onchange = ({ target }) => updateViewer({ showsGingiva: target.checked });
viewer.tool = { click: (pixel) => toggleSelection(surface.labels[viewer.pick(pixel)?.face]) };
viewer.surfaces = [surface];
viewer.setView(jaw);
viewer.drawFrame();
