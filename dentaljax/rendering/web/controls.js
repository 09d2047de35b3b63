// Mouse, pen and touch input. A tool gets the primary pointer first; whatever it declines moves the camera.

const MAX_CLICK_DISTANCE_PIXELS = 5;
const WHEEL_PIXELS_PER_ZOOM = 600;

// `viewer.tool` may define `startDrag(pixel)`, which returns `{move, finish, cancel}` or nothing, `click` and `hover`.
export function attachControls(viewer) {
  const { canvas, camera } = viewer, pointers = new Map();
  let drag = null, dragDistance = 0;

  function getPixel(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getPixel(event));
    drag?.cancel(); // a second finger starts a pinch
    const isPrimary = pointers.size === 1 && event.button === 0 && !event.shiftKey;
    drag = isPrimary ? viewer.tool?.startDrag?.(getPixel(event)) : null;
    dragDistance = isPrimary ? 0 : Infinity;
  });

  canvas.addEventListener("pointermove", (event) => {
    const pixel = getPixel(event), previous = pointers.get(event.pointerId);
    viewer.tool?.hover?.(pixel);
    if (!previous) return;
    pointers.set(event.pointerId, pixel);
    const dx = pixel[0] - previous[0], dy = pixel[1] - previous[1];
    const other = [...pointers.values()].find((candidate) => candidate !== pixel);
    dragDistance += Math.hypot(dx, dy);
    if (drag) return drag.move(pixel);
    if (dragDistance < MAX_CLICK_DISTANCE_PIXELS) return;
    if (other) {
      const getSpan = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
      camera.zoom(getSpan(pixel) / getSpan(previous), [(pixel[0] + other[0]) / 2, (pixel[1] + other[1]) / 2]);
      camera.pan(dx / 2, dy / 2);
    } else if (event.shiftKey || event.buttons & 4) {
      camera.pan(dx, dy);
    } else {
      camera.rotate(dx, dy);
    }
    viewer.requestFrame();
  });

  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, (event) => {
      if (!pointers.delete(event.pointerId)) return;
      if (drag) drag.finish();
      else if (type === "pointerup" && dragDistance < MAX_CLICK_DISTANCE_PIXELS) viewer.tool?.click?.(getPixel(event));
      drag = null;
    });
  }

  canvas.addEventListener("pointerleave", () => viewer.tool?.hover?.(null));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    camera.zoom(Math.exp(-event.deltaY / WHEEL_PIXELS_PER_ZOOM), getPixel(event));
    viewer.requestFrame();
  }, { passive: false });
}
