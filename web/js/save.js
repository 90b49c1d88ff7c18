// Hands files to the user.

/** Long enough for the browser to start the download. */
const KEPT_MS = 60_000;

/**
 * @param {string} name
 * @param {BlobPart} content
 */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

/**
 * @param {string} name
 * @param {HTMLCanvasElement} canvas
 */
export function savePng(name, canvas) {
  canvas.toBlob((blob) => blob && save(name, blob));
}
