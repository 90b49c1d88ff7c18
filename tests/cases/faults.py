"""Faults to plant in an ONNX model."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def setting(name, value):
    def change(node, _):
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        node.ClearField("attribute")
        node.attribute.extend([*kept, helper.make_attribute(name, value)])

    return change


def weighing(change):
    def changed(node, graph):
        # A weight that is stored in float16 comes through a cast.
        stored = {cast.output[0]: cast.input[0] for cast in graph.node if cast.op_type == "Cast"}
        name = stored.get(node.input[1], node.input[1])
        tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
        weights = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(change(weights.copy()).astype(weights.dtype), name))

    return changed


@weighing
def with_nan(weights):
    weights.flat[5] = np.nan
    return weights


@weighing
def a_little_off(weights):
    return weights * np.float32(1.02)


#: An op, which of its nodes, and the change.
OF_MINILM = {
    "epsilon": ("LayerNormalization", 8, setting("epsilon", 1e-2)),
    "axis": ("Softmax", 3, setting("axis", 2)),
    "approximation": ("Gelu", 4, setting("approximate", "tanh")),
    "permutation": ("Transpose", 15, setting("perm", [0, 2, 3, 1])),
    "nan": ("LayerNormalization", 6, with_nan),
}


def planted(source, result, op, position, change):
    """Writes a copy with one fault and with all inner names changed. Returns the faulty node's new name."""
    model = onnx.load(source)
    names = {"": ""}
    names |= {port.name: port.name for port in (*model.graph.input, *model.graph.output)}
    faulty = [node for node in model.graph.node if node.op_type == op][position]
    change(faulty, model.graph)
    model.graph.ClearField("value_info")
    for tensor in model.graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"t{len(names)}")
    for at, node in enumerate(model.graph.node):
        node.name = f"n{at}"
        for values in (node.input, node.output):
            values[:] = [names.setdefault(old_name, f"t{len(names)}") for old_name in values]
    onnx.save(model, result)
    return faulty.name
