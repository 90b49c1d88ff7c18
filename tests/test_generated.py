"""Small generated models, through the harness."""

import os

import pytest

from cases.onnx_cases import GRAPHS
from cases.random_graphs import RandomGraph
from cases.tensorflow_cases import FUNCTIONS
from harness.checks import Case, check_conversion, check_everything

NEED_A_LATE_OPSET = ["scatters", "scatter_into_zeros", "segments", "counts", "bits"]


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
    case.runs_on_gpu = name not in ("half_precision", "volumes", "seven_axes") and not case.has_unknown_sizes
    check_everything(case, tmp_path)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORLATHE_RANDOM_GRAPHS", 60))))
def test_random_graph(seed, tmp_path):
    """Each result is then the source of a conversion to one of the other two formats."""
    case = RandomGraph(seed).case(tmp_path)
    judge, expected = check_everything(case, tmp_path)
    for source, target in [("tflite", ("onnx", "pb")[seed % 2]), ("pb", ("onnx", "tflite")[seed % 2])]:
        again = Case(tmp_path / f"result.{source}", case.input_sets)
        check_conversion(again, judge, expected, tmp_path / f"again.{target}")
