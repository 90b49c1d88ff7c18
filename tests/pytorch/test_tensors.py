"""Views, joins, padding, indexing and scatters, and changes in place that other tensors see."""

from pathlib import Path

import numpy as np
import pytest

from harness import command
from harness.judges import judge_of
from pytorch.exported import case_names, check_case, exported

STATEFUL = "buffer_written_through_a_view"


@pytest.mark.parametrize("name", [name for name in case_names("tensors") if name != STATEFUL])
def test_elements_go_where_pytorch_puts_them(name: str, tmp_path: Path) -> None:
    check_case("tensors", name, tmp_path)


def test_a_buffer_that_is_written_through_a_view_is_state(tmp_path: Path) -> None:
    case = exported("tensors", STATEFUL)
    inputs, [expected] = case.runs[0]
    command.succeed("convert", case.path, "-o", tmp_path / "result.onnx")
    rows = np.arange(12, dtype=np.float32).reshape(3, 4)
    outputs = judge_of(tmp_path / "result.onnx").run(inputs | {"rows": rows})
    np.testing.assert_allclose(outputs["output_0"], expected, rtol=1e-6)
    np.testing.assert_array_equal(outputs["rows_next"], [rows[0], inputs["x"], rows[2]])
