"""Our int8 models lose no more than the peers' do. It needs TENSORLATHE_MODELS."""

import numpy as np

from bench import accuracy


def test_errors_beside_the_peers(tmp_path):
    found = [accuracy.measure(make, *data, tmp_path) for _, make, data in accuracy.models()]
    theirs, own, best = np.array([ratios for by_target in found for ratios in by_target.values()]).T
    assert np.all(own >= theirs - 0.1) and np.mean(best - theirs) >= 2
