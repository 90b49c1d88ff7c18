"""The right answers for comparisons of two models: which layers belong together, and faults to plant in int8 weights.

Each model is read by its own framework's parser, and nothing here uses Tensorlathe."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from cases.tflite_cases import save as save_tflite
from harness.quantizing import op_name, read_tflite


@dataclass
class Layer:
    """A convolution or a matmul."""

    #: A matrix with a column for each output channel.
    weights: np.ndarray
    #: How many layers lie on the longest way to it. That tells apart those that share their weights.
    depth: int

    def is_same_as(self, other: "Layer") -> bool:
        if self.depth != other.depth or self.weights.shape != other.weights.shape:
            return False
        # Folding a batch norm multiplies each column by a factor.
        norms = np.linalg.norm(self.weights, axis=0) * np.linalg.norm(other.weights, axis=0)
        return bool(np.abs(np.sum(self.weights * other.weights, 0)).sum() > 0.99 * norms.sum())


#: A node's name, its operands' and its results', and any weights that it has, with the output channels last.
Step = tuple[str, list[str], list[str], np.ndarray | None]


def without_calls(name: str) -> str:
    """TensorFlow's freezing leaves out the outermost of the calls that a node lies in."""
    return re.sub(r"^(StatefulPartitionedCall(_\d+)?/)+", "", name)


def layers_of_steps(steps: list[Step]) -> dict[str, Layer]:
    depths: dict[str, int] = {}
    layers = {}
    for name, operands, results, weights in steps:
        depth = max((depths.get(operand, 0) for operand in operands), default=0)
        if weights is not None:
            layers[without_calls(name)] = Layer(weights.reshape(-1, weights.shape[-1]).astype(float), depth)
        depths |= dict.fromkeys(results, depth + (weights is not None))
    return layers


def as_depthwise(weights: np.ndarray) -> np.ndarray:
    return weights.reshape(*weights.shape[:2], -1)


#: For each TFLite op that has weights, the axis of their output channels.
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}


def tflite_weights(model, tensor) -> np.ndarray:
    """A view of the model's own buffer."""
    buffer = model.buffers[tensor.buffer]
    buffer.data = np.array(buffer.data, np.uint8)
    return buffer.data.view({0: np.float32, 9: np.int8}[tensor.type]).reshape(tensor.shape)


def tflite_steps(path: Path) -> list[Step]:
    model = read_tflite(path)
    graph = model.subgraphs[0]
    steps: list[Step] = []
    for op in graph.operators:
        operands, results = (
            [graph.tensors[at].name.decode() for at in ats if at >= 0] for ats in (op.inputs, op.outputs)
        )
        axis = CHANNEL_AXES.get(op_name(model, op))
        weights = None if axis is None else np.moveaxis(tflite_weights(model, graph.tensors[op.inputs[1]]), axis, -1)
        steps.append((results[0], operands, results, weights))
    return steps


def onnx_steps(path: Path) -> list[Step]:
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    steps: list[Step] = []
    for node in graph.node:
        weights = None
        if node.op_type == "Conv":
            filters = constants[node.input[1]]
            weights = filters.transpose(*range(2, filters.ndim), 1, 0)
        elif node.op_type in ("MatMul", "Gemm"):
            is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            weights = constants[node.input[1]].T if is_transposed else constants[node.input[1]]
        steps.append((node.name, list(node.input), list(node.output), weights))
    return steps


def saved_model_steps(path: Path) -> list[Step]:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(str(path))
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    ops = frozen.graph.get_operations()
    products = [op for op in ops if op.type in ("Conv2D", "DepthwiseConv2dNative", "MatMul")]
    values = frozen.prune([], [op.inputs[1] for op in products])()
    weights = {
        op.name: as_depthwise(value.numpy()) if op.type.startswith("Depthwise") else value.numpy()
        for op, value in zip(products, values, strict=True)
    }
    return [(op.name, [operand.op.name for operand in op.inputs], [op.name], weights.get(op.name)) for op in ops]


def keras_steps(path: Path) -> list[Step]:
    import keras

    steps: list[Step] = []
    for layer in keras.models.load_model(path, compile=False).layers[1:]:
        operands = [tensor.name for tensor in keras.tree.flatten(layer.input)]
        weights = layer.kernel.numpy() if hasattr(layer, "kernel") else None
        steps.append((layer.name, operands, [layer.output.name], weights))
    return steps


def layers_of(path: Path) -> dict[str, Layer]:
    readers = {".tflite": tflite_steps, ".onnx": onnx_steps, ".h5": keras_steps, "": saved_model_steps}
    return layers_of_steps(readers[path.suffix](path))


def rightly_paired(pairs: list[dict], first: dict[str, Layer], second: dict[str, Layer]) -> int:
    """How many of the `pairs` of a diff join two layers that are the same."""
    named = [(first.get(without_calls(pair["name"])), second.get(without_calls(pair["other_name"]))) for pair in pairs]
    return sum(ours.is_same_as(theirs) for ours, theirs in named if ours and theirs)


#: The ways to alter a layer: a factor for its integers, a factor for its scales, or one filter set to 0.
FAULTS = ["integers times 0.9", "scales times 0.9", "integers times 0.7", "a filter zeroed"]


def altered(source: Path, result: Path, fault: str, seed: int) -> list[str]:
    """Alters the weights of a random layer of an int8 TFLite model. Returns the nodes that use those weights."""
    rng = np.random.default_rng(seed)
    model = read_tflite(source)
    graph = model.subgraphs[0]
    layers = [op for op in graph.operators if op_name(model, op) in CHANNEL_AXES]
    op = layers[rng.integers(len(layers))]
    tensor = graph.tensors[op.inputs[1]]
    weights = tflite_weights(model, tensor)
    if fault == "a filter zeroed":
        filters = np.moveaxis(weights, CHANNEL_AXES[op_name(model, op)], 0)
        filters[rng.choice([at for at, values in enumerate(filters) if values.any()])] = 0
    elif fault.startswith("scales"):
        tensor.quantization.scale = tensor.quantization.scale * np.float32(fault.split()[-1])
    else:
        weights[...] = np.round(weights * float(fault.split()[-1]))
    save_tflite(model, result)
    users = [op for op in layers if graph.tensors[op.inputs[1]].buffer == tensor.buffer]
    return [graph.tensors[op.outputs[0]].name.decode() for op in users]
