// Tooth numbers. A tooth's slot is its index in its jaw's row of a dental chart: 0 to 15, from the patient's right.

export const GINGIVA = 0;
export const SLOT_COUNT = 16;
const PRIMARY_OFFSET = 40;
const TOOTH_TYPES = ["central incisor", "lateral incisor", "canine", "first premolar", "second premolar", "first molar", "second molar", "third molar"];
const PRIMARY_TYPES = [...TOOTH_TYPES.slice(0, 3), "first molar", "second molar"];

export const isPrimary = (fdi) => fdi > 50;
export const getPosition = (fdi) => fdi % 10;
const getQuadrant = (fdi) => ((Math.floor(fdi / 10) - 1) % 4) + 1;
export const getJaw = (fdi) => (getQuadrant(fdi) <= 2 ? "upper" : "lower");
export const isOnRight = (fdi) => getQuadrant(fdi) === 1 || getQuadrant(fdi) === 4;
export const getSlot = (fdi) => (isOnRight(fdi) ? 8 - getPosition(fdi) : 7 + getPosition(fdi));
export const hasPrimaryForm = (fdi) => getPosition(fdi) <= PRIMARY_TYPES.length;

// A slot that has no primary tooth gets the permanent one.
export function getFdi(jaw, slot, prefersPrimary = false) {
  const quadrant = jaw === "upper" ? (slot < 8 ? 1 : 2) : slot < 8 ? 4 : 3;
  const fdi = 10 * quadrant + (slot < 8 ? 8 - slot : slot - 7);
  return prefersPrimary && hasPrimaryForm(fdi) ? fdi + PRIMARY_OFFSET : fdi;
}

export function getToothName(fdi) {
  const type = isPrimary(fdi) ? `primary ${PRIMARY_TYPES[getPosition(fdi) - 1]}` : TOOTH_TYPES[getPosition(fdi) - 1];
  return `${getJaw(fdi)} ${isOnRight(fdi) ? "right" : "left"} ${type}`;
}

export function formatNumber(fdi, numbering) {
  const slot = getSlot(fdi), isUpper = getJaw(fdi) === "upper";
  if (numbering === "universal") {
    if (isPrimary(fdi)) return (isUpper ? "ABCDEFGHIJ" : "TSRQPONMLK")[slot - 3];
    return String(isUpper ? slot + 1 : 32 - slot);
  }
  if (numbering === "palmer") {
    const position = isPrimary(fdi) ? "ABCDE"[getPosition(fdi) - 1] : getPosition(fdi);
    return `${isUpper ? "U" : "L"}${isOnRight(fdi) ? "R" : "L"}${position}`;
  }
  return String(fdi);
}
