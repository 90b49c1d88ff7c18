// The API in Node, on the CPU.
import { readFile, readdir, stat } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";

import { Channel, usualThreads } from "./channel.js";
import { failure } from "./errors.js";
import { download } from "./links.js";
import { Model } from "./model.js";
import { PartCache } from "./parts.js";
import { withSharedMemory } from "./shared-memory.js";
import { ENGINE_PARTS } from "./wasm/engine-parts.js";

const parts = new PartCache(ENGINE_PARTS, async (url) => WebAssembly.compile(withSharedMemory(await readFile(new URL(url)))));

const startWorker = () => new Worker(new URL("./node-worker.js", import.meta.url), { execArgv: [] });

/**
 * @param {string} url
 * @param {string} [range]
 */
async function answerTo(url, range) {
  const response = await fetch(url, { headers: range ? { Range: range } : {} });
  const bytes = response.ok ? new Uint8Array(await response.arrayBuffer()) : await response.body?.cancel();
  return { status: response.status, tag: response.headers.get("ETag"), bytes };
}

/**
 * Fetches a side file or a range for the worker, and wakes it.
 * @param {object} wanted
 * @param {string} wanted.url
 * @param {string} [wanted.range]
 * @param {import("node:worker_threads").MessagePort} wanted.port
 * @param {Int32Array} wanted.signal
 */
async function supply({ url, range, port, signal }) {
  const answer = await answerTo(url, range).catch(() => ({ status: 0, bytes: undefined }));
  port.postMessage(answer, answer.bytes ? [answer.bytes.buffer] : []);
  Atomics.store(signal, 0, 1);
  Atomics.notify(signal, 0);
}

class NodeChannel extends Channel {
  #worker;
  #pending = 0;

  constructor() {
    const worker = startWorker();
    super(worker, parts, () => this.#spawnHelper());
    this.threads = usualThreads(availableParallelism());
    this.#worker = worker.on("message", (message) => (message.wanted ? supply(message.wanted) : this.receive(message)));
    worker.on("error", (/** @type {Error} */ error) => this.fail(error.message));
  }

  #spawnHelper() {
    const helper = startWorker().on("message", (message) => this.receive(message));
    helper.on("error", (/** @type {Error} */ error) => this.fail(error.message));
    helper.unref();
    return helper;
  }

  /**
   * An idle model does not keep the process alive.
   * @param {string} method
   * @param {any} [args]
   * @param {(share: number) => void} [onProgress]
   */
  async call(method, args, onProgress) {
    if (args?.backend === "gpu") throw failure("in Node, a model runs on the CPU", "unsupported");
    this.#pending++;
    this.#worker.ref();
    try {
      return await super.call(method, { ...args, backend: "cpu" }, onProgress);
    } finally {
      if (--this.#pending === 0) this.#worker.unref();
    }
  }
}

/**
 * @param {string} place
 * @returns {Promise<object[]>}
 */
async function onDisk(place) {
  const found = await stat(place);
  if (!found.isDirectory()) return [{ path: place, origin: { place }, file: { size: found.size, place } }];
  return (await Promise.all((await readdir(place)).sort().map((name) => onDisk(join(place, name))))).flat();
}

/** @param {Blob} blob */
async function inMemory(blob) {
  return { size: blob.size, bytes: new Uint8Array(await blob.arrayBuffer()) };
}

/**
 * Node's worker cannot read a blob at once.
 * @param {import("./gather.js").Entry["file"]} file
 */
async function forWorker(file) {
  if (!("pieces" in file)) return inMemory(file);
  for (const piece of file.pieces) piece.file = await inMemory(/** @type {Blob} */ (piece.file));
  return file;
}

/**
 * @param {any} source
 * @returns {Promise<object[]>}
 */
async function gather(source) {
  if (typeof source === "string" && !/^(https?|hf|file):/.test(source)) return onDisk(source);
  if (typeof source === "string" || source instanceof URL) {
    const url = new URL(source);
    if (url.protocol === "file:") return onDisk(fileURLToPath(url));
    const entries = await download(url);
    return Promise.all(entries.map(async (entry) => ({ ...entry, file: await forWorker(entry.file) })));
  }
  if (source instanceof Uint8Array) return [{ path: "model", file: { size: source.length, bytes: source } }];
  if (!(source instanceof Blob)) return (await Promise.all(Array.from(source, gather))).flat();
  return [{ path: source instanceof File ? source.name : "model", file: await inMemory(source) }];
}

/**
 * Opens a model in a thread of its own.
 * @param {import("./gather.js").Source | Uint8Array} source a file's or a folder's path, a URL, or files
 * @param {import("./types.js").OpenOptions & import("./types.js").Threads & import("./types.js").Downloading} [options]
 */
export function open(source, options = {}) {
  return Model.open(new NodeChannel(), gather, source, options);
}
