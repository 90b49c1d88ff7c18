"""PyTorch's layers, from convolutions to Fourier transforms, judged by eager PyTorch."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from ai_edge_litert.interpreter import Interpreter

from harness import command
from harness.judges import one_thread
from pytorch.exported import case_names, check_case, exported


@pytest.mark.parametrize("name", case_names("layers"))
def test_layers(name: str, tmp_path: Path) -> None:
    check_case("layers", name, tmp_path)


@pytest.mark.parametrize(("target", "at_the_input"), [("onnx", 0), ("tflite", 1)])
def test_a_cnn_has_its_norms_folded_and_no_inner_transposes(target: str, at_the_input: int, tmp_path: Path) -> None:
    ops = converted_ops("small_cnn", tmp_path / f"result.{target}")
    assert ops.get("transpose", 0) == at_the_input
    assert not ops.keys() & {"mul", "batchnormalization"}


def test_a_quantized_layer_keeps_its_scales(tmp_path: Path) -> None:
    result = tmp_path / "result.tflite"
    assert converted_ops("quantized_layer", result)["conv_2d"] == 1
    tensors = Interpreter(str(result)).get_tensor_details()
    scales = [tensor["quantization_parameters"]["scales"] for tensor in tensors if tensor["dtype"] == np.int8]
    assert {tuple(scale) for scale in scales} == {(0.03125,), tuple(np.float32([0.002, 0.003, 0.005]))}


def converted_ops(name: str, result: Path) -> dict[str, int]:
    command.succeed("convert", exported("layers", name).path, "-o", result)
    return {op.lower(): count for op, count in command.inspect(result)["ops"].items()}


def test_onnx_runtime_finds_our_gelu(tmp_path: Path) -> None:
    assert "erf" in converted_ops("gelu", tmp_path / "result.onnx")
    options = one_thread()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    ort.InferenceSession(tmp_path / "result.onnx", options)
    assert [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node] == ["Gelu"]
