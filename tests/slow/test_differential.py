"""Thousands of seeded random graphs, in every direction. A conversion may be refused, but it may never be wrong."""

import collections
import os

import pytest

from cases.random_onnx import RandomGraph
from cases.random_tensorflow import RandomFunction
from harness.differential import check_directions

SEEDS = range(*map(int, os.environ.get("TENSORLATHE_SEEDS", "0:5000").split(":")))


@pytest.fixture(scope="module")
def tally():
    """Fails in the end if too few graphs converted in some direction."""
    outcomes = collections.defaultdict(list)
    yield outcomes
    counts = {direction: (own.count(True), len(own)) for direction, own in sorted(outcomes.items())}
    print(
        counts, collections.Counter(own.split(": ")[-1] for all in outcomes.values() for own in all if own is not True)
    )
    assert all(converted >= 0.95 * tried for converted, tried in counts.values()), counts


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tally, tmp_path):
    case = (RandomGraph, RandomFunction)[seed % 2](seed).case(tmp_path)
    for direction, outcome in check_directions(case, tmp_path).items():
        tally[direction].append(outcome)
