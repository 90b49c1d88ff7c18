// Makes the engine's memory. No module of the engine does that, since each thread has an instance of its own.

/** 4 GiB, in pages. */
const MOST_MEMORY_PAGES = 65536;

/**
 * The addresses for all of a shared memory are set aside at once, and a phone may not have 4 GiB of them.
 * @param {number} initial
 * @param {boolean} shared
 */
function largestMemory(initial, shared) {
  for (let maximum = MOST_MEMORY_PAGES; ; maximum /= 2) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared });
    } catch (error) {
      if (maximum / 2 < initial) throw error;
    }
  }
}

/**
 * A memory with the main module's data in it. `xtask/src/split/threads.rs` says how that is stored.
 * @param {WebAssembly.Module} main
 * @param {boolean} isShared
 */
export function filledMemory(main, isShared) {
  const [image] = WebAssembly.Module.customSections(main, "memory");
  const words = new DataView(image);
  const memory = largestMemory(words.getUint32(0, true), isShared);
  for (let at = 4; at < image.byteLength; ) {
    const segment = new Uint8Array(image, at + 8, words.getUint32(at + 4, true));
    new Uint8Array(memory.buffer).set(segment, words.getUint32(at, true));
    at += 8 + segment.length;
  }
  return memory;
}
