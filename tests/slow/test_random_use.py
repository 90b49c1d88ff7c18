"""Many random sequences of steps in the page, none of which may leave a stale result."""

import pytest

from test_results_page import wander


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize("seed", range(1, 9))
def test_random_steps(seed, app, tmp_path):
    assert wander(app, tmp_path, seed, steps=120)["files"] > 0
