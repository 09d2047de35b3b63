// A case's analysis. It is fetched only while it is displayed, and again after each edit.

import { decodeArray } from "../viewer/arrays.js";
import { fetchJson } from "./api.js";
import { hasPendingEdits } from "./outbox.js";

export class Measurements {
  result = null; // the body of GET /cases/{id}/measurements
  error = null;
  #resultKey = null;
  #isLoading = false;
  #contactColours = new Map();

  constructor(caseId, scans, onUpdate) {
    Object.assign(this, { caseId, scans, onUpdate });
  }

  get #currentKey() {
    return this.scans.map(({ editCount }) => editCount).join();
  }

  get isCurrent() {
    return this.#resultKey === this.#currentKey;
  }

  async refresh() {
    if (this.isCurrent || this.#isLoading || this.scans.some(({ id }) => hasPendingEdits(id))) return;
    const key = this.#currentKey;
    this.#isLoading = true;
    try {
      Object.assign(this, { result: await fetchJson(`cases/${this.caseId}/measurements`), error: null });
      this.#contactColours = new Map(Object.entries(this.result.contact_colours).map(([id, text]) => [id, decodeArray(text, Uint8Array)]));
    } catch (error) {
      Object.assign(this, { result: null, error });
      this.#contactColours.clear();
    }
    this.#resultKey = key;
    this.#isLoading = false;
    this.onUpdate();
  }

  // Returns whether the last request failed for a cause that may have passed.
  clearTemporaryError() {
    const isTemporary = this.error?.status === 0 || this.error?.status === 503;
    if (isTemporary) this.#resultKey = null;
    return isTemporary;
  }

  getContactColours = (scan) => this.#contactColours.get(scan.id) ?? null;
  getTooth = (fdi) => this.result?.analysis.teeth.find((tooth) => tooth.fdi === fdi);

  // Returns the landmarks of `scan` in its own coordinates, with the moved ones in place of the computed ones.
  listLandmarks(scan) {
    return [...scan.teeth.keys()].flatMap((fdi) =>
      Object.entries({ ...this.getTooth(fdi)?.landmarks, ...scan.landmarks[fdi] }).flatMap(([name, value]) => {
        if (name === "cusps") return value.map((point, cuspIndex) => ({ scan, fdi, name, point, cuspIndex, cusps: value }));
        return value ? [{ scan, fdi, name, point: value }] : [];
      }));
  }
}
