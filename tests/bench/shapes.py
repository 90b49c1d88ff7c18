"""The share of values that get a full shape, beside ONNX's inference and ONNX Runtime's symbolic one.

A full shape has only numbers and expressions in the inputs' free dimensions. Values whose size depends on data count
against everyone alike.
"""

import logging
import re
import tempfile
import time
from pathlib import Path

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from harness import command, corpus

MODELS = [corpus.ppocr_cls, corpus.ppocr_det, corpus.ppocr_rec, corpus.magika, corpus.minilm]
MODELS += [corpus.minilm_quantized, corpus.piper]
FUNCTIONS = {"floor", "ceiling", "Min", "Max", "Mod"}
PEERS = {
    "onnx": lambda model: onnx.shape_inference.infer_shapes(model, data_prop=True),
    "ORT symbolic": lambda model: SymbolicShapeInference.infer_shapes(model, auto_merge=True),
}


def bare(path):
    """The model with no stored shapes but its inputs', whose free dimensions all get plain names."""
    model, names = onnx.load(path), {}
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                key = dim.dim_param if dim.dim_param not in ("", "?") else (value.name, axis)
                dim.dim_param = names.setdefault(key, f"free{len(names)}")
    return model, set(names.values())


def peer_share(infer, model, symbols):
    def is_full(dim):
        return (
            dim.HasField("dim_value")
            or dim.dim_param
            and set(re.findall(r"[A-Za-z_]\w*", dim.dim_param)) <= symbols | FUNCTIONS
        )

    graph = infer(model).graph
    types = {value.name: value.type.tensor_type for value in [*graph.value_info, *graph.output]}
    names = [name for node in graph.node for name in node.output if name]
    return sum(
        name in types and types[name].HasField("shape") and all(map(is_full, types[name].shape.dim)) for name in names
    ) / len(names)


def our_share(path):
    values = command.inspect(path)["values"]
    return sum(value["shape"] is not None and None not in value["shape"] for value in values) / len(values)


def cell(measure, *args):
    start = time.perf_counter()
    try:
        return f"{measure(*args):7.1%} {time.perf_counter() - start:6.2f} s"
    except Exception:
        return "fails".rjust(16)


def main():
    logging.disable(logging.WARNING)
    print(f"{'':18}{'values':>7}" + "".join(f"{name:>18}" for name in ["Tensorlathe", *PEERS]))
    for make in MODELS:
        model, symbols = bare(make().model)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder, "model.onnx"))
            cells = [cell(our_share, Path(folder, "model.onnx"))]
        cells += [cell(peer_share, infer, model, symbols) for infer in PEERS.values()]
        count = sum(len(node.output) for node in model.graph.node)
        print(f"{make.__name__:18}{count:7}" + "".join(f"{text:>18}" for text in cells))


if __name__ == "__main__":
    main()
