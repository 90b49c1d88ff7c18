"""Core ML's packages as coremltools writes them for PyTorch programs, judged by what PyTorch computes."""

import json
import shutil

import numpy as np
import pytest

import tensorlathe
from coreml_forms import operations, specification
from coreml_packages import check_form, in_order
from harness import command
from harness.checks import assert_close
from harness.judges import judge_of
from pytorch import families
from pytorch.coreml_cases import GROUPS, converted

#: Each kind of weights, the op that decodes it, and whether another format keeps it as small.
COMPRESSIONS = {
    "int8": ("constexpr_affine_dequantize", True),
    "uint8_tensor": ("constexpr_affine_dequantize", True),
    "palette6": ("constexpr_lut_to_dense", True),
    "sparse": ("constexpr_sparse_to_dense", True),
    "int8_channels": ("constexpr_blockwise_shift_scale", True),
    "int4_blocks": ("constexpr_blockwise_shift_scale", True),
    "uint4_blocks": ("constexpr_blockwise_shift_scale", True),
    "palette4": ("constexpr_lut_to_dense", True),
    "palette3_groups": ("constexpr_lut_to_dense", False),
    "sparse_int8": ("constexpr_sparse_blockwise_shift_scale", False),
    "sparse_palette2": ("constexpr_lut_to_sparse", False),
}
#: The bytes of the weights of `coreml_export.network` as `float32`.
FLOAT_BYTES = 4 * (432 + 4608 + 6144 + 240)


def assert_outputs(actual, expected, names=None, tolerance=1e-4):
    """Core ML has no `int64` or `bool` outputs, so the types are PyTorch's here. All that differ are named."""
    wrong = []
    for name, got, wanted in zip(names or range(len(expected)), actual, expected, strict=True):
        try:
            assert_close({name: got.astype(wanted.dtype)}, {name: wanted}, tolerance)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("group", GROUPS)
def test_each_op_computes_what_pytorch_does(group):
    folder = converted(group)
    names = json.loads((folder / "names.json").read_text())
    packages = sorted(folder.glob("*.mlpackage"))
    assert packages
    for package in packages:
        for inputs, expected in families.runs(folder):
            assert_outputs(in_order(package, inputs), expected, names)


@pytest.mark.parametrize("group", ["elementwise", "tensors", "layers", "recurrent", "later"])
@pytest.mark.parametrize("ios", [15, 18])
def test_each_op_is_written_in_forms_that_pytorch_has_judged(group, ios, tmp_path):
    folder = converted(group)
    result = tmp_path / "result.mlpackage"
    command.succeed("convert", max(folder.glob("*.mlpackage")), "-o", result, "--ios", ios, "--precision", "float32")
    check_form(result)
    inputs, expected = families.runs(folder)[0]
    assert_outputs(in_order(result, inputs), expected, json.loads((folder / "names.json").read_text()))


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_compressed_weights_run_and_convert_onward(kind, tmp_path):
    folder = converted("weights") / kind
    package = folder / "model.mlpackage"
    op, stays_small = COMPRESSIONS[kind]
    assert op in {operation.type for operation in operations(specification(package))}
    result = tmp_path / "result.onnx"
    command.succeed("convert", package, "-o", result)
    assert not stays_small or result.stat().st_size < 0.7 * FLOAT_BYTES
    name = command.inspect(package)["inputs"][0]["name"]
    for inputs, expected in families.runs(folder):
        assert_outputs(in_order(package, inputs), expected)
        assert_outputs(judge_of(result).run({name: inputs[0]}).values(), expected, tolerance=1e-3)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_compressed_weights_stay_so_in_a_package_or_are_warned_of(kind, precision, tmp_path):
    folder = converted("weights") / kind
    packages = [folder / "model.mlpackage", tmp_path / "result.mlpackage"]
    warnings = command.succeed("convert", packages[0], "-o", packages[1], "--precision", precision).stderr
    check_form(packages[1])
    before, after = (next(package.rglob("weight.bin")).stat().st_size for package in packages)
    assert ("stored as floats" in warnings) == ("sparse" in kind)
    assert "sparse" in kind or after < 1.6 * before
    for inputs, expected in families.runs(folder):
        assert_outputs(in_order(packages[1], inputs), expected, tolerance=1e-2 if "16" in precision else 1e-4)


def test_a_classifier_of_pictures_keeps_its_labels_and_its_scaling(tmp_path):
    folder = converted("classifier")
    package = folder / "model.mlpackage"
    result = tmp_path / "result.mlpackage"
    assert "best label" in command.succeed("convert", package, "-o", result).stderr
    check_form(result)
    for inputs, expected in families.runs(folder):
        for model in (package, result):
            assert_outputs(in_order(model, inputs), expected, tolerance=1e-2)
    source, written = (specification(model) for model in (package, result))
    assert written.description.input == source.description.input
    assert written.description.output == source.description.output
    assert written.description.metadata.author == "The tests"
    assert list(operations(written))[-1].inputs["classes"] == list(operations(source))[-1].inputs["classes"]
    assert "RGB levels from 0 to 255" in command.succeed("convert", package, "-o", tmp_path / "result.onnx").stderr


def test_a_state_lasts_from_run_to_run():
    folder = converted("state")
    model = tensorlathe.open(folder / "model.mlpackage")
    runs = families.runs(folder)
    for inputs, expected in runs:
        assert_outputs(model.run(inputs, backend="cpu").values(), expected, tolerance=1e-2)
    model.reset()
    assert_outputs(model.run(runs[0][0], backend="cpu").values(), runs[0][1], tolerance=1e-2)


def test_each_function_is_a_signature():
    folder = converted("functions")
    package = folder / "model.mlpackage"
    features, scores = families.runs(folder)
    assert_outputs(in_order(package, scores[0]), scores[1])
    assert_outputs(in_order(package, features[0], "--signature", "features"), features[1])
    with pytest.raises(command.Refused, match=r'no signature "main"; the model has \[scores, features\]'):
        command.inspect(package, "--signature", "main")


def test_a_package_opens_as_a_folder_as_a_zip_and_by_its_model_file(tmp_path):
    folder = converted("weights") / "int8"
    package = shutil.copytree(folder / "model.mlpackage", tmp_path / "net.mlpackage")
    zipped = shutil.make_archive(str(package), "zip", tmp_path, package.name)
    inputs, expected = families.runs(folder)[0]
    for path in (package, zipped, package / "Data" / "com.apple.CoreML" / "model.mlmodel"):
        np.testing.assert_allclose(in_order(path, inputs)[0], expected[0], atol=1e-5)
