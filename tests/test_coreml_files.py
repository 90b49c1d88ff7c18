"""Core ML's files: damaged ones, kinds that are only shown, and ops that no PyTorch program leads to."""

import random
import shutil

import numpy as np
import pytest

from coreml_packages import ct, in_order
from harness import command
from pytorch.coreml_cases import converted

mb = ct.converters.mil.Builder
MODEL = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(converted("weights") / "palette4" / "model.mlpackage", tmp_path / "net.mlpackage")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (MODEL, lambda content: content[: len(content) // 2], "cut short"),
        (WEIGHTS, lambda content: content[: len(content) // 2], "weight.bin"),
        (WEIGHTS, lambda content: bytes(len(content)), "damaged or another model's"),
        (WEIGHTS, None, "weight.bin"),
    ],
    ids=["cut model", "cut weights", "blank weights", "no weights"],
)
def test_a_damaged_package_is_explained(file, change, message, package, tmp_path):
    if change:
        (package / file).write_bytes(change((package / file).read_bytes()))
    else:
        (package / file).unlink()
    with pytest.raises(command.Refused, match=message):
        command.succeed("convert", package, "-o", tmp_path / "result.onnx")


def test_changed_bytes_never_crash(package, tmp_path):
    rng = random.Random(0)
    whole = (package / MODEL).read_bytes()
    for number in range(150):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        (package / MODEL).write_bytes(changed)
        result = command.call("convert", package, "-o", tmp_path / ("result.onnx", "result.mlpackage")[number % 2])
        assert result.returncode in (0, 1) and "bug" not in result.stderr, (number, result.stderr)


def test_a_kind_that_is_not_lowered_is_shown(tmp_path):
    model = ct.proto.Model_pb2.Model(specificationVersion=1)
    model.description.input.add(name="rooms").type.multiArrayType.shape.append(3)
    model.description.input[0].type.multiArrayType.dataType = ct.proto.FeatureTypes_pb2.ArrayFeatureType.DOUBLE
    model.description.output.add(name="price").type.doubleType.SetInParent()
    model.glmRegressor.weights.add(value=[1, 2, 3])
    (path := tmp_path / "prices.mlmodel").write_bytes(model.SerializeToString())
    report = command.inspect(path)
    assert (report["ops"], report["inputs"][0]["shape"]) == ({"GLMRegressor": 1}, [3])
    with pytest.raises(command.Refused, match="GLMRegressor"):
        command.succeed("convert", path, "-o", tmp_path / "result.onnx")


#: coremltools computes each of these itself when its operand is a constant, which is then the judge.
FOLDED = {
    "clamped_relu": lambda x: mb.clamped_relu(x=x, alpha=0.1, beta=0.5),
    "linear_activation": lambda x: mb.linear_activation(x=x, alpha=2.0, beta=0.5),
    "scaled_tanh": lambda x: mb.scaled_tanh(x=x, alpha=2.0, beta=0.5),
    "thresholded_relu": lambda x: mb.thresholded_relu(x=x, alpha=0.3),
    "softplus_parametric": lambda x: mb.softplus_parametric(
        x=x, alpha=np.float32([1, 2, 3]), beta=np.float32([3, 2, 1])
    ),
    "gelu": lambda x: mb.gelu(x=x, mode="SIGMOID_APPROXIMATION"),
    "threshold": lambda x: mb.threshold(x=x, alpha=0.3),
    "cumsum": lambda x: mb.cumsum(x=x, axis=2, reverse=True),
    "flatten2d": lambda x: mb.flatten2d(x=x, axis=2),
    "reduce_l1_norm": lambda x: mb.reduce_l1_norm(x=x, axes=[1, 3]),
    "reduce_sum_square": lambda x: mb.reduce_sum_square(x=x, axes=[-1], keep_dims=True),
    "slice_by_size": lambda x: mb.slice_by_size(x=x, begin=[0, 1, 2, 0], size=[-1, 2, 1, 3]),
    "band_part": lambda x: mb.band_part(x=x, lower=1, upper=0),
}


def test_ops_that_coremltools_can_compute_itself(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
    expected = {}

    @mb.program([mb.TensorSpec(x.shape)])
    def program(given):
        expected.update({name: op(mb.const(val=x.copy())).val for name, op in FOLDED.items()})
        return tuple(op(given) for op in FOLDED.values())

    model = ct.convert(
        program, pass_pipeline=ct.PassPipeline.EMPTY, compute_precision=ct.precision.FLOAT32, skip_model_load=True
    )
    model.save(str(tmp_path / "ops.mlpackage"))
    for actual, (name, wanted) in zip(in_order(tmp_path / "ops.mlpackage", [x]), expected.items(), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5, err_msg=name)
