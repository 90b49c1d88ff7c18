// Turns whatever a user gives into a list of files with their paths.
import { isGgufModel, isModel, openVinoGraphs } from "./hosts.js";
import { download } from "./links.js";

/** @typedef {{ path: string, file: Blob | import("./ranges.js").RemoteFile, origin?: import("./origins.js").Origin }} Entry */
/** @typedef {string | URL | Blob | Iterable<Blob> | DataTransfer} Source */

let isInUse = false;

/** Whether a user or a script has given this page any files, which a reload would lose. */
export const hasGathered = () => isInUse;

/**
 * A drop's items are gone once its event returns, so they are taken before anything is awaited.
 * @param {Source} source
 * @returns {Promise<Entry[]>}
 */
export async function gather(source) {
  isInUse = true;
  if (typeof source === "string" || source instanceof URL) return download(new URL(source, location.href));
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
 * The files of each model among those that came together.
 *
 * Each picked file or folder that holds a model is one. Whatever else was picked may be the weights of a loose model
 * file, and goes with each of those.
 * @param {Entry[]} entries
 */
export function separate(entries) {
  const areTwo = (/** @type {(path: string) => boolean} */ isWhole) =>
    entries.length === 2 && entries.every(({ path }) => isWhole(path));
  if (areTwo(standsAlone) || areTwo(isWholeCheckpoint)) return entries.map((entry) => [entry]);
  /** @type {Map<string, Entry[]>} */
  const byPickedName = new Map();
  for (const entry of entries) {
    const [name] = entry.path.split("/");
    if (!byPickedName.has(name)) byPickedName.set(name, []);
    byPickedName.get(name)?.push(entry);
  }
  const picks = [...byPickedName.values()];
  const hasShards = entries.some(({ path }) => /shard\d+of\d+|\.bin$/i.test(path));
  const graphs = openVinoGraphs(entries.map(({ path }) => path));
  const models = picks.filter((pick) => isHubFolder(pick) || pick.some(({ path }) => marksModel(path, hasShards) || graphs.includes(path)));
  if (models.length < 2) return [entries];
  const sideFiles = picks.filter((pick) => !models.includes(pick)).flat();
  return models.map((model) => (model[0].path.includes("/") ? model : [...model, ...sideFiles]));
}

/**
 * Whether a picked file or folder with a file of this path is a model. A SavedModel's assets may hold other models.
 * @param {string} path
 * @param {boolean} hasShards whether there are weights for a model.json
 */
function marksModel(path, hasShards) {
  return !path.startsWith("assets/") && (standsAlone(path) || isGgufModel(path) || (hasShards && /(^|\/)model\.json$/i.test(path)));
}

/**
 * @param {Entry[]} entries
 * @param {RegExp} pattern
 */
const hasPath = (entries, pattern) => entries.some(({ path }) => pattern.test(path));

/** @param {Entry[]} entries */
const isHubFolder = (entries) => hasPath(entries, /(^|\/)config\.json$/) && hasPath(entries, /\.safetensors$|pytorch_model.*\.bin$/);

/**
 * What to open when files are dropped on an open model. That is those files, unless they are a LoRA adapter for it.
 * Such a one takes the place of any earlier adapter.
 * @param {Entry[]} dropped
 * @param {Entry[]} opened
 */
export function withBase(dropped, opened) {
  const adapterFile = /(^|\/)adapter_(config|model)\.\w+$/;
  const isAdapter = hasPath(dropped, adapterFile) && !isHubFolder(dropped);
  if (!isAdapter || !isHubFolder(opened)) return dropped;
  const isOfAdapter = (/** @type {Entry} */ { path }) => adapterFile.test(path);
  return [...opened.filter((entry) => !isOfAdapter(entry)), ...dropped.filter(isOfAdapter)];
}

/**
 * What the link that these files came by has to say, under one of an origin's keys.
 * @param {Entry[]} entries
 * @param {"exported" | "remark"} key
 */
export const ofLink = (entries, key) => entries[0]?.origin?.[key];

/**
 * Whether some of the files are inputs or labels for a run, and none is a model.
 * @param {Entry[]} entries
 */
export function areInputs(entries) {
  const isInput = (/** @type {Entry} */ { path }) => /\.(png|jpe?g|jfif|webp|bmp|wave?|csv|tsv|np[yz]|txt)$/i.test(path);
  return entries.some(isInput) && !entries.some(({ path }) => isModel(path) || /\.(safetensors|gguf|bin)$/.test(path));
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
 * Whether a picked file is a checkpoint, and not one of its shards.
 * @param {string} path
 */
function isWholeCheckpoint(path) {
  return /^[^/]*(?<!\d-of-\d+)\.(safetensors|gguf|pth?|ckpt|bin|npz)$/i.test(path);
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
