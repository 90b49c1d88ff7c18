// Prints what Netron shows of each node of a model, as JSON. The arguments are Netron's folder and the model's file.
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";

const [folder, path] = process.argv.slice(2);
const load = (name) => import(join(folder, `${name}.js`));
const { BinaryStream } = await load("base");
const { ModelFactoryService } = await load("view");

const host = {
    require: load,
    asset: async (name) => readFileSync(join(folder, name), "utf8"),
    exception: () => {},
    event: () => {},
};
const stream = new BinaryStream(new Uint8Array(readFileSync(path)));
const model = await new ModelFactoryService(host).open({ ...host, identifier: basename(path), stream });

const tensor = ({ name, identifier, type, quantization, initializer, description }) => ({
    name: name.split("\n")[0],
    identifier,
    shape: type?.shape?.dimensions,
    quantization,
    description: description || "",
    content: type?.denotation ?? "",
    is_variable: initializer?.category === "Variable",
    is_weight: Boolean(initializer),
});
const tensors = (list) => list.flatMap(({ name, value }) => value.map((item) => ({ role: name, ...tensor(item) })));
const nodes = model.modules[0].nodes.map((node) => ({
    op: node.type.name,
    name: node.name,
    identifier: node.identifier,
    attributes: Object.fromEntries(node.attributes.map(({ name, value }) => [name, value])),
    chain: (node.chain ?? []).map((chained) => chained.attributes[0]?.value ?? chained.type.name),
    inputs: tensors(node.inputs),
    outputs: tensors(node.outputs),
}));
const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : typeof value === "bigint" ? Number(value) : value);
console.log(JSON.stringify(nodes, plain));
