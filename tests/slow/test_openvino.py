"""All PyTorch families as OpenVINO converts them, and each case of its ops in each target and with free sizes."""

import contextlib

import pytest

from harness import command
from openvino_ir.checking import CASES, saved_case, with_free_sizes
from openvino_ir.converted_families import check_against_openvino, check_against_pytorch, copied
from openvino_ir.judge import check_conversion, check_run
from openvino_ir.test_files import check_mutations
from pytorch.families import NAMES

#: The cases that break what is assumed of a free size, and how their runs fail.
ASSUMES_OF_FREE_SIZES = {
    "Squeeze.2": "cannot reshape",
    "Squeeze-15.2": "cannot reshape",
    "Gather-8.4": "lies outside",
    "ScaledDotProductAttention-13.7": "do not fit",
}


@pytest.mark.parametrize("name", NAMES)
def test_family(name, tmp_path):
    path, runs = copied(name, "model", tmp_path, NAMES)
    for result in check_against_pytorch(path, runs):
        command.succeed("verify", path, result)
    check_against_pytorch(*copied(name, "float16", tmp_path, NAMES), tolerance=1e-2)


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v2", "unet", "vit"])
def test_quantized_family(name, tmp_path):
    check_against_openvino(*copied(name, "int8", tmp_path, NAMES), 3e-2)


@pytest.mark.parametrize("name", CASES)
def test_op_converts(name, tmp_path):
    path, inputs, expected = saved_case(name, tmp_path)
    for target in ("onnx", "tflite"):
        check_conversion(path, target, inputs, expected)


@pytest.mark.parametrize("name", CASES)
def test_op_with_free_sizes_is_right_or_says_why_not(name, tmp_path):
    path, inputs, expected = saved_case(name, tmp_path)
    with_free_sizes(path)
    if name in ASSUMES_OF_FREE_SIZES:
        with pytest.raises(command.Refused, match=ASSUMES_OF_FREE_SIZES[name]):
            check_run(path, inputs, expected)
    elif name == "Interpolate-11.26":
        assert "too short to grow" in command.succeed("convert", path, "-o", tmp_path / "result.onnx").stderr
    else:
        check_run(path, inputs, expected)
        # A conversion may need a size that a run is given.
        with contextlib.suppress(command.Refused):
            check_conversion(path, "onnx", inputs, expected)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(".1")])
def test_mutations(name, tmp_path):
    check_mutations(name, tmp_path, 30)
