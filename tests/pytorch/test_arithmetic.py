"""ATen's arithmetic with free sizes, here and in each target, judged by eager PyTorch."""

from pathlib import Path

import pytest

from pytorch.exported import case_names, check_case


@pytest.mark.parametrize("name", case_names("arithmetic"))
def test_arithmetic(name: str, tmp_path: Path) -> None:
    check_case("arithmetic", name, tmp_path)
