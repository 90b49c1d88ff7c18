"""ONNX's own operator tests, each at its own tolerances. No case may be wrong, and none that is listed may be refused.

With `TENSORLATHE_REWRITE_PASSING=1`, the list is rewritten from the ways that are run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from onnx.backend.test.case.node import collect_testcases

from . import CACHE, ROOT, command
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

#: The cases that get a larger `atol` than their own: their names, the ways, and that `atol`.
COARSER = [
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
    found = []
    for case in filter(is_plain, collect_testcases(None)):
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        op = graph.node[0].op_type
        first = 1 if op.startswith("Reduce") else FROZEN_FROM.get(op, len(inputs))
        for value, array in zip(graph.input[first:], inputs[first:], strict=True):
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
        del graph.input[first:]
        onnx.save(case.model, folder / f"{case.name}.onnx")

        def named(values, arrays):
            return {value.name: np.asarray(array) for value, array in zip(values, arrays, strict=False)}

        path, inputs = folder / f"{case.name}.onnx", named(graph.input, inputs)
        expected = judge_of(path).run(inputs) if case.name in DISPUTED else named(graph.output, outputs)
        found.append(OperatorCase(path, inputs, expected, case.rtol, case.atol))
    return found


def outputs_by(way, model, inputs, folder):
    if way in ("cpu", "gpu"):
        return command.run(model, inputs, way)[0]
    command.succeed("convert", model, "-o", folder / f"result.{way}")
    return judge_of(folder / f"result.{way}").run(inputs)


def assert_right(actual, case, way):
    """Compares as ONNX's own runner does, but for integers, which must be equal."""
    assert actual.keys() == case.expected.keys()
    atol = next(
        (atol for names, ways, atol in COARSER if way in ways and re.fullmatch(names, case.model.stem)), case.atol
    )
    for name, wanted in case.expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        if np.issubdtype(wanted.dtype, np.floating):
            np.testing.assert_allclose(actual[name], wanted, rtol=case.rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


def read_passing():
    return {name: set(ways) for name, *ways in map(str.split, PASSING.read_text().splitlines())}


def rewrite_passing(way, names):
    # Each way may be run in a process of its own.
    with FileLock(CACHE / "passing.lock"):
        passing = {name: ways - {way} for name, ways in read_passing().items()}
        for name in names:
            passing.setdefault(name, set()).add(way)
        PASSING.write_text(
            "".join(f"{name} {' '.join(sorted(ways))}\n" for name, ways in sorted(passing.items()) if ways)
        )


def check(way, cases, folder):
    right, refusals, wrong = set(), {}, []
    for case in cases:
        name = case.model.stem
        try:
            assert_right(outputs_by(way, case.model, case.inputs, folder), case, way)
            right.add(name)
        except command.Refused as refusal:
            refusals[name] = " ".join(str(refusal).split())
        except Exception as error:
            wrong.append(f"{name}: {' '.join(str(error).split())[:400]}")
    print(f"{way}: {len(right)} right and {len(refusals)} refused of {len(cases)}")
    if os.environ.get("TENSORLATHE_REWRITE_PASSING"):
        rewrite_passing(way, right)
    assert not wrong, "\n".join(wrong)
    listed = {name for name, ways in read_passing().items() if way in ways}
    assert listed, f"{PASSING.name} lists no case for {way}"
    lost = [f"{name}: {refusals.get(name, 'ONNX has no such case')}" for name in sorted(listed - right)]
    assert not lost, "\n".join(lost)
