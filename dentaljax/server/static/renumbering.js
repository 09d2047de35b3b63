// Plans for renumbering. A plan is a Map from old to new FDI numbers, or null if the teeth would not fit in the arch.

import { getFdi, getJaw, getSlot, isOnRight, isPrimary, SLOT_COUNT } from "../viewer/teeth.js";

export const getDistalStep = (fdi) => (isOnRight(fdi) ? -1 : 1);
const isValidSlot = (slot) => slot >= 0 && slot < SLOT_COUNT;
const removeUnchanged = (entries) => new Map([...entries].filter(([from, to]) => from !== to));

// Only `fdi` changes, unless another tooth has the number `target`: then the two are swapped.
export const planSwap = (numbers, fdi, target) => new Map(numbers.includes(target) ? [[fdi, target], [target, fdi]] : [[fdi, target]]);

// `fdi` becomes `target`, and the teeth ahead of it move as far as their order requires.
export const planPush = (numbers, fdi, target) => planMove(numbers, fdi, target, false);

// As `planPush`, and the consecutively numbered teeth distal to `fdi` follow it.
export const planShift = (numbers, fdi, target) => planMove(numbers, fdi, target, true);

function planMove(numbers, fdi, target, includesDistalRun) {
  const jaw = getJaw(fdi), start = getSlot(fdi), offset = getSlot(target) - start, step = Math.sign(offset);
  const teeth = numbers.filter((number) => getJaw(number) === jaw);
  const slots = new Map(teeth.map((number) => [getSlot(number), getSlot(number)])).set(start, start + offset);
  for (let slot = start; includesDistalRun && slots.has(slot); slot += getDistalStep(fdi)) slots.set(slot, slot + offset);
  for (let slot = start + step, previous = start + offset; step && isValidSlot(slot); slot += step) {
    if (!slots.has(slot)) continue;
    previous = step * Math.max(step * slots.get(slot), step * previous + 1);
    slots.set(slot, previous);
  }
  if (![...slots.values()].every(isValidSlot)) return null;
  const getNumber = (number) => (number === fdi ? target : getFdi(jaw, slots.get(getSlot(number)), isPrimary(number)));
  return new Set(teeth.map(getNumber)).size < teeth.length ? null : removeUnchanged(teeth.map((number) => [number, getNumber(number)]));
}

// Frees the number `fdi` by moving its tooth one position distally.
export function planMissingTooth(numbers, fdi) {
  const slot = getSlot(fdi) + getDistalStep(fdi);
  return isValidSlot(slot) ? planPush(numbers, fdi, getFdi(getJaw(fdi), slot, isPrimary(fdi))) : null;
}

const planMirror = (numbers, getJawOf) =>
  new Map(numbers.map((fdi) => [fdi, getFdi(getJawOf(fdi), SLOT_COUNT - 1 - getSlot(fdi), isPrimary(fdi))]));

export const planSideChange = (numbers) => planMirror(numbers, getJaw);

// Turning an arch over to make it the other jaw also exchanges the patient's right and left.
export const planJawChange = (numbers) => planMirror(numbers, (fdi) => (getJaw(fdi) === "upper" ? "lower" : "upper"));

// Returns `{fdi, plan}` for a new tooth beside `neighbour`, on the side of the slot `step` away, or null.
// If that number is taken, teeth move in the direction that renumbers fewest, and across the midline only if they must.
export function planInsertion(numbers, neighbour, step) {
  const jaw = getJaw(neighbour), slot = getSlot(neighbour);
  const freeSlot = (freedSlot, direction) => {
    if (!isValidSlot(freedSlot)) return null;
    const fdi = getFdi(jaw, freedSlot), occupant = numbers.find((number) => getJaw(number) === jaw && getSlot(number) === freedSlot);
    if (!occupant) return { fdi, plan: new Map() };
    const plan = isValidSlot(freedSlot + direction) && planPush(numbers, occupant, getFdi(jaw, freedSlot + direction, isPrimary(occupant)));
    return plan ? { fdi, plan } : null;
  };
  const getCost = ({ plan }) => plan.size + SLOT_COUNT * [...plan].some(([from, to]) => isOnRight(from) !== isOnRight(to));
  return [freeSlot(slot + step, step), freeSlot(slot, -step)].filter(Boolean).sort((a, b) => getCost(a) - getCost(b))[0] ?? null;
}
