// Turns whatever a user gives into a list of files with their paths.

/** @typedef {{ path: string, file: Blob, url?: string }} Entry */
/** @typedef {string | URL | Blob | Iterable<Blob> | DataTransfer} Source */

/** @param {string} path */
function isModel(path) {
  return /(?<!fingerprint|keras_metadata|\.weights)\.(onnx|tflite|lite|pb|keras|h5|hdf5|mlir|mlirbc|stablehlo|zip)$/i.test(path);
}

/**
 * A drop's items are gone once its event returns, so they are taken before anything is awaited.
 * @param {Source} source
 * @returns {Promise<Entry[]>}
 */
export async function gather(source) {
  if (typeof source === "string" || source instanceof URL) {
    return [await download(await located(new URL(source, location.href)))];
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
  const areTwo = entries.length === 2 && entries.every(({ path }) => isModel(path));
  return areTwo ? entries.map((entry) => [entry]) : [entries];
}

/** @param {URL} url */
async function fetched(url) {
  const response = await fetch(url).catch(() => {
    throw new Error(
      `${url} could not be fetched. If it is on another site, that site must allow it (CORS); ` +
        "if it does not, download the file and drop it here.",
    );
  });
  if (!response.ok) throw new Error(`${url} could not be fetched: HTTP ${response.status}`);
  return response;
}

/**
 * The file that a link to Hugging Face stands for. In a repository or folder, that is the model with the shortest path.
 * @param {URL} url
 */
async function located(url) {
  const [owner, name, kind, revision = "main", ...rest] = url.pathname.split("/").filter(Boolean);
  const isOnHub = ["huggingface.co", "hf.co"].includes(url.hostname);
  if (!isOnHub || !name || ![undefined, "blob", "tree"].includes(kind)) return url;
  let path = rest.join("/");
  if (kind !== "blob") {
    const listing = new URL(`/api/models/${owner}/${name}/tree/${[revision, ...rest].join("/")}?recursive=true`, url);
    /** @type {{ path: string }[]} */
    const files = await (await fetched(listing)).json();
    const models = files.map((file) => file.path).filter((own) => isModel(own) || /(^|\/)model\.json$/.test(own));
    // An .h5 file there mostly holds weights alone.
    const rank = (/** @type {string} */ own) => own.length + (own.endsWith(".h5") ? 1e6 : 0);
    if (models.length === 0) throw new Error(`${url} holds no TensorFlow, Keras, TF.js, TFLite, ONNX or StableHLO file`);
    path = models.sort((a, b) => rank(a) - rank(b))[0].split("/").map(encodeURIComponent).join("/");
  }
  return new URL(`/${owner}/${name}/resolve/${revision}/${path}`, url);
}

/**
 * The path keeps the file's folder, which names a SavedModel.
 * @param {URL} url
 * @returns {Promise<Entry>}
 */
async function download(url) {
  const path = decodeURIComponent(url.pathname.split("/").filter(Boolean).slice(-2).join("/"));
  return { path: path || "model", file: await (await fetched(url)).blob(), url: url.href };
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
