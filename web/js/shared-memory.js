// One build of the engine serves with threads and without. Only one bit differs, in each module's import of the memory.

/** The import's name. Its kind follows, and then the flags of its limits. */
const IMPORT_NAME = [...new TextEncoder().encode("memory0")];
const IS_SHARED = 2;

/**
 * Makes one of the engine's modules import a shared memory.
 * @param {ArrayBuffer | Uint8Array} file
 */
export function withSharedMemory(file) {
  const bytes = new Uint8Array(file);
  const start = bytes.findIndex((_, at) => IMPORT_NAME.every((byte, offset) => bytes[at + offset] === byte));
  bytes[start + IMPORT_NAME.length + 1] |= IS_SHARED;
  return bytes;
}
