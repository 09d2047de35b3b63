// One undoable edit. It modifies its scan at once, and records the values that it replaces.

const isEqual = (a, b) => a === b || JSON.stringify(a) === JSON.stringify(b);

export class Change {
  // For each property of the scan, a Map from face index or FDI number to the previous and the new value.
  #entries = { labels: new Map(), braces: new Map(), landmarks: new Map() };

  constructor(scan) {
    this.scan = scan;
  }

  get isEmpty() {
    return Object.values(this.#entries).every(({ size }) => !size);
  }

  setValue(property, key, value) {
    const values = this.scan[property], entries = this.#entries[property];
    if (values[key] === value) return;
    entries.set(key, [entries.has(key) ? entries.get(key)[0] : values[key], value]);
    values[key] = value;
  }

  setLabels(faces, label) {
    for (const face of faces) this.setValue("labels", face, label);
    this.scan.invalidateColours();
    return this;
  }

  // Returns the change that undoes this one. Values that another tab has since replaced are left alone.
  revert() {
    const inverse = new Change(this.scan);
    for (const [property, entries] of Object.entries(this.#entries)) {
      for (const [key, [previous, value]] of entries) {
        if (isEqual(this.scan[property][key], value)) inverse.setValue(property, key, previous);
      }
    }
    this.scan.invalidateColours();
    return inverse;
  }

  // Returns the body of PATCH /scans/{id}/draft.
  toEdit() {
    const { labels, braces, landmarks } = this.#entries;
    const groupFaces = (entries) =>
      [...Map.groupBy(entries.keys(), (face) => entries.get(face)[1])].map(([value, faces]) => ({ value, faces }));
    return {
      scan_hash: this.scan.hash,
      face_labels: groupFaces(labels),
      face_braces: groupFaces(braces),
      landmarks: Object.fromEntries([...landmarks].map(([fdi, [, points]]) => [fdi, points ?? {}])),
    };
  }
}
