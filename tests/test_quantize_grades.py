"""The verdict on a quantization, the names of its layers, and models that were quantized before."""

import keras
import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from PIL import Image

import tensorlathe
from cases.onnx_cases import Graph
from harness import command, corpus, real_inputs
from harness.checks import random_inputs
from harness.judges import judge_of
from harness.quantizing import cause_kinds, float_ops, one_by_one, quantize, runtimes, worst_ratio

targets = pytest.mark.parametrize("target", ["tflite", "onnx"])
LAYERS = "a = MatMul(x, k) b = Relu(a) c = MatMul(b, q) "


def saved(folder, body, classes=10):
    model = Graph("float[n,64] x", body).model()
    for name, array in random_inputs({"k": [64, 128], "q": [128, classes]}).items():
        # The first input has no effect, so that a test can stretch the input's range with it.
        array[0] = 0
        model.graph.initializer.append(onnx.numpy_helper.from_array(array - array.mean(0) * (name == "q"), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def rows(count=100, outlier=0):
    data = random_inputs({"x": ([count, 64], np.float32, -1, 1)})
    data["x"][:, 0] = outlier
    return data


def agreement(model, result, data):
    """On how many samples the result's runtime picks the class that the source's framework does."""
    (expected,) = judge_of(model).run(data).values()
    judge = judge_of(result)
    actual = np.concatenate([next(iter(judge.run(sample).values())) for sample in one_by_one(data)])
    return int(np.sum(expected.argmax(-1) == actual.argmax(-1)))


def grade(report):
    return report["assessment"]["grade"]


@targets
@pytest.mark.parametrize("mode", ["int8", "dynamic"])
@pytest.mark.parametrize(("outlier", "expected_grade"), [(0, "good"), (200, "poor")])
def test_the_agreement_is_the_runtimes(outlier, expected_grade, mode, target, tmp_path):
    model = saved(tmp_path, LAYERS + "logits = Identity(c)")
    data = rows(outlier=outlier)
    report = quantize(model, result := tmp_path / f"result.{target}", mode, data, "--method=minmax")
    agreed = report["top_class"]["agreed"]
    assert report["top_class"]["total"] == 100 and agreed == pytest.approx(agreement(model, result, data), abs=2)
    assert grade(report) == expected_grade and f"{agreed} of 100 samples" in report["assessment"]["sentence"]


def test_other_outputs_are_graded_by_their_error(tmp_path):
    model = saved(tmp_path, LAYERS + "embedding = Identity(c)")
    result = tmp_path / "result.onnx"
    for outlier, expected_grade, least, most in [(0, "good", 25, 60), (40, "fair", 15, 25), (200, "poor", 0, 15)]:
        report = quantize(model, result, "int8", rows(outlier=outlier), "--method=minmax")
        assert least < worst_ratio(model, result, rows(outlier=outlier)) < most
        assert grade(report) == expected_grade and report["top_class"] is None


@pytest.mark.parametrize(
    ("data", "options", "expected_grade", "reason"),
    [
        (rows(3), [], "fair", "there were only 3"),
        ({"x": rows(1)["x"].repeat(30, 0)}, [], "unmeasured", "the same on all of them"),
        ({"x": rows(1)["x"] + rows(30)["x"] / 50}, [], "unmeasured", "one and the same class on 30 of 30"),
        (None, ["--random-calibration=30"], "poor", "random inputs"),
        (rows(30), ["--keep-float=a", "--keep-float=c", "--keep-float=logits"], "poor", "nothing was quantized"),
    ],
)
def test_high_ratios_that_prove_nothing(data, options, expected_grade, reason, tmp_path):
    model = saved(tmp_path, LAYERS + "logits = Identity(c)")
    report = quantize(model, tmp_path / "result.onnx", "int8", data, *options)
    assert min(report["outputs"].values()) > 25
    assert grade(report) == expected_grade and reason in report["assessment"]["sentence"]


@targets
def test_the_size_is_set_against_the_float_conversion(target, tmp_path):
    model = corpus.emotions().model
    plain = tmp_path / f"plain.{target}"
    command.succeed("convert", model, "-o", plain)
    text = command.succeed("convert", model, "-o", tmp_path / f"half.{target}", "--quantize=float16").stdout
    assert text.startswith("Not measured. Without samples") and f"float conversion's {plain.stat().st_size}\n" in text


if corpus.LOCAL:

    def test_pictures_at_the_wrong_scaling(tmp_path):
        model = corpus.resnet8().model
        result = tmp_path / "result.tflite"
        pixels = real_inputs.crops(40, 32, 32, 0)
        for number, picture in enumerate(pixels):
            Image.fromarray(picture).save(tmp_path / f"{number:02}.png")
        pictures = [f"--calibration={path}" for path in tmp_path.glob("*.png")]
        true_inputs = {"input_1": pixels.astype(np.float32)}

        report = quantize(model, result, "int8", None, *pictures, "--method=mse")
        assert agreement(model, result, true_inputs) < 20
        assert grade(report) == "poor" and ("scaling", None) in cause_kinds(report) and report["top_class"] is None

        report = quantize(model, result, "int8", {"input_1": pixels[:8] / np.float32(127.5) - 1}, "--method=mse")
        assert grade(report) == "unmeasured" and ("range", None) in cause_kinds(report)

        report = quantize(model, result, "int8", None, *pictures, "--method=mse", "--std=1")
        assert 35 < report["top_class"]["agreed"] == pytest.approx(agreement(model, result, true_inputs), abs=2)
        assert grade(report) in ("good", "fair") and cause_kinds(report) == set()


@targets
def test_layers_go_by_their_main_nodes(target, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = keras.Input([8, 8, 4], name="x")
    y = layers.ZeroPadding2D(name="pad")(x)
    y = layers.ReLU(name="relu")(layers.BatchNormalization(name="norm")(layers.Conv2D(4, 3, name="conv")(y)))
    y = layers.ReLU(name="last")(layers.Add(name="sum")([x, y]))
    keras.Model(x, y).save(model := tmp_path / "model.keras")
    result = tmp_path / f"result.{target}"
    data = random_inputs({"x": [4, 8, 8, 4]})
    report = quantize(model, result, "int8", data)
    rows_by_node = {layer["node"]: layer for layer in report["layers"]}
    assert rows_by_node["conv"]["op"] == "Conv2D" and "norm" in rows_by_node["conv"]["fused"]
    assert rows_by_node["sum"]["fused"] == ["last"] and not rows_by_node.keys() & {"norm", "last"}
    for node, main, op in [("conv", "conv", "CONV"), ("norm", "conv", "CONV"), ("sum", "sum", "ADD")]:
        report = quantize(model, result, "int8", data, "--keep-float", node)
        assert [layer["node"] for layer in report["layers"] if layer["is_kept"]] == [main]
        assert target == "onnx" or [name.split("_")[0] for name in float_ops(result)] == [op]


def test_both_halves_of_a_separable_convolution_go_by_its_name(tmp_path):
    model = corpus.emotions().model
    result = tmp_path / "result.tflite"
    data = {"input_1": real_inputs.crops(1, 64, 64, 0, "L") / np.float32(127.5) - 1}
    report = quantize(model, result, "int8", data, "--method=minmax", "--keep-float=separable_conv2d_1")
    names = [layer["node"] for layer in report["layers"]]
    assert len(set(names)) == len(names) and not [name for name in names if name.startswith("batch_norm")]
    assert [layer["node"] for layer in report["layers"] if layer["is_kept"]] == ["separable_conv2d_1"]
    assert float_ops(result) == ["DEPTHWISE_CONV_2D", "CONV_2D"]


@targets
class TestQuantizedSources:
    def test_each_mode_is_refused(self, target, tmp_path):
        model = saved(tmp_path, LAYERS + "y = Softmax(c)")
        quantize(model, source := tmp_path / f"source.{target}", "int8", rows(4))
        for mode in ("float16", "dynamic", "int8", "int16x8"):
            for data in (None, rows(4)):
                with pytest.raises(command.Refused, match="it is already quantized; quantize the float model"):
                    quantize(source, tmp_path / "result.tflite", mode, data)
        assert not (tmp_path / "result.tflite").exists()

    def test_its_ports_can_still_become_integers(self, target, tmp_path):
        model = saved(tmp_path, LAYERS + "y = Identity(c)")
        quantize(model, source := tmp_path / f"source.{target}", "int8", rows(4))
        report = quantize(source, result := tmp_path / "result.tflite", "int8", rows(4), "--io=int8")
        assert runtimes(result)[0].run({"x": np.ones([1, 64], np.int8)})["y"].dtype == np.int8
        assert "only its inputs and outputs were changed" in report["causes"][0]["message"]

    def test_the_rest_is_quantized_and_said_to_be(self, target, tmp_path):
        model = saved(tmp_path, LAYERS + "y = Identity(c)")
        quantize(model, source := tmp_path / f"source.{target}", "int8", rows(), "--keep-float=a")
        result = tmp_path / "result.tflite"
        with pytest.raises(command.Refused, match="already quantized in part"):
            quantize(source, result, "int8")
        report = quantize(source, result, "int8", rows())
        assert float_ops(result) == [] and worst_ratio(model, result, rows()) > 25
        assert ("quantized", None) in cause_kinds(report) and grade(report) == "fair" and report["float_bytes"] == 0


def test_a_model_that_onnx_runtime_quantized(tmp_path):
    quantize_dynamic(saved(tmp_path, LAYERS + "y = Identity(c)"), source := tmp_path / "dynamic.onnx")
    for mode in ("dynamic", "int8"):
        with pytest.raises(tensorlathe.BadOptionError, match="already quantized"):
            tensorlathe.open(source).convert(tmp_path / "result.onnx", quantize=mode)
