// Guesses which parts of the engine a request will need, so that they can be fetched side by side ahead of it.
//
// This only saves round trips. The worker fetches any other part when it gets there, and the engine alone decides what
// format a file is in.

/**
 * A format's part has the name of its usual extension. Bytes with no name are most often TFLite or ONNX.
 * @param {{ path: string, file: unknown }} entry
 */
async function likelyReaders({ path, file }) {
  if (path.endsWith(".pt2")) return ["pytorch", "zip"];
  if (/\.ml(model|package\.zip)$/.test(path)) return ["coreml"];
  if (path.endsWith(".xml")) return ["openvino"];
  if (path.includes(".") || !(file instanceof Blob)) return [path.slice(path.lastIndexOf(".") + 1).toLowerCase()];
  const head = await file.slice(0, 8).text();
  if (head.endsWith("TFL3")) return ["tflite"];
  return head.startsWith("\x08") ? ["onnx"] : [];
}

/**
 * The names of the parts that a request is likely to need.
 * @param {string} method
 * @param {any} args
 * @returns {Promise<string[]>}
 */
export async function likelyParts(method, args) {
  const gpu = args?.backend !== "cpu" && globalThis.navigator && "gpu" in navigator ? ["gpu"] : [];
  /** @param {string} format */
  const target = (format) => ["convert", format, `${format}-target`];
  switch (method) {
    case "open":
      if (args.files.some((/** @type {{ path: string }} */ { path }) => path.endsWith("/config.json"))) return ["folding", "hub"];
      // Nearly every model has some constants to fold.
      return args.files.length === 1 ? ["folding", ...(await likelyReaders(args.files[0]))] : ["folding"];
    case "show":
      return ["view"];
    case "amend":
    case "edits":
    case "edit-choices":
    case "save":
      return ["edit"];
    case "inspect":
      return ["view-details"];
    case "convert":
      return target(args.to);
    case "fit":
    case "convert-with":
      return target(args.target.to);
    case "quantize":
      return ["quantize", ...target(args.target.to), ...gpu];
    case "verify":
      return ["check", ...gpu];
    case "run":
    case "profile":
      return ["run", ...gpu];
    case "try":
    case "trace":
    case "time":
      return ["debug"];
    case "prompt":
      return ["generate", "attention-kernels", "block-kernels", "transformers", ...(args.options.raw ? [] : ["template"]), ...gpu];
    case "convert-language":
      return ["language-convert", ...target(args.target.to)];
    case "check-on-text":
      return ["text-check", "attention-kernels", "block-kernels", "transformers", ...gpu];
    case "scaling":
      return ["data"];
    default:
      return [];
  }
}
