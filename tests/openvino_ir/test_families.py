"""A few PyTorch models that OpenVINO has converted, and NNCF has quantized. The slow tests take all families."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from harness import command

from .converted_families import FEW, check_against_openvino, check_against_pytorch, copied


def weight_bytes(result):
    """The bytes of an ONNX file's weights, by their type."""
    totals = {}
    for tensor in onnx.load(result).graph.initializer:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type)
        totals[kind] = totals.get(kind, 0) + len(tensor.raw_data)
    return totals


@pytest.mark.parametrize("name", FEW)
def test_a_family_gives_pytorchs_outputs(name, tmp_path):
    check_against_pytorch(*copied(name, "model", tmp_path))


def test_a_free_batch_stays_free(tmp_path):
    path, [(first, first_outputs), (second, second_outputs)] = copied("vit", "free", tmp_path)
    assert isinstance(command.inspect(path)["outputs"][0]["shape"][0], str)

    def joined(*parts):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    check_against_pytorch(path, [(joined(first, second, first), joined(first_outputs, second_outputs, first_outputs))])


def test_float16_weights_stay_so(tmp_path):
    path, runs = copied("resnet", "float16", tmp_path)
    for result in check_against_openvino(path, runs, 1e-4):
        assert result.stat().st_size < 1.3 * path.with_suffix(".bin").stat().st_size


def test_the_check_allows_for_a_result_that_computes_in_float16(tmp_path):
    path, _ = copied("vit", "float16", tmp_path)
    command.succeed("convert", path, "-o", tmp_path / "result.mlpackage")
    command.succeed("verify", path, tmp_path / "result.mlpackage")


@pytest.mark.parametrize("mode", ["int8_asym", "int8_sym", "int4_asym", "int4_sym", "nf4"])
def test_compressed_weights_keep_their_encoding(mode, tmp_path):
    path, runs = copied("vit", mode, tmp_path)
    as_onnx, _ = check_against_openvino(path, runs, 5e-3)
    # Matrices of 1,024 elements or fewer become floats, and so do scales.
    assert sum(weight_bytes(as_onnx).values()) < 1.6 * path.with_suffix(".bin").stat().st_size


def test_fake_quantize_becomes_integer_ops(tmp_path):
    path, runs = copied("resnet", "int8", tmp_path)
    as_onnx, as_tflite = check_against_openvino(path, runs, 3e-2)
    assert weight_bytes(as_onnx)["FLOAT"] < sum(weight_bytes(as_onnx).values()) / 5
    interpreter = Interpreter(str(as_tflite))
    dtypes = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    convolutions = [op for op in interpreter._get_ops_details() if op["op_name"] == "CONV_2D"]
    assert [dtypes[op["inputs"][0]] for op in convolutions] == [np.int8] * 15
