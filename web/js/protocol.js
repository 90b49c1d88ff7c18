// What a script's model says to the engine, and what the engine answers.
/** @import { Channel } from "./channel.js" */
/** @import { Converted, ConvertOptions, Footprint, LanguageReport, QuantizingReport } from "./conversion.js" */
/** @import { DType, NamedTensor, Tensors } from "./tensors.js" */
/** @import { Backend, Check, Fit, Generated, OpenOptions, Precision, Progress, Query, Report } from "./types.js" */
/** @import { Summary, TextCheck, Threads, Token } from "./types.js" */

/** @typedef {{ list: string[], files: unknown, is_cut: boolean, fault?: [string, string] | null }} FileEdits */
/** @typedef {{ options: OpenOptions, edits?: FileEdits, inputs: Opened["inputs"] }} Edition */
/** @typedef {{ inputs: { name: string, dtype: DType }[], language: { layers: number, is_decoder: boolean, targets: string[] } }} Opened */
/** @typedef {Pick<ConvertOptions, "to" | "opset" | "dialect" | "layout" | "profile" | "fuseLstm" | "externalData" | "ios" | "precision">} Target */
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
export function call(channel, method, args, onProgress, transfer) {
  return channel.call(method, args, onProgress, transfer);
}

/**
 * What the engine is told about a run's inputs.
 * @param {object} images
 * @param {number} [sampleRate]
 */
export function feedOf(images, sampleRate) {
  const isScalingChosen = Object.entries(images).some(([key, value]) => ["mean", "std"].includes(key) && value);
  return { sample_rate: sampleRate, images, is_scaling_chosen: isScalingChosen };
}

/**
 * The engine gives a default only to a field that is not there at all.
 * @param {object} fields
 */
export function definedFields(fields) {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}

/**
 * Node's worker cannot send a `File`, so it sends the name and the parts.
 * @param {SentFile} file
 */
export function asFile(file) {
  return "parts" in file ? new File(file.parts, file.name) : file;
}
