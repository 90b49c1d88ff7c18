// Edits net.onnx through the API for Node, saves it twice, and prints what came of it. Arguments: SITE FOLDER INPUT
import { writeFile } from "node:fs/promises";
import { argv } from "node:process";
import { pathToFileURL } from "node:url";

const [site, folder, input] = argv.slice(2);
const { open } = await import(pathToFileURL(`${site}/node.js`));
const write = async ({ files: [file] }) => writeFile(`${folder}/${file.name}`, await file.bytes());

const model = await open(`${folder}/net.onnx`, { renames: { y: "scores" } });
await model.edit([{ edit: "make_constant", input: "s", value: 2 }, { edit: "set_batch", size: "batch" }]);
await model.edit({ edit: "replace_weight", weight: "w", value: "new.npy" }, { files: `${folder}/new.npy` });
const refusal = await model.edit([{ edit: "add_output", tensor: "a" }, { edit: "remove_node", node: "none" }]).catch((error) => error);
const { scores } = await model.run({ x: { data: JSON.parse(input), shape: [3, 4] } });
await write(await model.save());
const list = await model.edits();

const again = await open(`${folder}/net.onnx`);
await again.edit(list, { files: [`${folder}/new.npy`] });
await write(await again.save({ name: "again.onnx" }));

const undone = [await model.undo(), await model.undo(), await model.undo()];
const outputs = (await model.inspect()).outputs.map(({ name }) => name);
console.log(JSON.stringify({ scores: [...scores.data], list, refusal: { ...refusal, message: refusal.message }, undone, outputs }));
