"""The share of values that get a full shape, beside ONNX's inference, ONNX Runtime's symbolic one and TensorFlow's.

A full shape has only numbers and expressions in the inputs' free dimensions. Each share is of the values whose size
does not depend on data, which are the same for everyone.
"""

import logging
import re
import tempfile
import time
from pathlib import Path

import onnx
import tensorflow as tf
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from harness import command, corpus
from harness.checks import depends_on_data, is_full
from harness.tensorflow_judges import opened_graph

FUNCTIONS = {"floor", "ceiling", "Min", "Max", "Mod"}
PEERS = {
    "onnx": lambda model: onnx.shape_inference.infer_shapes(model, data_prop=True),
    "ORT symbolic": lambda model: SymbolicShapeInference.infer_shapes(model, auto_merge=True),
}


def bare(path):
    """The model with no stored shapes but its inputs', whose free dimensions all get plain names."""
    model = onnx.load(path)
    names = {}
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                key = dim.dim_param if dim.dim_param not in ("", "?") else (value.name, axis)
                dim.dim_param = names.setdefault(key, f"free{len(names)}")
    return model, set(names.values())


def onnx_share(infer, model, symbols, names):
    def is_plain(dim):
        words = set(re.findall(r"[A-Za-z_]\w*", dim.dim_param))
        return dim.HasField("dim_value") or (dim.dim_param and words <= symbols | FUNCTIONS)

    graph = infer(model).graph
    types = {value.name: value.type.tensor_type for value in [*graph.value_info, *graph.output]}
    full = {
        name
        for name, tensor_type in types.items()
        if tensor_type.HasField("shape") and all(map(is_plain, tensor_type.shape.dim))
    }
    return len(full & names) / len(names)


def tensorflow_share(path, names):
    """TensorFlow has no symbols, so it is granted every shape in which only the first size is unknown."""
    graph_def = (
        opened_graph(path, names).graph_def if path.is_dir() else tf.compat.v1.GraphDef.FromString(path.read_bytes())
    )
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    shapes = [graph.get_tensor_by_name(name if ":" in name else f"{name}:0").shape for name in names]
    return sum(shape.rank is not None and shape[1:].is_fully_defined() for shape in shapes) / len(names)


def cell(measure, *args):
    start = time.perf_counter()
    try:
        return f"{measure(*args):7.1%} {time.perf_counter() - start:6.2f} s"
    except Exception:
        return "fails"


def row(made, folder):
    path = made.model
    cells = [""] * (len(PEERS) + 1)
    if path.suffix == ".onnx":
        model, symbols = bare(path)
        onnx.save(model, path := folder / "model.onnx")
    start = time.perf_counter()
    values = command.inspect(path, *made.options)["values"]
    seconds = time.perf_counter() - start
    counted = [value for value in values if not depends_on_data(value)]
    names = {value["name"] for value in counted}
    if path.suffix == ".onnx":
        cells[:-1] = [cell(onnx_share, infer, model, symbols, names) for infer in PEERS.values()]
    elif path.suffix != ".tflite":
        cells[-1] = cell(tensorflow_share, path, names)
    return [len(values), len(counted), f"{sum(map(is_full, counted)) / len(counted):7.1%} {seconds:6.2f} s", *cells]


def main():
    logging.disable(logging.WARNING)
    line = "{:24}{:>7}{:>9}" + "{:>18}" * (len(PEERS) + 2)
    print(line.format("", "values", "counted", "Tensorlathe", *PEERS, "TensorFlow"))
    for make in corpus.ALL:
        with tempfile.TemporaryDirectory() as folder:
            print(line.format(make.__name__, *row(make(), Path(folder))), flush=True)


if __name__ == "__main__":
    main()
