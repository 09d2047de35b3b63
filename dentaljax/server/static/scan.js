// An open scan: a surface whose labels are kept equal to the server's draft.

import { createMatrix, decodeArray } from "../viewer/arrays.js";
import { Surface } from "../viewer/surface.js";
import { fetchJson, sendRequest } from "./api.js";
import { flushEdits, hasPendingEdits } from "./outbox.js";

export const DOUBTFUL_CONFIDENCE = 0.8;

export class Scan extends Surface {
  editCount = 0;

  static async load({ id, name }) {
    await flushEdits();
    const [state, response] = await Promise.all([fetchJson(`scans/${id}`), sendRequest(`scans/${id}/mesh`)]);
    if (response.headers.get("Scan-Hash") !== state.scan_hash) throw new Error(`${name} changed while it was loading`);
    const buffer = await response.arrayBuffer(), [vertexCount, faceCount] = new Uint32Array(buffer, 0, 2);
    const facesOffset = 8 + 12 * vertexCount;
    const scan = new Scan({
      vertices: new Float32Array(buffer, 8, 3 * vertexCount),
      faces: new Uint32Array(buffer, facesOffset, 3 * faceCount),
      neighbours: new Uint32Array(buffer, facesOffset + 12 * faceCount),
      labels: new Int8Array(faceCount),
    });
    Object.assign(scan, { id, name, hash: state.scan_hash }).#applyState(state);
    return scan;
  }

  get isAccepted() {
    return this.state.is_accepted && !this.hasDraft;
  }

  markEdited() {
    Object.assign(this, { hasDraft: true, editCount: this.editCount + 1, state: { ...this.state, version: "" } });
  }

  getColour = (label) => `rgb(${this.palette.subarray(3 * (label & 255), 3 * (label & 255) + 3).join(" ")})`;

  // A review reason names the teeth that it is about by their FDI numbers.
  isDoubtful(fdi) {
    const confidence = this.state.confidences[fdi];
    const isNamed = this.state.review.some((reason) => reason.split(":")[1]?.match(/\d+/g)?.includes(String(fdi)));
    return confidence !== undefined && (confidence < DOUBTFUL_CONFIDENCE || isNamed);
  }

  // Returns "replaced" if the mesh has changed, "edited" if the labels have, "refreshed" if only the status has, or null.
  async synchronise(isEditing) {
    const { editCount } = this, isAhead = () => isEditing() || hasPendingEdits(this.id) || this.editCount !== editCount;
    if (isAhead()) return null;
    const { version } = this.state, state = await fetchJson(`scans/${this.id}?known_version=${version}`);
    if (!state || isAhead() || this.state.version !== version) return null;
    if (state.scan_hash !== this.hash) return "replaced";
    return this.#applyState(state) ? "edited" : "refreshed";
  }

  // Returns whether the annotations differ from the ones that were displayed.
  #applyState(state) {
    const labels = decodeArray(state.face_labels, Int8Array), braces = decodeArray(state.face_braces, Int8Array);
    const isDifferent =
      labels.some((label, face) => label !== this.labels[face] || braces[face] !== this.braces[face]) ||
      JSON.stringify(state.landmarks) !== JSON.stringify(this.landmarks);
    const palette = decodeArray(state.palette, Uint8Array), { classes, landmarks, has_draft: hasDraft } = state;
    Object.assign(this, { state, labels, braces, palette, classes, landmarks, hasDraft, pose: createMatrix(state.pose) });
    if (isDifferent) this.editCount++;
    this.invalidateColours();
    return isDifferent;
  }
}
