// Fetches a model by its link, and works out where its side files are.
import { explainRefusal, hasExtension, isOnHub, locate } from "./hosts.js";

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

/**
 * The origins by their ids. They are held weakly, so that their side files are freed with the model.
 * @type {Map<number, WeakRef<Origin>>}
 */
const origins = new Map();

/** @param {AllowSharedBufferSource} head */
export function isLfsPointer(head) {
  return new TextDecoder().decode(head) === LFS_POINTER;
}

/** @param {URL} url */
async function fetchOrThrow(url) {
  const response = await fetch(url).catch((error) => {
    // Node says why. A browser does not, and there the usual cause is CORS.
    if (error.cause) throw new Error(`${url} could not be fetched: ${error.cause.message}`);
    throw new Error(
      `${url} could not be fetched. If it is on another site, that site must allow it (CORS); ` +
        "if it does not, download the file and drop it here.",
    );
  });
  if (response.ok) return response;
  throw new Error(`${url} could not be fetched: HTTP ${response.status}${explainRefusal(url, response)}`);
}

/**
 * Fetches the file that a link stands for.
 * @param {URL} link
 * @returns {Promise<import("./gather.js").Entry>}
 */
export async function download(link) {
  const [url, lfsUrl] = await locate(link, fetchOrThrow);
  const response = await fetchOrThrow(url);
  let file = await response.blob();
  if (lfsUrl && isLfsPointer(await file.slice(0, HEAD_BYTES).arrayBuffer())) {
    file = await (await fetchOrThrow(lfsUrl)).blob();
  }
  const redirected = redirectTarget(url, response);
  // A signature in the query may hold for the model's file alone, so the last try is without it.
  const [urlWithoutQuery] = url.href.split("?");
  const origin = newOrigin([redirected, url, lfsUrl, urlWithoutQuery].filter(Boolean).map(String));
  const path = pathOf(redirected && !hasExtension(url.pathname) ? redirected : url);
  return { path, file, origin };
}

/**
 * @param {string[]} bases
 * @returns {Origin}
 */
function newOrigin(bases) {
  const origin = { id: origins.size, bases: [...new Set(bases)], sideFiles: new Map() };
  origins.set(origin.id, new WeakRef(origin));
  return origin;
}

/**
 * A fetched file's path. It keeps the file's folder, which names a SavedModel.
 * @param {URL} url
 */
function pathOf(url) {
  const folderAndFile = url.pathname.split("/").filter(Boolean).slice(-2);
  return decodeURIComponent(folderAndFile.join("/")) || "model";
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
  return hasExtension(target.pathname) ? target : undefined;
}

/**
 * The addresses at which to seek a side file, in order.
 * @param {Origin} origin
 * @param {string} path from the model's folder, which the reader has checked that it stays within
 */
export function sideFileUrls({ bases }, path) {
  const relative = path.split("/").map(encodeURIComponent).join("/");
  const webBases = bases.filter((base) => /^https?:/.test(base));
  // Each keeps its base's query, which may hold what gives access.
  return webBases.map((base) => new URL(relative + new URL(base).search, base));
}

/**
 * Keeps a side file that a worker has fetched, for the next worker that opens the same model.
 * @param {{ id: number, path: string, file: Blob }} sideFile
 */
export function keepSideFile({ id, path, file }) {
  origins.get(id)?.deref()?.sideFiles.set(path, file);
}
