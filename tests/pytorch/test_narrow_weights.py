"""A program's weights of 8 and 16 bits stay so in its conversions."""

from pathlib import Path

import pytest

from pytorch.exported import check_case

BYTES_OF_A_WEIGHT = {"float8_e4m3fn": 1, "float8_e5m2": 1, "int8": 1, "bfloat16": 2, "float16": 2}


@pytest.mark.parametrize("name", BYTES_OF_A_WEIGHT)
def test_weights_keep_their_bits(name: str, tmp_path: Path) -> None:
    check_case("narrow_weights", name, tmp_path)
    for target in ("onnx", "tflite"):
        assert (tmp_path / f"model.{target}").stat().st_size < 1.1 * 384 * 256 * BYTES_OF_A_WEIGHT[name]
