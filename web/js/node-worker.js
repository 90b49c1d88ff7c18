// The engine's worker in Node. A file is bytes, or a place on disk.
import { closeSync, openSync, readFileSync, readSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { MessageChannel, parentPort, receiveMessageOnPort } from "node:worker_threads";

import { partFiles } from "./linker.js";
import { server } from "./serve.js";
import { HEAD_BYTES, isLfsPointer, sideFileUrls } from "./side-files.js";
import { storage } from "./storage.js";

partFiles.read = (url) => readFileSync(new URL(url));

storage.readLocal = (/** @type {{ bytes?: Uint8Array, place: string }} */ { bytes, place }, start, end) => {
  if (bytes) return bytes.subarray(start, end);
  const found = new Uint8Array(end - start);
  const file = openSync(place, "r");
  try {
    return found.subarray(0, readSync(file, found, 0, found.length, start));
  } finally {
    closeSync(file);
  }
};

/**
 * A reader cannot wait, and Node has no synchronous request. So the main thread fetches, while this one sleeps.
 * @param {URL | string} url
 * @param {string} [range]
 */
function fetchByMainThread(url, range) {
  const { port1: answers, port2: port } = new MessageChannel();
  const signal = new Int32Array(new SharedArrayBuffer(4));
  parentPort?.postMessage({ wanted: { url: String(url), range, port, signal } }, [port]);
  Atomics.wait(signal, 0, 0);
  const { status, tag, bytes } = receiveMessageOnPort(answers)?.message ?? {};
  answers.close();
  return { status, tag, file: bytes && { size: bytes.length, bytes } };
}

/**
 * A Git LFS pointer is taken only if no later address has the file itself.
 * @param {import("./origins.js").Origin} origin
 * @param {string} path
 */
function fetchSideFile(origin, path) {
  let file;
  for (const url of sideFileUrls(origin, path)) {
    file = fetchByMainThread(url).file ?? file;
    if (file && !isLfsPointer(file.bytes.subarray(0, HEAD_BYTES))) break;
  }
  return file;
}

storage.fetchRange = fetchByMainThread;

// No other worker follows this one, so the pieces stay here.
storage.tellOfPiece = ({ id, fetched }) => parentPort?.postMessage({ downloaded: { id, fetched } });

storage.beside = (origin, path) => {
  if (origin.bases) return fetchSideFile(origin, path);
  const place = join(dirname(origin.place), path);
  const found = statSync(place, { throwIfNoEntry: false });
  return found?.isFile() ? { size: found.size, place } : undefined;
};

// Node cannot send a `File` to another thread.
storage.file = (name, parts) => ({ name, parts });

parentPort?.on("message", server((message, transfer) => parentPort?.postMessage(message, transfer)));
