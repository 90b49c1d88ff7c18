// Strings as they cross to and from the engine: their count, where each starts and where the last ends, and their UTF-8.

const WORD_BYTES = 4;

/** @param {string[]} strings */
export function packStrings(strings) {
  const encoder = new TextEncoder();
  const encoded = strings.map((string) => encoder.encode(string));
  const header = Uint32Array.from({ length: strings.length + 2 });
  header.set([strings.length, header.byteLength]);
  encoded.forEach((string, index) => (header[index + 2] = header[index + 1] + string.length));
  const bytes = new Uint8Array(header[strings.length + 1]);
  bytes.set(new Uint8Array(header.buffer));
  encoded.forEach((string, index) => bytes.set(string, header[index + 1]));
  return bytes;
}

/** @param {Uint8Array} bytes */
export function unpackStrings(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const word = (/** @type {number} */ place) => view.getUint32(place * WORD_BYTES, true);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return Array.from({ length: word(0) }, (_, index) => decoder.decode(bytes.subarray(word(index + 1), word(index + 2))));
}
