"""Quantizes through the command, and measures results in their own runtimes."""

import collections
import json

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from . import command, real_inputs
from .judges import LiteRtJudge, judge_of

BUILTINS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def pictures(case, count, seed):
    """Makes `count` samples from photographs, each of the size of the case's first input."""
    ((name, first),) = case.input_sets[0].items()
    if name == "x" and first.ndim == 4:
        return {name: real_inputs.crops(count, *first.shape[2:], seed).transpose(0, 3, 1, 2) / np.float32(127.5) - 1}
    pixels = real_inputs.crops(count, *first.shape[1:3], seed, "RGB" if first.shape[3:] == (3,) else "L")
    pixels = pixels.reshape(count, *first.shape[1:]).astype(np.float32)
    return {name: pixels if case.model.stem == "resnet8" else pixels / 127.5 - 1}


def quantize(model, result, mode, data=None, *options):
    """Quantizes a model, and returns the report. `data` is a path, or arrays by input name."""
    if isinstance(data, dict):
        np.savez(result.with_suffix(".npz"), **data)
        data = result.with_suffix(".npz")
    given = ["--calibration", data] if data else []
    report = result.with_suffix(".report.json")
    command.succeed("convert", model, "-o", result, "--quantize", mode, *given, "--report", report, *options)
    return json.loads(report.read_text())


def one_by_one(arrays):
    return [
        {name: array[at : at + 1] for name, array in arrays.items()} for at in range(len(next(iter(arrays.values()))))
    ]


def runtimes(result):
    if result.suffix == ".onnx":
        onnx.checker.check_model(result, full_check=True)
        return [judge_of(result)]
    return [judge_of(result), LiteRtJudge(result, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)]


def snr(expected, actual):
    """The signal-to-noise ratio of the worst output, in decibels. Both arguments are lists of outputs by name."""

    def of(name):
        exact, rough = (
            np.concatenate([np.ravel(outputs[name]) for outputs in runs]).astype(float) for runs in (expected, actual)
        )
        return 10 * np.log10(np.sum(exact**2) / max(np.sum((exact - rough) ** 2), 1e-30))

    return min(map(of, expected[0]))


def worst_ratio(model, result, inputs):
    """The lowest signal-to-noise ratio of a result against its source, over the result's runtimes."""
    return min(snr([judge_of(model).run(inputs)], [judge.run(inputs)]) for judge in runtimes(result))


def cause_kinds(report):
    return {(cause["kind"], cause["node"]) for cause in report["causes"]}


def read_tflite(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def op_name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return BUILTINS[max(code.builtinCode, code.deprecatedBuiltinCode)]


def float_ops(result):
    """The ops that compute in float. In ONNX, that is one that is not between dequantizing and quantizing."""
    if result.suffix == ".tflite":
        model = read_tflite(result)
        graph = model.subgraphs[0]
        is_float = [tensor.type == schema.TensorType.FLOAT32 for tensor in graph.tensors]
        found = [op_name(model, op) for op in graph.operators if any(is_float[at] for at in op.outputs)]
        return [op for op in found if op != "DEQUANTIZE"]
    graph = onnx.shape_inference.infer_shapes(onnx.load(result)).graph
    users = collections.defaultdict(list)
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    for node in graph.node:
        for name in node.input:
            users[name].append(node)

    def is_rounded(node):
        # A kernel applies a bias and an activation before it rounds.
        return users[node.output[0]] and all(
            user.op_type == "QuantizeLinear" or (user.op_type in ("Relu", "Clip", "Add") and is_rounded(user))
            for user in users[node.output[0]]
            if user.op_type != "Shape"
        )

    computing = [node for node in graph.node if types.get(node.output[0]) == 1 and node.op_type != "DequantizeLinear"]
    return [node.op_type for node in computing if not is_rounded(node)]
