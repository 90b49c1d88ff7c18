"""Inputs on which runtimes disagree: empty tensors, ties, zero areas, extreme values and repeated indices.

Each model is converted once to each target, whose runtime must then agree with the source's on every input.
"""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import OpResolverType

from cases.onnx_cases import Graph, ints
from cases.tensorflow_cases import Function
from cases.tflite_cases import one_op
from harness import command
from harness.judges import LiteRtJudge, judge_of

INF = np.inf
INTEGER = ([], np.int32, 0, 1)


def runtimes(source, folder, targets=("tflite", "onnx", "pb")):
    """A judge of each conversion. LiteRT has other kernels with its delegate than without."""
    for target in targets:
        result = folder / f"result.{target}"
        command.succeed("convert", source, "-o", result)
        yield judge_of(result)
        if target == "tflite":
            yield LiteRtJudge(result, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def check_targets(source, input_sets, folder, targets=("tflite", "onnx", "pb")):
    judge = judge_of(source)
    expected = [judge.run(inputs) for inputs in input_sets]
    for runtime in runtimes(source, folder, targets):
        for inputs, wanted in zip(input_sets, expected, strict=True):
            for actual, name in zip(runtime.run(inputs).values(), wanted, strict=True):
                context = f"{name} in {type(runtime).__name__}, given {inputs}"
                assert (actual.dtype, actual.shape) == (wanted[name].dtype, wanted[name].shape), context
                if actual.dtype.kind == "f":
                    np.testing.assert_allclose(actual, wanted[name], rtol=1e-5, atol=1e-6, err_msg=context)
                else:
                    np.testing.assert_array_equal(actual, wanted[name], err_msg=context)
    return expected


def onnx_file(folder, inputs, body):
    onnx.save(Graph(inputs, body, opset=19).model(), folder / "model.onnx")
    return folder / "model.onnx"


def frozen_graph(folder, body, *specs):
    return Function(body, specs).frozen_graph(folder).model


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def suppression(boxes, scores, most=9, overlap=0.5):
    boxes = np.float32(boxes).reshape(-1, 4)
    return {"x0": boxes, "x1": np.float32(scores), "x2": np.array(most, np.int32), "x3": np.array(overlap, np.float32)}


def test_suppression_keeps_flat_boxes_once_and_ties_in_order(tmp_path):
    def body(boxes, scores, most, overlap):
        return tf.image.non_max_suppression(boxes, scores, most, overlap, score_threshold=-5.0)

    source = frozen_graph(tmp_path, body, ["n", 4], ["n"], INTEGER, [])
    flat = [[0, 0, 0.4, 0.4], [0.2, 1, 0.5, 1], [0.5, 0.5, 0.9, 0.9]]
    rng = np.random.default_rng(0)
    # On a coarse grid, many boxes are flat, equal or flipped, and many overlaps equal the threshold.
    coarse = [(rng.integers(-2, 3, [60, 4]), rng.integers(-6, 0, 60)) for _ in range(3)]
    input_sets = [
        suppression(flat, [3, 2, 1]),
        suppression(flat, [3, 2, 1], most=0),
        suppression(flat, [-9, -9, -9]),
        suppression(flat, [1, INF, -INF]),
        suppression([], []),
        suppression(np.zeros([5, 4]), np.zeros(5)),
        *(suppression(*boxes, most, overlap) for boxes in coarse for most in (7, 99) for overlap in (0, 0.25, 0.5, 1)),
    ]
    expected = check_targets(source, input_sets, tmp_path)
    assert [list(kept) for kept in expected[0].values()] == [[0, 1, 2]]

    # A second conversion finds the work done.
    again = tmp_path / "again.tflite"
    command.succeed("convert", tmp_path / "result.tflite", "-o", again)
    assert command.inspect(again)["ops"]["TOPK_V2"] == 1
    assert [list(kept) for kept in LiteRtJudge(again).run(input_sets[0]).values()] == [[0, 1, 2]]


def test_suppression_in_a_loop_over_classes(tmp_path):
    body = ints("most", 5) + "overlap = Constant<value = float[1] {0.5}>() y = NonMaxSuppression(b, s, most, overlap)"
    source = onnx_file(tmp_path, "float[1,n,4] b, float[1,k,n] s", body)
    rng = np.random.default_rng(1)
    inputs = {"b": np.float32(rng.integers(0, 3, [1, 20, 4])), "s": np.float32(rng.integers(0, 3, [1, 3, 20]))}
    check_targets(source, [inputs], tmp_path)


@pytest.mark.parametrize(
    ("mode", "amounts"),
    [("constant", [[-4, 2], [2, -4], [-3, 2], [-1, -2], [1, 0]]), ("wrap", [[4, 7], [-1, 5], [0, 0]])],
)
def test_pads_that_reach_past_the_data(mode, amounts, tmp_path):
    source = onnx_file(tmp_path, "float[n] x, int64[2] pads", f'y = Pad<mode = "{mode}">(x, pads)')
    expected = check_targets(source, [{"x": ramp(3) + 1, "pads": np.int64(pads)} for pads in amounts], tmp_path)
    assert len(expected[0]["y"]) == 3 + sum(amounts[0])


def test_scatters_with_repeated_indices_or_none(tmp_path):
    kinds = ["none", "add", "mul", "max", "min"]
    body = " ".join(f'y_{kind} = ScatterND<reduction = "{kind}">(x, at, updates)' for kind in kinds)
    source = onnx_file(tmp_path, "float[n,2] x, int64[k,1] at, float[k,2] updates", body)
    input_sets = [
        {"x": ramp(3, 2), "at": np.int64(rows).reshape(-1, 1), "updates": 3 - ramp(len(rows), 2)}
        for rows in ([-1, 0, 2, 2], [])
    ]
    check_targets(source, input_sets, tmp_path)


def test_scatters_leave_infinities_that_they_do_not_reach(tmp_path):
    body = 'most = ScatterND<reduction = "max">(x, at, updates) least = ScatterND<reduction = "min">(x, at, updates)'
    source = onnx_file(tmp_path, "float[3,2] x, int64[2,1] at, float[2,2] updates", body)
    inputs = {"x": np.float32([[-INF, INF]] * 3), "at": np.int64([[1], [1]]), "updates": ramp(2, 2)}
    check_targets(source, [inputs], tmp_path)


def test_ties_go_to_the_first(tmp_path):
    body = """a, b = TopK(x, k) c, d = TopK<largest = 0>(x, k) e = ArgMax<axis = 1>(x) f = ArgMin<axis = 1>(x)
        wide = Cast<to = 7>(x) huge = Constant<value = int64 {1099511627776}>() shifted = Add(wide, huge)
        g = ArgMax<axis = 1>(shifted) h = ArgMin<axis = 1>(shifted)"""
    source = onnx_file(tmp_path, "float[n,m] x, int64[1] k", body)
    tied = np.tile(np.float32([1, 0, 2, -0.0, 2]), (2, 20))
    check_targets(source, [{"x": tied, "k": np.int64([k])} for k in (0, 1, 70)], tmp_path)


def test_empty_tensors(tmp_path):
    body = """a = Concat<axis = 0>(x, x) b = Transpose(x) c = NonZero(x) d = Exp(x) e = Max(x, d)
        f = ReduceSum(x) g = ReduceProd(x) axis = Constant<value = int64 {1}>() h = CumSum(x, axis)"""
    source = onnx_file(tmp_path, "float[n,m] x", body)
    check_targets(source, [{"x": ramp(*shape)} for shape in ([0, 3], [3, 0], [1, 1])], tmp_path)


def test_floor_division_of_fractions_and_extremes(tmp_path):
    source = frozen_graph(
        tmp_path, lambda a, b, m, n: (a // b, m // n), [4], [4], ([4], np.int32, 0, 1), ([4], np.int32, 0, 1)
    )
    inputs = {"x0": np.float32([1, 3, -1, 7]), "x1": np.float32([0.1, 0.3, 0.1, -2])}
    inputs |= {"x2": np.int32([2**31 - 1, -(2**31), -7, 7]), "x3": np.int32([-2, 7, 2, -7])}
    check_targets(source, [inputs], tmp_path)

    # LiteRT's own op gives other answers, which a conversion must keep too.
    source = one_op(tmp_path / "model.tflite", "FLOOR_DIV", [[4], [4]], [[4]], fed=2)
    expected = check_targets(source, [{name: inputs[name] for name in ("x0", "x1")}], tmp_path)
    assert list(expected[0]["y0"]) == [9, 9, -10, -4]


def test_backward_slices_that_start_outside(tmp_path):
    source = frozen_graph(tmp_path, lambda x, start, end: x[start:end:-1], ["n"], INTEGER, INTEGER)
    bounds = [(5, -5), (-5, 5), (-5, -9), (1, 2), (0, -9)]
    input_sets = [
        {"x0": ramp(3), "x1": np.array(start, np.int32), "x2": np.array(end, np.int32)} for start, end in bounds
    ]
    check_targets(source, input_sets, tmp_path)


def test_integers_past_63_bits_and_exponents_past_32(tmp_path):
    inputs = {
        "x": np.float64([1.5e19, 3]),
        "base": np.int64([0, 3, -1]),
        "exponent": np.int64([2**32, 2**32 + 1, 2**33]),
    }
    source = onnx_file(
        tmp_path, "double[2] x, int64[3] base, int64[3] exponent", "wide = Cast<to = 13>(x) y = Pow(base, exponent)"
    )
    outputs = command.run(source, inputs, "cpu", "--outputs", "wide", "--outputs", "y")[0]
    np.testing.assert_array_equal(outputs["wide"], inputs["x"].astype(np.uint64), strict=True)
    np.testing.assert_array_equal(outputs["y"], inputs["base"] ** inputs["exponent"], strict=True)
