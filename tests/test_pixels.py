"""A picture's scaling, its order of channels and a `uint8` input inside the result, judged by each target's runtime."""

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime as micro

import app_models
import tensorlathe
from app_models import FLAGS, SCALING, pictures, scaled
from harness import command
from harness.judges import OnnxJudge, judge_of
from harness.xla import JaxJudge


@pytest.fixture
def source(tmp_path):
    return app_models.classifier(tmp_path)


def expected_scores(source):
    return OnnxJudge(source).run({"image": scaled(pictures())})["scores"]


@pytest.mark.parametrize("extension", ["tflite", "onnx", "pb", "mlir"])
@pytest.mark.parametrize(("pixels", "layout"), [("uint8", "nhwc"), ("uint8", None), ("float32", "nhwc")])
def test_the_result_takes_levels(extension, pixels, layout, source, tmp_path):
    model = tensorlathe.open(source)
    result = model.convert(tmp_path / f"result.{extension}", pixels=pixels, layout=layout, **SCALING)
    levels = np.ascontiguousarray(pictures() if layout else pictures().transpose(0, 3, 1, 2), pixels)
    judge = JaxJudge(result.path) if extension == "mlir" else judge_of(result.path)
    np.testing.assert_allclose(judge.run({"image": levels})["scores"], expected_scores(source), atol=1e-5)
    assert model.verify(result, backend="cpu").passed


@pytest.mark.parametrize("extension", ["tflite", "onnx"])
@pytest.mark.parametrize("mode", ["int8", "int16x8", "float16"])
def test_quantized_on_samples_of_the_source(extension, mode, source, tmp_path):
    samples = {"image": scaled(pictures(21))}
    options = {"quantize": mode, "pixels": "uint8", "layout": "nhwc", "backend": "cpu"}
    result = tensorlathe.open(source).convert(tmp_path / f"a.{extension}", calibration=samples, **options, **SCALING)
    scores = judge_of(result.path).run({"image": pictures()})["scores"]
    np.testing.assert_allclose(scores, expected_scores(source), atol=0.02)
    assert result.quantization["outputs"]["scores"] > 30
    # The recipe brings the scaling.
    again = tensorlathe.open(source).convert(tmp_path / f"b.{extension}", recipe=result.recipe, pixels="uint8")
    assert again.path.read_bytes() == result.path.read_bytes()


@pytest.mark.parametrize("io", ["int8", "float"])
def test_an_int8_model_scales_in_integers(io, source, tmp_path):
    options = {"quantize": "int8", "io": io, "pixels": "uint8", "layout": "nhwc", "backend": "cpu", **SCALING}
    result = tensorlathe.open(source).convert(
        tmp_path / "a.tflite", calibration={"image": scaled(pictures())}, **options
    )
    assert result.inputs[0]["dtype"] == "uint8"
    floats = [value for value in result.inspect()["values"] if value["dtype"] == "float32"]
    assert len(floats) == (io == "float")


@pytest.mark.parametrize("mode", [None, "int8"])
def test_a_microcontroller_takes_bytes(mode, source, tmp_path):
    options = {"profile": "micro", "pixels": "uint8", "layout": "nhwc", **SCALING}
    samples = {"image": scaled(pictures(21))} if mode else None
    model = tensorlathe.open(source)
    result = model.convert(tmp_path / "a.tflite", quantize=mode, calibration=samples, **options)
    interpreter = micro.Interpreter.from_file(str(result.path))
    interpreter.set_input(pictures(1), 0)
    interpreter.invoke()
    np.testing.assert_allclose(interpreter.get_output(0), expected_scores(source)[:1], atol=0.02 if mode else 1e-5)
    assert model.verify(result, backend="cpu").passed


def test_the_check_finds_another_scaling(source, tmp_path):
    result = tmp_path / "result.onnx"
    command.succeed("convert", source, "-o", result, "--pixels", "uint8", *FLAGS)
    verify = ["verify", source, result, "--backend", "cpu", "--scaled-inside"]
    command.succeed(*verify, *FLAGS)
    assert tensorlathe.open(source).verify(result, scaled_inside=SCALING, backend="cpu").passed
    assert command.call(*verify, *FLAGS[:-1]).returncode == 1
    assert command.call(*verify, "--mean", "104,117,124", "--std", "57,60,64", "--bgr").returncode == 1


def test_what_cannot_be_scaled(source, tmp_path):
    result = tmp_path / "result.onnx"
    for options, message in [({"mean": [1, 2]}, "2 numbers"), ({"std": 0}, "must not be 0")]:
        with pytest.raises(tensorlathe.BadOptionError, match=message):
            tensorlathe.open(source).convert(result, pixels="uint8", **options)
    table = app_models.write_onnx(tmp_path / "table.onnx", "table (float[1, 9] x) => (float[1, 9] y) { y = Relu(x) }")
    with pytest.raises(tensorlathe.BadOptionError, match="no input has the shape of a picture"):
        tensorlathe.open(table).convert(result, pixels="uint8")
    of_bytes = tensorlathe.open(source).convert(result, pixels="uint8")
    assert "from 0 to 1" in " ".join(of_bytes.warnings)
    with pytest.raises(tensorlathe.BadOptionError, match='"image" is uint8 already'):
        of_bytes.convert(tmp_path / "again.onnx", pixels="uint8")
