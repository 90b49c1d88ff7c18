"""Each of OpenVINO's ops, judged by its runtime. `tests/slow/test_openvino.py` also converts every case."""

import re

import pytest

from harness import command

from .checking import CASES, check_case

#: `test_state.py` has their cases, which take several runs.
STATE_OPS = {"ReadValue", "Assign"}
CONVERTED = ["GroupConvolution.1", "LSTMSequence-5.3", "TensorIterator.2", "Loop-5.2", "If-8.1", "DetectionOutput.1"]


def test_each_op_that_is_read_has_a_case():
    assert (
        set(command.succeed("ops", "openvino").stdout.split())
        == {re.match(r"\w+", name)[0] for name in CASES} | STATE_OPS
    )


@pytest.mark.parametrize("name", CASES)
def test_op(name, tmp_path):
    check_case(name, tmp_path, ("onnx", "tflite") if name in CONVERTED else ())
