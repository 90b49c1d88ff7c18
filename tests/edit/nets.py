"""A small network that is edited in Python, and written with each format's own Python API.

It is the judge of random edits, and shares no code with them. In it a node has one result, and both have one name.
"""

import copy
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

FORMATS = ["onnx", "tflite", "pb"]
#: Each op's name in each format.
OPS = {
    "add": ("Add", "ADD", "AddV2"),
    "mul": ("Mul", "MUL", "Mul"),
    "matmul": ("MatMul", "BATCH_MATMUL", "BatchMatMulV2"),
    "tanh": ("Tanh", "TANH", "Tanh"),
    "sigmoid": ("Sigmoid", "LOGISTIC", "Sigmoid"),
    "leaky": ("LeakyRelu", "LEAKY_RELU", "LeakyRelu"),
    "reshape": ("Reshape", "RESHAPE", "Reshape"),
}


def op_name(op, suffix):
    return OPS[op][FORMATS.index(suffix)]


@dataclass
class Node:
    name: str
    op: str
    operands: list
    alpha: float = 0.1


@dataclass
class Net:
    inputs: dict
    weights: dict
    nodes: list
    outputs: list

    def copy(self):
        return copy.deepcopy(self)

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def upstream(self, names):
        found = set(names)
        for node in reversed(self.in_order()):
            found.update(node.operands if node.name in found else [])
        return found

    def in_order(self):
        """Raises `StopIteration` on a cycle."""
        waiting = list(self.nodes)
        ordered = []
        while waiting:
            unready = {node.name for node in waiting}
            ordered.append(next(node for node in waiting if unready.isdisjoint(node.operands)))
            waiting.remove(ordered[-1])
        return ordered

    def values(self):
        """Every tensor on zeros, for its shape. Raises `ValueError` if the shapes do not fit."""
        values = {name: np.zeros(shape, np.float32) for name, shape in self.inputs.items()} | self.weights
        functions = {"add": np.add, "mul": np.add, "matmul": np.matmul, "reshape": np.reshape}
        for node in self.in_order():
            values[node.name] = functions.get(node.op, np.abs)(*(values[name] for name in node.operands))
        return values

    def replace_uses(self, old, new):
        for node in self.nodes:
            node.operands = [new if name == old else name for name in node.operands]
        self.outputs = [new if name == old else name for name in self.outputs]

    def rename(self, old, new):
        self.replace_uses(old, new)
        self.inputs = {new if name == old else name: shape for name, shape in self.inputs.items()}
        self.weights = {new if name == old else name: array for name, array in self.weights.items()}
        for node in self.nodes:
            node.name = new if node.name == old else node.name

    def keep(self, roots):
        needed = self.upstream(roots)
        self.nodes = [node for node in self.nodes if node.name in needed]
        self.weights = {name: array for name, array in self.weights.items() if name in needed}

    def unused(self):
        needed = self.upstream(self.outputs)
        return [node.name for node in self.nodes if node.name not in needed]

    def save(self, path):
        path = Path(path)
        path.write_bytes({".onnx": as_onnx, ".tflite": as_tflite, ".pb": as_graph_def}[path.suffix](self))
        return path


def example(seed=0):
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(size=shape).astype(np.float32) / 2 for name, shape in [("w1", (6, 6)), ("w2", (6, 6))]}
    weights |= {"bias": rng.normal(size=6).astype(np.float32), "w3": rng.normal(size=(24, 5)).astype(np.float32) / 4}
    weights["flat_shape"] = np.int64([1, 24])
    nodes = [
        Node("dense1", "matmul", ["x", "w1"]),
        Node("shifted", "add", ["dense1", "bias"]),
        Node("leaky1", "leaky", ["shifted"]),
        Node("gate", "sigmoid", ["z"]),
        Node("gated", "mul", ["leaky1", "gate"]),
        Node("dense2", "matmul", ["gated", "w2"]),
        Node("bounded", "tanh", ["dense2"]),
        Node("residual", "add", ["bounded", "x"]),
        Node("leaky2", "leaky", ["residual"], 0.25),
        Node("flat", "reshape", ["leaky2", "flat_shape"]),
        Node("scores", "matmul", ["flat", "w3"]),
        Node("side", "tanh", ["gated"]),
    ]
    return Net({"x": (1, 4, 6), "z": (1, 4, 6)}, weights, nodes, ["scores", "side"])


def as_onnx(net):
    def info(name, shape=None):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    nodes = []
    for node in net.in_order():
        attributes = {"alpha": node.alpha} if node.op == "leaky" else {}
        nodes.append(helper.make_node(op_name(node.op, "onnx"), node.operands, [node.name], node.name, **attributes))
    weights = [numpy_helper.from_array(array, name) for name, array in net.weights.items()]
    graph = helper.make_graph(
        nodes, "net", [info(*port) for port in net.inputs.items()], map(info, net.outputs), weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def tflite_model(net):
    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()], description="net")
    graph = schema.SubGraphT(tensors=[], operators=[], name="main")
    model.subgraphs = [graph]
    names = [*net.inputs, *net.weights, *(node.name for node in net.nodes)]
    try:
        shapes = {name: value.shape for name, value in net.values().items()}
    except ValueError:
        shapes = net.inputs | {name: array.shape for name, array in net.weights.items()}
    for name in names:
        graph.tensors.append(schema.TensorT(shape=list(shapes.get(name, [1])), name=name))
        if (array := net.weights.get(name)) is not None:
            if array.dtype == np.int64:
                array = array.astype(np.int32)
                graph.tensors[-1].type = schema.TensorType.INT32
            graph.tensors[-1].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
    for index, op in enumerate(dict.fromkeys(node.op for node in net.nodes)):
        code = getattr(schema.BuiltinOperator, op_name(op, "tflite"))
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        model.operatorCodes[index].op = op
    for node in net.in_order():
        code_index = [code.op for code in model.operatorCodes].index(node.op)
        operands = [names.index(name) for name in node.operands]
        operator = schema.OperatorT(opcodeIndex=code_index, inputs=operands, outputs=[names.index(node.name)])
        if node.op == "leaky":
            operator.builtinOptionsType = schema.BuiltinOptions.LeakyReluOptions
            operator.builtinOptions = schema.LeakyReluOptionsT(alpha=node.alpha)
        graph.operators.append(operator)
    graph.inputs = [names.index(name) for name in net.inputs]
    graph.outputs = [names.index(name) for name in net.outputs]
    return model


def as_tflite(net):
    return packed(tflite_model(net))


def as_graph_def(net):
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef(versions={"producer": 1000})
    floats = {"type": tf.float32.as_datatype_enum}
    for name, shape in net.inputs.items():
        graph.node.add(
            name=name, op="Placeholder", attr={"dtype": floats, "shape": {"shape": tf.TensorShape(shape).as_proto()}}
        )
    for name, array in net.weights.items():
        tensor = tf.make_tensor_proto(array.astype(np.int32) if array.dtype == np.int64 else array)
        graph.node.add(name=name, op="Const", attr={"dtype": {"type": tensor.dtype}, "value": {"tensor": tensor}})
    for node in net.in_order():
        attributes = {"T": floats} | ({"alpha": {"f": node.alpha}} if node.op == "leaky" else {})
        graph.node.add(name=node.name, op=op_name(node.op, "pb"), input=node.operands, attr=attributes)
    return graph.SerializeToString()
