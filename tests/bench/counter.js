// Counts what this page or worker asks of WebGPU, whichever runtime asks.
const fresh = () => ({ dispatches: 0, bytes: 0, earlyReads: 0 });
let counts = fresh();
let reads = 0;

function watch(kind, method, note) {
  const original = kind?.prototype[method];
  if (!original) return;
  kind.prototype[method] = function (...rest) {
    note.apply(this, rest);
    return original.apply(this, rest);
  };
}

for (const method of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
  watch(globalThis.GPUComputePassEncoder, method, () => {
    counts.dispatches += 1;
    counts.earlyReads += reads;
    reads = 0;
  });
}
watch(globalThis.GPUQueue, "writeBuffer", (buffer, offset, data, start = 0, size) => {
  const width = data.BYTES_PER_ELEMENT ?? 1;
  counts.bytes += size === undefined ? data.byteLength - start * width : size * width;
});
watch(globalThis.GPUBuffer, "getMappedRange", function (offset = 0, size = this.size - offset) {
  counts.bytes += size;
});
watch(globalThis.GPUBuffer, "mapAsync", (mode) => (reads += Number(mode === GPUMapMode.READ)));

/** The counts since the last call. An early read is one that a dispatch follows. */
export function taken() {
  const all = counts;
  counts = fresh();
  reads = 0;
  return all;
}
