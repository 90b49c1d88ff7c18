// Uses a decoder and an encoder through the API for Node, and prints what came of it. Arguments: SITE DECODER ENCODER RESULT
import { writeFile } from "node:fs/promises";
import { argv } from "node:process";
import { pathToFileURL } from "node:url";

const [site, decoder, encoder, resultPath] = argv.slice(2);
const { open } = await import(pathToFileURL(`${site}/node.js`));
const messageOf = (error) => error.message;

const model = await open(decoder);
const streamed = [];
const stopping = new AbortController();
const [stopped, greedy, sampled] = await Promise.all([
  model.generate("Stop", { signal: stopping.signal, onToken: () => stopping.abort(new Error("enough")) }).catch(messageOf),
  model.generate("The class", { maxTokens: 12, onToken: ({ text }) => streamed.push(text) }),
  model.generate("The class", { maxTokens: 12, raw: true, temperature: 0.8, topK: 20, seed: 3 }),
]);
const wrong = await model.generate("The class", { temperature: -1 }).catch(messageOf);

const { files, language } = await model.convert({ to: "gguf", quantize: "q4_k_m", calibrationText: "A class. ".repeat(60) });
await writeFile(resultPath, files[0].stream());
const check = await model.verify(files, { text: "The class of an object is its type, and so on." });
const folder = await model.convert({ to: "onnx", quantize: "int4", folder: true });
const refused = await model.convert({ to: "onnx", quantize: "q4_0" }).catch(messageOf);

const sentences = await open(encoder);
const { logits } = await sentences.run(await sentences.tokenize(["A class", "An object of a class"]));

const names = [files[0].name, folder.files[0].name];
console.log(JSON.stringify({ stopped, greedy, streamed, sampled, wrong, language, check, names, refused, logits: [...logits.data] }));
