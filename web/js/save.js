// Hands files to the user.

/** A download's URL lasts long enough for the browser to start it. */
const URL_LIFETIME_MS = 60_000;

/**
 * Starts a download, by a click on a link that is not in the page.
 * @param {string} name
 * @param {BlobPart} content
 */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
}

/**
 * @param {string} name
 * @param {HTMLCanvasElement} canvas
 */
export function savePng(name, canvas) {
  canvas.toBlob((blob) => {
    if (blob) save(name, blob);
  });
}

/**
 * Outside a secure context there is no clipboard, and the promise is rejected.
 * @param {string} text
 */
export async function copy(text) {
  await navigator.clipboard.writeText(text);
}
