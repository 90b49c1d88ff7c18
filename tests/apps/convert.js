// Converts and checks a model in Node, and leaves it open.
import { writeFile } from "node:fs/promises";
import { argv } from "node:process";
import { open } from "tensorlathe";

const model = await open(argv[2]);
const { files } = await model.convert({ to: "onnx" });
await writeFile(argv[3], new Uint8Array(await files[0].arrayBuffer()));
const check = await model.verify(files);
console.log(check.passed, (await model.inspect()).inputs[0].name, await model.run({}, { backend: "gpu" }).catch(String));
