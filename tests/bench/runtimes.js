// Each runtime's way to load MobileNetV2, as a function from an input array to an output array on the host.
const SHAPE = [1, 224, 224, 3];

const LOADERS = {
  async Tensorlathe(backend) {
    const { open } = await import("/site/tensorlathe.js");
    const model = await open("/models/model.tflite");
    const [{ name }] = (await model.inspect()).inputs;
    const options = { backend: backend === "webgpu" ? "gpu" : "cpu" };
    return async (data) => Object.values(await model.run({ [name]: { data, shape: SHAPE } }, options))[0].data;
  },

  async "ONNX Runtime Web"(backend) {
    const ort = await import(`./node_modules/onnxruntime-web/dist/ort.${backend}.min.mjs`);
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create("/models/model.onnx", { executionProviders: [backend] });
    return async (data) => {
      const outputs = await session.run({ [session.inputNames[0]]: new ort.Tensor("float32", data, SHAPE) });
      return Object.values(outputs)[0].data;
    };
  },

  async "LiteRT.js"(backend) {
    const { loadLiteRt, loadAndCompile, Tensor } = await import("./node_modules/@litertjs/core/dist/index.js");
    await loadLiteRt("./node_modules/@litertjs/core/wasm/");
    const model = await loadAndCompile("/models/model.tflite", { accelerator: backend });
    return async (data) => {
      const input = new Tensor(data, SHAPE);
      const [output] = await model.run(input);
      const values = await output.data();
      input.delete();
      output.delete();
      return values;
    };
  },
};

window.load = async (runtime, backend) => {
  const data = new Float32Array(await (await fetch("/models/input.bin")).arrayBuffer());
  const run = await LOADERS[runtime](backend);
  window.timedRun = async () => {
    const start = performance.now();
    const output = await run(data);
    return [performance.now() - start, [...output]];
  };
};

window.adapterName = async () => {
  const { info } = await navigator.gpu.requestAdapter();
  return `${info.vendor} ${info.architecture}`;
};
