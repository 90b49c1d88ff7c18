// Each runtime's way from a model's files to a function that continues a prompt greedily, and times that.

const here = (path) => new URL(path, import.meta.url).href;
const fetched = async (url) => (await fetch(url)).blob();

const LOADERS = {
  async Tensorlathe({ file, threads }) {
    const { open } = await import("/site/tensorlathe.js");
    const model = await open(new File([await fetched(`/models/${file}`)], file), { threads });
    return async (prompt, maxTokens) => {
      const start = performance.now();
      const result = await model.generate(prompt, { raw: true, ignoreStop: true, backend: "cpu", maxTokens });
      const promptTokens = result.prompt_tokens.length;
      // Tokens reach the page in batches, so the engine's clock tells the prompt's time. All the rest counts as decoding.
      const promptMs = (1000 * promptTokens) / result.prompt_tokens_per_s;
      const decodingMs = performance.now() - start - promptMs;
      return { text: result.text, promptTokens, newTokens: result.tokens.length, promptMs, decodingMs };
    };
  },

  async wllama({ file, threads }) {
    const { Wllama } = await import("./node_modules/@wllama/wllama/esm/index.js");
    const wllama = new Wllama({ default: here("node_modules/@wllama/wllama/esm/wasm/wllama.wasm") }, { suppressNativeLog: true });
    // It would otherwise be free to fetch another build from a CDN.
    wllama.setCompat(null);
    await wllama.loadModel([await fetched(`/models/${file}`)], { n_threads: threads, n_gpu_layers: 0 });
    return async (prompt, max_tokens) => {
      const options = { prompt, max_tokens, temperature: 0, ignore_eos: true, cache_prompt: false };
      // Its stream is polled, so it is timed by its engine's clock, which leaves the messages out.
      const { choices, timings } = await wllama.createCompletion(options);
      const times = { promptMs: timings.prompt_ms, decodingMs: timings.predicted_ms };
      return { text: choices[0].text, promptTokens: timings.prompt_n, newTokens: timings.predicted_n, ...times };
    };
  },

  async "transformers.js"({ file, dtype, threads }) {
    const { AutoModelForCausalLM, AutoTokenizer, env } = await import("./node_modules/@huggingface/transformers/dist/transformers.js");
    Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/models/", useBrowserCache: false });
    // Of ONNX Runtime's builds, this one has no WebGPU and is the fastest on a CPU.
    const build = here("node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded");
    Object.assign(env.backends.onnx.wasm, { numThreads: threads, wasmPaths: { mjs: `${build}.mjs`, wasm: `${build}.wasm` } });
    const tokenizer = await AutoTokenizer.from_pretrained(file);
    const model = await AutoModelForCausalLM.from_pretrained(file, { dtype, device: "wasm" });
    return async (prompt, max_new_tokens) => {
      const inputs = tokenizer(prompt);
      const promptTokens = inputs.input_ids.size;
      // The streamer is given the prompt first, and then each new token. The first of those comes from the prompt's run.
      const times = [];
      const streamer = { put: () => times.push(performance.now()), end() {} };
      const [tokens] = (await model.generate({ ...inputs, max_new_tokens, do_sample: false, streamer })).tolist();
      const text = tokenizer.decode(tokens.slice(promptTokens));
      return { text, promptTokens, newTokens: times.length - 1, promptMs: times[1] - times[0], decodingMs: times.at(-1) - times[1] };
    };
  },
};

window.load = async (runtime, setting) => {
  if (setting.threads > 1 && !crossOriginIsolated) throw new Error("threads need a cross-origin isolated page");
  window.generate = await LOADERS[runtime](setting);
};
