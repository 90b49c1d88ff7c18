// The types of the options that a script gives to a model, and of the reports that it gets. A conversion has its own.
/** @import { Source } from "./gather.js" */
/** @import { DType, Shape } from "./tensors.js" */

/** @typedef {{ onProgress?: (share: number) => void }} Progress */
/** @typedef {"gpu" | "cpu"} Backend */
/** @typedef {Progress & { backend?: Backend }} RunOptions */
/** @typedef {{ float16?: boolean }} Precision */
/** @typedef {{ threads?: number }} Threads How many the CPU kernels may use, where there can be several. */
/** @typedef {{ onDownload?: (share: number) => void }} Downloading It hears how much of a link's weights has come. */
/** @typedef {{ onWarning?: (message: string) => void }} Warnings */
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

export {};
