// Turns whatever a user gives into a list of files with their paths.
import { isModel } from "./hosts.js";
import { download } from "./links.js";

/** @typedef {{ path: string, file: Blob, origin?: import("./links.js").Origin }} Entry */
/** @typedef {string | URL | Blob | Iterable<Blob> | DataTransfer} Source */

/**
 * A drop's items are gone once its event returns, so they are taken before anything is awaited.
 * @param {Source} source
 * @returns {Promise<Entry[]>}
 */
export async function gather(source) {
  if (typeof source === "string" || source instanceof URL) {
    return [await download(new URL(source, location.href))];
  }
  // A file from another frame is no instance of this one's classes.
  if ("arrayBuffer" in source) return [entryOf(source)];
  if (!(source instanceof DataTransfer)) return Array.from(source, entryOf);
  const items = [...source.items].filter((item) => item.kind === "file");
  const entriesByItem = await Promise.all(items.map(entriesOfDropped));
  return entriesByItem.flat();
}

/**
 * The entries of one dropped file or folder.
 * @param {DataTransferItem} item
 * @returns {Entry[] | Promise<Entry[]>}
 */
function entriesOfDropped(item) {
  const fileOrFolder = item.webkitGetAsEntry();
  const file = item.getAsFile();
  if (fileOrFolder?.isDirectory) return walk(fileOrFolder);
  return file ? [entryOf(file)] : [];
}

/**
 * @param {Blob} file
 * @returns {Entry}
 */
function entryOf(file) {
  const { webkitRelativePath, name } = /** @type {Partial<File>} */ (file);
  return { path: webkitRelativePath || name || "model", file };
}

/**
 * Two model files that came together are two models. Anything else is one.
 * @param {Entry[]} entries
 */
export function separate(entries) {
  const areTwoModels = entries.length === 2 && entries.every(({ path }) => standsAlone(path));
  return areTwoModels ? entries.map((entry) => [entry]) : [entries];
}

/**
 * Whether a file is a whole model. A model.json needs its weights, and an archive in a model's folder is its data.
 * @param {string} path
 */
function standsAlone(path) {
  const isJson = /\.json$/i.test(path);
  const isArchiveInFolder = /\/.*\.(zip|tar|t?gz)$/i.test(path);
  return isModel(path) && !isJson && !isArchiveInFolder;
}

/**
 * The entries of a file, or of all files below a folder.
 * @param {FileSystemEntry} fileOrFolder
 * @returns {Promise<Entry[]>}
 */
async function walk(fileOrFolder) {
  if (fileOrFolder.isFile) {
    const fileEntry = /** @type {FileSystemFileEntry} */ (fileOrFolder);
    const file = await new Promise((resolve, reject) => fileEntry.file(resolve, reject));
    return [{ path: fileEntry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (fileOrFolder).createReader();
  const entries = [];
  // A reader gives a folder's children in batches, and an empty batch at the end.
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return entries;
    const entriesByChild = await Promise.all(batch.map(walk));
    entries.push(...entriesByChild.flat());
  }
}
