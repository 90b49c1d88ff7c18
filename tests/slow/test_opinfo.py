"""PyTorch's own `OpInfo` samples in float32, exported and run here. None may be wrong, and few refused."""

import os
import subprocess
import sys

import pytest

from harness import CACHE, ROOT
from harness.cache import digest
from pytorch import opinfo
from pytorch.exported import TORCH_PYTHON

EXPORTER = ROOT / "tests" / "pytorch" / "export_opinfo.py"
#: How many samples of each op are taken. Exporting all takes about a quarter of an hour, once.
SAMPLES = os.environ.get("TENSORLATHE_OPINFO_SAMPLES", "all")


@pytest.fixture(scope="module")
def judged() -> list[opinfo.Outcome]:
    most = sys.maxsize if SAMPLES == "all" else int(SAMPLES)
    folder = CACHE / "generated" / f"opinfo-{digest(EXPORTER, EXPORTER.with_name('requirements.txt'))}"
    subprocess.run([TORCH_PYTHON, EXPORTER, folder, str(most)], check=True, stderr=subprocess.DEVNULL)
    outcomes = list(opinfo.outcomes(folder, most=most))
    print(opinfo.summary(outcomes))
    return outcomes


def test_none_is_wrong(judged: list[opinfo.Outcome]) -> None:
    assert [str(outcome) for outcome in judged if outcome.verdict == "wrong"] == []


@pytest.mark.parametrize(("group", "least_share"), [("Core ATen", 0.95), ("all that export", 0.8)])
def test_most_are_right(group: str, least_share: float, judged: list[opinfo.Outcome]) -> None:
    count = opinfo.counts(judged)[group]
    assert count["right"] / count.total() >= least_share
