// Each runtime's way from a model's file to a function that takes inputs and gives outputs, all on the host.
import { taken } from "./counter.js";

const LOADERS = {
  async Tensorlathe(file, { backend, threads }, inputs) {
    const { open } = await import("/site/tensorlathe.js");
    const model = await open(file, { threads });
    const given = Object.fromEntries(inputs.map((input) => [input.name, input]));
    const options = { backend: backend === "webgpu" ? "gpu" : "cpu" };
    return async () => Object.values(await model.run(given, options)).map(({ data }) => data);
  },

  async "ONNX Runtime Web"(file, { backend, threads }, inputs) {
    const ort = await import(`./node_modules/onnxruntime-web/dist/ort.${backend}.min.mjs`);
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create(await file.arrayBuffer(), { executionProviders: [backend] });
    const tensor = ({ dtype, data, shape }) => new ort.Tensor(dtype, data, shape);
    return async () => {
      const outputs = await session.run(Object.fromEntries(session.inputNames.map((name, at) => [name, tensor(inputs[at])])));
      return Object.values(outputs).map(({ data }) => data);
    };
  },

  async "LiteRT.js"(file, { backend, threads }, inputs) {
    const { loadLiteRt, loadAndCompile, Tensor } = await import("./node_modules/@litertjs/core/dist/index.js");
    await loadLiteRt("./node_modules/@litertjs/core/wasm/", { threads: threads > 1 });
    const model = await loadAndCompile(await file.bytes(), { accelerator: backend, cpuOptions: { numThreads: threads } });
    return async () => {
      const given = inputs.map(({ data, shape }) => new Tensor(data, shape));
      const outputs = await model.run(given);
      const values = await Promise.all(outputs.map((output) => output.data()));
      for (const tensor of [...given, ...outputs]) tensor.delete();
      return values;
    };
  },
};

/** Makes Tensorlathe start a worker that counts, and gives the way to ask that. */
function countInWorker() {
  const channel = new BroadcastChannel(crypto.randomUUID());
  window.Worker = class extends Worker {
    constructor(url, options) {
      super("counted-worker.js", { ...options, name: channel.name });
    }
  };
  return () =>
    new Promise((resolve) => {
      channel.onmessage = ({ data }) => resolve(data);
      channel.postMessage("counts");
    });
}

/** The first call of `run` also starts the runtime and opens the model. */
window.prepare = (runtime, setting, file, inputs) => {
  const counts = runtime === "Tensorlathe" && setting.backend === "webgpu" ? countInWorker() : taken;
  // A runtime may ask whether an array is of its own page's class.
  const copies = inputs.map((input) => ({ ...input, data: new window[input.data.constructor.name](input.data) }));
  let loaded;
  return { counts, run: async () => (await (loaded ??= LOADERS[runtime](new Blob([file]), setting, copies)))() };
};
