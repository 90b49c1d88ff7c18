"""Small generated models, through the harness."""

from dataclasses import replace

import pytest
import tensorflow as tf

from cases import tensorflow_cases, tensorflow_rare_cases
from cases.onnx_cases import GRAPHS
from cases.random_onnx import RandomGraph
from cases.random_tensorflow import RandomFunction
from harness import cache, command
from harness.checks import check_conversion, check_everything, check_run, check_shapes, true_outputs
from harness.differential import check_directions
from harness.judges import judge_of

FUNCTIONS = tensorflow_cases.FUNCTIONS | tensorflow_rare_cases.FUNCTIONS
NEED_A_LATE_OPSET = [
    "scatters",
    "scatter_into_zeros",
    "segments",
    "counts",
    "bits",
    "ragged",
    "sparse",
    "products_of_segments",
]


def frozen_graph(name, folder):
    return cache.generated(FUNCTIONS[name].frozen_graph, name, into=folder)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_frozen_graph(name, tmp_path):
    case = frozen_graph(name, tmp_path)
    judge, expected = check_everything(case, tmp_path)
    for opset in (23,) if name in NEED_A_LATE_OPSET else (13, 23):
        check_conversion(case, judge, expected, tmp_path / "result.onnx", "--opset", opset)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.has_tflite_twin])
def test_tflite(name, tmp_path):
    check_everything(cache.generated(FUNCTIONS[name].tflite, name, into=tmp_path), tmp_path)


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx(name, tmp_path):
    case = GRAPHS[name].case(tmp_path)
    case.runs_on_gpu = name not in ("half_precision", "volumes", "seven_axes", "inverse") and not case.has_unknown_sizes
    check_everything(case, tmp_path)


@pytest.mark.parametrize("name", [*FUNCTIONS, *(f"onnx_{name}" for name in GRAPHS)])
def test_as_stablehlo(name, tmp_path):
    case = frozen_graph(name, tmp_path) if name in FUNCTIONS else GRAPHS[name[5:]].case(tmp_path)
    judge = judge_of(case.model)
    case.input_sets = case.input_sets[-1:]
    try:
        check_conversion(case, judge, [judge.run(case.input_sets[0])], tmp_path / "result.mlir")
    except command.Refused as refusal:
        assert "its size depends on data" in str(refusal) and (case.has_unknown_sizes or "suppression" in name)


@pytest.mark.parametrize("seed", range(32))
def test_random_graph(seed, tmp_path):
    kind = (RandomGraph, RandomFunction)[seed % 2]
    case = cache.generated(lambda folder: kind(seed).case(folder), seed, into=tmp_path)
    judge = judge_of(case.model)
    check_run(case, true_outputs(case, judge), ("cpu", "gpu")[seed // 2 % 2])
    if seed % 2 == 0:
        check_shapes(case, judge)
    assert set(check_directions(case, tmp_path).values()) == {True}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_that_a_function_refers_to_by_name(name, tmp_path):
    """Inside a function, results go by names whose order a GraphDef does not give."""
    plain = FUNCTIONS[name]
    wrapped = replace(plain, body=tf.function(plain.body, autograph=False))
    case = cache.generated(wrapped.frozen_graph, name, "in a function", into=tmp_path)
    judge = judge_of(case.model)
    check_run(case, true_outputs(case, judge), "cpu")
