"""Quantized models run on integers, and round as their own runtimes do."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import OpResolverType
from onnx import helper, numpy_helper

from harness import command
from harness.checks import assert_close
from harness.judges import LiteRtJudge
from integer_cases import EITHER_SIGN, SIGNED, UNSIGNED, Model, hybrid

REFERENCE = OpResolverType.BUILTIN_REF
OPS = EITHER_SIGN | SIGNED | UNSIGNED
COPIES = 12


def assert_as_litert(model, folder, tolerance=0):
    path = model.save(folder / "model.tflite")
    expected = LiteRtJudge(path, REFERENCE).run(model.inputs)
    assert_close(command.run(path, model.inputs, "cpu")[0], expected, tolerance)
    return expected


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "int8") for name in EITHER_SIGN | SIGNED] + [(name, "uint8") for name in EITHER_SIGN | UNSIGNED],
)
def test_an_op_gives_the_bytes_of_litert(name, dtype, tmp_path):
    model = Model(np.dtype(dtype).type)
    for _ in range(COPIES):
        OPS[name](model)
    expected = assert_as_litert(model, tmp_path)
    # Results that all lay at the ends of their range would show nothing.
    assert max(len(np.unique(result)) for result in expected.values()) > 40


def test_hybrid_layers_round_their_data_as_litert_does(tmp_path):
    model = Model(np.int8)
    hybrid(model)
    assert_as_litert(model, tmp_path, 1e-6)


def onnx_model(path, nodes, inputs, constants):
    """Writes a model of `(op, inputs, output, attributes)`, whose output is `y`."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), ["n", *values.shape[1:]])
        for name, values in inputs.items()
    ]
    nodes = [
        helper.make_node(op, taken.split(), given.split(), given, **options) for op, taken, given, options in nodes
    ]
    weights = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "model", ports, [onnx.ValueInfoProto(name="y")], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def run_onnx(path, inputs):
    """ONNX Runtime's output, our own, and the profile's entries."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without this, its sums saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, inputs)
    np.savez(path.with_suffix(".npz"), **inputs)
    report = command.succeed("bench", path, "--backend", "cpu", "--input", path.with_suffix(".npz"), "--json")
    return expected, command.run(path, inputs, "cpu")[0]["y"], json.loads(report.stdout)["profile"]


@pytest.mark.parametrize(
    ("groups", "weight_dtype"), [(1, np.int8), (1, np.uint8), (24, np.int8), (24, np.uint8), (2, np.uint8)]
)
def test_a_qdq_convolution_is_one_step_with_the_bytes_of_onnx_runtime(groups, weight_dtype, tmp_path):
    rng = np.random.default_rng(groups)
    inputs = {"x": rng.integers(0, 256, [2, 24, 9, 11]).astype(np.uint8)}
    scales = np.float32(rng.uniform(0.001, 0.002, 24))
    constants = {"sx": np.float32(0.05), "zx": np.uint8(99), "sy": np.float32(0.04), "zy": np.uint8(0)}
    constants |= {"w": rng.integers(0, 256, [24, 24 // groups, 3, 3]).astype(weight_dtype), "sw": scales}
    constants |= {"zw": np.full(24, 0 if weight_dtype == np.int8 else 120, weight_dtype)}
    constants |= {"b": rng.integers(-9000, 9000, 24).astype(np.int32), "sb": scales * constants["sx"]}
    nodes = [
        ("DequantizeLinear", "x sx zx", "data", {}),
        ("DequantizeLinear", "w sw zw", "filter", {"axis": 0}),
        ("DequantizeLinear", "b sb", "bias", {"axis": 0}),
        ("Conv", "data filter bias", "conv", {"group": groups, "pads": [1, 0, 1, 2], "strides": [1, 2]}),
        ("Relu", "conv", "relu", {}),
        ("QuantizeLinear", "relu sy zy", "y", {}),
    ]
    expected, actual, profile = run_onnx(onnx_model(tmp_path / "model.onnx", nodes, inputs, constants), inputs)
    np.testing.assert_array_equal(actual, expected)
    (step,) = (entry for entry in profile if entry["kernel"] != "transpose")
    assert step["kernel"] == ("integer_conv" if groups == 1 else "integer_grouped_conv")
    assert (step["node"], step["fused"]) == ("conv", ["data", "relu", "y"])


@pytest.mark.parametrize("weight_dtype", [np.int8, np.uint8])
def test_a_dynamic_product_takes_in_its_scales_and_what_follows(weight_dtype, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {"x": np.float32(rng.normal(0.5, 1, [3, 19, 70]))}
    constants = {"w": rng.integers(0, 256, [70, 210]).astype(weight_dtype), "b": np.float32(rng.normal(size=210))}
    constants |= {
        "sw": np.float32(rng.uniform(0.001, 0.002, 210)),
        "zw": rng.integers(0, 128, 210).astype(weight_dtype),
    }
    nodes = [
        ("DynamicQuantizeLinear", "x", "q sx zx", {}),
        ("MatMulInteger", "q w zx zw", "sums", {}),
        ("Cast", "sums", "floats", {"to": onnx.TensorProto.FLOAT}),
        ("Mul", "sx sw", "scales", {}),
        ("Mul", "floats scales", "scaled", {}),
        ("Add", "b scaled", "biased", {}),
        ("Tanh", "biased", "y", {}),
    ]
    expected, actual, profile = run_onnx(onnx_model(tmp_path / "model.onnx", nodes, inputs, constants), inputs)
    np.testing.assert_allclose(actual, expected, atol=2e-6)
    (step,) = (entry for entry in profile if entry["kernel"] == "integer_matmul")
    assert (step["node"], step["fused"]) == ("sums", ["floats", "scaled", "biased", "y"])


def test_onnx_rounds_halves_to_even(tmp_path):
    inputs = {"x": np.arange(-128, 128).astype(np.int8).reshape(4, 64).repeat(8, 0)}
    constants = {"one": np.float32(1), "two": np.float32(2), "zero": np.int8(0), "w": np.eye(64, dtype=np.int8)}
    nodes = [
        ("QLinearMatMul", "x one zero w one zero two zero", "halved", {}),
        ("DequantizeLinear", "halved one zero", "left", {}),
        ("DequantizeLinear", "x one zero", "right", {}),
        ("Sub", "left right", "difference", {}),
        ("QuantizeLinear", "difference two zero", "y", {}),
    ]
    _, actual, profile = run_onnx(onnx_model(tmp_path / "model.onnx", nodes, inputs, constants), inputs)
    np.testing.assert_array_equal(actual, np.round((np.round(inputs["x"] / 2) - inputs["x"]) / 2))
    assert {entry["kernel"] for entry in profile} == {"integer_matmul", "integer_table"}
