// A conversion's options as the engine takes them, and its result as a script gets it.
import { failure } from "./errors.js";
import { asFile, definedFields } from "./protocol.js";

/** @import { Source } from "./gather.js" */
/** @import { SentConversion, Target } from "./protocol.js" */
/** @import { Backend, DeviceProfile, Fit } from "./types.js" */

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
 * A scaling as the engine takes it, with a list for each number.
 * @param {Scaling} scaling
 */
export function scalingOf({ mean, std, bgr }) {
  const listed = (/** @type {Scaling["mean"]} */ numbers) => (numbers === undefined ? undefined : [numbers].flat());
  return definedFields({ mean: listed(mean), std: listed(std), bgr });
}

/**
 * The options of a conversion that hold texts and lists, if any is given.
 * @param {ConvertOptions} options
 */
export function extrasOf({ labels, description, scaling, pixels, bounds }) {
  if (labels !== undefined && !Array.isArray(labels)) throw failure("labels is an array of names", "bad_option");
  const app = definedFields({ labels, description, pixels, scaling: scaling && scalingOf(scaling) });
  return Object.keys(app).length > 0 || bounds ? definedFields({ app, bounds }) : undefined;
}

/**
 * Fills in the options that a script left out from the target that a recipe was made for.
 * @param {Target} target
 * @param {RecipeTarget} [saved]
 * @returns {Target}
 */
export function withSavedTarget(target, saved) {
  if (!saved) return target;
  const { to = saved.format, layout = saved.layout ?? undefined } = target;
  // The other options mean nothing to another format.
  if (to !== saved.format) return { ...target, layout };
  const { opset = saved.opset ?? undefined, profile = saved.profile, fuseLstm = saved.fuse_lstm } = target;
  return { ...target, to, opset, layout, profile, fuseLstm };
}

/**
 * A conversion as a script gets it.
 * @param {SentConversion} conversion
 * @returns {Converted}
 */
export function received({ files, changes, warnings, fit, firmware }) {
  const forMicrocontroller = firmware && { memory: firmware.footprint, cpp: firmware.sources.map(asFile) };
  return { files: files.map(asFile), changes, warnings, ...(fit && { fit }), ...forMicrocontroller };
}
