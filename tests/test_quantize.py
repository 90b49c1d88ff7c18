"""Post-training quantization, judged in LiteRT and ONNX Runtime."""

import json

import keras
import numpy as np
import onnx
import pytest

from cases.onnx_cases import Graph, floats, ints
from harness import ROOT, browser, command, corpus, real_inputs
from harness.checks import Case, random_inputs
from harness.judges import judge_of
from harness.quantizing import cause_kinds, float_ops, one_by_one, pictures, quantize, read_tflite, runtimes, snr

TARGETS = ["tflite", "onnx"]
#: The greatest share of the float file's size that each mode's has, for a model that is mostly weights.
MODES = {"float16": 0.55, "dynamic": 0.35, "int8": 0.35, "int16x8": 0.35}


def lstm(folder):
    keras.utils.set_random_seed(0)
    x = keras.Input([12, 40], name="x")
    model = keras.Model(x, keras.layers.Dense(30)(keras.layers.LSTM(128)(x)))
    model.export(folder / "lstm", verbose=False)
    return Case(folder / "lstm", [random_inputs({"x": [1, 12, 40]})])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", [*corpus.DISTINCT, *([corpus.resnet8] if corpus.LOCAL else []), lstm])
def test_each_mode_runs_in_its_runtime(make, target, tmp_path):
    case = make(tmp_path) if make is lstm else make()
    data = real_inputs.sentences(16) if make is corpus.minilm else pictures(case, 4, 0)
    data = {name: array[:4] for name, array in data.items()}
    plain = tmp_path / f"plain.{target}"
    samples = one_by_one(data)
    source = judge_of(case.model)
    expected = [source.run(sample) for sample in samples]
    command.succeed("convert", case.model, "-o", plain, *case.options)
    for mode, share in MODES.items():
        result = tmp_path / f"{mode}.{target}"
        is_static = mode.startswith("int")
        report = quantize(case.model, result, mode, data, "--method=minmax", "--backend=cpu", *case.options)
        assert report["result_bytes"] == result.stat().st_size < max(share * plain.stat().st_size, 300_000)
        for judge in runtimes(result):
            ratio = snr(expected, [judge.run(sample) for sample in samples])
            reported = min(report["outputs"].values())
            # The report leaves out the rounding that a runtime adds to a dynamic model's activations.
            assert ratio > min(reported, 50) - (12 if mode == "dynamic" else 4), (mode, reported)
            assert ratio > {"float16": 30, "int8": 0}.get(mode, 5), mode
            assert (("noise", None) in cause_kinds(report)) == (reported < 10)
        if is_static and make not in (lstm, corpus.minilm) and (mode, target) != ("int16x8", "tflite"):
            assert float_ops(result) == [], mode


def small(folder, body, weights, inputs="float[n,3,8,8] x", changes=None):
    model = Graph(inputs, body, weights).model()
    for weight in model.graph.initializer:
        changed = (changes or {}).get(weight.name, lambda values: values)(onnx.numpy_helper.to_array(weight))
        weight.CopyFrom(onnx.numpy_helper.from_array(np.float32(changed), weight.name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


DATA, HELD_OUT = (random_inputs({"x": [48, 3, 8, 8]}, seed) for seed in (1, 2))


def ratios(model, result, inputs=HELD_OUT):
    return [snr([judge_of(model).run(inputs)], [judge.run(inputs)]) for judge in runtimes(result)]


@pytest.mark.parametrize("target", TARGETS)
class TestKnownCauses:
    def test_a_pad_value_does_not_stretch_the_range(self, target, tmp_path):
        body = ints("at", 0, 0, 2, 2, 0, 0, 2, 2) + "low = Constant<value = float {-3.4028234e38}>() a = Conv(x, k) "
        body += "padded = Pad(a, at, low) y = MaxPool<kernel_shape = [3,3]>(padded)"
        model = small(tmp_path, body, {"k": [4, 3, 3, 3]})
        result = tmp_path / f"result.{target}"
        report = quantize(model, result, "int8", DATA)
        assert (
            min(ratios(model, result)) > 35 and float_ops(result) == [] and cause_kinds(report) == {("mask", "padded")}
        )

    def test_a_pool_that_is_spelled_out(self, target, tmp_path):
        body = "a = Conv(x, k) y = MaxPool<kernel_shape = [2,3], dilations = [2,1], pads = [1,2,0,1]>(a)"
        model = small(tmp_path, body, {"k": [4, 3, 3, 3]})
        result = tmp_path / f"result.{target}"
        quantize(model, result, "int8", DATA)
        assert min(ratios(model, result)) > 35 and float_ops(result) == []

    def test_a_bias_does_not_overflow(self, target, tmp_path):
        changes = {"k": lambda weight: weight * 1e-7, "b": lambda _: [5, -4.5]}
        model = small(tmp_path, "y = Conv(x, k, b)", {"k": [2, 3, 1, 1], "b": [2]}, changes=changes)
        report = quantize(model, result := tmp_path / f"result.{target}", "int8", DATA)
        assert min(ratios(model, result)) > 45 and float_ops(result) == [] and cause_kinds(report) == {("bias", "y")}

    @pytest.mark.parametrize(("mode", "kind", "least"), [("float16", "float16", 50), ("int8", "mask", 25)])
    def test_a_mask_survives(self, mode, kind, least, target, tmp_path):
        body = floats("huge", 1e30) + floats("one", 1) + "scores = MatMul(x, k) off = Sub(one, mask) "
        body += "drop = Mul(off, huge) masked = Sub(scores, drop) y = Softmax(masked)"
        model = small(tmp_path, body, {"k": [8, 8]}, "float[n,3,8,8] x, float[n,1,1,8] mask")
        # The calibration mask is all ones, so calibration never sees a masked value.
        mask = np.ones([48, 1, 1, 8], np.float32)
        result = tmp_path / f"result.{target}"
        report = quantize(model, result, mode, DATA | {"mask": mask})
        mask[::2, ..., 5:] = 0
        assert min(ratios(model, result, HELD_OUT | {"mask": mask})) > least and (kind, "drop") in cause_kinds(report)

    def test_a_concat_of_different_scales_is_named(self, target, tmp_path):
        body = "a = Conv(x, k) b = Conv(x, q) y = Concat<axis = 1>(a, b)"
        model = small(tmp_path, body, {"k": [2, 3, 1, 1], "q": [2, 3, 1, 1]}, changes={"q": lambda weight: weight * 50})
        assert cause_kinds(quantize(model, tmp_path / f"result.{target}", "int8", DATA)) == {("concat", "y")}


CHAIN = "a = Conv(x, k, u) b = Relu(a) c = Conv<group = 8, pads = [1,1,1,1]>(b, d) e = Relu(c) f = Conv(e, p) "
CHAIN += "g = Tanh(f) y = Conv(g, q)"
CHAIN_WEIGHTS = {"k": [8, 3, 3, 3], "u": [8], "d": [8, 1, 3, 3], "p": [6, 8, 1, 1], "q": [5, 6, 1, 1]}


def uneven(folder):
    """A model whose first layer's channels differ greatly in magnitude, which the second layer undoes."""
    sizes = np.geomspace(1, 0.02, 8)
    changes = {"k": lambda weight: weight * sizes[:, None, None, None], "u": lambda weight: weight * sizes}
    changes |= {"d": lambda weight: weight / sizes[:, None, None, None], "p": lambda weight: weight / 16}
    return small(folder, CHAIN, CHAIN_WEIGHTS, changes=changes)


@pytest.mark.parametrize("target", TARGETS)
class TestFixes:
    def test_the_report_finds_the_layer_and_keeping_it_helps(self, target, tmp_path):
        model = uneven(tmp_path)
        result = tmp_path / f"result.{target}"
        report = quantize(model, result, "int8", DATA)
        before = ratios(model, result)
        assert min(report["layers"], key=lambda layer: layer["alone"])["node"] == "c"
        assert report["layers"][-1]["accumulated"] == pytest.approx(report["outputs"]["y"], abs=0.1)
        assert ratios(model, result, DATA) == pytest.approx([report["outputs"]["y"]] * len(before), abs=1)
        report = quantize(model, result, "int8", DATA, "--keep-float=a", "--keep-float=c")
        assert [layer["node"] for layer in report["layers"] if layer["is_kept"]] == ["a", "c"]
        assert [layer["fused"] for layer in report["layers"][:2]] == [["b"], ["e"]]
        assert min(ratios(model, result)) > max(before) + 6 and float_ops(result) != []

    def test_equalising(self, target, tmp_path):
        model = uneven(tmp_path)
        result = tmp_path / f"result.{target}"
        _ = quantize(model, result, "int8", DATA)
        before = ratios(model, result)
        quantize(model, result, "int8", DATA, "--equalise")
        assert min(ratios(model, result)) > max(before) + 6 and float_ops(result) == []

    def test_bias_correction(self, target, tmp_path):
        """One large weight, on an input that is all but constant, makes the others round badly."""
        changes = {"k": lambda weight: np.concatenate([np.full([1, 16], 50), weight[1:]])}
        model = small(tmp_path, "y = MatMul(x, k)", {"k": [64, 16]}, "float[n,64] x", changes)
        data, held_out = ({"x": random_inputs({"": ([64, 64], np.float32, 0.9, 1)}, seed)[""]} for seed in (1, 2))
        data["x"][:, 0] = held_out["x"][:, 0] = 0
        found = []
        result = tmp_path / f"result.{target}"
        for options in (["--no-bias-correction"], []):
            quantize(model, result, "int8", data, *options)
            found.append(ratios(model, result, held_out))
        assert min(found[1]) > max(found[0]) + 10

    @pytest.mark.parametrize("budget", [22, 30])
    def test_the_search_meets_its_budget(self, budget, target, tmp_path):
        model = uneven(tmp_path)
        result = tmp_path / f"result.{target}"
        report = quantize(model, result, "int8", DATA, "--min-snr", budget)
        assert min(ratios(model, result)) >= budget
        assert 0 < sum(layer["is_kept"] for layer in report["layers"]) < len(report["layers"])

    @pytest.mark.parametrize(("mode", "io"), [("int8", "int8"), ("int8", "uint8"), ("int16x8", "int16")])
    def test_integer_inputs_and_outputs(self, mode, io, target, tmp_path):
        model = small(tmp_path, CHAIN, CHAIN_WEIGHTS, changes={"p": lambda weight: weight / 16})
        result = tmp_path / f"result.{target}"
        report = quantize(model, result, mode, DATA, "--io", io, "--layout", "nhwc")
        limits = np.iinfo(io)
        ranges = {tensor["name"]: tensor["chosen"] for tensor in report["tensors"]}
        ends = [ranges["x"], ranges[report["layers"][-1]["tensor"]]]
        given = np.interp(HELD_OUT["x"].transpose(0, 2, 3, 1), ends[0], [limits.min, limits.max]).round().astype(io)
        for judge in runtimes(result):
            y = judge.run({"x": given})["y"]
            actual = np.interp(y, [limits.min, limits.max], ends[1]).transpose(0, 3, 1, 2)
            assert y.dtype == io and snr([judge_of(model).run(HELD_OUT)], [{"y": actual}]) > 25
        if target == "tflite":
            assert 0 not in {tensor.type for tensor in read_tflite(result).subgraphs[0].tensors}
            assert judge.input_details["x"]["quantization"][0] > 0 < judge.output_details["y"]["quantization"][0]


def test_methods_choose_their_ranges(tmp_path):
    model = small(tmp_path, "y = Add(x, x)", {}, "float[n,4096] x")
    x = np.random.default_rng(0).laplace(size=[40, 4096]).astype(np.float32)

    def chosen(method, *options):
        report = quantize(model, tmp_path / "result.tflite", "int8", {"x": x}, "--method", method, *options)
        assert sum(report["tensors"][0]["histogram"]) == x.size
        return report["tensors"][0]["chosen"]

    def error(low, high):
        step = (high - low) / 255
        return np.mean((np.clip(np.round(x / step) * step, low, high) - x) ** 2)

    assert chosen("minmax") == pytest.approx([x.min(), x.max()], abs=0.06)
    assert chosen("average") == pytest.approx([x.min(1).mean(), x.max(1).mean()], abs=0.06)
    assert chosen("percentile", "--percentile=99") == pytest.approx(np.percentile(x, [1, 99]), abs=0.06)
    assert error(*chosen("mse")) < 1.02 * min(error(-end, end) for end in np.linspace(5, 14, 40))
    assert chosen("mse", "--backend=gpu") == pytest.approx(chosen("mse", "--backend=cpu"), abs=1e-4)


def test_a_recipe_gives_the_same_bytes_without_the_data(tmp_path):
    model = uneven(tmp_path)
    recipe = tmp_path / "recipe.json"
    again = tmp_path / "again.tflite"
    quantize(model, tmp_path / "result.tflite", "int8", DATA, "--equalise", "--min-snr=36", "--save-recipe", recipe)
    command.succeed("convert", model, "-o", again, "--recipe", recipe)
    assert again.read_bytes() == (tmp_path / "result.tflite").read_bytes()
    with pytest.raises(command.Refused, match="calibrated for other weights or settings"):
        command.succeed("convert", small(tmp_path, CHAIN, CHAIN_WEIGHTS), "-o", again, "--recipe", recipe)
    for change, message in (({"version": 3}, "has version 3"), ({"mod": "int8"}, "unknown field `mod`")):
        (tmp_path / "odd.json").write_text(json.dumps(json.loads(recipe.read_text()) | change))
        with pytest.raises(command.Refused, match=f"odd.json: .*{message}"):
            command.succeed("convert", model, "-o", again, "--recipe", tmp_path / "odd.json")


def test_a_recipe_of_version_1_opens(tmp_path):
    model = browser.SITE / "samples" / "denoiser.tflite"
    result = tmp_path / "result.tflite"
    command.succeed("convert", model, "-o", result, "--recipe", ROOT / "tests" / "cases" / "recipe_1.json")
    inputs = random_inputs({"noisy": ([1, 32, 32, 1], np.float32, 0, 1)})
    assert min(ratios(model, result, inputs)) > 40 and float_ops(result) == []


def test_random_data_only_when_asked(tmp_path):
    arguments = ["convert", uneven(tmp_path), "-o", tmp_path / "result.tflite", "--quantize", "int8"]
    with pytest.raises(command.Refused, match="needs calibration data"):
        command.succeed(*arguments)
    assert not (tmp_path / "result.tflite").exists()
    assert "warning: The ranges come from random" in command.succeed(*arguments, "--random-calibration=4").stderr
    with pytest.raises(command.Refused, match='no node or name scope "absent"'):
        command.succeed(*arguments, "--random-calibration=4", "--keep-float=absent")
