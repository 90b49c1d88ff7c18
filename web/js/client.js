// The page's end of a worker.

/** @typedef {{ resolve(result: any): void, reject(error: Error): void, onProgress?: (share: number) => void }} Waiter */

/** A module whose one function does a relaxed multiply-add. */
const RELAXED = [0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0];
RELAXED.push(10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11);

/** @type {Promise<WebAssembly.Module> | undefined} */
let compiled;

/** The engine is compiled while the first worker starts, and later ones share its optimised code. */
async function compile() {
  const file = WebAssembly.validate(new Uint8Array(RELAXED)) ? "engine_relaxed.wasm" : "engine_bg.wasm";
  const response = await fetch(new URL(`wasm/${file}`, import.meta.url));
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  // Not every host knows the file's type, which compiling as it arrives insists on.
  return WebAssembly.compileStreaming(new Response(response.body, { headers: { "content-type": "application/wasm" } }));
}

export class Client {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  /** @type {Map<number, Waiter>} */
  #waiting = new Map();
  #sent = 0;
  /** @type {Error | undefined} */
  #ended;
  #started = (compiled ??= compile()).then(
    (module) => this.#worker.postMessage(module),
    (error) => {
      compiled = undefined;
      this.#end(new Error(`the engine did not load (${error.message})`));
    },
  );

  constructor() {
    this.#worker.addEventListener("message", ({ data }) => {
      const waiter = this.#waiting.get(data.id);
      if ("progress" in data) return waiter?.onProgress?.(data.progress);
      this.#waiting.delete(data.id);
      if ("error" in data) waiter?.reject(new Error(data.error));
      else waiter?.resolve(data.result);
    });
    // After a trap the engine's memory cannot be trusted.
    this.#worker.addEventListener("error", (event) => {
      event.preventDefault();
      this.#end(new Error(`the engine stopped, perhaps for lack of memory (${event.message ?? "it did not load"})`));
    });
  }

  /**
   * @param {string} method
   * @param {unknown} [args]
   * @param {(share: number) => void} [onProgress]
   * @returns {Promise<any>}
   */
  call(method, args, onProgress) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const request = { id: ++this.#sent, method, args, reports: Boolean(onProgress) };
      this.#waiting.set(request.id, { resolve, reject, onProgress });
      this.#started.then(() => this.#worker.postMessage(request)).catch(reject);
    });
  }

  /** Stops whatever the worker is doing, and frees its memory. */
  close() {
    this.#end(new Error("the model is closed"));
  }

  /** @param {Error} reason */
  #end(reason) {
    this.#ended ??= reason;
    this.#worker.terminate();
    for (const waiter of this.#waiting.values()) waiter.reject(reason);
    this.#waiting.clear();
  }
}
