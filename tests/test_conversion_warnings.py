"""A conversion stores each weight once, and tells of what it drops or inflates."""

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from cases.tensorflow_cases import ROWS, case
from harness import command
from harness.checks import check_conversion
from harness.judges import judge_of

MATRIX = [128, 128]
FILTER = [64, 64, 3, 3]
SHARED = {
    "two products": Graph("float[n,128] x", "h = MatMul(x, k) t = Tanh(h) y = MatMul(t, k)", {"k": MATRIX}),
    "two convolutions": Graph("float[n,64,6,6] x", "h = Conv(x, k) t = Tanh(h) y = Conv(t, k)", {"k": FILTER}),
    "tied embedding": Graph(
        "int64[n,3] x", "e = Gather(k, x) t = Tanh(e) u = Transpose(k) y = MatMul(t, u)", {"k": MATRIX}
    ),
    "tied autoencoder": Graph(
        "float[n,128] x", "h = MatMul(x, k) t = Tanh(h) y = Gemm<transB = 1>(t, k)", {"k": MATRIX}
    ),
    "two branches": Graph(
        "float[n,128] x",
        """s = ReduceSum<keepdims = 0>(x) zero = Constant<value_float = 0.0>() c = Less(s, zero)
        y = If(c) <then_branch = t () => (float[n,128] a) { a = MatMul(x, k) },
                   else_branch = e () => (float[n,128] b) { m = Abs(x) b = MatMul(m, k) }>""",
        {"k": MATRIX},
    ),
    "in and around a loop": Graph(
        "float[n,128] x",
        """turns = Constant<value_int = 2>() h = MatMul(x, k)
        y = Loop(turns, , h) <body = b (int64 i, bool c, float[n,128] v) => (bool d, float[n,128] w) {
            d = Identity(c) s = Sigmoid(v) w = MatMul(s, k) }>""",
        {"k": MATRIX},
    ),
}


def warnings_of(*args):
    lines = command.succeed("convert", *args).stderr.splitlines()
    return [line for line in lines if line.startswith("warning: ")]


@pytest.mark.parametrize("name", SHARED)
def test_a_shared_weight_is_written_once(name, tmp_path):
    made = SHARED[name].case(tmp_path)
    judge = judge_of(made.model)
    expected = [judge.run(inputs) for inputs in made.input_sets]
    for target in ("onnx", "tflite", "pb"):
        check_conversion(made, judge, expected, result := tmp_path / f"result.{target}")
        assert result.stat().st_size < 1.1 * made.model.stat().st_size, target


def test_a_much_larger_result_is_told_of(tmp_path):
    model = SHARED["two products"].case(tmp_path).model
    assert warnings_of(model, "-o", tmp_path / "result.tflite") == []
    (warning,) = warnings_of(model, "-o", result := tmp_path / "result.mlir")
    assert f"{result.stat().st_size} bytes against {model.stat().st_size}" in warning


def test_a_dropped_check_is_told_of(tmp_path):
    model = case(lambda x: tf.debugging.check_numerics(x, "x") * 2, ROWS).frozen_graph(tmp_path).model
    (warning,) = warnings_of(model, "-o", tmp_path / "result.onnx")
    assert "CheckNumerics ops are left out" in warning


@pytest.fixture
def two_signatures(tmp_path):
    module = tf.Module()
    functions = {"serving_default": tf.sin, "train": tf.cos, "encode": tf.exp}
    tf.saved_model.save(module, tmp_path / "model", {key: case(op, ROWS).concrete() for key, op in functions.items()})
    return tmp_path / "model"


@pytest.mark.parametrize("options", [[], ["--quantize", "float16"]])
def test_other_signatures_are_told_of(options, two_signatures, tmp_path):
    warnings = warnings_of(two_signatures, "-o", result := tmp_path / "result.tflite", "--signature", "train", *options)
    assert any('"train"' in line and "encode" in line and "serving_default" in line for line in warnings)
    np.testing.assert_allclose(*judge_of(result).run({"x0": np.zeros([1, 6], np.float32)}).values(), np.ones([1, 6]))


def test_the_page_shows_the_warnings(app, two_signatures):
    app.open(two_signatures)
    app.convert("ONNX")
    expect(app.page.get_by_text('only the signature "serving_default" is converted')).to_be_visible()
