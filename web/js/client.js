// The page's end of a worker.
import { Channel, usualThreads } from "./channel.js";
import { keepSideFile } from "./origins.js";
import { PartCache, compileFromNetwork, fetchPart } from "./parts.js";
import { withSharedMemory } from "./shared-memory.js";
import { ENGINE_PARTS } from "./wasm/engine-parts.js";

/** @type {string | undefined} */
let relay;

/** Only such a page may share memory among workers. */
export const isIsolated = () => Boolean(globalThis.crossOriginIsolated);

/** The most threads that are worth offering to a user. */
export const mostThreads = () => (isIsolated() ? navigator.hardwareConcurrency || 1 : 1);

export const defaultThreads = () => usualThreads(mostThreads());

/** @param {string} url */
async function compileForThreads(url) {
  return WebAssembly.compile(withSharedMemory(await (await fetchPart(url)).arrayBuffer()));
}

/** The main module is compiled while the first worker starts. */
const engineParts = new PartCache(ENGINE_PARTS, isIsolated() ? compileForThreads : compileFromNetwork);

/** A worker must come from the page's origin. If this script does not, one that does imports the real one. */
function spawn() {
  const here = import.meta.url;
  // Bundlers know a worker by this spelling.
  if (new URL(here).origin === location.origin) return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  relay ??= URL.createObjectURL(new Blob([`import ${JSON.stringify(new URL("worker.js", here))};`], { type: "text/javascript" }));
  return new Worker(relay, { type: "module" });
}

/**
 * Starts to fetch parts of the engine that will probably be needed. Nothing waits for them, or hears of a failure.
 * @param {string[]} names
 */
export function fetchInBackground(names) {
  engineParts.loadAll(names).catch(() => {});
}

export class Client extends Channel {
  constructor() {
    const worker = spawn();
    super(worker, engineParts, isIsolated() ? () => this.#spawnHelper() : undefined);
    this.threads = defaultThreads();
    worker.addEventListener("message", ({ data }) => (data.sideFile ? keepSideFile(data.sideFile) : this.receive(data)));
    worker.addEventListener("error", (event) => {
      event.preventDefault();
      this.fail(event.message);
    });
  }

  #spawnHelper() {
    const helper = spawn();
    helper.addEventListener("message", ({ data }) => this.receive(data));
    helper.addEventListener("error", (event) => {
      event.preventDefault();
      // An event without a message means that the helper did not load. The engine then does without it.
      if (event.message) this.fail(event.message);
    });
    return helper;
  }
}
