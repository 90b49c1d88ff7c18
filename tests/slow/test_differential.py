"""Thousands of seeded random graphs, in every direction. A conversion may be refused, but it may never be wrong."""

import collections
import os

import pytest

from cases.random_onnx import RandomGraph
from cases.random_tensorflow import RandomFunction
from harness.differential import Runtimes, check_directions, check_empty_inputs

SEEDS = range(*map(int, os.environ.get("TENSORLATHE_SEEDS", "0:5000").split(":")))


@pytest.fixture(scope="module")
def tally():
    """Fails in the end if too few graphs converted in some direction."""
    outcomes = collections.defaultdict(list)
    yield outcomes
    counts = {direction: (results.count(True), len(results)) for direction, results in sorted(outcomes.items())}
    print(
        counts,
        collections.Counter(
            outcome.split(": ")[-1] for results in outcomes.values() for outcome in results if outcome is not True
        ),
    )
    assert all(converted >= 0.95 * tried for converted, tried in counts.values()), counts


@pytest.fixture(scope="module")
def passes():
    """Fails in the end if some pass never changed a graph."""
    seen = set()
    yield seen
    assert {"clean", "decompose", "dilate", "fold", "fuse", "layout", "merge", "native", "recognize"} <= seen


@pytest.fixture(scope="module")
def answers():
    """Fails in the end if some way gave an answer for under a third of the empty inputs."""
    answered = collections.Counter()
    yield answered
    print(answered)
    assert all(answered[way, True] > answered[way, False] / 2 for way in ("cpu", "tflite", "onnx", "pb")), answered


@pytest.fixture(scope="module")
def runtimes():
    return Runtimes()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tally, passes, answers, runtimes, tmp_path):
    case = (RandomGraph, RandomFunction)[seed % 2](seed).case(tmp_path)
    for direction, outcome in check_directions(case, tmp_path, passes).items():
        tally[direction].append(outcome)
    answers.update(check_empty_inputs(case, tmp_path, runtimes))
