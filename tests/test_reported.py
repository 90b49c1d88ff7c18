"""Small models that other converters were reported to get wrong, where being right is not all that is asked."""

import keras
import onnx
import pytest
import tensorflow as tf

from cases.onnx_cases import GRAPHS, Graph, ints
from cases.tensorflow_cases import FUNCTIONS, case, weights
from harness import command
from harness.checks import Case, check_everything, check_outputs, random_inputs
from harness.judges import judge_of


def test_no_transpose_between_convolutions(tmp_path):
    def layer(x):
        return tf.nn.elu(tf.nn.conv2d(x, weights(3, 3, 3, 3), 1, "SAME"))

    check_everything(case(lambda x: layer(layer(x)), [1, 16, 16, 3]).frozen_graph(tmp_path), tmp_path)
    ops = [node.op_type for node in onnx.load(tmp_path / "result.onnx").graph.node]
    assert "Transpose" not in ops[1:-1] and ops.count("Conv") == 2


def test_a_channels_last_input_keeps_its_name_and_loses_its_transpose(tmp_path):
    model = GRAPHS["channels_last_input"].model()
    model.graph.input[0].name = model.graph.node[0].input[0] = "input_1:0"
    onnx.save(model, tmp_path / "model.onnx")
    check_everything(Case(tmp_path / "model.onnx", [random_inputs({"input_1:0": [1, 24, 32, 3]})]), tmp_path)
    values = command.inspect(tmp_path / "result.tflite")["values"]
    assert [value["shape"] for value in values] == [[1, 22, 30, 4], [1, 4, 22, 30]]


@pytest.mark.parametrize(("kernel", "stride", "side"), [(3, 2, 447), (3, 3, 670), (4, 3, 671)])
def test_sides_of_a_transposed_convolution(kernel, stride, side, tmp_path):
    body = f"y = ConvTranspose<pads = [1,1,1,1], strides = [{stride},{stride}]>(x, k)"
    made = Graph("float[1,1,224,224] x", body, {"k": [1, 1, kernel, kernel]}).case(tmp_path)
    assert check_everything(made, tmp_path)[1][0]["y"].shape == (1, 1, side, side)


@pytest.mark.parametrize("layer", [lambda: keras.layers.Dense(4, "gelu"), lambda: keras.layers.GRU(10)])
def test_keras_exports(layer, tmp_path):
    x = keras.Input([5, 3], name="x")
    keras.Model(x, layer()(x)).export(tmp_path / "model", verbose=False)
    check_everything(Case(tmp_path / "model", [random_inputs({"x": [n, 5, 3]}) for n in (1, 3)]), tmp_path)


def test_one_file_runs_at_any_batch(tmp_path):
    made = FUNCTIONS["free_batch_dense"].frozen_graph(tmp_path)
    check_everything(Case(made.model, [random_inputs({"x0": [n, 440]}) for n in (1, 2, 5)]), tmp_path)


def test_a_tiled_constant_stays_small(tmp_path):
    graph = Graph(
        "float[1,720,1280,16] x", ints("r", 1, 720, 1280, 1) + "t = Tile(c, r) y = Add(x, t)", {"c": [1, 1, 1, 16]}
    )
    onnx.save(graph.model(), tmp_path / "model.onnx")
    for result in (tmp_path / f"result.{target}" for target in ("tflite", "onnx", "pb")):
        command.succeed("convert", tmp_path / "model.onnx", "-o", result)
        assert result.stat().st_size < 3000


def test_the_fused_group_normalization(tmp_path):
    """ONNX Runtime has the fused op only on a GPU, so the equivalent standard op is the judge."""
    twin = """t = Transpose<perm = [0,3,1,2]>(x) g = GroupNormalization<num_groups = 2, epsilon = 0.1>(t, a, b)
        s = Sigmoid(g) m = Mul(g, s) y = Transpose<perm = [0,2,3,1]>(m)"""
    image = "float[n,h,3,4] x"
    vectors = {"a": [4], "b": [4]}
    made = Graph(image, twin, vectors, opset=21).case(tmp_path)
    expected = [judge_of(made.model).run(inputs) for inputs in made.input_sets]
    fused = "y = com.microsoft.GroupNorm<groups = 2, epsilon = 0.1, activation = 1>(x, a, b)"
    check_outputs(Graph(image, fused, vectors).case(tmp_path), expected, tmp_path)
