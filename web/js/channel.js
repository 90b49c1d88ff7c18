// Requests to an engine in a worker, and their answers.
import { failure } from "./errors.js";
import { likelyParts } from "./likely-parts.js";
import { notePiece } from "./origins.js";
import { MAIN, missingPartMessage } from "./parts.js";

/** @typedef {{ resolve(result: any): void, reject(error: Error): void, onProgress?: (share: number) => void }} Waiter */
/** @typedef {{ postMessage(message: unknown, transfer: any[]): void, terminate(): unknown }} Thread */

/** Unless more threads are asked for, the kernels use no more than these. Further ones seldom have enough to do. */
const USUAL_THREADS = 8;

/** @param {number} cores */
export const usualThreads = (cores) => Math.min(cores, USUAL_THREADS);

export class Channel {
  #worker;
  #parts;
  #startHelper;
  /** @type {Thread[]} */
  #helpers = [];
  /**
   * By the number of its thread, the port on which each helper will hear from the engine.
   * @type {unknown[]}
   */
  #enginePorts = [];
  /** How many threads the CPU kernels may use, in a request that does not say. */
  threads = 1;
  /** Settles when the last request so far has been posted. Each waits for the one before, and so keeps its place. */
  #posted;
  /**
   * The parts of the engine that the worker has.
   * @type {Set<number>}
   */
  #sharedParts = new Set();
  /** @type {Map<number, Waiter>} */
  #waiting = new Map();
  #sent = 0;
  /** Settles once the worker has been sent the engine's main module, or that has failed to come. */
  started;
  /** @type {Error | undefined} */
  #ended;
  /**
   * Who has heard of weights coming for the present request.
   * @type {import("./origins.js").Watcher | undefined}
   */
  #downloadWatcher;

  /**
   * @param {Thread} worker
   * @param {import("./parts.js").PartCache} parts
   * @param {() => Thread} [startHelper] starts a further worker, if the parts are compiled to share their memory
   */
  constructor(worker, parts, startHelper) {
    this.#startHelper = startHelper;
    this.#worker = worker;
    this.#parts = parts;
    this.started = parts.load(MAIN).then(
      () => worker.postMessage({ main: parts.compiled.get(MAIN), parts: parts.list(), isShared: Boolean(startHelper) }, []),
      (error) => this.#end(failure(`the engine did not load (${error.message})`, "unsupported")),
    );
    this.#posted = this.started;
    this.#sharedParts.add(MAIN);
  }

  /**
   * @param {object} message
   * @param {number} message.id
   * @param {number} [message.progress]
   * @param {import("./errors.js").Fields} [message.error]
   * @param {unknown} [message.result]
   * @param {{ part: number, module: WebAssembly.Module }} [message.compiledPart] one that the worker fetched itself
   * @param {string} [message.missingPart] why it could not fetch one
   * @param {{ thread: number, enginePort: unknown }} [message.helper] one that it may come to want
   * @param {number} [message.wantedHelper]
   * @param {Parameters<typeof notePiece>[0]} [message.downloaded]
   */
  receive({ id, progress, error, result, compiledPart, missingPart, helper, wantedHelper, downloaded }) {
    if (downloaded) {
      this.#downloadWatcher = notePiece(downloaded) ?? this.#downloadWatcher;
      return;
    }
    if (helper) {
      this.#enginePorts[helper.thread] = helper.enginePort;
      return;
    }
    if (wantedHelper) return this.#addHelper(this.#enginePorts[wantedHelper]);
    if (compiledPart) {
      this.#parts.compiled.set(compiledPart.part, compiledPart.module);
      this.#sharedParts.add(compiledPart.part);
      return;
    }
    if (missingPart !== undefined) {
      return this.#end(failure(missingPartMessage("engine", missingPart), "unsupported"));
    }
    const waiter = this.#waiting.get(id);
    if (progress !== undefined) return waiter?.onProgress?.(progress);
    this.#waiting.delete(id);
    this.#endDownload();
    if (error !== undefined) waiter?.reject(failure(error));
    else waiter?.resolve(result);
  }

  #endDownload() {
    this.#downloadWatcher?.(1);
    this.#downloadWatcher = undefined;
  }

  /** @param {unknown} enginePort */
  #addHelper(enginePort) {
    if (this.#ended || !this.#startHelper) return;
    const helper = this.#startHelper();
    helper.postMessage({ enginePort }, [enginePort]);
    this.#helpers.push(helper);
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
   * @param {any} [args]
   * @param {Waiter["onProgress"]} [onProgress]
   * @param {ArrayBuffer[]} [transfer] what the worker takes over from `args`
   * @returns {Promise<any>}
   */
  call(method, args, onProgress, transfer = []) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const threads = args?.threads ?? this.threads;
      if (!Number.isInteger(threads) || threads < 1) throw failure("threads must be a whole number, at least 1", "bad_option");
      const request = { id: ++this.#sent, method, args, reports: Boolean(onProgress), threads };
      this.#waiting.set(request.id, { resolve, reject, onProgress });
      // If a part fails to come, the worker tries again, and reports one that it cannot do without.
      const fetching = likelyParts(method, args).then((names) => this.#parts.loadAll(names));
      const isReady = Promise.allSettled([this.#posted, fetching]);
      this.#posted = isReady.then(() => this.#post(request, transfer)).catch(reject);
    });
  }

  /**
   * Posts a request, with the compiled parts that the worker lacks.
   * @param {object} request
   * @param {ArrayBuffer[]} transfer
   */
  #post(request, transfer) {
    const modules = [...this.#parts.compiled].filter(([part]) => !this.#sharedParts.has(part));
    this.#worker.postMessage({ ...request, modules }, transfer);
    for (const [part] of modules) this.#sharedParts.add(part);
  }

  /** Stops whatever the worker and its helpers are doing, and frees their memory. */
  close() {
    this.#end(failure("the model is closed", "bad_option"));
  }

  /** @param {Error} reason */
  #end(reason) {
    this.#ended ??= reason;
    // The UI may be ending the worker, and must not be called back in the midst of that.
    queueMicrotask(() => this.#endDownload());
    for (const thread of [this.#worker, ...this.#helpers.splice(0)]) thread.terminate();
    for (const waiter of this.#waiting.values()) waiter.reject(reason);
    this.#waiting.clear();
  }
}
