"""The costs that `inspect` gives, against counts from the shapes that each model's runtime reports."""

from pathlib import Path

import numpy as np
import pytest

import tensorlathe
from cases.onnx_cases import Graph
from harness import command, corpus
from harness.quantizing import op_name, read_tflite

WEIGHTS = {"k": [8, 16], "m": [16, 4]}


def multiply_adds_in(path: Path) -> int:
    """Each element of a result takes one multiply-add for each weight of its output channel."""
    model = read_tflite(path)
    graph = model.subgraphs[0]
    total = 0
    for op in graph.operators:
        if op_name(model, op) in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            result = graph.tensors[op.outputs[0]].shape
            total += np.prod(result[:-1]) * np.prod(graph.tensors[op.inputs[1]].shape)
    return int(total)


@pytest.mark.parametrize("make", [corpus.face_detection] + ([corpus.person_detect] if corpus.LOCAL else []))
def test_multiply_adds_follow_from_the_stored_shapes(make) -> None:
    costs = command.inspect(make().model)["costs"]
    assert (costs["multiply_adds"], costs["left_out"]) == (multiply_adds_in(make().model), 0)


def test_free_sizes_count_as_one_and_are_named(tmp_path: Path) -> None:
    model = Graph("float[n,8] x", "a = MatMul(x, k) y = MatMul(a, m)", WEIGHTS).case(tmp_path).model
    assert command.inspect(model)["costs"]["free_sizes"] == ["n"]
    assert tensorlathe.open(model, dims={"n": 3}).inspect()["costs"] == {
        "parameters": 8 * 16 + 16 * 4,
        "weight_bytes": 4 * (8 * 16 + 16 * 4),
        "multiply_adds": 3 * (8 * 16 + 16 * 4),
        "peak_bytes": 4 * 3 * (8 + 16),
        "cache_bytes": 0,
        "left_out": 0,
        "free_sizes": [],
    }


def test_work_before_an_unknown_op_counts_and_the_rest_is_left_out(tmp_path: Path) -> None:
    model = (
        Graph("float[3,8] x", "a = MatMul(x, k) b = local.Unknown(a) y = MatMul(b, m)", WEIGHTS).case(tmp_path).model
    )
    costs = command.inspect(model)["costs"]
    assert (costs["multiply_adds"], costs["left_out"]) == (3 * 8 * 16, 2)
    assert "2, whose work cannot be counted" in command.succeed("inspect", model).stdout
