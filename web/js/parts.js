// The page's side of a wasm program that is cut into parts: which build of each suits this runtime, and their fetching.

/** @typedef {{ name: string, needs: number[], url: URL, relaxedUrl?: URL }} Part */

/** A module whose one function does a relaxed multiply-add. */
const RELAXED = [0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0];
RELAXED.push(10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11);

export const hasRelaxedSimd = () => WebAssembly.validate(new Uint8Array(RELAXED));

/** The number of the module that the others are linked to. */
export const MAIN = 0;

/** Downloads that nobody has asked for wait this long, so that they slow no first job. */
const SETTLING_MS = 3000;

/**
 * Resolves when such downloads may start. If the user has asked the browser to save data, that is never.
 * @returns {Promise<void>}
 */
export function timeForBackgroundDownloads() {
  const savesData = /** @type {any} */ (navigator).connection?.saveData;
  return new Promise((resolve) => {
    if (!savesData) setTimeout(resolve, SETTLING_MS);
  });
}

/** @param {string} url */
export async function fetchPart(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response;
}

/** @param {string} url */
export async function compileFromNetwork(url) {
  const response = await fetchPart(url);
  // Not every host knows the file's type, which compiling as it arrives insists on.
  const headers = { "content-type": "application/wasm" };
  return WebAssembly.compileStreaming(new Response(response.body, { headers }));
}

/**
 * @param {string} program
 * @param {string} cause
 */
export function missingPartMessage(program, cause) {
  const advice = "check the connection, and reload the page if the site has been updated";
  return `a part of the ${program} did not load (${cause}); ${advice}`;
}

/** A program's compiled parts. Each is fetched once, and all workers share its optimised code. */
export class PartCache {
  #parts;
  #compile;
  /** @type {Map<number, Promise<WebAssembly.Module>>} */
  #loading = new Map();
  /** @type {Map<number, WebAssembly.Module>} */
  compiled = new Map();

  /**
   * @param {Part[]} parts
   * @param {(url: string) => Promise<WebAssembly.Module>} compile
   */
  constructor(parts, compile) {
    this.#parts = parts;
    this.#compile = compile;
  }

  /** Where each part is, and the numbers of those that must be linked before it. */
  list() {
    const isRelaxed = hasRelaxedSimd();
    return this.#parts.map(({ needs, url, relaxedUrl }) => ({ needs, url: ((isRelaxed && relaxedUrl) || url).href }));
  }

  /**
   * Loads the parts of these names, and those that they need. A name that no part has is passed over.
   * @param {string[]} names
   */
  async loadAll(names) {
    const wanted = this.#parts.flatMap(({ name, needs }, part) => (names.includes(name) ? [...needs, part] : []));
    await Promise.all(wanted.map((part) => this.load(part)));
  }

  /**
   * After a failure, the next call tries again.
   * @param {number} part
   */
  async load(part) {
    if (this.compiled.has(part)) return;
    const loading = this.#loading.get(part) ?? this.#compile(this.list()[part].url);
    this.#loading.set(part, loading);
    try {
      this.compiled.set(part, await loading);
    } finally {
      this.#loading.delete(part);
    }
  }
}
