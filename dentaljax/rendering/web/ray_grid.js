// Casts rays along the view direction, on the CPU, so that picking never waits for the GPU.

import { transformPoints } from "./arrays.js";

const FACES_PER_CELL = 16;

// A surface's faces, binned by their bounding boxes in view space. It depends only on the camera's rotation.
export class RayGrid {
  constructor(surface, rotation) {
    Object.assign(this, { surface, rotation, geometryRevision: surface.geometryRevision });
    const vertices = (this.vertices = transformPoints(rotation, surface.vertices));
    const { faces, faceCount } = surface;
    let left = Infinity, right = -Infinity, bottom = Infinity, top = -Infinity;
    for (let corner = 0; corner < faces.length; corner++) {
      const x = vertices[3 * faces[corner]], y = vertices[3 * faces[corner] + 1];
      if (x < left) left = x;
      if (x > right) right = x;
      if (y < bottom) bottom = y;
      if (y > top) top = y;
    }
    const size = Math.ceil(Math.sqrt(faceCount / FACES_PER_CELL)) + 1;
    const scale = (size - 1) / (Math.max(right - left, top - bottom) || 1);
    const columns = new Int32Array(vertices.length / 3), rows = new Int32Array(columns.length);
    for (let vertex = 0; vertex < columns.length; vertex++) {
      columns[vertex] = (vertices[3 * vertex] - left) * scale;
      rows[vertex] = (vertices[3 * vertex + 1] - bottom) * scale;
    }

    // A counting sort: the first pass counts each cell's faces, and the second stores them.
    const starts = new Int32Array(size * size + 1);
    let entries = null;
    for (let pass = 0; pass < 2; pass++) {
      for (let face = 0; face < faceCount; face++) {
        const a = faces[3 * face], b = faces[3 * face + 1], c = faces[3 * face + 2];
        const firstColumn = Math.min(columns[a], columns[b], columns[c]), lastColumn = Math.max(columns[a], columns[b], columns[c]);
        const lastRow = Math.max(rows[a], rows[b], rows[c]);
        for (let row = Math.min(rows[a], rows[b], rows[c]); row <= lastRow; row++) {
          for (let cell = row * size + firstColumn; cell <= row * size + lastColumn; cell++) {
            if (pass === 0) starts[cell]++;
            else entries[--starts[cell]] = face;
          }
        }
      }
      if (pass === 0) {
        for (let cell = 1; cell < starts.length; cell++) starts[cell] += starts[cell - 1];
        entries = new Uint32Array(starts.at(-1));
      }
    }
    Object.assign(this, { left, bottom, scale, size, starts, entries });
  }

  // Returns the nearest face at `x, y` in view space and its depth, or null. Faces of `hiddenLabel` are skipped.
  castRay(x, y, hiddenLabel) {
    const column = Math.floor((x - this.left) * this.scale), row = Math.floor((y - this.bottom) * this.scale);
    if (!(column >= 0 && row >= 0 && column < this.size && row < this.size)) return null;
    const { vertices, starts, entries } = this, { faces, labels } = this.surface, cell = row * this.size + column;
    let nearestFace = -1, nearestDepth = -Infinity;
    for (let entry = starts[cell]; entry < starts[cell + 1]; entry++) {
      const face = entries[entry];
      const a = 3 * faces[3 * face], b = 3 * faces[3 * face + 1], c = 3 * faces[3 * face + 2];
      const ax = vertices[a] - x, ay = vertices[a + 1] - y, bx = vertices[b] - x, by = vertices[b + 1] - y;
      const cx = vertices[c] - x, cy = vertices[c + 1] - y;
      const u = bx * cy - by * cx, v = cx * ay - cy * ax, w = ax * by - ay * bx;
      if ((u < 0 || v < 0 || w < 0) && (u > 0 || v > 0 || w > 0)) continue;
      const depth = (u * vertices[a + 2] + v * vertices[b + 2] + w * vertices[c + 2]) / (u + v + w);
      if (depth > nearestDepth && labels[face] !== hiddenLabel) {
        nearestFace = face;
        nearestDepth = depth;
      }
    }
    return nearestFace < 0 ? null : { surface: this.surface, face: nearestFace, depth: nearestDepth };
  }

  // Returns the faces of the cells that overlap a square in view space. A face may occur more than once.
  listFacesNear(x, y, radius) {
    const getIndex = (offset) => Math.min(this.size - 1, Math.max(0, Math.floor(offset * this.scale)));
    const firstColumn = getIndex(x - radius - this.left), lastColumn = getIndex(x + radius - this.left), rows = [];
    for (let row = getIndex(y - radius - this.bottom); row <= getIndex(y + radius - this.bottom); row++) {
      rows.push(this.entries.subarray(this.starts[row * this.size + firstColumn], this.starts[row * this.size + lastColumn + 1]));
    }
    return rows;
  }
}
