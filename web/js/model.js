// A model that a script has opened.
import { failure } from "./errors.js";
import { watchDownloads } from "./origins.js";
import { packStrings, unpackStrings } from "./strings.js";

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

/** @type {FileEdits} */
const NO_EDITS = { list: [], files: null, is_cut: false };

/** @typedef {import("./gather.js").Source} Source */
/** @typedef {(number | string | null)[]} Shape */
/** @typedef {keyof typeof ARRAYS | "string"} DType */
/** @typedef {{ data: InstanceType<(typeof ARRAYS)[keyof typeof ARRAYS]> | string[], shape: number[], dtype: DType }} Tensor */
/** @typedef {{ data: ArrayLike<number | bigint | boolean | string>, shape: number[] }} Input */
/** @typedef {{ name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer> }} NamedTensor */
/** @typedef {{ onProgress?: (share: number) => void }} Progress */
/** @typedef {"gpu" | "cpu"} Backend */
/** @typedef {Progress & { backend?: Backend }} RunOptions */
/** @typedef {{ float16?: boolean }} Precision */
/** @typedef {{ threads?: number }} Threads How many the CPU kernels may use, where there can be several. */
/** @typedef {{ onDownload?: (share: number) => void }} Downloading It hears how much of a link's weights has come. */
/** @typedef {{ onWarning?: (message: string) => void }} Warnings */
/**
 * @typedef {object} ConvertOptions
 * @property {"tflite" | "onnx" | "coreml" | "graphdef" | "stablehlo" | "mlir" | "gguf" | "safetensors"} [to] Only a saved recipe can stand in for it.
 * @property {number} [opset]
 * @property {"stablehlo" | "tf" | "tfl" | "prim"} [dialect]
 * @property {"nchw" | "nhwc"} [layout]
 * @property {DeviceProfile} [profile] the runtime that a TFLite file is for, which gets the forms that it takes
 * @property {boolean} [fuseLstm]
 * @property {boolean} [externalData]
 * @property {number} [ios] the oldest version of iOS that a Core ML model runs on
 * @property {"float16" | "float32"} [precision] the floats that a Core ML model computes in
 * @property {Record<string, [number, number]>} [bounds] the least and the greatest value of its free sizes, by name
 * @property {string[]} [labels] the names of the classes, to store in the result
 * @property {string} [description] what the model is for, to store in the result
 * @property {Scaling} [scaling] how the source takes pictures. The result stores that, or with `pixels` computes it.
 * @property {"uint8" | "float32"} [pixels] makes the result take a picture's RGB levels, from 0 to 255, in this type
 * @property {"float16" | "dynamic" | "int8" | "int16x8" | "int8-weights" | "int4" | LanguagePrecision} [quantize]
 * @property {number | string} [maxSize] the size that a mix of precisions must fit, in bytes or as in "20MB"
 * @property {16 | 32 | 64 | 128 | 256} [blockSize] how many weights share a scale, in "int4" and "int8-weights"
 * @property {boolean} [wholeInteger] whether "int8" quantizes all of a transformer's ops, and not only its matmuls
 * @property {Recipe} [recipe] settings, or a saved recipe, whose target is the default for the options above
 * @property {Source} [calibration]
 * @property {string} [calibrationText] for a language model, beside or in place of files of text
 * @property {boolean} [folder] whether a language model's ONNX result is the folder that runtimes load, as one zip
 * @property {number} [context] how many tokens the cache of a decoder's TFLite result holds
 * @property {number} [sampleRate] the rate that calibration sound is resampled to
 * @property {Backend} [backend] where the samples run
 */
/** @typedef {{ mean?: number | number[], std?: number | number[], bgr?: boolean }} Scaling As in `(level - mean) / std`. */
/** @typedef {{ format: "tflite" | "onnx" | "coreml", opset?: number | null, layout?: "nchw" | "nhwc" | null, fuse_lstm?: boolean, profile?: DeviceProfile }} RecipeTarget */
/** @typedef {"micro" | "ethos-u" | "xnnpack" | "gpu-delegate"} DeviceProfile */
/**
 * @typedef {object} Fit What a profile's runtime would do with a TFLite file.
 * @property {DeviceProfile} profile
 * @property {boolean} is_of_conversion Whether the file is a conversion of the model, and not the model's own.
 * @property {number} ops
 * @property {number} taken
 * @property {number} refused
 * @property {number} partitions
 * @property {string} summary
 * @property {{ node: string, merged?: string[], op: string, is_refused: boolean, cause: string }[]} nodes Those that are not taken.
 * @property {string[]} notes
 * @property {string} basis Where the profile's table was read, and what it was tried against.
 */
/** @typedef {object & { target?: RecipeTarget }} Recipe */
/**
 * @typedef {object} QuantizingReport
 * @property {{ grade: "good" | "fair" | "poor" | "unmeasured", sentence: string }} assessment
 * @property {{ agreed: number, total: number } | null} [top_class] How often the top class is the source's.
 * @property {number} source_bytes
 * @property {number} float_bytes The size of the float conversion, or 0 if there is none.
 * @property {number} result_bytes
 * @property {{ bytes: number, error: number, is_chosen: boolean }[]} curve With `maxSize`, the best mixes at several sizes.
 * @property {number} samples
 * @property {string | null} [gpu]
 * @property {string | null} [method]
 * @property {Record<string, number>} outputs Each output's signal-to-noise ratio, in decibels.
 * @property {object[]} layers
 * @property {object[]} tensors
 * @property {{ kind: string, node?: string | null, message: string }[]} causes
 */
/**
 * @typedef {object} OpenOptions
 * @property {Record<string, Shape>} [shapes]
 * @property {Record<string, number>} [dims] sizes for free dimensions, by their names
 * @property {Record<string, DType>} [dtypes] element types for inputs
 * @property {string} [member] the model to use in a .task bundle. The default is the first.
 * @property {string | string[]} [signature] Of several, a conversion to TFLite writes all, and `verify` checks all.
 * @property {boolean} [allSignatures] whether those are all that the model has
 * @property {string[]} [inputs]
 * @property {string[]} [outputs]
 * @property {Record<string, string>} [renames]
 * @property {string[]} [decompositions]
 * @property {Record<string, Backend>} [pins]
 */

/**
 * @typedef {object} Reading One of these is set. Each `url` is a data URL.
 * @property {{ of: string | null, classes: { index: number, label: string | null, score: number }[] }[]} [classes]
 * @property {{ url: string, caption: string }} [picture]
 * @property {{ url: string, caption: string, detections: Detection[] }} [boxes]
 * @property {{ url: string, caption: string }} [sound]
 * @property {[number, number][]} [plot]
 * @property {[string, string][]} [table]
 */
/** @typedef {{ left: number, top: number, right: number, bottom: number, label: string, score: number }} Detection */
/**
 * @typedef {object} Summary
 * @property {{ name: string, origin: string, previews: Reading[] }[]} inputs
 * @property {{ name: string, is_finite: boolean, readings: Reading[] }[]} outputs
 * @property {string[]} notes
 * @property {string[]} warnings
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
 * @property {string[]} [members] The models of its bundle, with this one first.
 * @property {Record<string, string>} metadata
 * @property {Costs} costs
 * @property {{encoding: string, parameters: number, bytes: number}[]} encodings How the weights are stored.
 * @property {{ name: string, dtype: string, shape: number[], bytes: number, encoding?: string }[]} weights
 */
/**
 * @typedef {object} Costs
 * @property {number} parameters
 * @property {number} weight_bytes
 * @property {number} multiply_adds
 * @property {number} peak_bytes
 * @property {number} cache_bytes What a language model's cache takes: for one token, unless `dims` sets `past`.
 * @property {number} left_out How many nodes' work cannot be counted.
 * @property {string[]} free_sizes The inputs' free sizes, each of which counts as 1.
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
/**
 * @typedef {object} Converted
 * @property {File[]} files
 * @property {{ pass: string, ops: Record<string, number> }[]} changes
 * @property {string[]} warnings What the conversion dropped, inflated or assumed.
 * @property {Fit} [fit] With a profile, what its runtime would do with the file.
 * @property {Footprint} [memory] What a result for TFLite Micro takes.
 * @property {File[]} [cpp] Such a result as a C++ source, and its header.
 */
/**
 * @typedef {object} Footprint
 * @property {number} flash_bytes
 * @property {number} arena_bytes
 * @property {number} tensor_bytes The part of the arena that tensors take turns in.
 * @property {{ op: string, node: string, bytes: number }[]} steps The tensors in use while each node runs.
 */

/**
 * @typedef {object} CheckpointReport What `inspect` gives for weights without a graph, beside `format` and `metadata`.
 * @property {{ name: string, dtype: string, shape: number[], bytes: number, tied_to?: string, statistics?: object }[]} weights
 * @property {{ name: string, risk: "data" | "code" | "dangerous" }[]} globals
 * @property {string[]} warnings
 * @property {string} export Three lines of Python that export a graph with these weights.
 */
/**
 * @typedef {object} CheckpointComparison What `verify` gives for two checkpoints, beside `passed`, `verdict` and `notes`.
 * @property {{ same: number, changed: number, removed: number, added: number }} counts
 * @property {{ status: string, name: string, change: string, largest: number | null, relative: number | null }[]} weights
 */
/** @typedef {{ search?: string, statistics?: boolean }} Query */

/** @typedef {"f32" | "f16" | "bf16" | "q8_0" | "q4_0" | "iq4_nl" | "q4_k_m"} LanguagePrecision */
/**
 * @typedef {object} LanguageReport What the conversion of a language model wrote.
 * @property {string | null} precision
 * @property {number} source_bytes
 * @property {number} result_bytes
 * @property {number} parameters
 * @property {number} calibration_tokens
 * @property {{ name: string, tensors: number, bytes: number }[]} types
 */
/**
 * @typedef {object} TextOptions How two decoders are compared.
 * @property {string} [text] The default is a short passage.
 * @property {number} [maxTokens] the most tokens of the text that are read
 * @property {boolean} [layers] whether to measure each layer's share of the loss
 */
/** @typedef {{ label: string, probability: number }} Choice */
/**
 * @typedef {object} TextCheck What `verify` gives for two decoders, beside `passed`, `verdict` and `notes`.
 * @property {"same" | "close" | "changed" | "damaged" | "wrong"} grade
 * @property {string} sentence
 * @property {number} scored_tokens
 * @property {number} mean_divergence The KL divergence of the other's predictions from this model's, in nats.
 * @property {number} divergence_99
 * @property {number} top_token_agreement From 0 to 1.
 * @property {[number, number]} perplexities
 * @property {{ label: string, choices: [Choice, Choice], divergence: number, parts: boolean }[]} tokens
 * @property {[string[], string[]]} continuations
 * @property {number | null} parts_at
 * @property {{ name: string, divergence: number, share: number }[]} layers
 */
/**
 * @typedef {object} GenerateOptions
 * @property {boolean} [raw] whether to leave out the chat template
 * @property {string} [system] the system message
 * @property {number} [maxTokens]
 * @property {number} [temperature] At 0, the default, the likeliest token is taken.
 * @property {number} [topK]
 * @property {number} [topP]
 * @property {number} [seed]
 * @property {number} [alternatives] how many of the likeliest tokens to list with each one
 * @property {boolean} [ignoreStop] whether to go on past a stop token, as a benchmark must
 * @property {AbortSignal} [signal] It stops the text, and the model stays ready for another prompt.
 * @property {(token: Token) => void} [onToken]
 */
/**
 * @typedef {object} Token
 * @property {number} id
 * @property {string} text The whole characters that it adds to the text.
 * @property {string} label The token by itself.
 * @property {number | null} probability It is known only if alternatives were asked for.
 * @property {{ id: number, label: string, probability: number }[]} alternatives
 */
/**
 * @typedef {object} Generated
 * @property {string} text
 * @property {number[]} tokens The new ones alone.
 * @property {number[]} prompt_tokens
 * @property {"end" | "max_tokens" | "context"} stop
 * @property {number} prompt_tokens_per_s
 * @property {number | null} tokens_per_s
 * @property {string[]} warnings
 */

/** @typedef {{ edit: string } & Record<string, unknown>} Edit One edit of a model's own file, as a saved list has it. */
/** @typedef {{ version: number, edits: Edit[] }} EditList */
/** @typedef {{ files?: Source }} EditFiles The arrays and the models that edits name. */
/** @typedef {{ files: File[], warnings: string[] }} Saved The model's file comes first, and then any side files. */

/** @typedef {{ list: string[], files: unknown, is_cut: boolean, fault?: [string, string] | null }} FileEdits */
/** @typedef {{ options: OpenOptions, edits?: FileEdits, inputs: Opened["inputs"] }} Edition */
/** @typedef {{ inputs: { name: string, dtype: DType }[], language: { layers: number, is_decoder: boolean, targets: string[] } }} Opened */
/** @typedef {import("./channel.js").Channel} Channel */
/** @typedef {(source: any) => unknown} Gather Turns a source into the entries of its files, in the host's own way. */
/** @typedef {Pick<ConvertOptions, "to" | "opset" | "dialect" | "layout" | "profile" | "fuseLstm" | "externalData" | "ios" | "precision">} Target */
/** @typedef {{ tensors: NamedTensor[], warnings: string[] }} Tensors */
/** @typedef {File | { name: string, parts: Blob[] }} SentFile */
/** @typedef {Omit<Converted, "files"> & { files: SentFile[], firmware?: { footprint: Footprint, sources: SentFile[] } }} SentConversion */
/** @typedef {{ sample_rate?: number, images: object, is_scaling_chosen: boolean }} Feed */
/**
 * The arguments and the answer of each of the engine's methods that a script uses, as `web/src/requests.rs` has them.
 * Files go as whatever a `Gather` gave.
 * @typedef {{
 *   open: { args: { files: unknown, options: OpenOptions, edits?: FileEdits }, answer: Opened | null },
 *   edit: { args: Omit<Edition, "inputs">, answer: null },
 *   amend: { args: { options: OpenOptions, change: object }, answer: Edition & { warnings: string[] } },
 *   edits: { args: { options: OpenOptions }, answer: { json: string, saved_name: string } },
 *   save: { args: { opening: Methods["open"]["args"], name: string }, answer: { files: SentFile[], warnings: string[] } },
 *   prompt: { args: { prompt: string, options: object, backend?: Backend } & Threads, answer: null },
 *   continue: { args: Threads, answer: { tokens: Token[], generated: Generated | null } },
 *   "convert-language": {
 *     args: { target: Target, precision?: string, asFolder: boolean, calibration: unknown }
 *       & Pick<ConvertOptions, "blockSize" | "context" | "calibrationText">,
 *     answer: { files: SentFile[], report: LanguageReport & { warnings: string[] } },
 *   },
 *   "check-on-text": { args: { files: unknown, options: object, backend?: Backend }, answer: Check & TextCheck },
 *   fit: { args: { target: Target }, answer: Fit },
 *   inspect: { args: Query, answer: Report },
 *   weight: { args: { name: string }, answer: Tensors },
 *   convert: { args: Target, answer: SentConversion },
 *   "convert-with": { args: { target: Target, extras: object }, answer: SentConversion },
 *   snippets: { args: object, answer: { language: string, code: string }[] },
 *   quantize: {
 *     args: { target: Target, extras?: object, recipe: string, data: unknown, backend?: Backend },
 *     answer: { converted: SentConversion, report: QuantizingReport, recipe: string },
 *   },
 *   verify: { args: { files: unknown, backend?: Backend, scaled_inside?: object }, answer: Check },
 *   run: { args: { inputs: NamedTensor[], backend?: Backend } & Precision & Threads, answer: Tensors },
 *   trace: { args: { name: string, turn?: number, inputs: NamedTensor[], backend?: Backend }, answer: Tensors },
 *   inputs: { args: { data: unknown, feed: Feed, texts?: string[] }, answer: Tensors },
 *   try: { args: { question: { Run: Feed }, files: unknown, backend?: Backend }, answer: { Ran: Summary } },
 *   profile: { args: { inputs?: NamedTensor[], backend?: Backend } & Precision & Threads, answer: Record<string, any> },
 * }} Methods
 */

/**
 * Calls one of the engine's methods, with the types that `Methods` gives it.
 * @template {keyof Methods} Method
 * @param {Channel} channel
 * @param {Method} method
 * @param {Methods[Method]["args"]} args
 * @param {Progress["onProgress"]} [onProgress]
 * @param {ArrayBuffer[]} [transfer] what the worker takes over from `args`
 * @returns {Promise<Methods[Method]["answer"]>}
 */
function call(channel, method, args, onProgress, transfer) {
  return channel.call(method, args, onProgress, transfer);
}

/**
 * What the engine is told about a run's inputs.
 * @param {object} images
 * @param {number} [sampleRate]
 */
function feedOf(images, sampleRate) {
  const isScalingChosen = Object.entries(images).some(([key, value]) => ["mean", "std"].includes(key) && value);
  return { sample_rate: sampleRate, images, is_scaling_chosen: isScalingChosen };
}

export class Model {
  #channel;
  #gather;
  /**
   * The model as it was opened, and after each edit that has not been undone.
   * @type {Edition[]}
   */
  #editions;
  #language;
  #files;
  /**
   * Each edit builds on the one before, and so waits until this has settled.
   * @type {Promise<unknown>}
   */
  #lastEdit = Promise.resolve();
  /**
   * The engine holds one answer at a time, so a prompt waits until this has settled.
   * @type {Promise<unknown>}
   */
  #lastAnswer = Promise.resolve();

  /**
   * @param {Channel} channel
   * @param {Gather} gather
   * @param {Opened | null} opened
   * @param {Methods["open"]["args"]} opening
   */
  constructor(channel, gather, opened, { files, options, edits }) {
    this.#files = files;
    this.#channel = channel;
    this.#gather = (/** @type {unknown} */ source) => filesOf(source, gather);
    this.#editions = [{ options, edits, inputs: opened?.inputs ?? [] }];
    this.#language = opened?.language;
    /** A checkpoint has none: it can be inspected, compared, and converted to safetensors. */
    this.hasGraph = opened !== null;
  }

  /**
   * Opens a model in the channel's worker, which is ended if that fails.
   * @param {Channel} channel
   * @param {Gather} gather
   * @param {unknown} source
   * @param {OpenOptions & Threads & Downloading} options
   * @param {FileEdits} [edits] those that the element's UI has made
   */
  static async open(channel, gather, source, { threads, onDownload, signature, allSignatures, ...rest }, edits = NO_EDITS) {
    const [first, ...further] = [signature ?? []].flat();
    const options = { ...definedFields({ signature: first, further_signatures: further, all_signatures: allSignatures }), ...rest };
    channel.threads = threads ?? channel.threads;
    try {
      /** @type {any} */
      let files = await filesOf(source, gather);
      // A repository's original weights give way to a file that was exported from them, unless they open as a graph.
      const exported = files[0]?.origin?.exported;
      let opened = await call(channel, "open", { files, options, edits }).catch((error) => (exported ? null : Promise.reject(error)));
      if (opened === null && exported) {
        files = await filesOf(exported, gather);
        opened = await call(channel, "open", { files, options, edits });
      }
      watchDownloads(files, onDownload);
      return new Model(channel, gather, opened, { files, options, edits });
    } catch (error) {
      channel.close();
      throw error;
    }
  }

  /**
   * The report that `tensorlathe inspect --json` prints.
   * @param {Query & { profile?: DeviceProfile }} [query] which of a checkpoint's tensors to list, and whether to read
   *   them; or a runtime, to learn which nodes it would refuse or leave to the CPU
   * @returns {Promise<Report & Partial<CheckpointReport> & { fit?: Fit }>}
   */
  async inspect({ profile, ...query } = {}) {
    if (profile && !this.hasGraph) throw failure("a profile needs a model that has a graph", "bad_option");
    const report = await call(this.#channel, "inspect", query);
    return profile ? { ...report, fit: await call(this.#channel, "fit", { target: { to: "tflite", profile } }) } : report;
  }

  get #edition() {
    return this.#editions[this.#editions.length - 1];
  }

  /**
   * Does some work once the edits before it have been made or refused.
   * @template T
   * @param {() => Promise<T>} work
   */
  #afterEdits(work) {
    const outcome = this.#lastEdit.then(() => {
      if (!this.hasGraph) throw failure("a checkpoint has no graph to edit", "unsupported");
      return work();
    });
    this.#lastEdit = outcome.catch(() => {});
    return outcome;
  }

  /**
   * Edits an ONNX, TFLite or GraphDef model. Every later call sees that. If any of the edits does not fit, none is made.
   * @param {Edit | Edit[] | EditList} edits
   * @param {EditFiles} [options]
   * @returns {Promise<{ warnings: string[] }>}
   */
  edit(edits, { files } = {}) {
    return this.#afterEdits(async () => {
      const change = { Add: { json: JSON.stringify(edits), files: files && (await this.#gather(files)) } };
      const { warnings, ...edition } = await call(this.#channel, "amend", { options: this.#edition.options, change });
      this.#editions.push(edition);
      return { warnings };
    });
  }

  /** Takes back the last call of `edit`, and says whether there was one. */
  undo() {
    return this.#afterEdits(async () => {
      const earlier = this.#editions.at(-2);
      if (!earlier) return false;
      await call(this.#channel, "edit", { options: earlier.options, edits: earlier.edits });
      this.#editions.pop();
      return true;
    });
  }

  /**
   * The edits that `save` makes, as a list that `edit` takes for the next export of the model.
   * @returns {Promise<EditList>}
   */
  edits() {
    return this.#afterEdits(async () => JSON.parse((await call(this.#channel, "edits", { options: this.#edition.options })).json));
  }

  /**
   * The model's own file with its edits, and with nothing else changed.
   * @param {{ name?: string } & Progress} [options]
   * @returns {Promise<Saved>}
   */
  save({ name, onProgress } = {}) {
    return this.#afterEdits(async () => {
      const { options, edits } = this.#edition;
      const savedName = name ?? (await call(this.#channel, "edits", { options })).saved_name;
      const request = { opening: { files: this.#files, options, edits }, name: savedName };
      const { files, warnings } = await call(this.#channel, "save", request, onProgress);
      return { files: files.map(asFile), warnings };
    });
  }

  /**
   * The values of one of a checkpoint's tensors.
   * @param {string} name
   * @returns {Promise<Tensor>}
   */
  async weight(name) {
    if (this.hasGraph) throw failure("weight is for a checkpoint", "bad_option");
    return byName(await call(this.#channel, "weight", { name }), undefined)[name];
  }

  /**
   * Converts the model. With `quantize`, `maxSize` or `recipe` it quantizes it too, and gives a report and a recipe.
   * @param {Progress & ConvertOptions} options
   * @returns {Promise<Converted & { report?: QuantizingReport, recipe?: Recipe, language?: LanguageReport }>}
   */
  async convert(options) {
    const { to, opset, dialect, layout, profile, fuseLstm, externalData, ios, precision } = options;
    const target = { to, opset, dialect, layout, profile, fuseLstm, externalData, ios, precision };
    if (this.#isForLanguage(options)) return this.#convertLanguage(target, options);
    if (options.quantize || options.recipe || options.maxSize !== undefined) return this.#quantize(target, options);
    const extras = extrasOf(options);
    if (extras) return received(await call(this.#channel, "convert-with", { target, extras }, options.onProgress));
    return received(await call(this.#channel, "convert", target, options.onProgress));
  }

  /**
   * The few lines that load a converted file in its format's runtime and run it, by language. Open the result for this.
   * @returns {Promise<Partial<Record<"python" | "javascript" | "kotlin" | "cpp" | "swift", string>>>}
   */
  async snippets() {
    const snippets = await call(this.#channel, "snippets", {});
    return Object.fromEntries(snippets.map(({ language, code }) => [language, code]));
  }

  /**
   * Whether a conversion is one of a language model, and not of any graph. The engine refuses it for another model.
   * @param {ConvertOptions} options
   */
  #isForLanguage({ to, quantize, recipe, maxSize, wholeInteger, calibrationText, folder, context }) {
    if (to === "gguf" || folder || (calibrationText ?? context) !== undefined) return true;
    const quantizesGraph = /^(dynamic|int8|int16x8)$/.test(quantize ?? "") || (recipe ?? maxSize ?? wholeInteger) !== undefined;
    return !quantizesGraph && Boolean(this.#language?.targets.includes(to ?? ""));
  }

  /**
   * @param {Target} target
   * @param {Progress & ConvertOptions} options
   */
  async #convertLanguage(target, options) {
    const { quantize: precision, blockSize, context, calibrationText, folder, recipe, maxSize, wholeInteger } = options;
    if ((recipe ?? maxSize ?? wholeInteger) !== undefined) {
      throw failure("a language model's conversion takes no recipe, maxSize or wholeInteger", "bad_option");
    }
    if (extrasOf(options)) throw failure("a language model's conversion takes no options for an app", "bad_option");
    const calibration = options.calibration && (await this.#gather(options.calibration));
    const request = { target, precision, blockSize, context, asFolder: Boolean(folder), calibration, calibrationText };
    const { files, report } = await call(this.#channel, "convert-language", request, options.onProgress);
    return { ...received({ files, changes: [], warnings: report.warnings }), language: report };
  }

  /**
   * @param {Target} target
   * @param {Progress & ConvertOptions} options
   */
  async #quantize(target, options) {
    const { quantize, maxSize, blockSize, wholeInteger, sampleRate } = options;
    const { recipe, calibration, backend, onProgress } = options;
    // A file or a text has none of the fields, and would pass for the default settings.
    if (recipe && Object.prototype.toString.call(recipe) !== "[object Object]") {
      throw failure(new TypeError("this is not a recipe: give the object that its JSON holds"), "bad_option");
    }
    /** @type {Record<string, unknown>} */
    const settings = { version: 2, ...recipe };
    if (quantize) settings.mode = quantize;
    if (maxSize !== undefined) settings.max_size = String(maxSize);
    if (blockSize !== undefined) settings.block_size = blockSize;
    if (wholeInteger !== undefined) settings.whole_integer = wholeInteger;
    if (sampleRate !== undefined) settings.sample_rate = sampleRate;
    if (options.scaling) settings.images = { .../** @type {object} */ (settings.images), ...scalingOf(options.scaling) };
    // An Ethos-U has no floats. The command does the same.
    if (target.profile === "ethos-u" && quantize && /^int(8|16x8)$/.test(quantize)) settings.io ??= quantize === "int8" ? "int8" : "int16";
    const recipeJson = JSON.stringify(settings);
    const data = calibration && (await this.#gather(calibration));
    const request = { target: withSavedTarget(target, recipe?.target), extras: extrasOf(options) ?? {}, recipe: recipeJson, data, backend };
    const answer = await call(this.#channel, "quantize", request, onProgress);
    return { ...received(answer.converted), report: answer.report, recipe: JSON.parse(answer.recipe) };
  }

  /**
   * Runs this model and another on the same seeded inputs, and compares their outputs, layers and weights. A decoder
   * that came as a folder or a GGUF file is compared by its predictions on a text, and so is any other if one is given.
   * @param {Source} other
   * @param {RunOptions & TextOptions & { scaledInside?: Scaling }} [options] `scaledInside` is the `scaling` that the
   * other was converted with, if it was given `pixels`.
   * @returns {Promise<Check & Partial<CheckpointComparison> & Partial<TextCheck>>}
   */
  async verify(other, { backend, onProgress, text, maxTokens, layers, scaledInside } = {}) {
    const files = await this.#gather(other);
    const options = definedFields({ text, max_tokens: maxTokens, layers });
    if (Object.keys(options).length > 0 || (this.#language?.is_decoder && this.#language.layers > 0)) {
      return call(this.#channel, "check-on-text", { files, options, backend }, onProgress);
    }
    return call(this.#channel, "verify", { files, backend, scaled_inside: scaledInside && scalingOf(scaledInside) }, onProgress);
  }

  /**
   * Runs the model. `onWarning` hears of any work that falls back to the CPU, and why.
   * @param {Record<string, Input>} inputs
   * @param {RunOptions & Precision & Threads & Warnings} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async run(inputs, { backend, float16, threads, onProgress, onWarning } = {}) {
    const tensors = this.#named(inputs);
    // The bytes are copies, so the worker may take them over.
    const buffers = tensors.map(({ bytes }) => bytes.buffer);
    const outputs = await call(this.#channel, "run", { inputs: tensors, backend, float16, threads }, onProgress, buffers);
    return byName(outputs, onWarning);
  }

  /**
   * A tensor inside the model, for each turn: each time that a run on these inputs computes it.
   * @param {string} name the tensor's or its node's, after that of its region where several have it
   * @param {Record<string, Input>} inputs
   * @param {{ turn?: number, backend?: Backend }} [options] `turn` is the only one to give, counted from 0
   * @returns {Promise<Tensor[]>}
   */
  async trace(name, inputs, { turn, backend } = {}) {
    const turns = await call(this.#channel, "trace", { name, turn, inputs: this.#named(inputs), backend });
    return Object.values(byName(turns, undefined));
  }

  /**
   * Generates text with a language model. `onToken` hears of each token as it comes.
   * @param {string} prompt
   * @param {GenerateOptions & RunOptions & Threads} [options]
   * @returns {Promise<Generated>}
   */
  generate(prompt, options = {}) {
    const answer = this.#lastAnswer.then(() => this.#answer(prompt, options));
    this.#lastAnswer = answer.catch(() => {});
    return answer;
  }

  /**
   * @param {string} prompt
   * @param {GenerateOptions & RunOptions & Threads} options
   */
  async #answer(prompt, { backend, threads, signal, onToken, onProgress, maxTokens, topK, topP, ignoreStop, ...rest }) {
    const options = definedFields({ ...rest, max_tokens: maxTokens, top_k: topK, top_p: topP, ignore_stop: ignoreStop });
    signal?.throwIfAborted();
    await call(this.#channel, "prompt", { prompt, options, backend, threads }, onProgress);
    for (;;) {
      const { tokens, generated } = await call(this.#channel, "continue", { threads });
      for (const token of tokens) {
        signal?.throwIfAborted();
        onToken?.(token);
      }
      if (generated) return generated;
    }
  }

  /**
   * Makes the inputs of a run from sentences, by the model's tokenizer.
   * @param {string | string[]} texts
   * @param {Warnings} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async tokenize(texts, { onWarning } = {}) {
    if ([texts].flat().length === 0) throw failure("there is no text", "bad_option");
    return byName(await call(this.#channel, "inputs", { data: [], feed: feedOf({}), texts: [texts].flat() }), onWarning);
  }

  /**
   * Copies of a script's inputs, as the engine takes them.
   * @param {Record<string, Input>} inputs
   * @returns {NamedTensor[]}
   */
  #named(inputs) {
    return Object.entries(inputs).map(([name, { data, shape }]) => {
      const dtype = this.#edition.inputs.find((input) => input.name === name)?.dtype ?? "float32";
      return { name, dtype, shape: Array.from(shape), bytes: bytesOf(name, data, dtype) };
    });
  }

  /**
   * Makes the inputs of a run from pictures, sound, tables or arrays, as `--input` does.
   * @param {Source} source
   * @param {{ sampleRate?: number, images?: object } & Warnings} [options]
   * @returns {Promise<Record<string, Tensor>>}
   */
  async readInputs(source, { sampleRate, images = {}, onWarning } = {}) {
    const data = await this.#gather(source);
    const inputs = await call(this.#channel, "inputs", { data, feed: feedOf(images, sampleRate) });
    return byName(inputs, onWarning);
  }

  /**
   * Runs the model on files, and reads its outputs as classes, boxes, pictures or sound. A .txt file holds labels.
   * @param {Source} source
   * @param {{ sampleRate?: number, images?: object } & RunOptions & Warnings} [options]
   * @returns {Promise<Summary>}
   */
  async tryOn(source, { sampleRate, images = {}, backend, onProgress, onWarning } = {}) {
    const files = await this.#gather(source);
    const question = { Run: feedOf(images, sampleRate) };
    const { Ran: summary } = await call(this.#channel, "try", { question, files, backend }, onProgress);
    for (const message of [...summary.notes, ...summary.warnings]) onWarning?.(message);
    return summary;
  }

  /**
   * The figures that `tensorlathe bench --json` prints. Without `inputs`, the model is timed on seeded ones.
   * @param {{ inputs?: Record<string, Input>, backend?: Backend } & Precision & Threads} [options]
   */
  async profile({ inputs, backend, float16, threads } = {}) {
    return call(this.#channel, "profile", { inputs: inputs && this.#named(inputs), backend, float16, threads });
  }

  /** Ends the worker. Calls that are under way fail. */
  close() {
    this.#channel.close();
  }
}

/**
 * A scaling as the engine takes it, with a list for each number.
 * @param {Scaling} scaling
 */
function scalingOf({ mean, std, bgr }) {
  const listed = (/** @type {Scaling["mean"]} */ numbers) => (numbers === undefined ? undefined : [numbers].flat());
  return definedFields({ mean: listed(mean), std: listed(std), bgr });
}

/**
 * The options of a conversion that hold texts and lists, if any is given.
 * @param {ConvertOptions} options
 */
function extrasOf({ labels, description, scaling, pixels, bounds }) {
  if (labels !== undefined && !Array.isArray(labels)) throw failure("labels is an array of names", "bad_option");
  const app = definedFields({ labels, description, pixels, scaling: scaling && scalingOf(scaling) });
  return Object.keys(app).length > 0 || bounds ? definedFields({ app, bounds }) : undefined;
}

/**
 * The engine gives a default only to a field that is not there at all.
 * @param {object} fields
 */
function definedFields(fields) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}

/**
 * A source's files. Whatever keeps them from being read or fetched fails as a bad file.
 * @param {unknown} source
 * @param {Gather} gather
 */
async function filesOf(source, gather) {
  try {
    return await gather(source);
  } catch (error) {
    const fileError = failure(error);
    if (typeof source === "string" || source instanceof URL) fileError.file ??= String(source);
    throw fileError;
  }
}

/**
 * Fills in the options that a script left out from the target that a recipe was made for.
 * @param {Target} target
 * @param {RecipeTarget} [saved]
 * @returns {Target}
 */
function withSavedTarget(target, saved) {
  if (!saved) return target;
  const { to = saved.format, layout = saved.layout ?? undefined } = target;
  // The other options mean nothing to another format.
  if (to !== saved.format) return { ...target, layout };
  const { opset = saved.opset ?? undefined, profile = saved.profile, fuseLstm = saved.fuse_lstm } = target;
  return { ...target, to, opset, layout, profile, fuseLstm };
}

/**
 * Node's worker cannot send a `File`, so it sends the name and the parts.
 * @param {SentFile} file
 */
function asFile(file) {
  return "parts" in file ? new File(file.parts, file.name) : file;
}

/**
 * A conversion as a script gets it.
 * @param {SentConversion} conversion
 * @returns {Converted}
 */
function received({ files, changes, warnings, fit, firmware }) {
  const forMicrocontroller = firmware && { memory: firmware.footprint, cpp: firmware.sources.map(asFile) };
  return { files: files.map(asFile), changes, warnings, ...(fit && { fit }), ...forMicrocontroller };
}

/**
 * The tensors of one of the engine's answers, whose warnings are passed on.
 * @param {Tensors} answer
 * @param {Warnings["onWarning"]} onWarning
 */
function byName({ tensors, warnings }, onWarning) {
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
function bytesOf(name, data, dtype) {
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
