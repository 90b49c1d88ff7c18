// A model that a script has opened.
import { failure } from "./errors.js";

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
/** @typedef {{ name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer> }} NamedTensor */
/** @typedef {{ onProgress?: (share: number) => void }} Progress */
/** @typedef {Progress & { backend?: "gpu" | "cpu" }} RunOptions */
/** @typedef {{ float16?: boolean }} Precision */
/** @typedef {{ onWarning?: (message: string) => void }} Warnings */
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
 * @property {number} [sampleRate] the rate that calibration sound is resampled to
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
 * @property {Value[]} [optional_inputs] Those that have a default, and that `run` may also be given.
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
/**
 * @typedef {object} Check
 * @property {boolean} passed
 * @property {"agree" | "differ" | "inconclusive"} verdict
 * @property {number | null} [coverage]
 * @property {number} input_sets
 * @property {number} inner_tensors
 * @property {string | null} [gpu]
 * @property {object} placement
 * @property {object[]} runs
 * @property {(string | null)[]} first_nodes
 * @property {string[]} notes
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
    this.#gather = (/** @type {unknown} */ source) => gathered(gather, source);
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
      return new Model(client, gather, await client.call("open", { files: await gathered(gather, source), options }));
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
   *   files: File[], changes: { pass: string, ops: Record<string, number> }[], warnings: string[],
   *   report?: object, recipe?: object
   * }>} `warnings` says what the conversion dropped, inflated or assumed.
   */
  async convert({ quantize, recipe, calibration, sampleRate, backend, onProgress, ...options }) {
    const { to, opset, dialect, layout, fuseLstm, externalData } = options;
    const target = { to, opset, dialect, layout, fuseLstm, externalData };
    if (quantize || recipe) {
      const given = { ...(quantize && { mode: quantize }), ...(sampleRate !== undefined && { sample_rate: sampleRate }) };
      const settings = JSON.stringify({ version: 1, ...recipe, ...given });
      const request = { target, recipe: settings, data: calibration && (await this.#gather(calibration)), backend };
      const quantized = this.#client.call("quantize", request, onProgress);
      const [[file, report, saved], notes] = await Promise.all([quantized, this.#conversionNotes()]);
      return { files: [file], ...notes, report, recipe: JSON.parse(saved) };
    }
    const converted = this.#client.call("convert", target, onProgress);
    const [files, notes] = await Promise.all([converted, this.#conversionNotes()]);
    return { files, ...notes };
  }

  /** Asked for straight after a conversion is, so that no other conversion comes between. */
  async #conversionNotes() {
    const asked = [this.#client.call("changes"), this.#client.call("conversion_warnings")];
    const [changes, warnings] = await Promise.all(asked);
    return { changes, warnings };
  }

  /**
   * Runs this model and another on the same seeded inputs, and compares their outputs, layers and weights.
   * @param {Source} other
   * @param {RunOptions} [options]
   * @returns {Promise<Check>}
   */
  async verify(other, { backend, onProgress } = {}) {
    return this.#client.call("verify", { files: await this.#gather(other), backend }, onProgress);
  }

  /**
   * Runs the model. `onWarning` hears of any work that falls back to the CPU, and why.
   * @param {Record<string, Input>} inputs
   * @param {RunOptions & Precision & Warnings} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async run(inputs, { backend, float16, onProgress, onWarning } = {}) {
    const given = Object.entries(inputs).map(([name, { data, shape }]) => {
      const dtype = this.#inputs.find((input) => input.name === name)?.dtype ?? "float32";
      return { name, dtype, shape: Array.from(shape), bytes: bytesOf(name, data, dtype) };
    });
    const copies = given.map(({ bytes }) => bytes.buffer);
    return byName(await this.#client.call("run", { inputs: given, backend, float16 }, onProgress, copies), onWarning);
  }

  /**
   * Makes the inputs of a run from pictures, sound, tables or arrays, as `--input` does.
   * @param {Source} source
   * @param {{ sampleRate?: number, images?: object } & Warnings} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async readInputs(source, { sampleRate, images = {}, onWarning } = {}) {
    const request = { data: await this.#gather(source), feed: { sample_rate: sampleRate, images } };
    return byName(await this.#client.call("inputs", request), onWarning);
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
 * A source's files. Whatever keeps them from being read or fetched fails as a bad file.
 * @param {Gather} gather
 * @param {unknown} source
 */
async function gathered(gather, source) {
  try {
    return await gather(source);
  } catch (error) {
    const fileError = failure(error);
    if (typeof source === "string" || source instanceof URL) fileError.file ??= String(source);
    throw fileError;
  }
}

/**
 * The tensors of one of the engine's answers, whose warnings are passed on.
 * @param {{ tensors: NamedTensor[], warnings: string[] }} answer
 * @param {Warnings["onWarning"]} onWarning
 */
function byName({ tensors, warnings }, onWarning) {
  for (const warning of warnings) onWarning?.(warning);
  return Object.fromEntries(
    tensors.map(({ name, dtype, shape, bytes }) => [name, { data: new ARRAYS[dtype](bytes.buffer), shape, dtype }]),
  );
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
  if (!Kind || !(array instanceof Kind)) {
    throw failure(new TypeError(`the input "${name}" is ${dtype}, and needs a ${Kind?.name}`), "bad_option");
  }
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength).slice();
}
