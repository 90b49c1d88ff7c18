// Where the files that the UI shows lie. Bundlers and the notebook widget find them by these spellings.

export const iconUrl = () => new URL("./icon.svg", import.meta.url).href;

/** @type {Record<string, URL>} */
const SAMPLES = {
  "attention.onnx": new URL("./samples/attention.onnx", import.meta.url),
  "denoiser.tflite": new URL("./samples/denoiser.tflite", import.meta.url),
  "edges.pb": new URL("./samples/edges.pb", import.meta.url),
  "shapes.zip": new URL("./samples/shapes.zip", import.meta.url),
};

/** @param {string} name */
export const sampleUrl = (name) => SAMPLES[name].href;
