"""What quantizing must leave exact: sizes, indices and coordinates, and sums that could overflow.

Results are judged in LiteRT and ONNX Runtime, at other sizes than calibration's.
"""

import keras
import numpy as np
import onnx
import pytest

from cases.onnx_cases import Graph, floats, ints
from harness import command
from harness.checks import random_inputs
from harness.judges import judge_of
from harness.quantizing import cause_kinds, float_ops, quantize, runtimes, snr, worst_ratio


@pytest.fixture(params=["tflite", "onnx"])
def target(request):
    return request.param


def saved(folder, inputs, body, weights=None, opset=19):
    model = Graph(inputs, body, opset=opset).model()
    arrays = random_inputs(weights or {})
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def scalar(name, value, dtype="int64"):
    return f"{name} = Constant<value = {dtype} {{{value}}}>() "


#: Gives `length`, the size of the last axis of `x`, and `steps`, the floats from 0 up to it.
STEPS = (
    scalar("last", -1)
    + scalar("zero", 0, "float")
    + scalar("one", 1, "float")
    + "shape = Shape(x) size = Gather(shape, last) length = Cast<to = 1>(size) steps = Range(zero, length, one) "
)


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_upsampling_at_another_length(mode, target, tmp_path):
    x = keras.Input([None, 2], name="x")
    keras.Model(x, keras.layers.UpSampling1D(name="y")(keras.layers.Dense(2)(x))).save(tmp_path / "model.keras")
    result = tmp_path / f"result.{target}"
    quantize(tmp_path / "model.keras", result, mode, random_inputs({"x": [64, 4, 2]}))
    model = keras.saving.load_model(tmp_path / "model.keras")
    for length in (8, 700):
        inputs = random_inputs({"x": ([1, length, 2], np.float32, -0.7, 0.7)}, seed=1)
        for judge in runtimes(result):
            assert snr([{"y": model(inputs["x"]).numpy()}], [judge.run(inputs)]) > 33


def test_grid_sample(target, tmp_path):
    body = "a = Conv(x, k) b = GridSample(a, grid) y = Conv(b, q)"
    model = saved(tmp_path, "float[n,3,h,w] x, float[n,5,5,2] grid", body, {"k": [6, 3, 1, 1], "q": [2, 6, 1, 1]})
    result = tmp_path / f"result.{target}"
    report = quantize(model, result, "int8", random_inputs({"x": [32, 3, 6, 6], "grid": [32, 5, 5, 2]}))
    assert worst_ratio(model, result, random_inputs({"x": [2, 3, 90, 300], "grid": [2, 5, 5, 2]}, seed=1)) > 28
    assert ("position", "b") in cause_kinds(report)
    assert {"a", "y"} <= {layer["node"] for layer in report["layers"]} and "CONV_2D" not in float_ops(result)


def test_deformable_convolution(target, tmp_path):
    body = "offsets = Conv(x, q) y = DeformConv(x, k, offsets)"
    model = saved(tmp_path, "float[n,4,h,w] x", body, {"k": [3, 4, 2, 2], "q": [8, 4, 2, 2]})
    result = tmp_path / f"result.{target}"
    quantize(model, result, "int8", random_inputs({"x": [32, 4, 8, 8]}))
    assert worst_ratio(model, result, random_inputs({"x": [1, 4, 40, 70]}, seed=1)) > 28


def test_coordinates_that_a_detector_gives(target, tmp_path):
    body = STEPS + floats("stride", 8) + "a = Conv(x, k) b = Sigmoid(a) cells = Add(b, steps) y = Mul(cells, stride)"
    model = saved(tmp_path, "float[n,3,1,w] x", body, {"k": [2, 3, 1, 1]})
    result = tmp_path / f"result.{target}"
    report = quantize(model, result, "int8", random_inputs({"x": [32, 3, 1, 10]}))
    inputs = random_inputs({"x": [1, 3, 1, 500]}, seed=1)
    for judge in runtimes(result):
        np.testing.assert_allclose(judge.run(inputs)["y"], judge_of(model).run(inputs)["y"], atol=0.3)
    assert {("position", "cells"), ("position", "y")} <= cause_kinds(report)
    report = quantize(model, result, "int8", random_inputs({"x": [32, 3, 1, 10]}), "--io=int8")
    assert ("position", None) in cause_kinds(report)
    assert runtimes(result)[0].run({"x": np.zeros([1, 3, 1, 500], np.int8)})["y"].max() > 8 * 499


def test_an_index_from_a_division(target, tmp_path):
    """In floats, 41 times the reciprocal of 41 is less than 1, so multiplying in place of dividing moves an index."""
    body = STEPS + floats("by", 41) + "at = Div(steps, by) rows = Cast<to = 7>(at) a = Tanh(x) "
    model = saved(tmp_path, "float[n,w] x", body + "y = Gather<axis = 1>(a, rows)")
    result = tmp_path / f"result.{target}"
    quantize(model, result, "int8", random_inputs({"x": [32, 50]}))
    inputs = random_inputs({"x": [1, 400]}, seed=1)
    for judge in runtimes(result):
        np.testing.assert_allclose(judge.run(inputs)["y"], judge_of(model).run(inputs)["y"], atol=0.02)


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8"])
@pytest.mark.parametrize("is_in_a_branch", [False, True])
def test_constant_positions(mode, is_in_a_branch, target, tmp_path):
    """The positions must not be stored in float16, which has no odd number above 2,048."""
    use = "at = Add(x, starts) rows = Cast<to = 7>(at) found = Gather(places, rows) "
    if is_in_a_branch:
        use = f"found = If<then_branch = a () => (float[n,3000] inner) {{ {use.replace('found', 'inner')} }}, "
        use += "else_branch = b () => (float[n,3000] other) { other = Neg(x) }>(go) "
    constants = {
        "starts": np.arange(3000, dtype=np.float32) + np.float32(0.01),
        "places": np.arange(5000, 8001, dtype=np.float32),
        "k": [3000, 2],
    }
    model = saved(tmp_path, "float[n,3000] x, float[n,3000] z, bool[1] go", use + "y = MatMul(z, k)", constants)
    inputs = random_inputs({"x": ([2, 3000], np.float32, 0, 0.9), "z": [2, 3000], "go": np.ones([2], bool)})
    result = tmp_path / f"result.{target}"
    report = quantize(model, result, mode, inputs, "--method=minmax")
    assert [layer["node"] for layer in report["layers"]] == ["y"]
    inputs["go"] = inputs["go"][:1]
    for judge in runtimes(result):
        np.testing.assert_array_equal(judge.run(inputs)["found"], judge_of(model).run(inputs)["found"])


def test_a_sum_along_a_free_axis(target, tmp_path):
    body = ints("axes", 1) + "a = Sigmoid(x) y = ReduceSum(a, axes)"
    model = saved(tmp_path, "float[n,w,4] x", body)
    result = tmp_path / f"result.{target}"
    quantize(model, result, "int8", random_inputs({"x": [32, 5, 4]}))
    assert worst_ratio(model, result, random_inputs({"x": [2, 200, 4]}, seed=1)) > 35


def high(*shape):
    """Values near the top of a range that starts at zero."""
    return (list(shape), np.float32, 0.8, 1)


class TestLongSums:
    @pytest.mark.parametrize(
        ("mode", "terms", "options"),
        [
            ("int8", 100_000, []),
            ("dynamic", 200_000, []),
            ("dynamic", 4000, []),
            ("int16x8", 4000, ["--no-bias-correction"]),
        ],
    )
    def test_weights(self, mode, terms, options, target, tmp_path):
        model = saved(tmp_path, f"float[n,{terms}] x", "y = MatMul(x, k)", {"k": high(terms, 2)})
        result = tmp_path / f"result.{target}"
        inputs = random_inputs({"x": high(2, terms)})
        report = quantize(model, result, mode, inputs, "--method=minmax", *options)
        assert worst_ratio(model, result, inputs) > 35
        if mode == "int8":
            assert ("sum", "y") in cause_kinds(report) and float_ops(result) == []

    @pytest.mark.parametrize("length", ["60000", "w"])
    def test_a_gram_matrix(self, length, target, tmp_path):
        body = "a = Tanh(x) b = Transpose<perm = [0,2,1]>(a) c = MatMul(a, b) y = Add(c, c)"
        model = saved(tmp_path, f"float[n,2,{length}] x", body)
        result = tmp_path / f"result.{target}"
        inputs = random_inputs({"x": high(2, 2, 60_000)})
        report = quantize(model, result, "int8", inputs, "--method=minmax")
        assert worst_ratio(model, result, inputs) > 35 and ("sum", "c") in cause_kinds(report)

    def test_a_mean_of_16_bits(self, target, tmp_path):
        body = "a = Add(x, x) b = GlobalAveragePool(a) y = Add(b, b)"
        model = saved(tmp_path, "float[n,1,h,w] x", body)
        result = tmp_path / f"result.{target}"
        quantize(model, result, "int16x8", random_inputs({"x": high(4, 1, 8, 8)}))
        assert worst_ratio(model, result, random_inputs({"x": high(1, 1, 500, 500)})) > 60

    def test_a_model_that_is_already_quantized(self, tmp_path):
        """Its runtime's own integer kernel would overflow too, so the expected sum is worked out here."""
        constants = {"k": np.full([100_000, 1], 127, np.int8), "zero": np.array(0, np.int8)}
        body = scalar("step", 1, "float") + scalar("wide", 2**25, "float") + scalar("lowest", -128, "int8")
        body += "q = QuantizeLinear(x, step, lowest) a = DequantizeLinear(q, step, lowest) "
        body += "w = DequantizeLinear(k, step, zero) b = MatMul(a, w) "
        body += "r = QuantizeLinear(b, wide, zero) y = DequantizeLinear(r, wide, zero)"
        result = tmp_path / "result.tflite"
        command.succeed("convert", saved(tmp_path, "float[1,100000] x", body, constants), "-o", result)
        for judge in runtimes(result):
            assert judge.run({"x": np.full([1, 100_000], 255, np.float32)})["y"] == pytest.approx(255 * 127e5, rel=0.01)


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize(("sides", "factor"), [("h,w", 3), ("4,600", 3), ("h,w", 2)])
def test_bilinear_resizing(mode, sides, factor, tmp_path):
    """LiteRT's integer kernel holds the ratio of the sizes in 10 bits, so along a wide picture it drifts."""
    body = floats("scales", 1, 1, factor, factor) + 'a = Tanh(x) b = Resize<mode = "linear">(a, , scales) y = Tanh(b)'
    model = saved(tmp_path, f"float[n,1,{sides}] x", body)
    result = tmp_path / "result.tflite"
    inputs = random_inputs({"x": [2, 1, 4, 600]})
    quantize(model, result, mode, inputs, "--method=minmax")
    assert worst_ratio(model, result, inputs) > 33
    assert factor == 3 or float_ops(result) == []
