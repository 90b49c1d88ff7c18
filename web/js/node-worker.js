// The engine's worker in Node. A file is bytes, or a place on disk.
import { closeSync, openSync, readSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { parentPort } from "node:worker_threads";

import { server } from "./serve.js";
import { storage } from "./storage.js";

storage.read = (/** @type {{ bytes?: Uint8Array, place: string }} */ { bytes, place }, start, end) => {
  if (bytes) return bytes.subarray(start, end);
  const [found, file] = [new Uint8Array(end - start), openSync(place, "r")];
  try {
    return found.subarray(0, readSync(file, found, 0, found.length, start));
  } finally {
    closeSync(file);
  }
};

storage.beside = (model, path) => {
  const place = join(dirname(model), path);
  const found = statSync(place, { throwIfNoEntry: false });
  return found?.isFile() ? { size: found.size, place } : undefined;
};

// Node cannot send a `File` to another thread.
storage.file = (name, parts) => ({ name, parts });

parentPort?.on("message", server((message, transfer) => parentPort?.postMessage(message, transfer)));
