// The page's end of a worker.

/** @typedef {{ resolve(result: any): void, reject(error: Error): void, onProgress?: (share: number) => void }} Waiter */

export class Client {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  /** @type {Map<number, Waiter>} */
  #waiting = new Map();
  #sent = 0;
  /** @type {Error | undefined} */
  #ended;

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
      this.#worker.postMessage({ id: ++this.#sent, method, args });
      this.#waiting.set(this.#sent, { resolve, reject, onProgress });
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
