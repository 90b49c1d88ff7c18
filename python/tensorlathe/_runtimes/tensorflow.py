"""Runs frozen graphs and SavedModels in TensorFlow."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .._arrays import Arrays
from . import File

NAME = f"TensorFlow {tf.__version__}"


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


class _FrozenGraph:
    def __init__(self, graph_def: Any, outputs: list[str]) -> None:
        self._outputs = outputs
        # A file's stored sizes would refuse the shapes that the model was opened with.
        for node in graph_def.node:
            node.attr.pop("_output_shapes", None)
            if node.op == "Placeholder":
                node.attr.pop("shape", None)
        self._graph = tf.Graph()
        with self._graph.as_default():
            tf.import_graph_def(graph_def, name="")

    def _fetch(self, inputs: Arrays, names: list[str]) -> Arrays:
        feeds = {_tensor_name(name): array for name, array in inputs.items()}
        with tf.compat.v1.Session(graph=self._graph) as session:
            values = session.run({name: _tensor_name(name) for name in names}, feeds)
        return {name: np.asarray(value) for name, value in values.items()}

    def run(self, inputs: Arrays) -> Arrays:
        return self._fetch(inputs, self._outputs)

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        operations = self._graph.get_operations()
        # A tensor in a Switch and Merge branch that is not taken cannot be fetched.
        if any(operation.type == "Switch" for operation in operations):
            return {}
        known = {tensor.name for operation in operations for tensor in operation.outputs}
        return self._fetch(inputs, [name for name in names if _tensor_name(name) in known])


class _SavedModel:
    def __init__(self, file: File) -> None:
        # The module is kept, since the signature's function does not keep its variables alive.
        self._module = tf.saved_model.load(str(file.path.parent))
        self._function = self._module.signatures[file.signature]

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self._function(**{name: tf.constant(array) for name, array in inputs.items()})
        return {name: np.asarray(value) for name, value in outputs.items()}

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        """Freezes the signature to inline its calls, since a tensor inside a function cannot be fetched."""
        frozen = convert_variables_to_constants_v2(self._function, lower_control_flow=False, aggressive_inlining=True)
        keys = sorted(self._function.structured_input_signature[1])
        feeds = {tensor.name: inputs[key] for key, tensor in zip(keys, frozen.inputs, strict=False)}
        graph_def = frozen.graph.as_graph_def()
        known = {node.name for node in graph_def.node}
        # The file's graph calls the signature's function, so its names have prefixes that the frozen graph's lack. Each
        # name is therefore matched by its longest known ending.
        found = {}
        for name in names:
            parts = name.split("/")
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            if ending := next((ending for ending in endings if ending.partition(":")[0] in known), None):
                found[name] = ending
        values = _FrozenGraph(graph_def, []).inner_tensors(feeds, list(found.values()))
        return {name: values[frozen_name] for name, frozen_name in found.items() if frozen_name in values}


def load(file: File) -> _FrozenGraph | _SavedModel:
    if file.format == "savedmodel":
        return _SavedModel(file)
    graph_def = tf.compat.v1.GraphDef()
    if file.path.suffix.lower() == ".pbtxt":
        from google.protobuf import text_format

        text_format.Parse(file.path.read_text(encoding="utf-8"), graph_def)
    else:
        graph_def.ParseFromString(file.path.read_bytes())
    return _FrozenGraph(graph_def, file.outputs)
