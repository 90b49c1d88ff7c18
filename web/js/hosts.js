// Turns links to the pages of GitHub and Hugging Face into links to files.

const HUB = "https://huggingface.co";
/** In a link to the hub, these follow the repository's name. The first ones are followed by a file's path. */
const FILE_VIEWS = ["resolve", "blob", "raw", "blame", "edit"];
const FOLDER_VIEWS = ["tree", "commit", "commits"];
/** A listing that goes on for longer than this is not a model's. */
const MOST_PAGES = 100;

/** Names of files that may be opened, from the most wanted to the least. */
const PREFERENCES = [
  /(?<!fingerprint|keras_metadata|(^|\/)(in|out)put_\d+)\.(onnx|tflite|lite|pb|keras|mlir|mlirbc|stablehlo)$|(^|\/)model\.json$/i,
  // On the hub, such a file mostly holds weights alone.
  /(?<!\.weights)\.(h5|hdf5)$/i,
  /\.(zip|tar|tgz|tar\.gz)$/i,
];

/** @typedef {(url: URL) => Promise<Response>} Fetch */

/**
 * Whether a file's name is that of a model or an archive.
 * @param {string} path
 */
export function isModel(path) {
  return PREFERENCES.some((names) => names.test(path));
}

/** @param {URL} url */
export function isOnHub(url) {
  return /^(www\.)?(huggingface|hf)\.co$/.test(url.hostname);
}

/**
 * The address of the file that a link stands for. A second one is where it is if the first gives a Git LFS pointer.
 * @param {URL} link
 * @param {Fetch} fetched
 * @returns {Promise<URL[]>}
 */
export async function locate(link, fetched) {
  if (link.protocol === "hf:") return locate(hubPage(link), fetched);
  if (isOnHub(link)) return [await locateOnHub(link, fetched)];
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
  return [new URL(`https://raw.githubusercontent.com/${path}`), new URL(`https://media.githubusercontent.com/media/${path}`)];
}

/**
 * The page for `hf://[KIND/]OWNER/NAME[@REVISION][/PATH]`.
 * @param {URL} link
 */
function hubPage(link) {
  const form = /^hf:\/\/((?:(?:models|datasets|spaces)\/)?[^/@]+\/[^/@]+)(?:@(refs\/[^/]+\/[^/]+|[^/]+))?(.*)$/;
  const [, repository, revision = "main", path] = form.exec(link.href) ?? [];
  if (!repository) throw new Error(`${link} names no repository`);
  return new URL(`/${repository}/${/\.[a-z]\w*$/i.test(path) ? "blob" : "tree"}/${revision}${path}`, HUB);
}

/**
 * @param {URL} link
 * @param {Fetch} fetched
 */
async function locateOnHub(link, fetched) {
  const parts = link.pathname.split("/").filter(Boolean);
  if (parts[0] === "api") return link;
  const kind = ["models", "datasets", "spaces"].includes(parts[0]) ? parts.shift() : "models";
  const views = [...FILE_VIEWS, ...FOLDER_VIEWS];
  // The oldest repositories have no owner.
  const hasOwner = !views.includes(parts[1]) || parts.length === 2 || views.includes(parts[2]);
  const repository = parts.splice(0, hasOwner ? 2 : 1).join("/");
  if (!repository) throw new Error(`${link} names no repository`);
  // Any other page, such as a discussion, stands for the whole repository.
  const [view, ...rest] = views.includes(parts[0]) ? parts : ["tree"];
  const revision = rest.splice(0, rest[0] === "refs" ? 3 : 1).join("%2F") || "main";
  const files = `/${kind === "models" ? "" : `${kind}/`}${repository}/resolve/${revision}/`;
  if (FILE_VIEWS.includes(view)) return new URL(files + rest.join("/") + link.search, HUB);

  const listing = new URL(`/api/${kind}/${repository}/tree/${[revision, ...rest].join("/")}?recursive=true`, HUB);
  const path = link.searchParams.get("show_file_info") ?? preferred(await listed(listing, fetched));
  if (!path) throw new Error(`${link} holds no TensorFlow, Keras, TF.js, TFLite, ONNX or StableHLO file`);
  return new URL(files + path.split("/").map(encodeURIComponent).join("/"), HUB);
}

/**
 * The paths of the files on all pages of a listing.
 * @param {URL} first
 * @param {Fetch} fetched
 */
async function listed(first, fetched) {
  const paths = [];
  let page = first;
  for (let count = 0; count < MOST_PAGES; count++) {
    const response = await fetched(page);
    /** @type {{ path: string, type?: string }[]} */
    const entries = await response.json();
    paths.push(...entries.filter(({ type }) => type !== "directory").map(({ path }) => path));
    const next = /<([^>]+)>\s*;\s*rel="?next/.exec(response.headers.get("Link") ?? "");
    if (!next) return paths;
    page = new URL(next[1], page);
  }
  throw new Error(`${first} lists too many files; give the link of the model's file or folder`);
}

/**
 * Of the most wanted kind of file that there is, the one with the shortest path.
 * @param {string[]} paths
 */
function preferred(paths) {
  const visible = paths.filter((path) => !/(^|\/)\./.test(path)).sort((a, b) => a.length - b.length);
  return PREFERENCES.map((names) => visible.find((path) => names.test(path))).find(Boolean);
}
