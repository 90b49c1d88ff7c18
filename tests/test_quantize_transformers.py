"""Static int8 quantizes only the products of a transformer, unless the whole of it must be integers."""

import json

import numpy as np
import pytest

import tensorlathe
from harness import command
from harness.judges import judge_of
from harness.quantizing import cause_kinds, float_ops, quantize, runtimes, snr
from small_transformer import encoder, sentences

DATA = sentences(0, 8)
HELD_OUT = sentences(1)
NOTICE = ("transformer", None)
each_target = pytest.mark.parametrize("target", ["tflite", "onnx"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("encoder") / "encoder.onnx")


def ratio(model, result, inputs=HELD_OUT):
    return min(snr([judge_of(model).run(inputs)], [judge.run(inputs)]) for judge in runtimes(result))


@each_target
def test_outliers_do_little_harm(target, model, tmp_path):
    recipe = tmp_path / "recipe.json"
    report = quantize(model, result := tmp_path / f"result.{target}", "int8", DATA, "--save-recipe", recipe)
    whole = quantize(model, rough := tmp_path / f"whole.{target}", "int8", DATA, "--whole-integer")
    assert NOTICE in cause_kinds(report) - cause_kinds(whole) and len(report["layers"]) == 13
    assert ratio(model, result) > max(ratio(model, rough) + 6, 24)
    assert report["outputs"]["x2"] == pytest.approx(ratio(model, result, DATA), abs=2)
    assert report["result_bytes"] < 0.42 * report["float_bytes"]

    again = tmp_path / f"again.{target}"
    command.succeed("convert", model, "-o", again, "--recipe", recipe)
    assert again.read_bytes() == result.read_bytes()
    if target == "tflite":
        assert "FULLY_CONNECTED" not in float_ops(result) and "SOFTMAX" in float_ops(result)
        assert "SOFTMAX" not in float_ops(rough)


@each_target
def test_a_layer_in_float_is_not_smoothed(target, model, tmp_path):
    kept = ["--keep-float=MatMul", "--keep-float=Gather"]
    quantize(model, result := tmp_path / f"result.{target}", "int8", DATA, "--method=minmax", *kept)
    assert ratio(model, result) > 100


def test_a_recipe_of_version_1_is_whole_integer(model, tmp_path):
    source = tensorlathe.open(model)
    whole = source.convert(tmp_path / "whole.tflite", quantize="int8", whole_integer=True, calibration=DATA)
    earlier = {name: value for name, value in whole.recipe.items() if name != "whole_integer"} | {"version": 1}
    assert earlier["measured"].keys() == {"model", "data", "method", "kept", "ranges", "factors", "shifts"}
    again = source.convert(tmp_path / "again.tflite", recipe=earlier)
    assert again.path.read_bytes() == whole.path.read_bytes() and again.recipe == whole.recipe

    with pytest.raises(tensorlathe.BadOptionError, match="give calibration data"):
        source.convert(again.path, recipe=earlier, whole_integer=False)
    with pytest.warns(tensorlathe.TensorlatheWarning, match="This is a transformer"):
        source.convert(again.path, recipe=earlier, whole_integer=False, calibration=DATA)


def test_integer_outputs_make_it_whole_integer(model, tmp_path):
    report = quantize(model, result := tmp_path / "result.tflite", "int8", DATA, "--io=int8", "--method=minmax")
    assert NOTICE not in cause_kinds(report) and "SOFTMAX" not in float_ops(result)
    assert judge_of(result).run(HELD_OUT)["x2"].dtype == np.int8


@pytest.mark.parametrize("change", [lambda factors: factors[1:], lambda factors: [0, *factors[1:]]])
def test_damaged_factors_are_refused(change, model, tmp_path):
    recipe = tmp_path / "recipe.json"
    quantize(model, result := tmp_path / "result.onnx", "int8", DATA, "--method=minmax", "--save-recipe", recipe)
    settings = json.loads(recipe.read_text())
    smoothing = settings["measured"]["smoothing"]
    smoothing["normal0"] = change(smoothing["normal0"])
    recipe.write_text(json.dumps(settings))
    with pytest.raises(command.Refused, match='factors for "normal0" do not fit'):
        command.succeed("convert", model, "-o", result, "--recipe", recipe)
