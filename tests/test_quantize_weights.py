"""The modes that round weights alone, and mixes of precisions that fit a size, judged in LiteRT and ONNX Runtime."""

import json
import re

import numpy as np
import onnx
import pytest

import tensorlathe
from cases.onnx_cases import ints
from harness import command
from harness.judges import judge_of
from harness.quantizing import cause_kinds, quantize, snr
from small_transformer import encoder, saved, sentences

DATA = sentences(0)
HELD_OUT = sentences(1)
each_target = pytest.mark.parametrize("target", ["tflite", "onnx"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("encoder") / "encoder.onnx")


def ratio(model, result, inputs=HELD_OUT):
    return snr([judge_of(model).run(inputs)], [judge_of(result).run(inputs)])


def fit(model, result, size, *options):
    report = result.with_suffix(".report.json")
    command.succeed("convert", model, "-o", result, "--max-size", size, "--report", report, *options)
    return json.loads(report.read_text())


def precisions(report):
    return {layer["node"]: layer["precision"] for layer in report["layers"]}


@each_target
@pytest.mark.parametrize(("mode", "share", "least"), [("int4", 0.25, 10), ("int8-weights", 0.37, 26)])
def test_samples_cut_the_error(mode, share, least, target, model, tmp_path):
    plain = quantize(model, nearest := tmp_path / f"nearest.{target}", mode)
    report = quantize(model, fitted := tmp_path / f"fitted.{target}", mode, DATA)
    assert plain["assessment"]["grade"] == "unmeasured"
    assert report["result_bytes"] == fitted.stat().st_size < share * report["float_bytes"]
    assert ratio(model, fitted) > ratio(model, nearest) + 2 > least
    assert ratio(model, fitted, DATA) == pytest.approx(report["outputs"]["x2"], abs=2)
    assert set(precisions(report).values()) == {mode.removesuffix("-weights")} and len(report["layers"]) == 13


@pytest.mark.parametrize("block_size", [16, 64])
def test_the_search_for_scales_beats_each_block_s_extremes(block_size, tmp_path):
    weights = np.random.default_rng(0).normal(size=[128, 40]).astype(np.float32)
    model = saved(tmp_path / "model.onnx", "float[n,128] x", "y = MatMul(x, w)", {"w": weights})
    quantize(model, result := tmp_path / "result.onnx", "int4", None, "--block-size", block_size)
    (product,) = (node for node in onnx.load(result).graph.node if node.op_type == "MatMulNBits")
    assert onnx.helper.get_node_attr_value(product, "block_size") == block_size
    rounded = judge_of(result).run({"x": np.eye(128, dtype=np.float32)})["y"]

    blocks = weights.T.reshape(-1, block_size)
    low = np.minimum(blocks.min(1, keepdims=True), 0)
    scale = (np.maximum(blocks.max(1, keepdims=True), 0) - low) / 15
    zero = np.round(-low / scale)
    by_extremes = (np.clip(np.round(blocks / scale) + zero, 0, 15) - zero) * scale
    assert np.sum((rounded - weights) ** 2) < 0.92 * np.sum((by_extremes - blocks) ** 2)


@each_target
@pytest.mark.parametrize("mode", ["int4", "int8-weights"])
@pytest.mark.parametrize(("columns", "magnitude"), [(7, 1), (75, 1), (96, 1e-7), (96, 1e7), (224, 1)])
def test_odd_shapes_and_magnitudes(columns, magnitude, mode, target, tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=[columns, 301]) * magnitude
    weights[:, 3] = 0
    weights[:32, 4] = 0
    weights[:, 5] = np.abs(weights[:, 5])
    model = saved(tmp_path / "model.onnx", f"float[n,{columns}] x", "y = MatMul(x, w)", {"w": weights})
    inputs = rng.normal(size=[40, columns]).astype(np.float32)
    # One input is never used by the samples, but still counts.
    samples = inputs[:20] * (np.arange(columns) != 2)
    quantize(model, result := tmp_path / f"result.{target}", mode, {"x": samples}, "--block-size=64")
    assert ratio(model, result, {"x": inputs[20:]}) > (15 if mode == "int4" else 38)
    assert np.abs(judge_of(result).run({"x": inputs})["y"][:, 3]).max() < 1e-30


@each_target
def test_tied_weights_are_written_once(target, tmp_path):
    table = np.random.default_rng(0).normal(size=[300, 256])
    body = "rows = Gather(table, ids) head = Transpose(table) y = MatMul(rows, head)"
    model = saved(tmp_path / "model.onnx", "int64[n,length] ids", body, {"table": table})
    quantize(model, result := tmp_path / f"result.{target}", "int4", DATA)
    assert result.stat().st_size < 0.7 * table.size and ratio(model, result) > 16


@each_target
def test_what_is_not_as_asked_is_told(target, tmp_path):
    rng = np.random.default_rng(0)
    weights = {"k": rng.normal(size=[16, 8, 3, 3]), "w": rng.normal(size=[64, 40])}
    body = ints("flat", 0, 64) + "a = Conv(x, k) b = Reshape(a, flat) y = MatMul(b, w)"
    model = saved(tmp_path / "model.onnx", "float[n,8,4,4] x", body, weights)
    report = quantize(model, result := tmp_path / f"result.{target}", "int4", None, "--block-size=128")
    assert precisions(report) == {"a": "int8", "y": "int4"}
    assert cause_kinds(report) == {("bits", None), ("blocks", None)}
    assert ratio(model, result, {"x": rng.normal(size=[9, 8, 4, 4]).astype(np.float32)}) > 17


@each_target
def test_weights_in_a_branch(target, tmp_path):
    rng = np.random.default_rng(0)
    branches = "then_branch = a () => (p) { p = MatMul(x, u) }, else_branch = b () => (q) { q = MatMul(x, w) }"
    body = "zero = Constant<value = float {0}>() sum = ReduceSum<keepdims = 0>(x) is_up = Less(zero, sum) "
    weights = {name: rng.normal(size=[128, 128]) for name in "uw"}
    model = saved(tmp_path / "model.onnx", "float[1,128] x", body + f"y = If<{branches}>(is_up)", weights)
    inputs = rng.normal(size=[4, 128]).astype(np.float32)
    report = quantize(model, result := tmp_path / f"result.{target}", "int4", {"x": inputs})
    assert report["result_bytes"] < 0.2 * report["float_bytes"] and ("nearest", None) in cause_kinds(report)
    assert min(ratio(model, result, {"x": sign * inputs[:1]}) for sign in (1, -1)) > 17


def test_an_op_type_stays_in_float_unless_a_node_has_its_name(model, tmp_path):
    def kept(source, name):
        report = quantize(source, tmp_path / "result.onnx", "int4", None, "--keep-float", name)
        return [layer["node"] for layer in report["layers"] if layer["is_kept"]]

    assert kept(model, "Gather") == ["x0"]
    assert "Gather" in [node.op_type for node in onnx.load(tmp_path / "result.onnx").graph.node]
    assert len(kept(model, "MatMul")) == 12
    renamed = onnx.load(model)
    next(node for node in renamed.graph.node if node.output[0] == "q1").name = "MatMul"
    onnx.save(renamed, tmp_path / "renamed.onnx")
    assert kept(tmp_path / "renamed.onnx", "MatMul") == ["MatMul"]
    with pytest.raises(command.Refused, match="no op of that type"):
        kept(model, "Conv")


def test_recipes(model, tmp_path):
    recipe = tmp_path / "recipe.json"
    again = tmp_path / "again.onnx"
    quantize(model, first := tmp_path / "first.onnx", "int4", None, "--block-size=16", "--save-recipe", recipe)
    command.succeed("convert", model, "-o", again, "--recipe", recipe)
    assert again.read_bytes() == first.read_bytes()
    # Random inputs measure the result, and do not change it.
    command.succeed("convert", model, "-o", again, "--recipe", recipe, "--random-calibration=2")
    assert again.read_bytes() == first.read_bytes()

    result = tensorlathe.open(model).convert(first, quantize="int4", block_size=16, calibration=DATA)
    assert first.read_bytes() != again.read_bytes()
    tensorlathe.open(model).convert(again, recipe=result.recipe, calibration=DATA)
    assert again.read_bytes() == first.read_bytes()
    with pytest.raises(tensorlathe.BadOptionError, match="give the calibration data again"):
        tensorlathe.open(model).convert(again, recipe=result.recipe)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--quantize=int4 --block-size=24", "must be 16, 32"),
        ("--quantize=int4 --block-size=0", "must be 16, 32"),
        ("--quantize=dynamic --block-size=32", "goes with the modes int4"),
        ("--quantize=int4 --io=int8", "go with the mode int8"),
        ("--quantize=int8 --max-size=1MB", "does not go with the mode int8"),
        ("--max-size=1MB --min-snr=20", "not both"),
        *((f"--max-size={size}", "is not a size") for size in ("big", "0", "-1MB", "20XB", "nanMB", "1e30")),
    ],
)
def test_bad_options(options, message, model, tmp_path):
    result = command.call("convert", model, "-o", tmp_path / "result.onnx", *options.split())
    assert result.returncode != 0 and message in result.stderr and not (tmp_path / "result.onnx").exists()


def test_bad_weights_and_samples(tmp_path):
    weights = np.ones([64, 64])
    model = saved(tmp_path / "model.onnx", "float[n,64] x", "a = Log(x) y = MatMul(a, w)", {"w": weights})
    with pytest.raises(command.Refused, match='sample 1: it makes "a" NaN or infinite'):
        quantize(model, tmp_path / "result.onnx", "int4", {"x": np.zeros([2, 64], np.float32)})
    quantize(model, done := tmp_path / "done.onnx", "int4", {"x": np.ones([2, 64], np.float32)})
    with pytest.raises(command.Refused, match="already quantized"):
        quantize(done, tmp_path / "result.onnx", "int4")
    weights[3, 4] = np.inf
    saved(model, "float[n,64] x", "y = MatMul(x, w)", {"w": weights})
    with pytest.raises(command.Refused, match='"y".*weights are not all finite'):
        quantize(model, tmp_path / "result.onnx", "int4")


@each_target
class TestLargestSize:
    def test_the_least_size_is_named_and_can_be_had(self, target, model, tmp_path):
        result = tmp_path / f"result.{target}"
        with pytest.raises(command.Refused, match="least size") as refusal:
            fit(model, result, "10kB")
        least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
        with pytest.raises(command.Refused, match="least size"):
            fit(model, result, least - 1)
        report = fit(model, result, least)
        assert result.stat().st_size == least and set(precisions(report).values()) == {"int4"}
        assert ("size", None) in cause_kinds(report)

    def test_the_curve_is_what_the_runtime_gives(self, target, model, tmp_path):
        np.savez(data := tmp_path / "data.npz", **DATA)
        report = fit(model, result := tmp_path / f"result.{target}", "95kB", "--calibration", data)
        (chosen,) = (point for point in report["curve"] if point["is_chosen"])
        assert 90_000 < chosen["bytes"] == result.stat().st_size <= 95_000
        assert -20 * np.log10(chosen["error"]) == pytest.approx(ratio(model, result, DATA), abs=1)
        errors = [point["error"] for point in report["curve"]]
        assert len(errors) >= 6 and errors[0] > chosen["error"] > errors[-1] == 0

        other = report["curve"][-3]
        fit(model, result, other["bytes"], "--calibration", data)
        assert result.stat().st_size <= other["bytes"]
        assert ratio(model, result, DATA) > -20 * np.log10(other["error"]) - 1

    def test_bits_go_where_the_outputs_need_them(self, target, tmp_path):
        rng = np.random.default_rng(0)
        weights = {name: rng.normal(size=[128, 128]) for name in "uvw"} | {"slight": np.array([0.01])}
        body = "a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) "
        body += "sum = Add(a, c) less = Mul(sum, slight) y = Add(less, b)"
        model = saved(tmp_path / "model.onnx", "float[n,128] x", body, weights)
        np.save(data := tmp_path / "data.npy", rng.normal(size=[20, 128]).astype(np.float32))
        result = tmp_path / f"result.{target}"
        recipe = tmp_path / "recipe.json"
        report = fit(model, result, "42kB", "--calibration", data, "--save-recipe", recipe)
        assert precisions(report) == {"a": "int4", "b": "int8", "c": "int4"}
        assert ratio(model, result, {"x": np.load(data)}) > 40 and report["assessment"]["grade"] == "good"

        # A recipe's precisions hold, even where others would do better.
        settings = json.loads(recipe.read_text())
        settings["measured"]["precisions"] |= {"a": "int8", "b": "int4"}
        again = tensorlathe.open(model).convert(result, recipe=settings, calibration=data)
        assert precisions(again.quantization) == {"a": "int8", "b": "int4", "c": "int4"}

    def test_a_model_that_fits_is_left_alone(self, target, model, tmp_path):
        with pytest.warns(tensorlathe.TensorlatheWarning, match="fits the size as it is"):
            result = tensorlathe.open(model).convert(tmp_path / f"result.{target}", max_size="1MiB", calibration=DATA)
        assert ratio(model, result.path) > 100 and result.quantization["assessment"]["grade"] == "good"

    def test_weights_of_16_bits_do_not_grow(self, target, model, tmp_path):
        quantize(model, halved := tmp_path / "halved.tflite", "float16")
        command.succeed("convert", halved, "-o", plain := tmp_path / f"plain.{target}")
        report = fit(halved, result := tmp_path / f"result.{target}", plain.stat().st_size + 300)
        assert set(precisions(report).values()) == {"float16"} and ratio(halved, result) > 100

    def test_the_mode_is_the_coarsest_precision(self, target, model, tmp_path):
        report = fit(model, tmp_path / f"result.{target}", "150kB", "--quantize=int8-weights", "--keep-float=q0")
        assert set(precisions(report).values()) == {"int8", "float16", None}
