"""ONNX's own operator tests. An op may be refused, but it may never be wrong."""

import collections
import re

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from . import command
from .checks import assert_close
from .judges import judge_of

#: How many cases must come out right.
FLOORS = {"cpu": 1255, "gpu": 1255, "tflite": 1170, "onnx": 1253, "pb": 1255}
#: Inputs of these ops that carry axes, shapes or scales, and are frozen: the position of the first.
FROZEN_FROM = {
    "Reshape": 1, "Expand": 1, "Tile": 1, "Slice": 1, "Split": 1, "Squeeze": 1, "Unsqueeze": 1, "Pad": 1, "Resize": 1,
    "Upsample": 1, "CumSum": 1, "Dropout": 1, "OneHot": 1, "DFT": 1, "Col2Im": 1, "CenterCropPad": 1,
    "AffineGrid": 1, "CumProd": 1, "MelWeightMatrix": 0,
}  # fmt: skip
#: Its stored answer counts a window's overhang as padding, unlike the other cases. ONNX Runtime decides it.
DISPUTED = ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]


def is_plain(case):
    def is_numeric(value):
        return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1

    inputs, outputs = case.data_sets[0]
    # Bernoulli's stored outputs are one draw among many.
    return not re.search("expanded|bernoulli", case.name) and all(map(is_numeric, [*inputs, *outputs]))


def written(folder):
    """Each case's file, inputs and expected outputs."""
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
        found.append(
            (path, inputs, judge_of(path).run(inputs) if case.name in DISPUTED else named(graph.output, outputs))
        )
    return found


def outputs_by(way, model, inputs, folder):
    if way in ("cpu", "gpu"):
        return command.run(model, inputs, way)[0]
    command.succeed("convert", model, "-o", folder / f"result.{way}")
    return judge_of(folder / f"result.{way}").run(inputs)


def check(way, cases, folder):
    tally, wrong = collections.Counter(), []
    for model, inputs, expected in cases:
        try:
            # Some of the expected values are written out to four digits.
            assert_close(outputs_by(way, model, inputs, folder), expected, tolerance=1e-3)
            tally["right"] += 1
        except command.Refused:
            tally["refused"] += 1
        except Exception as error:
            wrong.append(f"{model.stem}: {' '.join(str(error).split())[:200]}")
    print(f"{way}: {dict(tally)} of {len(cases)}")
    assert not wrong, "\n".join(wrong)
    assert tally["right"] >= FLOORS[way]
