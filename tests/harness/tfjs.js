// Runs a model in TF.js. Standard input holds its path and its inputs as JSON; the outputs go to standard output.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import tf from "@tensorflow/tfjs";

const { path, inputs, outputs } = JSON.parse(readFileSync(0, "utf8"));
const file = JSON.parse(readFileSync(path, "utf8"));
const weights = async (groups) => [
  groups.flatMap((group) => group.weights),
  groups.flatMap((group) => group.paths.map((name) => new Uint8Array(readFileSync(join(dirname(path), name))).buffer)),
];
const source = { load: () => tf.io.getModelArtifactsForJSON(file, weights) };
const tensors = inputs.map(({ values, dtype }) => tf.tensor(values, undefined, dtype.includes("int") ? "int32" : dtype));
const results = file.modelTopology.node
  ? await (await tf.loadGraphModel(source)).executeAsync(tensors, outputs)
  : (await tf.loadLayersModel(source)).predict(tensors);
console.log(JSON.stringify([results].flat().map((result) => result.arraySync())));
