// The <tensor-lathe> element, and the API for scripts.
import { Client } from "./client.js";
import { gather } from "./gather.js";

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
 * Opens a model in a worker of its own.
 * @param {Source} source a file, several files, or a URL
 * @param {OpenOptions} [options]
 */
export async function open(source, options = {}) {
  const client = new Client();
  try {
    return new Model(client, await client.call("open", { files: await gather(source), options }));
  } catch (error) {
    client.close();
    throw error;
  }
}

class Model {
  #client;
  #inputs;

  /**
   * @param {Client} client
   * @param {{ name: string, dtype: DType }[]} inputs
   */
  constructor(client, inputs) {
    this.#client = client;
    this.#inputs = inputs;
  }

  /** The report that `tensorlathe inspect --json` prints. */
  inspect() {
    return this.#client.call("inspect");
  }

  /**
   * @param {Progress & ConvertOptions} options
   * @returns {Promise<{
   *   files: File[], changes: { pass: string, ops: Record<string, number> }[], report?: object, recipe?: object
   * }>}
   */
  async convert({ to, opset, dialect, layout, fuseLstm, quantize, recipe, calibration, backend, onProgress }) {
    const target = { to, opset, dialect, layout, fuseLstm };
    if (quantize || recipe) {
      const settings = JSON.stringify({ version: 1, ...recipe, ...(quantize && { mode: quantize }) });
      const request = { target, recipe: settings, data: calibration && (await gather(calibration)), backend };
      const quantized = this.#client.call("quantize", request, onProgress);
      const [[file, report, saved], changes] = await Promise.all([quantized, this.#client.call("changes")]);
      return { files: [file], changes, report, recipe: JSON.parse(saved) };
    }
    const converted = this.#client.call("convert", target, onProgress);
    const [file, changes] = await Promise.all([converted, this.#client.call("changes")]);
    return { files: [file], changes };
  }

  /**
   * Runs this model and another on the same seeded inputs, and compares their outputs.
   * @param {Source} other
   * @param {RunOptions} [options]
   */
  async verify(other, { backend, onProgress } = {}) {
    return this.#client.call("verify", { files: await gather(other), backend }, onProgress);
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
    /** @type {{ name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer> }[]} */
    const outputs = await this.#client.call("run", { inputs: given, backend, float16 }, onProgress);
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
 * A typed array must be the input's own kind. A plain array is converted to it.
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
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** @type {Promise<any> | undefined} */
let ui;

class TensorLathe extends HTMLElement {
  static observedAttributes = ["src"];
  #root = document.createElement("div");
  /** @type {Promise<{ open(source: string): void, unmount(): void }> | undefined} */
  #app;

  constructor() {
    super();
    const href = new URL("tensorlathe.css", import.meta.url).href;
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    this.attachShadow({ mode: "open" }).append(style, this.#root);
  }

  connectedCallback() {
    ui ??= import("./wasm/ui.js").then((module) => module.default().then(() => module));
    this.#app = ui.then((module) => module.mount(this.#root, new URL(".", import.meta.url).href));
    this.attributeChangedCallback();
  }

  disconnectedCallback() {
    this.#app?.then((app) => app.unmount());
    this.#app = undefined;
  }

  attributeChangedCallback() {
    const src = this.getAttribute("src");
    if (src) this.#app?.then((app) => app.open(src));
  }
}

if (!customElements.get("tensor-lathe")) customElements.define("tensor-lathe", TensorLathe);
