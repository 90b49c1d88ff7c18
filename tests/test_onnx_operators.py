"""ONNX's own operator tests, run on the CPU and converted to each format."""

import pytest

from harness import onnx_operators


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return onnx_operators.written(tmp_path_factory.mktemp("operators"))


@pytest.mark.parametrize("way", ["cpu", "tflite", "onnx", "pb"])
def test_right_or_refused(way, cases, tmp_path):
    onnx_operators.check(way, cases, tmp_path)
