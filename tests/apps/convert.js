// Converts and checks a model in Node, and leaves it open.
import { writeFile } from "node:fs/promises";
import { argv } from "node:process";
import { open } from "tensorlathe";

const model = await open(argv[2]);
const { files } = await model.convert({ to: "onnx" });
await writeFile(argv[3], new Uint8Array(await files[0].arrayBuffer()));
const check = await model.verify(files);
console.log(check.passed, (await model.inspect()).inputs[0].name, await model.run({}, { backend: "gpu" }).catch(String));

// With a third argument, it also quantizes the model and runs it on ones.
if (argv[4]) {
  const quantized = await model.convert({ to: "tflite", quantize: "float16" });
  await writeFile(argv[4], new Uint8Array(await quantized.files[0].arrayBuffer()));
  const [{ name, shape }] = (await model.inspect()).inputs;
  const sizes = shape.map((size) => (typeof size === "number" ? size : 1));
  const outputs = await model.run({ [name]: { data: Array(sizes.reduce((a, b) => a * b)).fill(1), shape: sizes } });
  console.log(JSON.stringify([...Object.values(outputs)[0].data]));
}
