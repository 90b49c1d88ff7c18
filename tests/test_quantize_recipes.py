"""The target that a recipe remembers, the options that undo its settings, and files that are no recipe."""

import json

import keras
import numpy as np
import onnx
import pytest

import tensorlathe
from cases.onnx_cases import Graph
from harness import command
from harness.checks import random_inputs
from harness.judges import judge_of
from harness.quantizing import float_ops, quantize, snr

DATA = random_inputs({"x": [8, 3, 8, 8]})


@pytest.fixture
def model(tmp_path):
    body = "a = Conv(x, k) b = Relu(a) y = Conv(b, q)"
    onnx.save(Graph("float[n,3,8,8] x", body, {"k": [8, 3, 3, 3], "q": [5, 8, 1, 1]}).model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def recipe_of(model, result, *options):
    recipe = result.with_suffix(".recipe.json")
    quantize(model, result, "int8", DATA, "--save-recipe", recipe, *options)
    return recipe


def test_a_recipe_brings_its_target(model, tmp_path):
    recipe = recipe_of(model, first := tmp_path / "first.onnx", "--opset=19", "--layout=nhwc")
    again = tmp_path / "again.onnx"
    command.succeed("convert", model, "-o", again, "--recipe", recipe)
    assert again.read_bytes() == first.read_bytes() and onnx.load(again).opset_import[0].version == 19
    actual = judge_of(again).run({"x": DATA["x"].transpose(0, 2, 3, 1)})["y"].transpose(0, 3, 1, 2)
    assert snr([judge_of(model).run(DATA)], [{"y": actual}]) > 30
    result = tensorlathe.open(model).convert(tmp_path / "python.onnx", recipe=recipe)
    assert result.path.read_bytes() == first.read_bytes()
    assert result.recipe["target"] == {"format": "onnx", "opset": 19, "layout": "nhwc", "fuse_lstm": False}


def test_another_format_is_named_as_the_cause(model, tmp_path):
    recipe = recipe_of(model, tmp_path / "first.onnx", "--opset=19")
    result = tmp_path / "result.tflite"
    earlier = json.loads(recipe.read_text())
    del earlier["target"]
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    for path in (recipe, tmp_path / "earlier.json"):
        with pytest.raises(command.Refused, match="calibrated for ONNX, whose ops differ from TFLite's"):
            command.succeed("convert", model, "-o", result, "--recipe", path)
    quantize(model, result, "int8", DATA, "--recipe", recipe, "--save-recipe", recipe)
    assert float_ops(result) == [] and json.loads(recipe.read_text())["target"]["format"] == "tflite"


def test_another_option_is_named_as_the_cause(tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input([3, 8], batch_size=1, name="x")
    keras.Model(x, keras.layers.Dense(8)(keras.layers.LSTM(16)(x))).save(model := tmp_path / "model.keras")
    recipe = tmp_path / "recipe.json"
    result = tmp_path / "result.tflite"
    quantize(model, result, "int8", random_inputs({"x": [4, 3, 8]}), "--fuse-lstm", "--save-recipe", recipe)
    command.succeed("convert", model, "-o", result, "--recipe", recipe)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in float_ops(result)
    warnings = command.succeed("convert", model, "-o", result, "--recipe", recipe, "--no-fuse-lstm").stderr
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" not in float_ops(result) and "calibrated with a fused LSTM" in warnings


def test_each_setting_can_be_undone(model, tmp_path):
    settings = "--opset=19 --layout=nhwc --bgr --image-size 8 8 --sample-rate=8000 --min-snr=20 --keep-float=a"
    recipe = recipe_of(model, tmp_path / "set.onnx", *settings.split(), "--equalise", "--no-bias-correction")
    undoing = "--no-opset --no-layout --no-bgr --no-image-size --no-sample-rate --no-min-snr --no-keep-float"
    undoing += " --no-equalise --bias-correction --keep-float=y"
    undone = recipe_of(model, tmp_path / "undone.onnx", "--recipe", recipe, *undoing.split())
    plain = recipe_of(model, tmp_path / "plain.onnx", "--keep-float=y")
    assert undone.read_text() == plain.read_text()
    assert (tmp_path / "undone.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()

    def in_python(**options):
        result = tensorlathe.open(model).convert(tmp_path / "python.onnx", recipe=recipe, calibration=DATA, **options)
        return [result.recipe["equalise"], result.recipe["bias_correction"], result.recipe["images"]["bgr"]]

    assert in_python() == [True, False, True]
    assert in_python(equalise=False, bias_correction=True, bgr=False) == [False, True, False]


def test_data_replaces_the_random_samples_of_a_recipe(model, tmp_path):
    (tmp_path / "random.json").write_text('{"version": 1, "random_samples": 4}')
    recipe = recipe_of(model, first := tmp_path / "first.tflite", "--recipe", tmp_path / "random.json")
    command.succeed("convert", model, "-o", tmp_path / "again.tflite", "--recipe", recipe)
    assert (tmp_path / "again.tflite").read_bytes() == first.read_bytes()


def test_calibration_data_from_several_paths(model, tmp_path):
    quantize(model, whole := tmp_path / "whole.tflite", "int8", DATA)
    paths = [tmp_path / "a.npy", tmp_path / "more"]
    paths[1].mkdir()
    np.save(paths[0], DATA["x"][:3])
    np.save(paths[1] / "b.npy", DATA["x"][3:])
    report = quantize(model, parts := tmp_path / "parts.tflite", "int8", paths[0], "--calibration", paths[1])
    result = tensorlathe.open(model).convert(tmp_path / "python.tflite", quantize="int8", calibration=paths)
    assert report["samples"] == 8 and parts.read_bytes() == whole.read_bytes() == result.path.read_bytes()


@pytest.mark.parametrize(
    "contents", [b"\x89PNG\xff\x00", b"", b'{"version": 1, "mo', b"[1]", b'{"version": 3, "sources": []}', b'{"a": 1}']
)
def test_a_file_that_is_no_recipe(contents, model, tmp_path):
    (tmp_path / "odd.json").write_bytes(contents)
    with pytest.raises(command.Refused, match=r"odd\.json: this is not a recipe"):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx", "--recipe", tmp_path / "odd.json")


def test_a_script_takes_the_target_from_the_recipe(app):
    are_equal, messages, assessment = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const model = await open("samples/attention.onnx");
        const calibration = new File(["1,2,3,4\\n60,7,7\\n"], "tokens.csv");
        const first = await model.convert({ to: "onnx", opset: 19, quantize: "int8", calibration, backend: "cpu" });
        const again = await model.convert({ recipe: first.recipe });
        const [expected, actual] = await Promise.all([first, again].map(({ files }) => files[0].bytes()));
        const messages = [];
        for (const options of [{ to: "tflite", recipe: first.recipe }, { to: "onnx", recipe: calibration }]) {
            await model.convert(options).catch((error) => messages.push(error.message));
        }
        return [expected.join() === actual.join(), messages, again.report.assessment];
    }""")
    assert are_equal and assessment["grade"] == "unmeasured"
    assert "calibrated for ONNX" in messages[0] and "not a recipe" in messages[1]
