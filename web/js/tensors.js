// Tensors as a script has them, to and from the bytes that the engine takes.
import { failure } from "./errors.js";
import { packStrings, unpackStrings } from "./strings.js";

/** @import { Warnings } from "./types.js" */

/** The typed array that holds each type of element. A 16-bit float is held as its bits. */
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
};

/** @typedef {(number | string | null)[]} Shape */
/** @typedef {keyof typeof ARRAYS | "string"} DType */
/** @typedef {{ data: InstanceType<(typeof ARRAYS)[keyof typeof ARRAYS]> | string[], shape: number[], dtype: DType }} Tensor */
/** @typedef {{ data: ArrayLike<number | bigint | boolean | string>, shape: number[] }} Input */
/** @typedef {{ name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer> }} NamedTensor */
/** @typedef {{ tensors: NamedTensor[], warnings: string[] }} Tensors */

/**
 * The tensors of one of the engine's answers, whose warnings are passed on.
 * @param {Tensors} answer
 * @param {Warnings["onWarning"]} onWarning
 */
export function byName({ tensors, warnings }, onWarning) {
  for (const warning of warnings) onWarning?.(warning);
  return Object.fromEntries(
    tensors.map(({ name, dtype, shape, bytes }) => {
      const data = dtype === "string" ? unpackStrings(bytes) : new ARRAYS[dtype](bytes.buffer);
      return [name, { data, shape, dtype }];
    }),
  );
}

/**
 * A copy of the bytes. A typed array must be the input's own kind. A plain array is converted to it.
 * @param {string} name
 * @param {Input["data"]} data
 * @param {DType} dtype
 */
export function bytesOf(name, data, dtype) {
  if (dtype === "string") {
    if (Array.isArray(data) && data.every((element) => typeof element === "string")) return packStrings(data);
    throw failure(new TypeError(`the input "${name}" is string, and needs an array of strings`), "bad_option");
  }
  /** @type {any} */
  const TypedArray = ARRAYS[dtype];
  // A 16-bit float is held as its bits, which a plain number does not convert to.
  const isConvertible = Array.isArray(data) && TypedArray && !dtype.endsWith("float16");
  const array = isConvertible ? TypedArray.from(data, dtype.endsWith("int64") ? BigInt : Number) : data;
  if (!TypedArray || !(array instanceof TypedArray)) {
    throw failure(new TypeError(`the input "${name}" is ${dtype}, and needs a ${TypedArray?.name}`), "bad_option");
  }
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength).slice();
}
