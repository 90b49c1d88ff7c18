"""The one harness: a model's shapes, its runs on both backends and its conversions, each against a judge."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from ai_edge_litert.interpreter import OpResolverType

from . import cache, command
from .judges import LiteRtJudge, judge_of

TOLERANCE = 1e-4


@dataclass
class Case:
    model: Path
    #: Inputs by name, at each size that the model is tried at.
    input_sets: list
    options: list = field(default_factory=list)
    #: Whether some sizes depend on data, and so cannot be inferred.
    has_unknown_sizes: bool = False
    #: Whether the GPU has a kernel for every float op.
    runs_on_gpu: bool = True


def random_inputs(specs, seed=0):
    """Makes seeded inputs. A spec is a shape, for floats in [-1, 1), or `(shape, dtype, low, high)`, or an array."""
    rng = np.random.default_rng(seed)

    def make(spec):
        if isinstance(spec, np.ndarray):
            return spec
        shape, dtype, low, high = spec if isinstance(spec, tuple) else (spec, np.float32, -1, 1)
        draw = rng.uniform if np.issubdtype(dtype, np.floating) else rng.integers
        return np.asarray(draw(low, high, shape)).astype(dtype)

    return {name: make(spec) for name, spec in specs.items()}


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        got = actual[name]
        wanted = np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if not np.issubdtype(wanted.dtype, np.floating):
            np.testing.assert_array_equal(got, wanted, err_msg=name)
            continue
        share = max(tolerance, 1e-2) if wanted.dtype == np.float16 else tolerance
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=share * largest, err_msg=name)


def evaluate(size, symbols):
    if not isinstance(size, str):
        return size
    assert re.fullmatch(r"[\w+\-*/(),]+", size), size

    def broadcast(*sizes):
        return next((size for size in sizes if size != 1), 1)

    return eval(size.replace("/", "//"), {"__builtins__": {}, "min": min, "max": max, "broadcast": broadcast}, symbols)


def is_full(value):
    return value["shape"] is not None and None not in value["shape"]


def depends_on_data(value):
    """Whether an unknown size comes from a search, from a size that is read from a tensor, or from a loop."""
    return value["shape"] is not None and value.get("unknown", {}).get("reason", "").startswith("its size depends on")


def true_outputs(case, judge):
    """What the source's runtime gives for each set of inputs."""
    key = (type(judge).__name__, case.model, case.input_sets)
    return cache.generated(lambda _: [judge.run(inputs) for inputs in case.input_sets], *key)


def true_shapes(case, judge, inputs, names):
    return cache.generated(lambda _: judge.shapes(inputs, names), type(judge).__name__, case.model, inputs, names)


def check_shapes(case, judge):
    report = command.inspect(case.model, *case.options)
    assert all(diagnostic["message"].endswith("not supported") for diagnostic in report["diagnostics"])
    for inputs in case.input_sets:
        sizes = (zip(port["shape"], np.shape(inputs[port["name"]]), strict=True) for port in report["inputs"])
        symbols = {name: size for pairs in sizes for name, size in pairs if isinstance(name, str)}
        truth = true_shapes(case, judge, inputs, [value["name"] for value in report["values"]])
        for value in report["values"]:
            if truth[value["name"]] is None:
                continue
            dtype, shape = truth[value["name"]]
            inferred = [evaluate(size, symbols) for size in value["shape"]]
            if case.has_unknown_sizes:
                inferred = [true if size is None else size for size, true in zip(inferred, shape, strict=True)]
            assert (value["dtype"], tuple(inferred)) == (dtype, shape), value
            bounds = value.get("unknown", {}).get("at_most") or shape
            assert all(size <= evaluate(bound, symbols) for size, bound in zip(shape, bounds, strict=True)), value
    return report


def check_run(case, expected, backend):
    for inputs, outputs in zip(case.input_sets, expected, strict=True):
        actual, placement = command.run(case.model, inputs, backend, *case.options)
        assert_close(actual, outputs)
        assert f"ran on the {backend.upper()}" in placement
        if backend == "gpu" and case.runs_on_gpu:
            assert ", 0 on the CPU" in placement


def renamed(result, by_name):
    """Changes the keys to the names that they have in `result`, since a GraphDef's names cannot hold a colon."""
    if result.suffix != ".pb":
        return by_name
    return {name.removesuffix(":0").replace(":", "_"): value for name, value in by_name.items()}


def check_result(case, result, judge, expected):
    """Checks a converted file in its own runtime, against what the source gave in its own."""
    runtimes = [judge_of(result)]
    if result.suffix == ".onnx":
        onnx.checker.check_model(result, full_check=True)
    elif result.suffix == ".tflite":
        runtimes.append(LiteRtJudge(result, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES))
    ports = command.inspect(case.model, *case.options)["inputs"]
    interface = [judge.inputs, judge.outputs]
    free_axes = {port["name"]: [isinstance(size, str) for size in port["shape"]] for port in ports}
    for runtime in runtimes:
        assert [runtime.inputs, runtime.outputs] == [list(renamed(result, dict.fromkeys(names))) for names in interface]
        assert runtime.free_axes() == renamed(result, free_axes)
        for inputs, outputs in zip(case.input_sets, expected, strict=True):
            assert_close(runtime.run(renamed(result, inputs)), renamed(result, outputs))


def check_conversion(case, judge, expected, result, *options):
    command.succeed("convert", case.model, "-o", result, *case.options, *options)
    check_result(case, result, judge, expected)
    # Tensorlathe must also read its result back correctly, since the page's check relies on that.
    assert_close(command.run(result, renamed(result, case.input_sets[-1]), "cpu")[0], renamed(result, expected[-1]))


def check_everything(case, folder, targets=("tflite", "onnx", "pb")):
    judge = judge_of(case.model)
    expected = true_outputs(case, judge)
    report = check_shapes(case, judge)
    assert [[port["name"] for port in report[kind]] for kind in ("inputs", "outputs")] == [judge.inputs, judge.outputs]
    for backend in ("cpu", "gpu"):
        check_run(case, expected, backend)
    for target in targets:
        check_conversion(case, judge, expected, folder / f"result.{target}")
    return judge, expected


def check_outputs(case, expected, folder, targets=("tflite", "onnx", "pb")):
    """Checks runs and conversions against outputs that the caller has from the source's own runtime."""
    for backend in ("cpu", "gpu"):
        check_run(case, expected, backend)
    names = SimpleNamespace(inputs=list(case.input_sets[0]), outputs=list(expected[0]))
    for target in targets:
        check_conversion(case, names, expected, folder / f"result.{target}")
