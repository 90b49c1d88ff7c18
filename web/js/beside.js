// Fetches a model's side files, in the worker.

/**
 * A reader learns of a side file while it reads, and cannot wait, so the request is synchronous.
 * @param {string} url the model's
 * @param {string} path from the model's folder, which the reader has checked that it stays within
 * @returns {Blob | undefined}
 */
export function fetchBeside(url, path) {
  const request = new XMLHttpRequest();
  try {
    request.open("GET", new URL(path.split("/").map(encodeURIComponent).join("/"), url), false);
    request.responseType = "blob";
    request.send();
  } catch {
    return undefined;
  }
  return request.status === 200 ? request.response : undefined;
}
