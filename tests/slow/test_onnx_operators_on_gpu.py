"""ONNX's own operator tests, run on the GPU."""

import pytest

from harness import onnx_operators


@pytest.mark.parametrize("op", onnx_operators.by_op())
def test_right_or_refused(op, tmp_path):
    onnx_operators.check("gpu", op, tmp_path)
