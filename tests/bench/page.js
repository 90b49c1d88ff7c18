// Times the runtimes side by side, each in a frame of its own, and checks every output.
const RUNTIMES = { Tensorlathe: null, "ONNX Runtime Web": "model.onnx", "LiteRT.js": "model.tflite" };
const MODELS = ["MobileNetV2", "ResNet-50", "Face detection", "MiniLM"];
const ARRAYS = { float32: Float32Array, int64: BigInt64Array };
/** The runtimes take turns for this long, and for at least and at most so many rounds. The first third is warm-up. */
const PATIENCE_MS = 12_000;
const LEAST_ROUNDS = 3;
const MOST_ROUNDS = 150;
/** An output may be off by this share of the largest right value. */
const TOLERANCE = 1e-3;

function check(outputs, expected) {
  for (const { name, data } of expected) {
    const limit = TOLERANCE * data.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
    const isRight = (output) => output.length === data.length && data.every((x, at) => Math.abs(output[at] - x) <= limit);
    if (!outputs.some(isRight)) throw new Error(`${name} is wrong`);
  }
}

async function started(runtime, backend, file, inputs) {
  const frame = Object.assign(document.createElement("iframe"), { src: "frame.html", hidden: true });
  await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
  return { runtime, frame, times: [], ...frame.contentWindow.prepare(runtime, backend, file, inputs) };
}

async function timed(entry, expected) {
  try {
    const start = performance.now();
    const outputs = await entry.run();
    entry.times.push(performance.now() - start);
    check(outputs, expected);
    entry.counted = await entry.counts();
  } catch (error) {
    entry.failure = String(error?.message ?? error).slice(0, 120);
  }
}

/** A row for each runtime. With `isFirstOnly` there is one run. */
window.measure = async (model, backend, { isFirstOnly = false, runtimes = Object.keys(RUNTIMES) } = {}) => {
  const fetched = (name) => fetch(`/models/${model}/${name}`);
  const loaded = async (tensor) => {
    return { ...tensor, data: new ARRAYS[tensor.dtype](await (await fetched(`${tensor.name}.bin`)).arrayBuffer()) };
  };
  const { own: ourFile, inputs, outputs } = await (await fetched("case.json")).json();
  const [given, expected] = await Promise.all([inputs, outputs].map((all) => Promise.all(all.map(loaded))));
  const entries = [];
  for (const runtime of runtimes) {
    const file = await (await fetched(RUNTIMES[runtime] ?? ourFile)).blob();
    entries.push(await started(runtime, backend, file, given));
    // What the last runtime still compiles in the background would slow this one.
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await timed(entries.at(-1), expected);
  }
  const deadline = performance.now() + PATIENCE_MS;
  const goesOn = (round) => round < LEAST_ROUNDS || (round < MOST_ROUNDS && performance.now() < deadline);
  for (let round = 0; !isFirstOnly && goesOn(round); round++) {
    for (const entry of entries.filter(({ failure }) => !failure)) await timed(entry, expected);
  }
  return entries.map(({ runtime, frame, times, counted, failure }) => {
    frame.remove();
    const steady = times.slice(Math.ceil(times.length / 3)).sort((a, b) => a - b);
    return failure ? { runtime, failure } : { runtime, firstMs: times[0], ms: steady[steady.length >> 1], ...counted };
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
    controls.disabled = true;
    for (const model of MODELS) {
      for (const { runtime, failure, ms, firstMs, dispatches, bytes } of await window.measure(model, backend)) {
        const counts = backend === "webgpu" ? [dispatches, bytes?.toLocaleString()] : [];
        const figures = failure ? [failure] : [ms.toFixed(1), firstMs.toFixed(0), ...counts];
        const row = document.querySelector("tbody").insertRow();
        for (const text of [model, backend, runtime, ...figures]) row.insertCell().textContent = text;
      }
    }
    controls.disabled = false;
  });
}
