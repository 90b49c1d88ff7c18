// How the engine reads and writes files. These are a browser's ways, and Node's worker puts its own in their place.
import { readRemote } from "./ranges.js";
import { HEAD_BYTES, isLfsPointer, sideFileUrls } from "./side-files.js";

/**
 * A reader learns of a side file or a range while it reads, and cannot wait, so the request is synchronous.
 * @param {URL | string} url
 * @param {string} [range]
 * @returns {{ status: number, tag: string | null, file?: Blob }}
 */
function fetchNow(url, range) {
  const request = new XMLHttpRequest();
  try {
    request.open("GET", url, false);
    if (range) request.setRequestHeader("Range", range);
    request.responseType = "blob";
    request.send();
  } catch {
    return { status: 0, tag: null };
  }
  const { status, response } = request;
  // Asking by name for a header that another site hides would log an error.
  const tag = /^etag: (.*)$/m.exec(request.getAllResponseHeaders())?.[1] ?? null;
  return { status, tag, file: status < 300 ? response : undefined };
}

export const storage = {
  /**
   * Reads a range of a file's bytes at once, which only a worker may do.
   * @param {any} file
   * @param {number} start
   * @param {number} end
   * @returns {Uint8Array}
   */
  read: (file, start, end) => (file.pieces ? readRemote(file, start, end, storage) : storage.readLocal(file, start, end)),

  /** @type {import("./ranges.js").Host["readLocal"]} */
  readLocal(file, start, end) {
    const { FileReaderSync } = /** @type {any} */ (globalThis);
    return new Uint8Array(new FileReaderSync().readAsArrayBuffer(file.slice(start, end)));
  },

  /** @type {import("./ranges.js").Host["fetchRange"]} */
  fetchRange: fetchNow,

  /**
   * The page keeps a piece for the next worker that opens this model.
   * @type {import("./ranges.js").Host["tellOfPiece"]}
   */
  tellOfPiece: (downloaded) => postMessage({ downloaded }),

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
      file = fetchNow(url).file ?? file;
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
   * A range of a file as such a part, with nothing read. Only a blob can give that.
   * @param {unknown} file
   * @param {number} start
   * @param {number} end
   */
  slice: (file, start, end) => (file instanceof Blob ? file.slice(start, end) : undefined),

  /**
   * Joins such parts into a file.
   * @param {string} name
   * @param {Blob[]} parts
   * @returns {unknown}
   */
  file: (name, parts) => new File(parts, name),
};
