// A labelled scan in the clinical frame: millimetres, with x to the patient's left, y superior and z anterior.

import { createMatrix, getVector, transformPoints } from "./arrays.js";
import { getJaw, GINGIVA } from "./teeth.js";

// From the standard frame, which has crowns to +z and incisors to -y.
export const CLINICAL_FRAMES = {
  upper: createMatrix([[-1, 0, 0, 0], [0, 0, -1, 0], [0, -1, 0, 0], [0, 0, 0, 1]]),
  lower: createMatrix([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]]),
};

export class Surface {
  // `labels` are FDI numbers, or indices into `classes`. `neighbours` has three face indices for each face.
  constructor({ vertices, faces, neighbours, labels, braces, palette, classes = [] }) {
    Object.assign(this, { scanVertices: vertices, faces, neighbours, labels, palette, classes });
    this.faceCount = labels.length;
    this.braces = braces ?? new Int8Array(labels.length);
    this.overlayColours = null; // RGBA for each face
    this.isVisible = true;
    this.geometryRevision = this.colourRevision = 0;
  }

  // `matrix` maps the scan's coordinates to the clinical frame, in which the crowns point along `jaw`'s direction.
  setTransform(matrix, jaw) {
    Object.assign(this, { matrix, displayedJaw: jaw, vertices: transformPoints(matrix, this.scanVertices) });
    this.#computeNormals();
    this.geometryRevision++;
  }

  invalidateColours() {
    this.colourRevision++;
    this.#teeth = null;
  }

  getCentre = (face) => getVector(this.centres, face);

  #teeth = null;

  // A Map from FDI number to face indices. It is empty for custom classes.
  get teeth() {
    if (this.#teeth) return this.#teeth;
    const lists = [];
    for (let face = 0; face < (this.classes.length ? 0 : this.faceCount); face++) {
      if (this.labels[face] > GINGIVA) (lists[this.labels[face]] ??= []).push(face);
    }
    return (this.#teeth = new Map(lists.map((faces, fdi) => [fdi, faces]).filter(Boolean)));
  }

  // The jaw with the most tooth faces, or null if there are no teeth.
  get jaw() {
    let balance = 0;
    for (const [fdi, faces] of this.teeth) balance += getJaw(fdi) === "upper" ? faces.length : -faces.length;
    return this.teeth.size ? (balance > 0 ? "upper" : "lower") : null;
  }

  #computeNormals() {
    const { vertices, faces, faceCount } = this;
    const centres = new Float32Array(faces.length), faceNormals = new Float32Array(faces.length);
    const vertexNormals = new Float32Array(vertices.length);
    let superiorArea = 0;
    for (let face = 0; face < faceCount; face++) {
      const a = 3 * faces[3 * face], b = 3 * faces[3 * face + 1], c = 3 * faces[3 * face + 2];
      for (let axis = 0; axis < 3; axis++) {
        const u = (axis + 1) % 3, v = (axis + 2) % 3;
        const area =
          (vertices[b + u] - vertices[a + u]) * (vertices[c + v] - vertices[a + v]) -
          (vertices[b + v] - vertices[a + v]) * (vertices[c + u] - vertices[a + u]);
        faceNormals[3 * face + axis] = area;
        vertexNormals[a + axis] += area;
        vertexNormals[b + axis] += area;
        vertexNormals[c + axis] += area;
        centres[3 * face + axis] = (vertices[a + axis] + vertices[b + axis] + vertices[c + axis]) / 3;
      }
      if (this.labels[face] > GINGIVA || this.classes.length) superiorArea += faceNormals[3 * face + 1];
    }
    const isInsideOut = this.displayedJaw === "upper" ? superiorArea > 0 : superiorArea < 0;
    normaliseVectors(faceNormals, isInsideOut ? -1 : 1);
    normaliseVectors(vertexNormals, 1); // the shader orients these by the winding
    Object.assign(this, { centres, faceNormals, vertexNormals });
  }
}

function normaliseVectors(vectors, length) {
  for (let offset = 0; offset < vectors.length; offset += 3) {
    const x = vectors[offset], y = vectors[offset + 1], z = vectors[offset + 2];
    const factor = length / (Math.sqrt(x * x + y * y + z * z) || 1);
    vectors[offset] = x * factor;
    vectors[offset + 1] = y * factor;
    vectors[offset + 2] = z * factor;
  }
}
