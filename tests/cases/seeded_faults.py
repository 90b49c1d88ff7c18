"""Seeded faults in a model's weights, attributes and ops. Each has a strength, which can be tuned."""

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from harness.quantizing import op_name, read_tflite

from .tflite_cases import save as save_tflite


def pick(rng, items):
    return items[rng.integers(len(items))]


def spoiled(values, rng, strength):
    """Changes one element, one slice or all of a constant. Gives the kind of fault, and the new values."""
    changed = values.astype(np.float64)
    size = strength * (np.sqrt(np.mean(changed**2)) or 1) * rng.choice([-1, 1])
    kind = pick(rng, ["one weight", "one weight", "a slice", "scaled", "noisy"]) if values.size > 1 else "a scalar"
    if kind == "a slice":
        axis = pick(rng, [axis for axis, length in enumerate(values.shape) if length > 1])
        np.moveaxis(changed, axis, 0)[rng.integers(values.shape[axis])] += size
    elif kind == "scaled":
        changed *= 1 + strength
    elif kind == "noisy":
        changed += size * rng.normal(size=values.shape)
    else:
        changed.flat[rng.integers(values.size)] += size
    if np.issubdtype(values.dtype, np.integer):
        changed = changed.round().clip(-127, 127)
    return kind, changed.astype(values.dtype)


def graphs_of(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_of(attribute.g)


def onnx_constants(graphs):
    held = [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    tensors = held + [tensor for graph in graphs for tensor in graph.initializer]
    return [tensor for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT and 0 not in tensor.dims]


#: Float attributes, with their defaults.
ATTRIBUTES = {
    "BatchNormalization": {"epsilon": 1e-5},
    "Gemm": {"alpha": 1, "beta": 1},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LayerNormalization": {"epsilon": 1e-5},
    "LeakyRelu": {"alpha": 0.01},
}
SWAPS = {
    "Add": ["Sub", "Max"],
    "AveragePool": ["MaxPool"],
    "GlobalAveragePool": ["GlobalMaxPool"],
    "Relu": ["Abs", "Identity", "Elu", "Softplus"],
    "Sigmoid": ["HardSigmoid"],
    "Tanh": ["Softsign"],
}
GIVE_FLOATS = {"Conv", "Gemm", "MatMul", "Relu", "Sigmoid", "Tanh", "Sqrt", "Erf", "Softmax", "HardSigmoid"}


def set_attribute(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute(name, float(value))])


def append_op(graph, node, op, operand):
    """Passes a node's result through a binary op with a constant."""
    result = node.output[0]
    node.output[0] = "before_fault"
    constant = numpy_helper.from_array(np.array(operand, np.float32))
    position = list(graph.node).index(node)
    graph.node.insert(position + 1, helper.make_node(op, ["before_fault", "fault_operand"], [result], "fault"))
    graph.node.insert(position + 1, helper.make_node("Constant", [], ["fault_operand"], value=constant))


def in_onnx(source, result, rng, strength):
    model = onnx.load(source)
    graphs = list(graphs_of(model.graph))

    def nodes(ops):
        return [(graph, node) for graph in graphs for node in graph.node if node.op_type in ops]

    kind = pick(rng, ["weight"] * 4 + ["attribute"] * 2 + ["swapped op", "leaky op", "extra op", "clamp"])
    if kind == "attribute" and nodes(ATTRIBUTES):
        _, node = pick(rng, nodes(ATTRIBUTES))
        name, default = pick(rng, list(ATTRIBUTES[node.op_type].items()))
        value = next((attribute.f for attribute in node.attribute if attribute.name == name), default)
        set_attribute(node, name, value + strength)
    elif kind == "swapped op" and nodes(SWAPS):
        _, node = pick(rng, nodes(SWAPS))
        node.op_type = pick(rng, SWAPS[node.op_type])
    elif kind == "leaky op" and nodes({"Relu"}):
        _, node = pick(rng, nodes({"Relu"}))
        node.op_type = "LeakyRelu"
        set_attribute(node, "alpha", strength)
    elif kind == "extra op":
        append_op(*pick(rng, nodes(GIVE_FLOATS)), *pick(rng, [("Mul", 1 + strength), ("Add", strength)]))
    elif kind == "clamp":
        append_op(*pick(rng, nodes(GIVE_FLOATS)), "Min", strength**-0.25)
    else:
        tensor = pick(rng, onnx_constants(graphs))
        kind, values = spoiled(numpy_helper.to_array(tensor), rng, strength)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, result)
    return kind


#: TFLite's numbers for the types that weights have.
TFLITE_TYPES = {0: np.float32, 1: np.float16, 9: np.int8}
RELU6 = 3


def in_tflite(source, result, rng, strength):
    model = read_tflite(source)
    graph = model.subgraphs[0]
    softmaxes = [op for op in graph.operators if op_name(model, op) == "SOFTMAX"]
    fusing = [op for op in graph.operators if op_name(model, op) in ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD")]
    kind = pick(rng, ["weight"] * 18 + ["attribute", "swapped op"])
    if kind == "attribute" and softmaxes:
        pick(rng, softmaxes).builtinOptions.beta *= 1 + strength
    elif kind == "swapped op" and fusing:
        options = pick(rng, fusing).builtinOptions
        options.fusedActivationFunction = 1 if options.fusedActivationFunction == RELU6 else RELU6
    else:
        stored = [tensor for tensor in graph.tensors if model.buffers[tensor.buffer].data is not None]
        tensor = pick(rng, [tensor for tensor in stored if tensor.type in TFLITE_TYPES])
        buffer = model.buffers[tensor.buffer]
        values = np.frombuffer(bytes(buffer.data), TFLITE_TYPES[tensor.type]).reshape(tensor.shape)
        kind, values = spoiled(values, rng, strength)
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
    save_tflite(model, result)
    return kind


def frozen_constants(graph):
    tensors = [node.attr["value"].tensor for node in graph.node if node.op == "Const"]
    return [tensor for tensor in tensors if tensor.dtype == tf.float32 and tf.make_ndarray(tensor).size]


def in_frozen_graph(source, result, rng, strength):
    graph = tf.compat.v1.GraphDef.FromString(source.read_bytes())
    tensor = pick(rng, frozen_constants(graph))
    kind, values = spoiled(tf.make_ndarray(tensor), rng, strength)
    tensor.CopyFrom(tf.make_tensor_proto(values))
    result.write_bytes(graph.SerializeToString())
    return kind


def plant(source, result, seed, strength):
    """Writes a copy of a model with the fault that the seed chooses. Gives the fault's kind."""
    planter = {".onnx": in_onnx, ".tflite": in_tflite, ".pb": in_frozen_graph}[source.suffix]
    return planter(source, result, np.random.default_rng(seed), strength)
