// The worker that owns a model. It takes one request at a time.
import init, { Engine } from "./wasm/engine.js";

const engine = init().then(() => new Engine());
let queue = Promise.resolve();

/** @param {{ id: number, method: string, args: unknown }} request */
async function serve({ id, method, args }) {
  let reported = 0;
  /** @param {number} progress */
  const report = (progress) => {
    if (Math.abs(progress - reported) >= 0.01) {
      reported = progress;
      postMessage({ id, progress });
    }
  };
  try {
    const result = await (await engine).call(method, args, report);
    // A picture's parts are large, and are handed over without a copy.
    const parts = Array.isArray(result) ? result.filter((part) => part instanceof Uint8Array) : [];
    postMessage({ id, result }, { transfer: parts.map((part) => part.buffer) });
  } catch (error) {
    postMessage({ id, error: error instanceof Error ? error.message : String(error) });
  }
}

addEventListener("message", (event) => {
  queue = queue.then(() => serve(event.data));
});
