"""ONNX's own operator tests, each at its own tolerances. No case may be wrong, and none that is listed may be refused.

With `TENSORLATHE_REWRITE_PASSING=1`, the list is rewritten for the ways and the ops that are run."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock

from . import CACHE, ROOT, cache, command
from .judges import judge_of

#: A line for each case: its name, and the ways in which it comes out right.
PASSING = ROOT / "tests" / "cases" / "onnx_operators_passing.txt"
#: Inputs of these ops that carry axes, shapes or scales, and are frozen: the position of the first.
FROZEN_FROM = {
    "Reshape": 1, "Expand": 1, "Tile": 1, "Slice": 1, "Split": 1, "Squeeze": 1, "Unsqueeze": 1, "Pad": 1, "Resize": 1,
    "Upsample": 1, "CumSum": 1, "Dropout": 1, "OneHot": 1, "DFT": 1, "Col2Im": 1, "CenterCropPad": 1,
    "AffineGrid": 1, "CumProd": 1, "MelWeightMatrix": 0,
}  # fmt: skip
#: Its stored answer counts a window's overhang as padding, unlike the other cases. ONNX Runtime decides it.
DISPUTED = ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]

#: Cases that miss their own tolerance by rounding alone. They do not count as passing, and are wrong only past a larger
#: `atol`. Each row has their names, the ways, and that `atol`.
NEAR_MISSES = [
    # The stored outputs hold the rounding errors of one FFT where the right value is 0.
    ("test_dft_inverse(_opset19)?", ("cpu", "gpu", "tflite", "onnx", "pb"), 1e-6),
    # A sum of 16 samples near 100 cancels to 0, within `float32`'s rounding.
    ("test_stft", ("cpu", "gpu", "tflite", "onnx", "pb"), 2e-4),
    # Each target has an op for this, and its runtime rounds 1 + 3e-8 to 1. So does ONNX Runtime on the source.
    ("test_logsoftmax_small_log_probability_.*", ("tflite", "onnx", "pb"), 1e-7),
    # Without an op for GELU, its tail is `1 + erf(x)` or `1 + tanh(x)` near 0, which is off by a rounding of 1.
    ("test_geglu_tanh", ("onnx", "pb"), 1e-6),
    ("test_geglu_float16", ("onnx",), 1e-5),
]


@dataclass
class OperatorCase:
    model: Path
    op: str
    inputs: dict
    expected: dict
    rtol: float
    atol: float


def is_plain(case):
    def is_numeric(value):
        return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1

    inputs, outputs = case.data_sets[0]
    # Bernoulli's stored outputs are one draw among many.
    return not re.search("expanded|bernoulli", case.name) and all(map(is_numeric, [*inputs, *outputs]))


def written(folder):
    """Saves the plain cases' models in a folder."""
    from onnx.backend.test.case.node import collect_testcases

    found = []
    for case in filter(is_plain, collect_testcases(None)):
        graph = case.model.graph
        inputs, outputs = case.data_sets[0]
        op = graph.node[0].op_type
        first = 1 if op.startswith("Reduce") else FROZEN_FROM.get(op, len(inputs))
        for value, array in zip(graph.input[first:], inputs[first:], strict=True):
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
        del graph.input[first:]
        onnx.save(case.model, folder / f"{case.name}.onnx")

        def named(values, arrays):
            return {value.name: np.asarray(array) for value, array in zip(values, arrays, strict=False)}

        path = folder / f"{case.name}.onnx"
        inputs = named(graph.input, inputs)
        expected = judge_of(path).run(inputs) if case.name in DISPUTED else named(graph.output, outputs)
        found.append(OperatorCase(path, op, inputs, expected, case.rtol, case.atol))
    return found


def outputs_by(way, model, inputs, folder):
    if way in ("cpu", "gpu"):
        return command.run(model, inputs, way)[0]
    command.succeed("convert", model, "-o", folder / f"result.{way}")
    return judge_of(folder / f"result.{way}").run(inputs)


@functools.cache
def by_op():
    """The cases, by the op of their first node."""
    # Making them takes a while, so other processes wait for the first.
    with FileLock(CACHE / "operators.lock"):
        cases = cache.generated(written)
    return {op: [case for case in cases if case.op == op] for op in sorted({case.op for case in cases})}


def passes(actual, case, way):
    """Whether a result is within the case's tolerances. If not, it must be a listed near miss, or this fails."""
    try:
        assert_within(actual, case, case.atol)
        return True
    except AssertionError:
        allowed = [atol for names, ways, atol in NEAR_MISSES if way in ways and re.fullmatch(names, case.model.stem)]
        assert_within(actual, case, max([case.atol, *allowed]))
        return False


def assert_within(actual, case, atol):
    """Compares as ONNX's own runner does, but for integers, which must be equal."""
    assert actual.keys() == case.expected.keys()
    for name, wanted in case.expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        if np.issubdtype(wanted.dtype, np.floating):
            np.testing.assert_allclose(actual[name], wanted, rtol=case.rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


def read_passing():
    return {name: set(ways) for name, *ways in map(str.split, PASSING.read_text().splitlines())}


def rewrite_passing(way, tried, right):
    # Each way may be run in a process of its own.
    with FileLock(CACHE / "passing.lock"):
        passing = {name: ways - {way} if name in tried else ways for name, ways in read_passing().items()}
        for name in right:
            passing.setdefault(name, set()).add(way)
        PASSING.write_text(
            "".join(f"{name} {' '.join(sorted(ways))}\n" for name, ways in sorted(passing.items()) if ways)
        )


def check(way, op, folder):
    cases = {case.model.stem: case for case in by_op()[op]}
    right = set()
    excuses = {}
    wrong = []
    for name, case in cases.items():
        try:
            if passes(outputs_by(way, case.model, case.inputs, folder), case, way):
                right.add(name)
            else:
                excuses[name] = "it misses its own tolerance"
        except command.Refused as refusal:
            excuses[name] = " ".join(str(refusal).split())
        except Exception as error:
            wrong.append(f"{name}: {' '.join(str(error).split())[:400]}")
    if os.environ.get("TENSORLATHE_REWRITE_PASSING"):
        rewrite_passing(way, cases, right)
    assert not wrong, "\n".join(wrong)
    listed = read_passing()
    lost = [f"{name}: {excuse}" for name, excuse in excuses.items() if way in listed.get(name, ())]
    assert not lost, "\n".join(lost)
