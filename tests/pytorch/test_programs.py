"""What an exported program holds besides ATen's ops."""

from pathlib import Path

import pytest

from pytorch.exported import case_names, check_case


@pytest.mark.parametrize("name", ["control_flow", "ranges"])
def test_a_program_runs_and_converts(name: str, tmp_path: Path) -> None:
    assert name in case_names("programs")
    check_case("programs", name, tmp_path)
