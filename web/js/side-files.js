// Where the side files of a model that came by a link are sought.

const LFS_POINTER = "version https://git-lfs";
/** So many of a file's first bytes tell whether it is a Git LFS pointer. */
export const HEAD_BYTES = LFS_POINTER.length;

/** @param {AllowSharedBufferSource} head */
export function isLfsPointer(head) {
  return new TextDecoder().decode(head) === LFS_POINTER;
}

/**
 * The addresses at which to seek a side file, in order.
 * @param {import("./origins.js").Origin} origin
 * @param {string} path from the model's folder, which the reader has checked that it stays within
 */
export function sideFileUrls({ bases }, path) {
  const webBases = bases.filter((base) => /^https?:/.test(base));
  // On the hub, an exported language model lies in a folder of this name, and its tokenizer in the one around that.
  const isShared = /^(tokenizer|special_tokens_map|chat_template|generation_config|config)[\w.]*$/.test(path);
  const outerBases = isShared ? webBases.map((base) => base.replace(/\/onnx(\/[^/]*)$/, "$1")) : [];
  return [...new Set([...webBases, ...outerBases])].map((base) => urlBeside(base, path));
}

/**
 * It keeps the query of `base`, which may hold what gives access.
 * @param {string | URL} base
 * @param {string} path
 */
export function urlBeside(base, path) {
  return new URL(path.split("/").map(encodeURIComponent).join("/") + new URL(base).search, base);
}
