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
  /(?<!fingerprint|keras_metadata|(^|\/)(in|out)put_\d+)\.(onnx|tflite|lite|pt2|pb|keras|mlir|mlirbc|stablehlo)$|(^|\/)model\.json$/i,
  // On the hub, such a file mostly holds weights alone.
  /(?<!\.weights)\.(h5|hdf5)$/i,
  /\.(zip|tar|tgz|tar\.gz)$/i,
];

/** @typedef {(url: URL) => Promise<Response>} Fetch It throws unless the request succeeds. */

/**
 * Whether a file's name is that of a model or an archive.
 * @param {string} path
 */
export function isModel(path) {
  return MODEL_NAMES.some((pattern) => pattern.test(path));
}

/** @param {string} path */
export function hasExtension(path) {
  return /\.[a-z]\w*$/i.test(path);
}

/** @param {URL} url */
export function isOnHub(url) {
  return /^(www\.)?(huggingface|hf)\.co$/.test(url.hostname);
}

/**
 * The address of the file that a link stands for. A second one is where it is if the first gives a Git LFS pointer.
 * @param {URL} link
 * @param {Fetch} fetchOrThrow
 * @returns {Promise<URL[]>}
 */
export async function locate(link, fetchOrThrow) {
  if (link.protocol === "hf:") return locate(hubPage(link), fetchOrThrow);
  if (isOnHub(link)) return [await locateOnHub(link, fetchOrThrow)];
  return locateOnGitHub(link) ?? [link];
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
  return [
    new URL(`https://raw.githubusercontent.com/${path}`),
    new URL(`https://media.githubusercontent.com/media/${path}`),
  ];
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
 * The address of a page's file. For the page of a folder or a repository, that is the most likely model in it.
 * @param {URL} link
 * @param {Fetch} fetchOrThrow
 */
async function locateOnHub(link, fetchOrThrow) {
  const [firstSegment] = link.pathname.split("/").filter(Boolean);
  if (firstSegment === "api") return link;
  const { kind, repository, view, revision, pathSegments } = parseHubLink(link);
  const kindPrefix = kind === "models" ? "" : `${kind}/`;
  const filesRoot = `/${kindPrefix}${repository}/resolve/${revision}/`;
  if (FILE_VIEWS.includes(view)) return new URL(filesRoot + pathSegments.join("/") + link.search, HUB);

  const folder = [revision, ...pathSegments].join("/");
  const listing = new URL(`/api/${kind}/${repository}/tree/${folder}?recursive=true`, HUB);
  const path = link.searchParams.get("show_file_info") ?? likeliestModel(await listFiles(listing, fetchOrThrow));
  if (!path) throw new Error(`${link} holds no PyTorch, TensorFlow, Keras, TF.js, TFLite, ONNX or StableHLO file`);
  return new URL(filesRoot + path.split("/").map(encodeURIComponent).join("/"), HUB);
}

/**
 * The paths of the files on all pages of a listing.
 * @param {URL} firstPage
 * @param {Fetch} fetchOrThrow
 */
async function listFiles(firstPage, fetchOrThrow) {
  const paths = [];
  let page = firstPage;
  for (let count = 0; count < MOST_PAGES; count++) {
    const response = await fetchOrThrow(page);
    /** @type {{ path: string, type?: string }[]} */
    const entries = await response.json();
    paths.push(...entries.filter(({ type }) => type !== "directory").map(({ path }) => path));
    const nextLink = /<([^>]+)>\s*;\s*rel="?next/.exec(response.headers.get("Link") ?? "");
    if (!nextLink) return paths;
    page = new URL(nextLink[1], page);
  }
  throw new Error(`${firstPage} lists too many files; give the link of the model's file or folder`);
}

/**
 * Of the most wanted kind of file that there is, the one with the shortest path.
 * @param {string[]} paths
 */
function likeliestModel(paths) {
  const isHidden = (/** @type {string} */ path) => /(^|\/)\./.test(path);
  const shortestFirst = paths.filter((path) => !isHidden(path)).sort((first, second) => first.length - second.length);
  for (const pattern of MODEL_NAMES) {
    const path = shortestFirst.find((path) => pattern.test(path));
    if (path) return path;
  }
  return undefined;
}
