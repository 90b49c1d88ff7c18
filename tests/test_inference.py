"""What inference says beyond shapes: demands on the inputs, and causes of unknown sizes."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases.onnx_cases import Graph, floats, ints
from cases.tensorflow_cases import ROWS, case
from harness import command, corpus
from harness.checks import check_shapes, depends_on_data, is_full
from harness.judges import judge_of


def inspect(graph, folder):
    onnx.save(graph.model(), folder / "model.onnx")
    return command.inspect(folder / "model.onnx")


def test_a_demand_is_printed(tmp_path):
    body = "p = MaxPool<kernel_shape = [32], strides = [32]>(x) u = Resize(p, , s) y = Concat<axis = 1>(u, x)"
    demand = "h must be a multiple of 32"
    assert inspect(Graph("float[1,1,h] x", floats("s", 1, 1, 32) + body), tmp_path)["demands"] == [demand]
    assert demand in command.succeed("inspect", tmp_path / "model.onnx").stdout


def test_a_real_model_runs_at_just_the_sizes_that_it_demands():
    model = corpus.ppocr_det().model
    demand = command.inspect(model, "--shape", "x=1,3,h,32")["demands"]
    assert demand == ["above 4, h must be a multiple of 32, or up to 3 less"]

    def runs(height):
        try:
            return bool(judge.run({"x": np.zeros([1, 3, height, 32], np.float32)}))
        except Exception:
            return False

    judge = judge_of(model)
    assert list(filter(runs, range(33, 97))) == [height for height in range(33, 97) if -height % 32 <= 3]


def test_causes_of_unknown_sizes(tmp_path):
    graph = Graph(
        "float[n,3] x, float[] any", "at = NonZero(x) a = Neg(at) odd = my.Swirl(x) b = Relu(odd) c = Relu(any)"
    )
    unknown = {value["name"]: value.get("unknown") for value in inspect(graph, tmp_path)["values"]}
    assert unknown["a"] == {"node": "at", "reason": "its size depends on the values in a tensor", "at_most": [2, "3*n"]}
    assert unknown["b"] == {"node": "odd", "reason": "this op is not supported", "at_most": None}
    assert unknown["c"]["node"] == "any" and "rank" in unknown["c"]["reason"]
    assert (
        "odd  this op is not supported (values affected: 2)"
        in command.succeed("inspect", tmp_path / "model.onnx").stdout
    )


def test_every_error_is_reported_with_its_operands(tmp_path):
    graph = Graph(
        "float[4,8] a, float[4,2] b",
        ints("sizes", 3, 4)
        + "j = Concat<axis = 0>(a, b) p, q = Split<axis = 1>(a, sizes) l = LSTM(a, b, b) fine = Neg(b)",
    )
    model = graph.model()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("kept", onnx.TensorProto.FLOAT, [4, 3]))
    model.graph.node.append(onnx.helper.make_node("Abs", ["b"], ["kept"]))
    onnx.save(model, tmp_path / "model.onnx")
    report = command.inspect(tmp_path / "model.onnx")
    assert [
        (diagnostic["severity"], diagnostic["node"], diagnostic["message"].split(" (given")[0])
        for diagnostic in report["diagnostics"]
    ] == [
        ("error", "j", "Concat: cannot join float32[4,8] and float32[4,2] along axis 0"),
        ("error", "p", "Split: the sizes [3,4] do not add up to 8"),
        ("error", "l", "LSTM: its input and weights must have 3 axes"),
        ("warning", "kept", "Abs: the file stores the shape [4,3], but it is [4,2]"),
    ]
    assert report["diagnostics"][1]["message"].endswith("(given float32[4,8], int64[2])")
    assert {"name": "fine", "dtype": "float32", "shape": [4, 2]} in report["values"]


def hear(rows):
    return tf.raw_ops.Mfcc(
        spectrogram=tf.raw_ops.AudioSpectrogram(input=tf.tile(rows, [300, 1]), window_size=200, stride=70),
        sample_rate=16000,
    )


SHAPES_ONLY = {
    "audio": case(hear, ROWS).frozen_graph,
    "strings": case(lambda x: tf.strings.to_hash_bucket_fast(tf.strings.lower(tf.as_string(x)), 9), ROWS).frozen_graph,
}


@pytest.mark.parametrize("name", SHAPES_ONLY)
def test_ops_that_only_get_shapes(name, tmp_path):
    made = SHAPES_ONLY[name](tmp_path)
    check_shapes(made, judge_of(made.model))
    with pytest.raises(command.Refused, match="this op is not supported"):
        command.succeed("convert", made.model, "-o", tmp_path / "result.onnx")


def test_sizes_that_pass_through_floats(tmp_path):
    def body(x):
        sizes = tf.cast(tf.shape(x)[1:3], tf.float32)
        return [
            tf.image.resize(x, tf.cast(sizes * 1.5, tf.int32)),
            tf.zeros(tf.cast(tf.math.ceil(sizes / 3), tf.int32)),
            tf.range(sizes[0] / 2 + 0.25),
        ]

    made = case(body, ["n", "h", "w", 1]).frozen_graph(tmp_path)
    report = check_shapes(made, judge_of(made.model))
    assert report["outputs"][1]["shape"] == ["(d1+2)/3", "(d2+2)/3"]


def test_inference_carries_on_from_an_unknown_rank(tmp_path):
    body = "r = Relu(x) c = Conv(r, k) s = Shape(r) n = Size(r) p = Less(r, r) f = Flatten(r) m = MatMul(f, w)"
    values = inspect(Graph("float[] x", body, {"k": [8, 3, 1, 1], "w": [5, 7]}), tmp_path)["values"]
    assert {value["name"]: (value["dtype"], value["shape"]) for value in values} == {
        "r": ("float32", None),
        "c": ("float32", [None, 8, None, None]),
        "s": ("int64", [None]),
        "n": ("int64", []),
        "p": ("bool", None),
        "f": ("float32", [None, None]),
        "m": ("float32", [None, 7]),
    }
    assert {value["unknown"]["node"] for value in values if "unknown" in value} == {"x"}


@pytest.mark.parametrize("make", corpus.ALL)
def test_shapes_of_real_models(make):
    """Every value gets a full shape that its runtime confirms, unless its size depends on data."""
    made = make()
    report = check_shapes(made, judge_of(made.model) if made.input_sets else None)
    assert [value for value in report["values"] if not is_full(value) and not depends_on_data(value)] == []
