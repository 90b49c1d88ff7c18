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
  const found = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? walk(entry) : file ? [entryOf(file)] : [];
  });
  return (await Promise.all(found)).flat();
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
  // A model.json needs its weights, and an archive in a model's folder is its data.
  const standsAlone = (/** @type {string} */ path) => isModel(path) && !/\.json$|\/.*\.(zip|tar|t?gz)$/i.test(path);
  const areTwo = entries.length === 2 && entries.every(({ path }) => standsAlone(path));
  return areTwo ? entries.map((entry) => [entry]) : [entries];
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<Entry[]>}
 */
async function walk(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const entries = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return entries;
    entries.push(...(await Promise.all(batch.map(walk))).flat());
  }
}
