// Turns whatever a user gives into a list of files with their paths.

/** @typedef {{ path: string, file: Blob }} Entry */
/** @typedef {string | URL | Blob | Iterable<Blob> | DataTransfer} Source */

/**
 * A drop's items are gone once its event returns, so they are taken before anything is awaited.
 * @param {Source} source
 * @returns {Promise<Entry[]>}
 */
export async function gather(source) {
  if (typeof source === "string" || source instanceof URL) return [await download(new URL(source, location.href))];
  if (source instanceof Blob) return [entryOf(source)];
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
  return { path: file instanceof File ? file.webkitRelativePath || file.name : "model", file };
}

/**
 * @param {URL} url
 * @returns {Promise<Entry>}
 */
async function download(url) {
  const response = await fetch(url).catch(() => {
    throw new Error(`${url} could not be fetched; if it is on another site, that site must allow it (CORS)`);
  });
  if (!response.ok) throw new Error(`${url} could not be fetched: HTTP ${response.status}`);
  return { path: url.pathname.split("/").pop() || "model", file: await response.blob() };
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
