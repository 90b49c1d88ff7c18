"""ONNX's own operator tests, run on the GPU."""

from harness import onnx_operators


def test_right_or_refused(tmp_path):
    onnx_operators.check("gpu", onnx_operators.written(tmp_path), tmp_path)
