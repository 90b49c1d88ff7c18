"""`tensorlathe bench`. Nothing here depends on how fast the machine is."""

import json

import pytest

from harness import command, corpus


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_profile_accounts_for_the_run(backend):
    model = corpus.mobilenet_frozen().model
    found = json.loads(command.succeed("bench", model, "--backend", backend, "--threads", 1, "--json").stdout)
    assert 0 < found["least_ms"] <= found["median_ms"] and found["runs"] >= 3
    assert len(found["profile"]) >= 52 and {own["on_gpu"] for own in found["profile"]} == {backend == "gpu"}
    # Both figures come from one run.
    assert 0.5 < sum(own["ms"] for own in found["profile"]) / found["profiled_ms"] <= 1


def test_the_table_names_kernels_and_nodes():
    text = command.succeed("bench", corpus.face_detection().model, "--backend", "cpu").stdout
    assert "the median of" in text and "  grouped_conv" in text.split("By kernel")[1].split("Slowest nodes")[0]
