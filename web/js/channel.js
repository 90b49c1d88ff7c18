// Requests to an engine in a worker, and their answers.
import { failure } from "./errors.js";

/** @typedef {{ resolve(result: any): void, reject(error: Error): void, onProgress?: (share: number) => void }} Waiter */

/** A module whose one function does a relaxed multiply-add. */
const RELAXED = [0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0];
RELAXED.push(10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11);

/** The build of the engine that suits this runtime. */
export function engineUrl() {
  return WebAssembly.validate(new Uint8Array(RELAXED))
    ? new URL("./wasm/engine_relaxed.wasm", import.meta.url)
    : new URL("./wasm/engine_bg.wasm", import.meta.url);
}

export class Channel {
  #worker;
  #started;
  /** @type {Map<number, Waiter>} */
  #waiting = new Map();
  #sent = 0;
  /** @type {Error | undefined} */
  #ended;

  /**
   * @param {{ postMessage(message: unknown, transfer: ArrayBuffer[]): void, terminate(): unknown }} worker
   * @param {Promise<WebAssembly.Module>} engine
   */
  constructor(worker, engine) {
    this.#worker = worker;
    this.#started = engine.then(
      (module) => worker.postMessage(module, []),
      (error) => this.#end(failure(`the engine did not load (${error.message})`, "unsupported")),
    );
  }

  /** @param {{ id: number, progress?: number, error?: import("./errors.js").Fields, result?: unknown }} message */
  receive({ id, progress, error, result }) {
    const waiter = this.#waiting.get(id);
    if (progress !== undefined) return waiter?.onProgress?.(progress);
    this.#waiting.delete(id);
    if (error !== undefined) waiter?.reject(failure(error));
    else waiter?.resolve(result);
  }

  /**
   * After a trap the engine's memory cannot be trusted.
   * @param {string} [cause]
   */
  fail(cause = "it did not load") {
    this.#end(failure(`the engine stopped, perhaps for lack of memory (${cause})`, "limit"));
  }

  /**
   * @param {string} method
   * @param {unknown} [args]
   * @param {(share: number) => void} [onProgress]
   * @param {ArrayBuffer[]} [transfer] what the worker takes over from `args`
   * @returns {Promise<any>}
   */
  call(method, args, onProgress, transfer = []) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const request = { id: ++this.#sent, method, args, reports: Boolean(onProgress) };
      this.#waiting.set(request.id, { resolve, reject, onProgress });
      this.#started.then(() => this.#worker.postMessage(request, transfer)).catch(reject);
    });
  }

  /** Stops whatever the worker is doing, and frees its memory. */
  close() {
    this.#end(failure("the model is closed", "bad_option"));
  }

  /** @param {Error} reason */
  #end(reason) {
    this.#ended ??= reason;
    this.#worker.terminate();
    for (const waiter of this.#waiting.values()) waiter.reject(reason);
    this.#waiting.clear();
  }
}
