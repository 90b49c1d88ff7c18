// A model that a script has opened.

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

/** @typedef {import("./gather.js").Source} Source */
/** @typedef {(number | string | null)[]} Shape */
/** @typedef {keyof typeof ARRAYS} DType */
/** @typedef {{ data: InstanceType<(typeof ARRAYS)[DType]>, shape: number[], dtype: DType }} Tensor */
/** @typedef {{ data: ArrayLike<number | bigint | boolean>, shape: number[] }} Input */
/** @typedef {{ onProgress?: (share: number) => void }} Progress */
/** @typedef {Progress & { backend?: "gpu" | "cpu" }} RunOptions */
/** @typedef {{ float16?: boolean }} Precision */
/**
 * @typedef {object} ConvertOptions
 * @property {"tflite" | "onnx" | "graphdef" | "stablehlo" | "mlir"} to
 * @property {number} [opset]
 * @property {"stablehlo" | "tf" | "tfl" | "prim"} [dialect]
 * @property {"nchw" | "nhwc"} [layout]
 * @property {boolean} [fuseLstm]
 * @property {boolean} [externalData]
 * @property {"float16" | "dynamic" | "int8" | "int16x8"} [quantize]
 * @property {object} [recipe] settings, or a saved recipe
 * @property {Source} [calibration]
 * @property {"gpu" | "cpu"} [backend] where the samples run
 */
/**
 * @typedef {object} OpenOptions
 * @property {Record<string, Shape>} [shapes]
 * @property {string} [signature]
 * @property {string[]} [inputs]
 * @property {string[]} [outputs]
 * @property {Record<string, string>} [renames]
 * @property {string[]} [decompositions]
 * @property {Record<string, "gpu" | "cpu">} [pins]
 */

/**
 * @typedef {object} Value
 * @property {string} name
 * @property {string | null} dtype
 * @property {Shape | null} shape
 */
/**
 * @typedef {object} Report
 * @property {string} format
 * @property {Value[]} inputs
 * @property {Value[]} outputs
 * @property {Value[]} values
 * @property {Value[]} state
 * @property {Record<string, number>} ops
 * @property {Record<string, number>} inner_ops
 * @property {{ severity: "error" | "warning", node: string, message: string }[]} diagnostics
 * @property {string[]} demands
 * @property {string[]} signatures
 * @property {Record<string, string>} metadata
 */
/** @typedef {import("./channel.js").Channel} Channel */
/** @typedef {(source: any) => unknown} Gather */

export class Model {
  #client;
  #gather;
  #inputs;

  /**
   * @param {Channel} client
   * @param {Gather} gather
   * @param {{ name: string, dtype: DType }[]} inputs
   */
  constructor(client, gather, inputs) {
    this.#client = client;
    this.#gather = gather;
    this.#inputs = inputs;
  }

  /**
   * @param {Channel} client
   * @param {Gather} gather
   * @param {unknown} source
   * @param {OpenOptions} options
   */
  static async open(client, gather, source, options) {
    try {
      return new Model(client, gather, await client.call("open", { files: await gather(source), options }));
    } catch (error) {
      client.close();
      throw error;
    }
  }

  /**
   * The report that `tensorlathe inspect --json` prints.
   * @returns {Promise<Report>}
   */
  inspect() {
    return this.#client.call("inspect");
  }

  /**
   * @param {Progress & ConvertOptions} options
   * @returns {Promise<{
   *   files: File[], changes: { pass: string, ops: Record<string, number> }[], report?: object, recipe?: object
   * }>}
   */
  async convert({ to, opset, dialect, layout, fuseLstm, externalData, quantize, recipe, calibration, backend, onProgress }) {
    const target = { to, opset, dialect, layout, fuseLstm, externalData };
    if (quantize || recipe) {
      const settings = JSON.stringify({ version: 1, ...recipe, ...(quantize && { mode: quantize }) });
      const request = { target, recipe: settings, data: calibration && (await this.#gather(calibration)), backend };
      const quantized = this.#client.call("quantize", request, onProgress);
      const [[file, report, saved], changes] = await Promise.all([quantized, this.#client.call("changes")]);
      return { files: [file], changes, report, recipe: JSON.parse(saved) };
    }
    const converted = this.#client.call("convert", target, onProgress);
    const [files, changes] = await Promise.all([converted, this.#client.call("changes")]);
    return { files, changes };
  }

  /**
   * Runs this model and another on the same seeded inputs, and compares their outputs.
   * @param {Source} other
   * @param {RunOptions} [options]
   */
  async verify(other, { backend, onProgress } = {}) {
    return this.#client.call("verify", { files: await this.#gather(other), backend }, onProgress);
  }

  /**
   * @param {Record<string, Input>} inputs
   * @param {RunOptions & Precision} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async run(inputs, { backend, float16, onProgress } = {}) {
    const given = Object.entries(inputs).map(([name, { data, shape }]) => {
      const dtype = this.#inputs.find((input) => input.name === name)?.dtype ?? "float32";
      return { name, dtype, shape: Array.from(shape), bytes: bytesOf(name, data, dtype) };
    });
    const copies = given.map(({ bytes }) => bytes.buffer);
    /** @type {{ name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer> }[]} */
    const outputs = await this.#client.call("run", { inputs: given, backend, float16 }, onProgress, copies);
    return Object.fromEntries(
      outputs.map(({ name, dtype, shape, bytes }) => [name, { data: new ARRAYS[dtype](bytes.buffer), shape, dtype }]),
    );
  }

  /**
   * The figures that `tensorlathe bench --json` prints.
   * @param {{ backend?: "gpu" | "cpu" } & Precision} [options]
   */
  profile({ backend, float16 } = {}) {
    return this.#client.call("profile", { backend, float16 });
  }

  /** Ends the worker. Calls that are under way fail. */
  close() {
    this.#client.close();
  }
}

/**
 * A copy of the bytes. A typed array must be the input's own kind. A plain array is converted to it.
 * @param {string} name
 * @param {Input["data"]} data
 * @param {DType} dtype
 */
function bytesOf(name, data, dtype) {
  /** @type {any} */
  const Kind = ARRAYS[dtype];
  const isPlain = Array.isArray(data) && Kind && !dtype.endsWith("float16");
  const array = isPlain ? Kind.from(data, dtype.endsWith("int64") ? BigInt : Number) : data;
  if (!Kind || !(array instanceof Kind)) throw new TypeError(`the input "${name}" is ${dtype}, and needs a ${Kind?.name}`);
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength).slice();
}
