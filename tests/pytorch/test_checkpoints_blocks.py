"""The values of GGUF's quantized blocks, judged by the `gguf` package."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorlathe
from harness import command
from harness.cache import digest, generated
from pytorch.exported import FOLDER, run_in_torch

WRITER = FOLDER / "write_blocks.py"
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K"]
TYPES += ["IQ4_NL", "IQ4_XS", "TQ1_0", "TQ2_0", "MXFP4", "NVFP4"]


def write(folder: Path) -> Path:
    run_in_torch(WRITER, folder, *TYPES)
    return folder


@pytest.fixture(scope="module")
def folder() -> Path:
    return generated(write, digest(WRITER, FOLDER / "requirements.txt"), TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_values_of_random_blocks(name: str, folder: Path) -> None:
    actual = tensorlathe.open(folder / "random.gguf").weight(name)
    np.testing.assert_array_equal(actual, np.load(folder / "expected.npz")[name], strict=True)


def test_statistics_are_of_the_values(folder: Path) -> None:
    [weight] = command.inspect(folder / "a.gguf", "--statistics")["weights"]
    values = np.load(folder / "expected.npz")["a.gguf"]
    statistics = weight["statistics"]
    assert (statistics["least"], statistics["most"]) == (values.min(), values.max())
    assert statistics["zeros"] == np.sum(values == 0) and sum(statistics["histogram"]) == values.size


@pytest.mark.parametrize("pair", [("float", "a"), ("a", "float"), ("a", "b"), ("a", "c")])
def test_comparison_is_by_value(pair: tuple[str, str], folder: Path) -> None:
    names = [f"{name}.gguf" for name in pair]
    first, second = (np.load(folder / "expected.npz")[name].astype(np.float64) for name in names)
    [difference] = json.loads(command.succeed("diff", *(folder / name for name in names), "--json").stdout)["weights"]
    assert difference["differing"] == np.sum(first != second)
    assert difference["largest"] == pytest.approx(np.abs(first - second).max())
    assert difference["relative"] == pytest.approx(np.linalg.norm(first - second) / np.linalg.norm(first))
