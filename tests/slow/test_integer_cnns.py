"""The CNNs in int8 for TFLite Micro, the Ethos-U and XNNPACK, beside TFLiteConverter's files."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from devices import models, runtimes
from devices.checks import run_for
from devices.runtimes import decibels
from harness import command

PROFILES = ["micro", "ethos-u", "xnnpack"]
#: These are not trained, so their shares are all near 1/1000, which int8 rounds to 0. Their logits tell more.
UNTRAINED = ["mobilenet_v2", "mobilenet_v3"]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", models.CNNS)
def test_a_cnn_is_taken_whole_and_is_as_close_as_the_peers(name, profile):
    subject = models.cnn(name)
    outputs = run_for(profile, models.ours(subject, profile), subject.held_out)
    peers = runtimes.in_litert(models.peers(subject), subject.held_out, OpResolverType.AUTO)
    by_size = [sorted(run, key=np.size, reverse=True) for run in peers]
    # On so few samples, a ratio varies by some decibels with each rounding.
    assert decibels(subject.expected, outputs) > decibels(subject.expected, by_size) - 5


def centred(runs):
    return [[logits - logits.mean()] for (logits,) in runs]


@pytest.mark.parametrize("name", UNTRAINED)
def test_the_logits_of_an_untrained_cnn(name, tmp_path):
    """Such a network magnifies any error, so the measure is the file for no profile."""
    subject = models.cnn(name)
    biased = [value["name"] for value in command.inspect(subject.path)["values"] if value["name"].endswith("/BiasAdd")]
    expected = centred([[np.log(shares)] for (shares,) in subject.expected])
    result = tmp_path / "result.tflite"
    cut = ["--outputs", biased[-1], "--io", "int8", "--method", "minmax"]
    models.quantize(subject, None, result, *cut)
    plain = decibels(expected, centred(runtimes.in_litert(result, subject.held_out, OpResolverType.AUTO)))
    for profile in PROFILES:
        models.quantize(subject, profile, result, *cut)
        ratio = decibels(expected, centred(run_for(profile, result, subject.held_out)))
        print(f"{name} for {profile}: {ratio:.1f} dB, and {plain:.1f} for none")
        assert ratio > max(plain - 2, 3)


@pytest.mark.parametrize("profile", ["ethos-u", "xnnpack"])
@pytest.mark.parametrize("framework", ["onnx", "pytorch"])
@pytest.mark.parametrize("name", models.SMALL)
def test_a_small_model_of_another_framework_is_delegated_whole(name, framework, profile):
    subject = models.small(name, framework)
    assert decibels(subject.expected, run_for(profile, models.ours(subject, profile), subject.held_out)) > 26
