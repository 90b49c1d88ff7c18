// A worker's end of a channel. It owns a model and takes one request at a time, or else helps a worker that does.
import { fieldsOf } from "./errors.js";
import { keepCompiled, partFiles, startLinking } from "./linker.js";
import { filledMemory } from "./memory.js";
import { help, startPool, tasksByThread, useThreads } from "./pool.js";
import { downloads } from "./ranges.js";
import { withSharedMemory } from "./shared-memory.js";
import { Engine, startEngine } from "./wasm/engine.js";

/** Makes the parts that this thread fetches for itself fit a shared memory. */
function fitPartsToSharedMemory() {
  const { read } = partFiles;
  partFiles.read = (url) => withSharedMemory(read(url));
}

/**
 * Throws why a download failed, if that is what the engine's error comes from.
 * @param {unknown} error
 */
function blameDownload(error) {
  const cause = downloads.failure ?? error;
  downloads.failure = undefined;
  throw cause;
}

/**
 * Gives the handler of the worker's messages. The first of those has the engine's main module and lists its parts,
 * or else makes the worker a helper of another's engine.
 * @param {(message: object, transfer: any[]) => void} post
 */
export function server(post) {
  /** @type {Engine | undefined} */
  let engine;
  let queue = Promise.resolve();

  /** @param {{ id: number, method: string, args: unknown, reports: boolean, threads: number }} request */
  async function serve({ id, method, args, reports, threads }) {
    let reported = 0;
    /** @param {number} progress */
    const report = (progress) => {
      if (reports && Math.abs(progress - reported) >= 0.01) {
        reported = progress;
        post({ id, progress }, []);
      }
    };
    try {
      useThreads(threads);
      const result = await engine?.call(method, args, report).catch(blameDownload);
      // The engine has done without a file that did not come, so nothing that it says from now on can be trusted.
      if (downloads.failure) throw downloads.failure;
      if (method === "profile") result.tasks_by_thread = tasksByThread();
      // A picture's parts and a run's outputs are large, and are handed over without a copy.
      const list = result?.tensors ?? result;
      const all = Array.isArray(list) ? list.map((part) => part?.bytes ?? part) : [];
      const parts = all.filter((part) => part instanceof Uint8Array);
      post({ id, result }, parts.map((part) => /** @type {ArrayBuffer} */ (part.buffer)));
    } catch (error) {
      post({ id, error: fieldsOf(error) }, []);
    }
  }

  return (/** @type {any} */ message) => {
    if (engine) {
      keepCompiled(message.modules);
      queue = queue.then(() => serve(message));
      return;
    }
    const { enginePort, main, parts, isShared } = message;
    if (enginePort || isShared) fitPartsToSharedMemory();
    // The page takes each compiled part that it hears of to be one that the engine has.
    if (enginePort) return help(enginePort, (news) => "missingPart" in news && post(news, []));
    const engineExports = startEngine(main, filledMemory(main, isShared));
    startLinking(engineExports, parts, (news) => post(news, []));
    if (isShared) startPool(main, engineExports, post);
    engine = new Engine();
  };
}
