"""What the passes and the options of a conversion do. Each result is also judged by its own runtime."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases.keras_cases import VERSIONS, with_random_weights
from cases.onnx_cases import GRAPHS, Graph
from cases.tensorflow_cases import IMAGE, POSITIVE, ROWS, case, weights
from harness import command, corpus
from harness.checks import Case, assert_close, check_conversion, check_outputs, random_inputs
from harness.judges import judge_of


def ops_after(made, result, *options):
    judge = judge_of(made.model)
    check_conversion(made, judge, [judge.run(inputs) for inputs in made.input_sets], result, *options)
    return command.inspect(result)["ops"]


def dilated_block(x):
    y = tf.nn.atrous_conv2d(x, weights(5, 5, 4, 3), 2, "SAME")
    return tf.nn.relu(tf.nn.batch_normalization(y, weights(3), np.ones(3, "f"), None, weights(3), 1e-3))


@pytest.mark.parametrize("shape", [["n", 9, 12, 4], [1, 8, 8, 4]])
def test_space_to_batch_becomes_a_dilation(shape, tmp_path):
    made = case(dilated_block, shape).frozen_graph(tmp_path)
    assert "SpaceToBatchND" in command.inspect(made.model)["ops"]
    assert ops_after(made, tmp_path / "result.tflite") == {"CONV_2D": 1}


@pytest.mark.parametrize(
    "made",
    [
        case(dilated_block, IMAGE),
        case(lambda x: tf.nn.convolution(x, weights(3, 4, 2), padding="SAME", dilations=3), ["n", 11, 4]),
        case(lambda x: tf.nn.depthwise_conv2d(x, weights(3, 2, 4, 2), [1] * 4, "VALID", dilations=[2, 3]), IMAGE),
    ],
)
def test_other_dilations_move_no_data(made, tmp_path):
    assert "TRANSPOSE" not in ops_after(made.frozen_graph(tmp_path), tmp_path / "result.tflite")


def test_neighbours_merge(tmp_path):
    def body(x):
        padded = tf.pad(tf.pad(x, [[0, 0], [1, 2]]), [[1, 0], [0, 3]])[:, 1:][:, ::-2]
        return [padded, tf.where(x > 0, tf.broadcast_to(weights(6), tf.shape(x)), x)]

    ops = ops_after(case(body, ROWS).frozen_graph(tmp_path), tmp_path / "result.onnx")
    assert ops == {"Pad": 1, "Slice": 1, "Less": 1, "Where": 1}


def test_log1p(tmp_path):
    made = case(lambda x: tf.math.log(1 + x), POSITIVE).frozen_graph(tmp_path)
    ops = ops_after(made, tmp_path / "result.pb")
    assert ("Log1p" in ops, "Log" in ops) == (True, False)


def test_attention_from_opset_23(tmp_path):
    assert ops_after(corpus.minilm(), tmp_path / "result.onnx", "--opset", 23)["Attention"] == 6


def test_the_report_names_what_each_pass_changed(tmp_path):
    model = case(dilated_block, [1, 8, 8, 4]).frozen_graph(tmp_path).model
    lines = command.succeed("convert", model, "-o", tmp_path / "result.tflite").stderr.splitlines()
    assert "fuse: -1 add, -1 mul, -1 pad, -1 relu" in lines
    assert any(line.startswith("dilate:") and "-2 transpose" in line for line in lines)


RECURRENT = {
    "last": (lambda layers: layers.LSTM(3), {"LSTM": 1}),
    "reversed": (lambda layers: layers.LSTM(3, return_sequences=True, go_backwards=True), {"LSTM": 1}),
    "both_ways": (lambda layers: layers.Bidirectional(layers.GRU(3, return_sequences=True)), {"GRU": 2}),
    "reset_first": (lambda layers: layers.GRU(3, reset_after=False), {"GRU": 1}),
    "other_activation": (lambda layers: layers.LSTM(3, activation="softsign"), {"Loop": 1}),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_loops_fuse_for_onnx(name, version, tmp_path):
    layer, fused = RECURRENT[name]
    framework = VERSIONS[version]
    x = framework.Input([None, 4], name="x")
    model = with_random_weights(framework.Model(x, layer(framework.layers)(x)))
    model.export(str(tmp_path / "exported"))
    model.save(tmp_path / "model.keras")
    input_sets = [random_inputs({"x": shape}) for shape in ([1, 5, 4], [3, 1, 4], [2, 8, 4])]
    for source in (tmp_path / "exported", tmp_path / "model.keras"):
        report = command.inspect(source)
        given = [{report["inputs"][0]["name"]: inputs["x"]} for inputs in input_sets]
        expected = [{report["outputs"][0]["name"]: model(inputs["x"]).numpy()} for inputs in input_sets]
        check_outputs(Case(source, given), expected, tmp_path, ["onnx"])
        ops = command.inspect(tmp_path / "result.onnx")["ops"]
        assert {op: ops[op] for op in ("LSTM", "GRU", "Loop") if op in ops} == fused


def test_an_onnx_lstm_stays_one(tmp_path):
    body = 'a, b, c = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r, bias, , s, s)'
    graph = Graph("float[h,n,4] x, float[2,n,3] s", body, {"w": [2, 12, 4], "r": [2, 12, 3], "bias": [2, 24]})
    assert ops_after(graph.case(tmp_path), tmp_path / "result.onnx")["LSTM"] == 2
    # An LSTM with peepholes and clipped gates stays a loop.
    assert ops_after(GRAPHS["lstm"].case(tmp_path), tmp_path / "result.onnx")["Loop"] == 2


@pytest.mark.parametrize("sequences", [False, True])
def test_the_fused_tflite_lstm_is_used_only_when_asked_for(sequences, tmp_path):
    x = keras.Input([5, 4], name="x")
    model = with_random_weights(keras.Model(x, keras.layers.LSTM(3, return_sequences=sequences, name="y")(x)))
    model.save(source := tmp_path / "model.keras")
    inputs = random_inputs({"x": [2, 5, 4]})
    result = tmp_path / "result.tflite"
    with pytest.raises(command.Refused, match="fixed batch size; set the input's shape"):
        command.succeed("convert", source, "-o", result, "--fuse-lstm")
    for is_fused in (False, True):
        command.succeed("convert", source, "-o", result, "--shape", "x=2,5,4", *["--fuse-lstm"] * is_fused)
        assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" in command.inspect(result)["ops"]) == is_fused
        run = tf.lite.Interpreter(str(result)).get_signature_runner()
        first = run(**inputs)
        second = run(**inputs)
        assert_close(first, {"y": model(inputs["x"]).numpy()})
        assert np.allclose(first["y"], second["y"]) != is_fused


def test_a_cell_clip_is_fused_for_tflite_alone(tmp_path):
    def body(x):
        def turn(at, output, cell):
            i, f, g, o = tf.split(tf.concat([tf.gather(x, at), output], 1) @ weights(7, 12) + weights(12), 4, 1)
            cell = tf.clip_by_value(tf.sigmoid(f + 1) * cell + tf.sigmoid(i) * tf.tanh(g), -0.5, 0.5)
            return at + 1, tf.sigmoid(o) * tf.tanh(cell), cell

        return tf.while_loop(lambda at, *_: at < 5, turn, (0, tf.zeros([2, 3]), tf.zeros([2, 3])))[1]

    made = case(body, [5, 2, 4]).frozen_graph(tmp_path)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in ops_after(made, tmp_path / "result.tflite", "--fuse-lstm")
    assert "Loop" in ops_after(made, tmp_path / "result.onnx")


@pytest.mark.parametrize(("layout", "target"), [("nhwc", "tflite"), ("nchw", "onnx")])
def test_layout(layout, target, tmp_path):
    if layout == "nhwc":
        graph = Graph("float[n,4,h,w] x", "r = Relu(x) c = Conv(r, k) y = Sigmoid(c)", {"k": [2, 4, 3, 3]})
        made = graph.case(tmp_path)
        perm = (0, 2, 3, 1)
    else:
        made = case(lambda x: tf.tanh(tf.nn.conv2d(x * 2, weights(3, 3, 4, 2), 1, "VALID")), IMAGE)
        made = made.frozen_graph(tmp_path)
        perm = (0, 3, 1, 2)
    command.succeed("convert", made.model, "-o", result := tmp_path / f"result.{target}", "--layout", layout)
    assert "transpose" not in map(str.lower, command.inspect(result)["ops"])
    for inputs in made.input_sets:
        given, expected = (
            {name: value.transpose(perm) for name, value in arrays.items()}
            for arrays in (inputs, judge_of(made.model).run(inputs))
        )
        assert_close(judge_of(result).run(given), expected)
    command.succeed("verify", made.model, result, "--layout", layout)
    assert "was rearranged to" in command.succeed("verify", made.model, result).stdout


def test_a_layout_needs_an_image(tmp_path):
    model = case(tf.tanh, ROWS).frozen_graph(tmp_path).model
    with pytest.raises(command.Refused, match="no layout to change"):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx", "--layout", "nchw")


GATE = """
func.func @Gate(%x: tensor<*xTYPE>, %y: tensor<*xTYPE>) -> tensor<*xTYPE> {
  %0 = "tf.Sigmoid"(%y) : (tensor<*xTYPE>) -> tensor<*xTYPE>
  %1 = "tf.Mul"(%x, %0) : (tensor<*xTYPE>, tensor<*xTYPE>) -> tensor<*xTYPE>
  func.return %1 : tensor<*xTYPE>
}"""


def test_a_decomposition_is_refused_where_its_results_cannot_be_told_apart(tmp_path):
    graph = case(tf.function(lambda x: tf.math.top_k(x, 2)[1]), ROWS).concrete().graph.as_graph_def()
    next(node for node in graph.library.function[0].node_def if node.op == "TopKV2").op = "Pair"
    (tmp_path / "model.pb").write_bytes(graph.SerializeToString())
    (tmp_path / "pair.mlir").write_text("""
    func.func @Pair(%x: tensor<*xf32>, %k: tensor<i32>) -> (tensor<*xf32>, tensor<i32>) {
      func.return %x, %k : tensor<*xf32>, tensor<i32>
    }""")
    with pytest.raises(command.Refused, match="@Pair has 2 results, and the graph shows 1"):
        command.succeed(
            "convert", tmp_path / "model.pb", "-o", tmp_path / "a.onnx", "--decompose", tmp_path / "pair.mlir"
        )


def test_a_custom_op_by_its_decomposition(tmp_path):
    made = Graph("float[n,4] x", "s = Sigmoid(k) y = Mul(x, s)", {"k": [4]}).case(tmp_path)
    expected = [judge_of(made.model).run(inputs) for inputs in made.input_sets]
    onnx.save(Graph("float[n,4] x", "y = local.Gate<note = 1>(x, k)", {"k": [4]}).model(), made.model)
    with pytest.raises(command.Refused, match="Gate.*not supported"):
        command.succeed("convert", made.model, "-o", tmp_path / "result.onnx")
    made.options = ["--decompose", tmp_path / "gate.mlir"]
    made.options[1].write_text(GATE.replace("TYPE", "f32"))
    check_outputs(made, expected, tmp_path)
    made.options[1].write_text(GATE.replace("TYPE", "f64"))
    with pytest.raises(command.Refused, match="@Gate takes float64, not float32"):
        command.succeed("convert", made.model, "-o", tmp_path / "result.onnx", *made.options)
    made.options[1].write_text("func.func @Gate(")
    with pytest.raises(command.Refused, match="gate.mlir: line 1"):
        command.succeed("inspect", made.model, *made.options)
