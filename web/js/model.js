// A model that a script has opened.
import { extrasOf, received, scalingOf, withSavedTarget } from "./conversion.js";
import { failure } from "./errors.js";
import { watchDownloads } from "./origins.js";
import { asFile, call, definedFields, feedOf } from "./protocol.js";
import { byName, bytesOf } from "./tensors.js";
// It holds no code, but the site would keep a module that nothing imports as a file of its own.
import "./types.js";

/** @import { Channel } from "./channel.js" */
/** @import { Converted, ConvertOptions, LanguageReport, QuantizingReport, Recipe, Scaling } from "./conversion.js" */
/** @import { Source } from "./gather.js" */
/** @import { Edition, Methods, Opened, Target } from "./protocol.js" */
/** @import { Input, NamedTensor, Tensor } from "./tensors.js" */
/** @import { Backend, Check, CheckpointComparison, CheckpointReport, DeviceProfile, Downloading, Edit } from "./types.js" */
/** @import { EditList, Fit, Generated, GenerateOptions, Precision, Progress, Query, Report, RunOptions } from "./types.js" */
/** @import { Saved, Summary, TextCheck, TextOptions, Threads, Warnings } from "./types.js" */

// The element takes these from here.
/** @typedef {import("./types.js").EditFiles} EditFiles */
/** @typedef {import("./protocol.js").FileEdits} FileEdits */
/** @typedef {import("./types.js").OpenOptions} OpenOptions */
/** @typedef {import("./types.js").Value} Value */

/** @typedef {(source: any) => unknown} Gather Turns a source into the entries of its files, in the host's own way. */

/** @type {FileEdits} */
const NO_EDITS = { list: [], files: null, is_cut: false };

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
