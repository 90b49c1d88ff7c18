// How the engine reads and writes files. These are a browser's ways, and Node's worker puts its own in their place.
import { HEAD_BYTES, isLfsPointer, sideFileUrls } from "./links.js";

/**
 * A reader learns of a side file while it reads, and cannot wait, so the request is synchronous.
 * @param {URL} url
 * @returns {Blob | undefined}
 */
function fetchNow(url) {
  const request = new XMLHttpRequest();
  try {
    request.open("GET", url, false);
    request.responseType = "blob";
    request.send();
  } catch {
    return undefined;
  }
  return request.status === 200 ? request.response : undefined;
}

export const storage = {
  /**
   * Reads a range of a file's bytes at once, which only a worker may do.
   * @param {any} file
   * @param {number} start
   * @param {number} end
   * @returns {Uint8Array}
   */
  read(file, start, end) {
    const { FileReaderSync } = /** @type {any} */ (globalThis);
    return new Uint8Array(new FileReaderSync().readAsArrayBuffer(file.slice(start, end)));
  },

  /**
   * Finds a side file of a model that was fetched by a link.
   * @param {any} origin the model's
   * @param {string} path from the model's folder, which the reader has checked that it stays within
   * @returns {{ size: number } | undefined}
   */
  beside(origin, path) {
    if (origin.sideFiles.has(path)) return origin.sideFiles.get(path);
    let file;
    // A Git LFS pointer is taken only if no later address has the file itself.
    for (const url of sideFileUrls(origin, path)) {
      file = fetchNow(url) ?? file;
      if (file && !isLfsPointer(storage.read(file, 0, HEAD_BYTES))) break;
    }
    // The page keeps it for the next worker that opens this model.
    if (file) postMessage({ sideFile: { id: origin.id, path, file } });
    return file;
  },

  /**
   * Copies bytes out of the engine's memory, to where the browser may page them to disk. A blob takes no shared memory.
   * @param {Uint8Array<ArrayBuffer>} bytes
   */
  part: (bytes) => new Blob([bytes.buffer instanceof ArrayBuffer ? bytes : bytes.slice()]),

  /**
   * Joins such parts into a file.
   * @param {string} name
   * @param {Blob[]} parts
   * @returns {unknown}
   */
  file: (name, parts) => new File(parts, name),
};
