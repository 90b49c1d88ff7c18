"""Models of 16-bit floats, older recipes, and the ways in which a report's figure could mislead."""

import json

import keras
import numpy as np
import onnx
import pytest

from cases.onnx_cases import Graph, floats, ints
from harness import command
from harness.checks import random_inputs
from harness.judges import judge_of
from harness.quantizing import cause_kinds, float_ops, one_by_one, quantize, runtimes, snr, worst_ratio

targets = pytest.mark.parametrize("target", ["tflite", "onnx"])
LAYERS = "a = MatMul(x, k) b = Relu(a) y = MatMul(b, q)"
WEIGHTS = {"k": [64, 128], "q": [128, 64]}


def saved(folder, inputs, body, weights=None, dtype=np.float32):
    model = Graph(inputs, body).model()
    for name, array in random_inputs(weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(dtype), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def rows(count=32, seed=0, dtype=np.float32):
    return random_inputs({"x": ([count, 64], dtype, -1, 1)}, seed)


@targets
@pytest.mark.parametrize("mode", ["dynamic", "int8", "int16x8"])
def test_a_float16_model(mode, target, tmp_path):
    model = saved(tmp_path, "float16[n,64] x", LAYERS, WEIGHTS, np.float16)
    result = tmp_path / f"result.{target}"
    inputs = rows(dtype=np.float16)
    report = quantize(model, result, mode, inputs)
    assert result.stat().st_size < 0.75 * model.stat().st_size
    assert [layer["node"] for layer in report["layers"]] == ["a", "y"]
    # ONNX Runtime's optimizer rounds a matmul's 16-bit input to 8 bits unasked, so that case gets more slack.
    slack = 4 if (mode, target) == ("int16x8", "onnx") else 1.5
    assert 30 < worst_ratio(model, result, inputs) == pytest.approx(report["outputs"]["y"], abs=slack)
    assert runtimes(result)[0].run(inputs)["y"].dtype == np.float16
    assert mode == "dynamic" or {op.upper() for op in float_ops(result)} <= {"CAST"}


@targets
def test_a_float16_model_with_integer_ports(target, tmp_path):
    model = saved(tmp_path, "float16[n,64] x", LAYERS, WEIGHTS, np.float16)
    result = tmp_path / f"result.{target}"
    report = quantize(model, result, "int8", rows(dtype=np.float16), "--io=int8")
    assert report["outputs"]["y"] > 30 and float_ops(result) == []
    assert runtimes(result)[0].run({"x": np.ones([1, 64], np.int8)})["y"].dtype == np.int8


@pytest.mark.parametrize(
    ("mode", "name", "dtype"), [("float16", "float16", np.float16), ("int8", "double", np.float64)]
)
def test_nothing_quantized_has_no_ratio(mode, name, dtype, tmp_path):
    model = saved(tmp_path, f"{name}[n,64] x", LAYERS, WEIGHTS, dtype)
    report = quantize(model, tmp_path / "result.onnx", mode, rows(dtype=dtype))
    assert report["outputs"] == {} and cause_kinds(report) == {("nothing", None)}


def test_weights_that_are_left_are_counted(tmp_path):
    body = "a = MatMul(x, k) y = Add(a, large)"
    model = saved(tmp_path, "float[n,64] x", body, {"k": [64, 64], "large": [3, 64, 1, 64]})
    report = quantize(model, tmp_path / "result.onnx", "dynamic")
    assert [cause["message"] for cause in report["causes"]] == ["75% of the weights were not quantized."]


def test_a_fused_lstm_starts_each_sample_afresh(tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input([3, 8], batch_size=1, name="x")
    model = keras.Model(x, keras.layers.Dense(8, name="y")(keras.layers.LSTM(16)(x)))
    model.save(tmp_path / "model.keras")
    data = random_inputs({"x": [16, 3, 8]})
    report = quantize(tmp_path / "model.keras", result := tmp_path / "result.tflite", "int8", data, "--fuse-lstm")
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in float_ops(result)
    expected = [{"y": model(sample["x"]).numpy()} for sample in one_by_one(data)]
    ratio = snr(expected, [judge_of(result).run(sample) for sample in one_by_one(data)])
    assert 30 < ratio == pytest.approx(report["outputs"]["y"], abs=1)


def test_the_search_gives_each_choice_its_own_state(tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input([2, 8], batch_size=1, name="x")
    layers = keras.layers
    keras.Model(x, layers.Dense(8)(layers.GRU(8, stateful=True)(layers.Dense(8)(x)))).save(tmp_path / "model.keras")
    data = random_inputs({"x": [16, 2, 8]})
    report = quantize(tmp_path / "model.keras", tmp_path / "result.tflite", "int8", data, "--min-snr=25")
    assert min(report["outputs"].values()) > 25 and not any(layer["is_kept"] for layer in report["layers"])


@targets
def test_dynamic_counts_the_rounding_that_the_runtime_adds(target, tmp_path):
    """One input is huge, but its weight is zero. It stretches the range to which the runtime rounds the others."""
    weights = random_inputs({"k": [64, 64]})
    weights["k"][0] = 0
    model = saved(tmp_path, "float[1,64] x", "y = MatMul(x, k)", weights)
    data = rows()
    data["x"][:, 0] = 100
    report = quantize(model, result := tmp_path / f"result.{target}", "dynamic", data)
    expected = [judge_of(model).run(sample) for sample in one_by_one(data)]
    for judge in runtimes(result):
        ratio = snr(expected, [judge.run(sample) for sample in one_by_one(data)])
        assert 20 > ratio == pytest.approx(report["outputs"]["y"], abs=1)


def test_outputs_that_say_little(tmp_path):
    body = floats("minus", -100) + floats("offset", 3000) + floats("low", -1e9) + ints("at", 0, 0, 0, 1)
    body += "a = MatMul(x, k) b = Add(a, minus) dead = Relu(b) lifted = Add(a, offset) plain = Tanh(a) "
    body += "c = Erf(a) masked = Pad(c, at, low) label = ArgMax<axis = 1>(a)"
    model = saved(tmp_path, "float[n,64] x", body, {"k": [64, 64]})
    result = tmp_path / "result.onnx"
    report = quantize(model, result, "int8", rows(), "--method=minmax", "--keep-float=masked")
    messages = {cause["kind"]: cause["message"] for cause in report["causes"]}
    assert '"dead"' in messages["silent"] and "dead" not in report["outputs"]
    assert '"lifted"' in messages["offset"]
    expected, actual = (judge_of(path).run(rows()) for path in (model, result))
    unmasked = snr([{"y": expected["masked"][:, :-1]}], [{"y": actual["masked"][:, :-1]}])
    assert report["outputs"]["masked"] == pytest.approx(unmasked, abs=1)


def test_indices_are_right_or_wrong(tmp_path):
    weights = {"k": np.linspace(1, 1.01, 1000)[None].repeat(64, 0)}
    model = saved(tmp_path, "float[n,64] x", "a = MatMul(x, k) y = ArgMax<axis = 1>(a)", weights)
    report = quantize(model, result := tmp_path / "result.onnx", "int8", rows())
    wrong = np.mean(judge_of(result).run(rows())["y"] != judge_of(model).run(rows())["y"])
    assert report["outputs"]["y"] == pytest.approx(-10 * np.log10(wrong), abs=0.5)


def test_a_recipe_from_a_release_that_made_other_ops(tmp_path):
    body = "a = MatMul(x, k) b = Tanh(a) y = MatMul(b, q)"
    model = saved(tmp_path, "float[n,64] x", body, WEIGHTS)
    result = tmp_path / "result.tflite"
    path = tmp_path / "recipe.json"
    quantize(model, result, "int8", rows(), "--save-recipe", path)
    before = worst_ratio(model, result, rows())
    recipe = json.loads(path.read_text())
    recipe["measured"]["ranges"]["y#1"] = recipe["measured"]["ranges"].pop("y")
    path.write_text(json.dumps(recipe))
    warnings = command.succeed("convert", model, "-o", result, "--recipe", path).stderr
    assert "no ranges for 1 of the layers, such as [y]" in warnings
    assert worst_ratio(model, result, rows()) >= before and float_ops(result) == ["FULLY_CONNECTED"]
    quantize(model, result, "int8", rows(), "--recipe", path)
    assert float_ops(result) == []


@targets
@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8"])
def test_a_float16_model_with_a_loop(mode, target, tmp_path):
    body = "a = MatMul(x, k) y, last = GRU<hidden_size = 32>(a, w, r)"
    weights = random_inputs({"k": [64, 16], "w": [1, 96, 16], "r": [1, 96, 32]})
    model = saved(tmp_path, "float16[n,1,64] x", body, {name: array / 4 for name, array in weights.items()}, np.float16)
    inputs = {"x": rows(dtype=np.float16)["x"][:, None]}
    quantize(model, result := tmp_path / f"result.{target}", mode, inputs)
    assert worst_ratio(model, result, inputs) > 28
