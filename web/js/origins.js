// What the page keeps of a model that came by a link, so that each worker gets what those before it have fetched.

/** @typedef {import("./ranges.js").RemoteFile} RemoteFile */
/**
 * @typedef {object} Origin
 * @property {number} id
 * @property {string[]} bases addresses of the model, beside each of which a side file is sought in turn
 * @property {Map<string, Blob>} sideFiles those that have been fetched, by path
 * @property {string} [exported] the link of a model file beside these, for when they turn out to hold only weights
 * @property {string} [remark] what a user should know of how the link was taken
 */
/** @typedef {(share: number) => void} Watcher It hears how much of the weights has come, and 1 when no more is coming. */

/** A browser holds blobs in memory or on its disk, and a conversion's result needs that room too. */
const MOST_KEPT_BYTES = 2 ** 28 * Math.min(/** @type {any} */ (globalThis.navigator)?.deviceMemory ?? 4, 8);

/**
 * Origins and remote files by their ids. They are held weakly, so that what has been fetched is freed with the model.
 * @type {WeakRef<any>[]}
 */
const registered = [];
/**
 * For each file of weights, those of its model and who watches them come.
 * @type {WeakMap<RemoteFile, { files: RemoteFile[], progress: Map<RemoteFile, number>, watcher?: Watcher }>}
 */
const weightSets = new WeakMap();

/**
 * @template {object} T
 * @param {T} fields
 * @returns {T & { id: number }}
 */
function register(fields) {
  const kept = { ...fields, id: registered.length };
  registered.push(new WeakRef(kept));
  return kept;
}

/**
 * @param {string[]} bases
 * @returns {Origin}
 */
export const newOrigin = (bases) => register({ bases: [...new Set(bases)], sideFiles: new Map() });

/**
 * @param {URL} url
 * @param {number} size
 * @param {import("./ranges.js").Piece[]} pieces
 * @returns {RemoteFile}
 */
export const newRemoteFile = (url, size, pieces) =>
  register({ url: url.href, size, pieces, room: size, fetched: pieces[0]?.file.size ?? 0 });

/**
 * Makes these the weights of one model, which share the room that there is.
 * @param {RemoteFile[]} files
 */
export function shareRoom(files) {
  const weightSet = { files, progress: new Map() };
  for (const file of files) {
    file.room = file.size * Math.min(MOST_KEPT_BYTES / bytesIn(files), 1) - file.fetched;
    weightSets.set(file, weightSet);
  }
}

/** @param {RemoteFile[]} files */
const bytesIn = (files) => files.reduce((sum, file) => sum + file.size, 0);

/**
 * @param {{ file: any }[]} entries
 * @param {Watcher} [watcher]
 */
export function watchDownloads(entries, watcher) {
  const weightSet = entries.map(({ file }) => weightSets.get(file)).find(Boolean);
  if (weightSet) weightSet.watcher = watcher;
}

/**
 * Keeps a side file that a worker has fetched.
 * @param {{ id: number, path: string, file: Blob }} sideFile
 */
export function keepSideFile({ id, path, file }) {
  registered[id].deref()?.sideFiles.set(path, file);
}

/**
 * Keeps a piece that a worker has fetched, and tells the file's watcher. Gives the way to tell that again.
 * @param {{ id: number, fetched: number, piece?: import("./ranges.js").Piece }} news
 */
export function notePiece({ id, fetched, piece }) {
  /** @type {RemoteFile | undefined} */
  const remote = registered[id].deref();
  if (!remote) return undefined;
  // Two workers may fetch the same bytes at once.
  if (piece && piece.file.size <= remote.room && !remote.pieces.some(({ start }) => start === piece.start)) {
    remote.pieces.push(piece);
    remote.room -= piece.file.size;
    remote.fetched += piece.file.size;
  }
  const weightSet = weightSets.get(remote);
  if (!weightSet) return undefined;
  const { files, progress } = weightSet;
  /** @type {Watcher} */
  const tell = (share) => weightSet.watcher?.(share);
  progress.set(remote, Math.min(fetched, remote.size));
  tell(files.reduce((sum, file) => sum + (progress.get(file) ?? file.fetched), 0) / bytesIn(files));
  return tell;
}
