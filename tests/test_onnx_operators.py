"""ONNX's own operator tests, run on the CPU and converted to each format."""

import subprocess
import sys

import pytest

from harness import onnx_operators


@pytest.mark.parametrize("way", ["cpu", "tflite", "onnx", "pb"])
@pytest.mark.parametrize("op", onnx_operators.by_op())
def test_right_or_refused(op, way, tmp_path):
    onnx_operators.check(way, op, tmp_path)


def test_each_listed_case_is_tried():
    listed = onnx_operators.read_passing()
    assert len(listed) > 1000
    assert listed.keys() <= {case.model.stem for cases in onnx_operators.by_op().values() for case in cases}


def test_one_rule_is_tested_without_tensorflow():
    script = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]) or bool({'tensorflow', 'jax'} & set(sys.modules)))"
    picked = [f"{__file__}::test_right_or_refused[Selu-{way}]" for way in ("cpu", "tflite", "onnx")]
    subprocess.run([sys.executable, "-c", script, *picked], check=True)
