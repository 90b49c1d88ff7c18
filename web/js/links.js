// Fetches a model by its link. Of a language model's weights, only the first bytes come until a worker reads on.
import { WEIGHT_FILES, explainRefusal, hasExtension, isOnHub, locate } from "./hosts.js";
import { newOrigin, newRemoteFile, shareRoom } from "./origins.js";
import { HEAD_BYTES, isLfsPointer, urlBeside } from "./side-files.js";

/** @typedef {import("./gather.js").Entry} Entry */

/** This much holds the header of most shards. */
const FIRST_PIECE_BYTES = 1 << 15;
/** No more weights than this are downloaded whole, from a host that does not serve parts of files. */
const MOST_WHOLE_BYTES = 2e9;
/** What a language model's folder holds besides its weights: its settings, its tokenizer and any adapter. */
const BELONGINGS = /^(\d+_\w+\/)?[^/]*(?<!\.index|^model)\.(json|txt|jinja|model)$|^adapter_model\./;

/**
 * @param {URL} url
 * @param {RequestInit} [options]
 */
async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch((error) => {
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
 * Fetches the files that a link stands for. The first has their origin.
 * @param {URL} link
 * @returns {Promise<Entry[]>}
 */
export async function download(link) {
  const { url, lfsUrl, folder, exported, remark } = await locate(link, fetchOrThrow);
  const isWeights = /\.(gguf|safetensors)$/i.test(url.pathname) && !lfsUrl;
  const response = isWeights ? undefined : await fetchOrThrow(url);
  const redirected = response && redirectTarget(url, response);
  // A signature in the query may hold for the model's file alone, so the last try is without it.
  const [urlWithoutQuery] = url.href.split("?");
  // A folder's listing tells of all that there is.
  const origin = newOrigin(folder ? [] : [redirected, url, lfsUrl, urlWithoutQuery].filter(Boolean).map(String));
  const path = pathOf(redirected && !hasExtension(url.pathname) ? redirected : url);
  const name = path.slice(path.lastIndexOf("/") + 1);

  /** @type {[string, Entry["file"]][]} */
  const files = response ? [[name, await contentOf(response, lfsUrl)]] : [];
  const isFolder = name === "config.json" && !lfsUrl;
  const weightNames = isWeights ? partsOf(name) : isFolder ? await findWeights(url, folder?.sizes, files) : [];
  // The first keeps the link's spelling, which a signature may cover.
  const urlOf = (/** @type {string} */ other) => (other === name ? url : urlBeside(url, other));
  const fetchStart = (/** @type {string} */ other) => startOf(urlOf(other), weightNames.length, folder?.sizes.get(other));
  const weights = await Promise.all(weightNames.map(fetchStart));
  shareRoom(weights.filter((file) => "pieces" in file));
  weights.forEach((file, position) => files.push([weightNames[position], file]));
  for (const [other, size] of folder?.sizes ?? []) {
    if (other !== name && BELONGINGS.test(other)) files.push([other, newRemoteFile(urlOf(other), size, [])]);
  }

  const hasComeWhole = weights.some((file) => file instanceof Blob && file.size > FIRST_PIECE_BYTES);
  const wholeRemark = `${url.host} does not serve parts of files, so all the weights have been downloaded.`;
  Object.assign(origin, { exported, remark: hasComeWhole ? wholeRemark : remark });
  const prefix = folder ? `${folder.name}/` : path.slice(0, -name.length);
  return files.map(([other, file]) => ({ path: prefix + other, file, origin }));
}

/**
 * @param {Response} response
 * @param {URL} [lfsUrl]
 */
async function contentOf(response, lfsUrl) {
  const file = await response.blob();
  const isPointer = lfsUrl && isLfsPointer(await file.slice(0, HEAD_BYTES).arrayBuffer());
  return isPointer ? (await fetchOrThrow(lfsUrl)).blob() : file;
}

/**
 * The names of all parts of a GGUF file, if this is the first of several.
 * @param {string} name
 */
function partsOf(name) {
  const count = Number(/-00001-of-(00\d{3})\.gguf$/.exec(name)?.[1]) || 1;
  return Array.from({ length: count }, (_, part) => name.replace("-00001-of-", `-${String(part + 1).padStart(5, "0")}-of-`));
}

/**
 * The names of the files of weights beside a config.json. An index of them is added to `files`.
 * @param {URL} config
 * @param {Map<string, number> | undefined} sizes those of the folder's files, if its host lists them
 * @param {[string, unknown][]} files
 * @returns {Promise<string[]>}
 */
async function findWeights(config, sizes, files) {
  for (const name of WEIGHT_FILES) {
    const url = urlBeside(config, name);
    if (!(sizes ? sizes.has(name) : await fetchOrThrow(url, { method: "HEAD" }).catch(() => false))) continue;
    if (!name.endsWith(".json")) return [name];
    const index = await (await fetchOrThrow(url)).blob();
    files.push([name, index]);
    // The engine says what is wrong with an index that cannot be read here, or that leads out of its folder.
    const fields = await new Response(index).json().catch(() => null);
    return [...new Set(Object.values(fields?.weight_map ?? {}))].filter((shard) => /^\w[\w.-]*$/.test(shard));
  }
  throw new Error(`${config} has no weights beside it, such as ${WEIGHT_FILES[0]}`);
}

/**
 * A file of weights of which only the start has come. From a host that does not serve ranges, it comes whole.
 * @param {URL} url
 * @param {number} fileCount how many such files the model has
 * @param {number} [listedSize]
 */
async function startOf(url, fileCount, listedSize) {
  const response = await fetchOrThrow(url, { headers: { Range: `bytes=0-${FIRST_PIECE_BYTES - 1}` } });
  const lengthOf = (/** @type {Response} */ { headers }) => Number(headers.get("Content-Length"));
  if (response.status !== 206 && lengthOf(response) * fileCount > MOST_WHOLE_BYTES) {
    await response.body?.cancel();
    throw new Error(`${url.host} does not serve parts of files, and ${url} is too large to fetch whole; download it, and open that`);
  }
  const file = await response.blob();
  if (response.status !== 206 || file.size < FIRST_PIECE_BYTES) return file;
  // Another site may hide this header.
  const statedSize = Number(response.headers.get("Content-Range")?.split("/")[1]) || listedSize;
  const size = statedSize ?? lengthOf(await fetchOrThrow(url, { method: "HEAD" }));
  return newRemoteFile(url, size, [{ start: 0, file, tag: response.headers.get("ETag") }]);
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
