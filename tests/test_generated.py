"""Small generated models, through the harness."""

from dataclasses import replace

import pytest
import tensorflow as tf

from cases import tensorflow_cases, tensorflow_rare_cases
from cases.onnx_cases import GRAPHS
from cases.random_onnx import RandomGraph
from cases.random_tensorflow import RandomFunction
from harness import command
from harness.checks import check_conversion, check_everything, check_run, check_shapes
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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_frozen_graph(name, tmp_path):
    case = FUNCTIONS[name].frozen_graph(tmp_path)
    judge, expected = check_everything(case, tmp_path)
    for opset in (23,) if name in NEED_A_LATE_OPSET else (13, 23):
        check_conversion(case, judge, expected, tmp_path / "result.onnx", "--opset", opset)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.has_tflite_twin])
def test_tflite(name, tmp_path):
    check_everything(FUNCTIONS[name].tflite(tmp_path), tmp_path)


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx(name, tmp_path):
    case = GRAPHS[name].case(tmp_path)
    case.runs_on_gpu = name not in ("half_precision", "volumes", "seven_axes", "inverse") and not case.has_unknown_sizes
    check_everything(case, tmp_path)


@pytest.mark.parametrize("name", [*FUNCTIONS, *(f"onnx_{own}" for own in GRAPHS)])
def test_as_stablehlo(name, tmp_path):
    case = FUNCTIONS[name].frozen_graph(tmp_path) if name in FUNCTIONS else GRAPHS[name[5:]].case(tmp_path)
    judge, case.input_sets = judge_of(case.model), case.input_sets[-1:]
    try:
        check_conversion(case, judge, [judge.run(case.input_sets[0])], tmp_path / "result.mlir")
    except command.Refused as refusal:
        assert "its size depends on data" in str(refusal) and (case.has_unknown_sizes or "suppression" in name)


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed, tmp_path):
    case = (RandomGraph, RandomFunction)[seed % 2](seed).case(tmp_path)
    judge = judge_of(case.model)
    check_run(case, [judge.run(inputs) for inputs in case.input_sets], ("cpu", "gpu")[seed // 2 % 2])
    if seed % 2 == 0:
        check_shapes(case, judge)
    assert set(check_directions(case, tmp_path).values()) == {True}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_that_a_function_refers_to_by_name(name, tmp_path):
    """Inside a function, results go by names whose order a GraphDef does not give."""
    plain = FUNCTIONS[name]
    case = replace(plain, body=tf.function(plain.body, autograph=False)).frozen_graph(tmp_path)
    judge = judge_of(case.model)
    check_run(case, [judge.run(inputs) for inputs in case.input_sets], "cpu")
