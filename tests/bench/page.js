// Times the runtimes side by side, each in a frame of its own, and checks every output.
const RUNTIMES = { Tensorlathe: null, "ONNX Runtime Web": "model.onnx", "LiteRT.js": "model.tflite" };
const MODELS = ["MobileNetV2", "ResNet-50", "Face detection", "MiniLM", "int8 MobileNetV2", "dynamic MiniLM", "int4 MiniLM"];
const ARRAYS = { float32: Float32Array, int64: BigInt64Array };
/** The runtimes take turns for this long, and for at least so many rounds. The first third is warm-up. */
const PATIENCE_MS = 12_000;
const LEAST_ROUNDS = 3;
/** In its turn, a runtime runs the model until this time is up. */
const TURN_MS = 100;
/** A runtime's idle threads spin for a while, on cores that the next runtime needs. */
const PAUSE_MS = 100;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** An output may be off by the share `tolerance` of the largest right value. */
function check(outputs, { expected, tolerance }) {
  for (const { name, data } of expected) {
    const limit = tolerance * data.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
    const isRight = (output) => output.length === data.length && data.every((x, at) => Math.abs(output[at] - x) <= limit);
    if (!outputs.some(isRight)) throw new Error(`${name} is wrong`);
  }
}

async function started(runtime, setting, file, inputs) {
  const frame = Object.assign(document.createElement("iframe"), { src: "frame.html", hidden: true });
  await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
  return { runtime, frame, times: [], ...frame.contentWindow.prepare(runtime, setting, file, inputs) };
}

async function takeTurn(entry, turnMs) {
  const end = performance.now() + turnMs;
  try {
    do {
      const start = performance.now();
      const outputs = await entry.run();
      entry.times.push(performance.now() - start);
      check(outputs, entry);
      entry.counted = await entry.counts();
    } while (performance.now() < end);
  } catch (error) {
    entry.failure = String(error?.message ?? error).slice(0, 120);
  }
}

/** A row for each runtime. With a `patienceMs` of 0 there is only the first run. */
window.measure = async (model, setting, { patienceMs = PATIENCE_MS, runtimes = Object.keys(RUNTIMES) } = {}) => {
  if (setting.threads > 1 && !crossOriginIsolated) throw new Error("threads need a cross-origin isolated page");
  const fetched = (name) => fetch(`/models/${model}/${name}`);
  const loaded = async (tensor) => {
    return { ...tensor, data: new ARRAYS[tensor.dtype](await (await fetched(`${tensor.name}.bin`)).arrayBuffer()) };
  };
  const { ourFile, inputs, outputs, tolerance } = await (await fetched("case.json")).json();
  const given = await Promise.all(inputs.map(loaded));
  const entries = [];
  for (const runtime of runtimes) {
    const name = RUNTIMES[runtime] ?? ourFile;
    if (!outputs[name]) {
      entries.push({ runtime, failure: "the model has no file in its format" });
      continue;
    }
    const expected = await Promise.all(outputs[name].map(loaded));
    const file = await (await fetched(name)).blob();
    entries.push({ ...(await started(runtime, setting, file, given)), expected, tolerance });
    // What the last runtime still compiles in the background would slow this one.
    await pause(1000);
    await takeTurn(entries.at(-1), 0);
  }
  const deadline = performance.now() + patienceMs;
  for (let round = 0; patienceMs && (round < LEAST_ROUNDS || performance.now() < deadline); round++) {
    for (const entry of entries.filter(({ failure }) => !failure)) {
      if (setting.threads > 1) await pause(PAUSE_MS);
      await takeTurn(entry, TURN_MS);
    }
  }
  return entries.map(({ runtime, frame, times, counted, failure }) => {
    frame?.remove();
    if (failure) return { runtime, failure };
    const steady = times.slice(Math.ceil(times.length / 3)).sort((a, b) => a - b);
    return { runtime, firstMs: times[0], ms: steady[steady.length >> 1], leastMs: steady[0], ...counted };
  });
};

window.adapterName = async () => {
  const info = (await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }))?.info;
  return info ? `${info.vendor} ${info.architecture} ${info.description}`.trim() : "none";
};

document.querySelector("output").textContent = await window.adapterName();
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", async () => {
    const controls = document.querySelector("fieldset");
    const backend = button.value;
    const setting = { backend, threads: Number(button.dataset.threads ?? 1) };
    controls.disabled = true;
    for (const model of MODELS) {
      for (const { runtime, failure, ms, firstMs, dispatches, bytes } of await window.measure(model, setting)) {
        const counts = backend === "webgpu" ? [dispatches, bytes?.toLocaleString()] : [];
        const figures = failure ? [failure] : [ms.toFixed(1), firstMs.toFixed(0), ...counts];
        const row = document.querySelector("tbody").insertRow();
        for (const text of [model, backend, setting.threads, runtime, ...figures]) row.insertCell().textContent = text;
      }
    }
    controls.disabled = false;
  });
}
