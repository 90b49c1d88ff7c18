// Fetches a model by its link, and works out where its side files are.
import { explainRefusal, isOnHub, locate } from "./hosts.js";

/**
 * Where a fetched model's side files are.
 * @typedef {object} Origin
 * @property {number} id
 * @property {string[]} bases addresses of the model, beside each of which a side file is sought in turn
 * @property {Map<string, Blob>} sideFiles those that have been fetched, by path
 */

const LFS_POINTER = "version https://git-lfs";
/** So many of a file's first bytes tell whether it is a Git LFS pointer. */
export const HEAD_BYTES = LFS_POINTER.length;

/** @type {Map<number, WeakRef<Origin>>} */
const origins = new Map();

/** @param {AllowSharedBufferSource} head */
export function isLfsPointer(head) {
  return new TextDecoder().decode(head) === LFS_POINTER;
}

/** @param {URL} url */
async function fetched(url) {
  const response = await fetch(url).catch((error) => {
    // Node says why. A browser does not, and there the usual cause is CORS.
    if (error.cause) throw new Error(`${url} could not be fetched: ${error.cause.message}`);
    throw new Error(
      `${url} could not be fetched. If it is on another site, that site must allow it (CORS); ` +
        "if it does not, download the file and drop it here.",
    );
  });
  if (!response.ok) throw new Error(`${url} could not be fetched: HTTP ${response.status}${explainRefusal(url, response)}`);
  return response;
}

/**
 * @param {URL} link
 * @returns {Promise<import("./gather.js").Entry>}
 */
export async function download(link) {
  const places = await locate(link, fetched);
  const response = await fetched(places[0]);
  let file = await response.blob();
  if (places.length > 1 && isLfsPointer(await file.slice(0, HEAD_BYTES).arrayBuffer())) {
    file = await (await fetched(places[1])).blob();
  }
  const target = redirectTarget(places[0], response);
  // A signature in the query may hold for the model's file alone, so the last try is without it.
  const bases = [...(target ? [target] : []), ...places].map(String).concat(places[0].href.split("?")[0]);
  const origin = { id: origins.size, bases: [...new Set(bases)], sideFiles: new Map() };
  origins.set(origin.id, new WeakRef(origin));
  // The path keeps the file's folder, which names a SavedModel.
  const named = target && !namesFile(places[0]) ? target : places[0];
  const path = decodeURIComponent(named.pathname.split("/").filter(Boolean).slice(-2).join("/"));
  return { path: path || "model", file, origin };
}

/** @param {URL} url */
function namesFile(url) {
  return /\.[a-z]\w*$/i.test(url.pathname);
}

/**
 * Where a link has led, unless that is a store that keeps each file under a hash, with nothing beside it.
 * @param {URL} link
 * @param {Response} response
 */
function redirectTarget(link, response) {
  if (!response.redirected || isOnHub(link)) return undefined;
  const target = new URL(response.url);
  // A query may hold a secret, which is not for another site.
  if (target.origin === link.origin) target.search ||= link.search;
  return namesFile(target) ? target : undefined;
}

/**
 * The addresses at which to seek a side file, in order.
 * @param {Origin} origin
 * @param {string} path from the model's folder, which the reader has checked that it stays within
 */
export function sideFileUrls({ bases }, path) {
  const relative = path.split("/").map(encodeURIComponent).join("/");
  return bases.filter((base) => /^https?:/.test(base)).map((base) => new URL(relative + new URL(base).search, base));
}

/**
 * Keeps a side file that a worker has fetched, for the next worker that opens the same model.
 * @param {{ id: number, path: string, file: Blob }} sideFile
 */
export function keepSideFile({ id, path, file }) {
  origins.get(id)?.deref()?.sideFiles.set(path, file);
}
