"""Checks one random graph's conversions between all formats, with ordinary inputs and with empty ones."""

import multiprocessing
import re
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
from onnx.reference import ReferenceEvaluator

from . import command
from .checks import assert_close, renamed, true_outputs
from .judges import judge_of

TARGETS = ("tflite", "onnx", "pb")


def check_directions(case, folder, passes=None):
    """Converts a source to each target, and then its TFLite result. Says of each direction whether it converted.

    The names of the passes that changed something are added to the set `passes`."""
    judge = judge_of(case.model)
    expected = true_outputs(case, judge)
    converted = {}
    for stem, source in (("result", case.model), ("again", folder / "result.tflite")):
        for target in TARGETS if source.exists() else ():
            result = folder / f"{stem}.{target}"
            direction = f"{source.suffix[1:]} to {target}"
            try:
                said = command.succeed("convert", source, "-o", result).stderr
            except command.Refused as refusal:
                converted[direction] = str(refusal)
                continue
            if passes is not None:
                passes.update(re.findall(r"^(\w+): [+-]\d", said, re.MULTILINE))
            converted[direction] = True
            runtime = judge_of(result)
            for inputs, outputs in zip(case.input_sets, expected, strict=True):
                actual = runtime.run(renamed(result, inputs))
                try:
                    assert_close(actual, renamed(result, outputs))
                except AssertionError:
                    if case.model.suffix != ".onnx" or "DFT" not in command.inspect(case.model)["ops"]:
                        raise
                    # ONNX Runtime's DFT is inexact unless the length is a power of two, so ONNX's reference evaluator
                    # decides.
                    exact = ReferenceEvaluator(str(case.model)).run(None, inputs)
                    assert_close(actual, dict(zip(outputs, exact, strict=True)))
    return converted


def run_by_judge(model, inputs):
    return judge_of(model).run(inputs)


class Runtimes:
    """Runs models in a separate process, since some runtimes' kernels crash on an empty tensor."""

    def __init__(self):
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload([__name__, "harness.tensorflow_judges"])
        self.pool = ProcessPoolExecutor(1, self.context)

    def outputs(self, model, inputs):
        """None if the model's runtime refuses the inputs, or crashes."""
        try:
            return self.pool.submit(run_by_judge, model, inputs).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1, self.context)
        except Exception:
            pass
        return None


def is_comparable(actual, expected, way, is_batch):
    # The maximum of an empty axis is an infinity, which not all runtimes keep. The mean of an image with no pixels may
    # be 0 or NaN.
    if np.isinf(expected).any() or (np.isnan(expected).any() and not is_batch):
        return False
    # Some of LiteRT's kernels leave the shape of an empty result unset.
    return not (way == "tflite" and actual.size == expected.size == 0)


def check_empty_inputs(case, folder, runtimes):
    """Empties each free axis in turn. Where the source's runtime takes that, our run and the results of
    `check_directions` may fail, but may not be wrong. Gives each way that was tried, and whether it answered."""
    ((name, x),) = case.input_sets[-1].items()
    answered = []
    # ONNX leaves the mean of an empty axis undefined, as it does an integer that is cast from an infinite maximum.
    if {"ReduceMean", "ReduceMax"} & set(command.inspect(case.model)["ops"]):
        return answered
    for axis in np.flatnonzero(judge_of(case.model).free_axes()[name]):
        inputs = {name: np.take(x, [], axis)}
        if (expected := runtimes.outputs(case.model, inputs)) is None:
            continue
        outputs = {path.suffix[1:]: runtimes.outputs(path, inputs) for path in folder.glob("result.*")}
        try:
            outputs["cpu"] = command.run(case.model, inputs, "cpu")[0]
        except command.Refused:
            outputs["cpu"] = None
        for way, actual in outputs.items():
            answered.append((way, actual is not None))
            if actual is not None:
                names = [name for name in expected if is_comparable(actual[name], expected[name], way, axis == 0)]
                assert_close({name: actual[name] for name in names}, {name: expected[name] for name in names})
    return answered
