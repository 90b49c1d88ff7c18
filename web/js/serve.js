// A worker's end of a channel. It owns a model, and takes one request at a time.
import { fieldsOf } from "./errors.js";
import { keepCompiled, startLinking } from "./linker.js";
import { Engine, initSync } from "./wasm/engine.js";

/**
 * Gives the handler of the worker's messages. The first of those has the engine's main module and lists its parts.
 * @param {(message: object, transfer: ArrayBuffer[]) => void} post
 */
export function server(post) {
  /** @type {Engine | undefined} */
  let engine;
  let queue = Promise.resolve();

  /** @param {{ id: number, method: string, args: unknown, reports: boolean }} request */
  async function serve({ id, method, args, reports }) {
    let reported = 0;
    /** @param {number} progress */
    const report = (progress) => {
      if (reports && Math.abs(progress - reported) >= 0.01) {
        reported = progress;
        post({ id, progress }, []);
      }
    };
    try {
      const result = await engine?.call(method, args, report);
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
    startLinking(initSync({ module: message.main }), message.parts, (news) => post(news, []));
    engine = new Engine();
  };
}
