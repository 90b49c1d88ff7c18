// Turns links to the pages of GitHub and Hugging Face into links to files.

const HUB = "https://huggingface.co";
/** In a link to the hub, these follow the repository's name. The first ones are followed by a file's path. */
const FILE_VIEWS = ["resolve", "blob", "raw", "blame", "edit"];
const FOLDER_VIEWS = ["tree", "commit", "commits"];
const VIEWS = [...FILE_VIEWS, ...FOLDER_VIEWS];
const REPOSITORY_KINDS = ["models", "datasets", "spaces"];
/** A listing that goes on for longer than this is not a model's. */
const MOST_PAGES = 100;

/** Names of files that may be opened, from the most wanted to the least. */
const MODEL_NAMES = [
  // A SavedModel's fingerprint and Keras metadata, and the tensors of ONNX's test data, end in .pb and are no models.
  /(?<!fingerprint|keras_metadata|(^|\/)(in|out)put_\d+)\.(onnx|tflite|lite|task|pt2|pb|keras|mlir|mlirbc|stablehlo)$|(^|\/)model\.json$/i,
  // On the hub, such a file mostly holds weights alone.
  /(?<!\.weights)\.(h5|hdf5)$/i,
  /\.(zip|tar|tgz|tar\.gz)$/i,
];

/** What may hold the weights beside a config.json, in the order in which transformers looks for them. */
export const WEIGHT_FILES = ["model.safetensors", "pytorch_model.bin"].flatMap((name) => [name, `${name}.index.json`]);
/** A whole GGUF model, or its first part. A projector for pictures is no model. */
const GGUF_MODEL = /(?<!mmproj[^/]*|-(?!00001)\d{5}-of-\d+)\.gguf$/i;

/** @typedef {(url: URL) => Promise<Response>} Fetch It throws unless the request succeeds. */
/**
 * @typedef {object} Place The file that a link stands for.
 * @property {URL} url
 * @property {URL} [lfsUrl] where it is if `url` gives a Git LFS pointer
 * @property {{ name: string, sizes: Map<string, number> }} [folder] the one around a config.json, with each file's size
 * @property {string} [exported] as an origin's
 * @property {string} [remark] as an origin's
 */

/**
 * Whether a file's name is that of a model or an archive.
 * @param {string} path
 */
export function isModel(path) {
  return MODEL_NAMES.some((pattern) => pattern.test(path));
}

/**
 * Those of the paths that are OpenVINO's graphs: XML files that have their weights beside them, and are no tokenizers.
 * @param {string[]} paths
 */
export function openVinoGraphs(paths) {
  return paths.filter((path) => /(?<!tokenizer)\.xml$/.test(path) && paths.includes(path.replace(/xml$/, "bin")));
}

/** @param {string} path */
export const isGgufModel = (path) => GGUF_MODEL.test(path);

/** @param {string} path */
export function hasExtension(path) {
  return /\.[a-z]\w*$/i.test(path);
}

/** @param {URL} url */
export function isOnHub(url) {
  return /^(www\.)?(huggingface|hf)\.co$/.test(url.hostname);
}

/**
 * @param {URL} link
 * @param {Fetch} fetchOrThrow
 * @returns {Promise<Place>}
 */
export async function locate(link, fetchOrThrow) {
  if (link.protocol === "hf:") return locate(hubPage(link), fetchOrThrow);
  if (isOnHub(link)) return locateOnHub(link, fetchOrThrow);
  return locateOnGitHub(link) ?? { url: link };
}

/**
 * What to add to a failed request's status.
 * @param {URL} url
 * @param {Response} response
 */
export function explainRefusal(url, response) {
  if (!isOnHub(url) || ![401, 403].includes(response.status)) return "";
  const isGated = response.headers.get("X-Error-Code") === "GatedRepo";
  return (
    `. The model is ${isGated ? "gated" : "gated or private, or its name is wrong"}. Tensorlathe does not sign in: ` +
    "get access on its Hugging Face page, download the files, and open those."
  );
}

/**
 * The addresses of a file on GitHub and of its Git LFS content, or `undefined` for any other link.
 * GitHub's own pages do not allow CORS, and neither does their redirect to the file.
 * @param {URL} link
 */
function locateOnGitHub(link) {
  const [owner, name, ...rest] = link.pathname.split("/").filter(Boolean);
  if (/^(www\.)?github\.com$/.test(link.hostname)) {
    const view = rest.shift() ?? "tree";
    if (view === "tree") throw new Error(`${link} is a folder; give the link of the model's file in it`);
    if (view !== "blob" && view !== "raw") return undefined;
  } else if (link.hostname !== "raw.githubusercontent.com") {
    return undefined;
  }
  const query = link.searchParams.has("token") ? link.search : "";
  const path = [owner, name, ...rest].join("/") + query;
  return {
    url: new URL(`https://raw.githubusercontent.com/${path}`),
    lfsUrl: new URL(`https://media.githubusercontent.com/media/${path}`),
  };
}

/**
 * The page for `hf://[KIND/]OWNER/NAME[@REVISION][/PATH]`.
 * @param {URL} link
 */
function hubPage(link) {
  const form = /^hf:\/\/((?:(?:models|datasets|spaces)\/)?[^/@]+\/[^/@]+)(?:@(refs\/[^/]+\/[^/]+|[^/]+))?(.*)$/;
  const [, repository, revision = "main", path] = form.exec(link.href) ?? [];
  if (!repository) throw new Error(`${link} names no repository`);
  const view = hasExtension(path) ? "blob" : "tree";
  return new URL(`/${repository}/${view}/${revision}${path}`, HUB);
}

/**
 * Takes apart the address of a page on the hub, which is `[KIND/][OWNER/]NAME[/VIEW/REVISION/PATH]`.
 * @param {URL} link
 */
function parseHubLink(link) {
  const segments = link.pathname.split("/").filter(Boolean);
  const kind = REPOSITORY_KINDS.includes(segments[0]) ? segments.shift() : "models";
  // The oldest repositories have no owner, so their name is followed by a view at once.
  const hasOwner = !VIEWS.includes(segments[1]) || segments.length === 2 || VIEWS.includes(segments[2]);
  const repository = segments.splice(0, hasOwner ? 2 : 1).join("/");
  if (!repository) throw new Error(`${link} names no repository`);
  // Any other page, such as a discussion, stands for the whole repository.
  const [view, ...rest] = VIEWS.includes(segments[0]) ? segments : ["tree"];
  // A revision such as refs/pr/1 has three segments, and is sent as one.
  const revisionLength = rest[0] === "refs" ? 3 : 1;
  const revision = rest.slice(0, revisionLength).join("%2F") || "main";
  return { kind, repository, view, revision, pathSegments: rest.slice(revisionLength) };
}

/**
 * A page's file. For the page of a folder or a repository, that is the most likely model in it.
 * @param {URL} link
 * @param {Fetch} fetchOrThrow
 * @returns {Promise<Place>}
 */
async function locateOnHub(link, fetchOrThrow) {
  const [firstSegment] = link.pathname.split("/").filter(Boolean);
  if (firstSegment === "api") return { url: link };
  const { kind, repository, view, revision, pathSegments } = parseHubLink(link);
  const kindPrefix = kind === "models" ? "" : `${kind}/`;
  const filesRoot = `/${kindPrefix}${repository}/resolve/${revision}/`;
  const urlOf = (/** @type {string} */ path) => new URL(filesRoot + path.split("/").map(encodeURIComponent).join("/"), HUB);
  const isFile = FILE_VIEWS.includes(view);
  const isConfig = isFile && pathSegments.at(-1) === "config.json";
  if (isFile && !isConfig) return { url: new URL(filesRoot + pathSegments.join("/") + link.search, HUB) };
  const shownFile = link.searchParams.get("show_file_info");
  if (shownFile) return { url: urlOf(shownFile) };

  const folderSegments = isConfig ? pathSegments.slice(0, -1) : pathSegments;
  const listing = new URL(`/api/${kind}/${repository}/tree/${[revision, ...folderSegments].join("/")}?recursive=true`, HUB);
  const prefix = folderSegments.map((segment) => `${decodeURIComponent(segment)}/`).join("");
  const listed = await listFiles(listing, fetchOrThrow);
  const sizes = new Map(listed.map(({ path, size }) => [path.slice(prefix.length), size]));
  const { path, exported, remark } = isConfig ? { path: "config.json" } : likeliestModel([...sizes.keys()]);
  if (!path) throw new Error(`${link} holds no model that Tensorlathe opens`);
  const name = decodeURIComponent([...repository.split("/"), ...folderSegments].at(-1) ?? "");
  const folder = path === "config.json" ? { name, sizes } : undefined;
  return { url: urlOf(prefix + path), folder, exported: exported && urlOf(prefix + exported).href, remark };
}

/**
 * The files on all pages of a listing.
 * @param {URL} firstPage
 * @param {Fetch} fetchOrThrow
 */
async function listFiles(firstPage, fetchOrThrow) {
  const files = [];
  let page = firstPage;
  for (let count = 0; count < MOST_PAGES; count++) {
    const response = await fetchOrThrow(page);
    /** @type {{ path: string, size: number, type?: string }[]} */
    const entries = await response.json();
    files.push(...entries.filter(({ type }) => type !== "directory"));
    const nextLink = /<([^>]+)>\s*;\s*rel="?next/.exec(response.headers.get("Link") ?? "");
    if (!nextLink) return files;
    page = new URL(nextLink[1], page);
  }
  throw new Error(`${firstPage} lists too many files; give the link of the model's file or folder`);
}

/**
 * Of the most wanted kind of file that there is, the one with the shortest path. As in a dropped folder, a config.json
 * with weights gives way to one exported file, but not to several.
 * @param {string[]} paths
 * @returns {{ path?: string, exported?: string, remark?: string }}
 */
function likeliestModel(paths) {
  // A tf_model.h5 holds the same weights for TensorFlow.
  const isPassedOver = (/** @type {string} */ path) => /(^|\/)(\.|tf_model\.h5$)/.test(path);
  const shortestFirst = paths.filter((path) => !isPassedOver(path)).sort((first, second) => first.length - second.length);
  const named = (/** @type {RegExp} */ pattern) => shortestFirst.filter((path) => pattern.test(path));
  const [exports, kerasFiles, archives] = MODEL_NAMES.map(named);
  const hasOriginal = paths.includes("config.json") && WEIGHT_FILES.some((name) => paths.includes(name));
  if (hasOriginal && exports.length === 1) {
    return { path: exports[0], remark: "The repository also has the original weights. Give the link of its config.json to open those." };
  }
  if (hasOriginal) {
    const remark = exports[0] && `The repository also has exported files, such as ${exports[0]}. Give the link of one to open that.`;
    return { path: "config.json", exported: exports[0] ?? kerasFiles[0], remark };
  }
  const ggufFiles = named(GGUF_MODEL);
  if (exports.length > 0 || ggufFiles.length === 0) return { path: [...exports, ...openVinoGraphs(shortestFirst), ...kerasFiles, ...archives, ...named(/\.safetensors$/)][0] };
  // This is the type that llama.cpp takes from such a repository.
  const path = ggufFiles.find((path) => /q4_k_m/i.test(path)) ?? ggufFiles[0];
  return { path, remark: ggufFiles[1] && `The repository has ${ggufFiles.length} GGUF files. Give the link of another to open that.` };
}
