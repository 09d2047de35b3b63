// Loads thumbnails as they scroll into view, one at a time, which leaves the browser's connections free for a scan.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { isPending } from "./status.js";

const images = new Map(); // by scan id, so that a redrawn row keeps its image
const waitingImages = new Set();
let isLoading = false;

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) waitingImages[isIntersecting ? "add" : "delete"](target);
  loadWaitingImages();
});

export function createThumbnail(scan) {
  if (isPending(scan) || scan.status === "failed") return createElement("span.thumbnail");
  if (!images.has(scan.id)) images.set(scan.id, createElement("img", { alt: "" }));
  const image = images.get(scan.id);
  if (image.dataset.revision !== scan.revision) {
    Object.assign(image.dataset, { id: scan.id, revision: scan.revision });
    observer.observe(image);
  }
  return createElement("span.thumbnail", {}, image);
}

async function loadWaitingImages() {
  if (isLoading) return;
  isLoading = true;
  for (const image of waitingImages) {
    waitingImages.delete(image);
    observer.unobserve(image);
    try {
      const blob = await (await sendRequest(`scans/${image.dataset.id}/thumbnail`)).blob();
      URL.revokeObjectURL(image.src);
      image.src = URL.createObjectURL(blob);
    } catch {
      delete image.dataset.revision; // it is requested again when its row is next drawn
    }
  }
  isLoading = false;
}
