"""What an int8 result must do in each profile's runtime."""

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from harness.quantizing import op_name, read_tflite

from . import runtimes


def ops_of(result):
    model = read_tflite(result)
    return [op_name(model, operator) for operator in model.subgraphs[0].operators]


def assert_repeats(runs):
    """The first sample is also the last, so whatever a run leaves behind shows."""
    for first, last in zip(runs[0], runs[-1], strict=True):
        np.testing.assert_array_equal(last, first)


def run_in_litert(result, samples, resolver=OpResolverType.AUTO):
    runs = runtimes.in_litert(result, [*samples, samples[0]], resolver)
    assert_repeats(runs)
    return runs[:-1]


def run_in_micro(result, samples, most_steps=1):
    """TFLite Micro's outputs, which lie within so many steps of those of LiteRT's reference kernels.

    The two round a dense layer's halves differently, and later layers may magnify that."""
    runs = runtimes.in_micro(result, [*samples, samples[0]])
    assert_repeats(runs)
    for ours, litert in zip(runs[:-1], run_in_litert(result, samples, OpResolverType.BUILTIN_REF), strict=True):
        for actual, expected, step in zip(ours, litert, runtimes.output_steps(result), strict=True):
            # A float output has no steps, so it gets those of 8 bits.
            step = step or np.ptp(expected) / 100
            np.testing.assert_allclose(actual, expected, rtol=0, atol=(most_steps + 0.01) * step)
    return runs[:-1]


def run_for(profile, result, samples, most_steps=1):
    """Checks that the runtime takes the whole file, and gives the outputs. No simulator of the NPU is at hand,
    so LiteRT runs the file that Vela was given."""
    if profile == "micro":
        return run_in_micro(result, samples, most_steps)
    if profile == "ethos-u":
        assert runtimes.vela(result) == (1, [])
    else:
        assert runtimes.xnnpack_partitions(result) == (1, [])
    return run_in_litert(result, samples)
