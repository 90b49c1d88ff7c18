// The worker that owns a model. It takes one request at a time.
import init, { Engine } from "./wasm/engine.js";

/** @type {Promise<Engine> | undefined} */
let engine;
let queue = Promise.resolve();

/** @param {{ id: number, method: string, args: unknown, reports: boolean }} request */
async function serve({ id, method, args, reports }) {
  let reported = 0;
  /** @param {number} progress */
  const report = (progress) => {
    if (reports && Math.abs(progress - reported) >= 0.01) {
      reported = progress;
      postMessage({ id, progress });
    }
  };
  try {
    const result = await (await engine)?.call(method, args, report);
    // A picture's parts are large, and are handed over without a copy.
    const parts = Array.isArray(result) ? result.filter((part) => part instanceof Uint8Array) : [];
    postMessage({ id, result }, { transfer: parts.map((part) => part.buffer) });
  } catch (error) {
    postMessage({ id, error: error instanceof Error ? error.message : String(error) });
  }
}

// The first message is the compiled engine.
addEventListener("message", ({ data }) => {
  if (engine) queue = queue.then(() => serve(data));
  else engine = init({ module_or_path: data }).then(() => new Engine());
});
