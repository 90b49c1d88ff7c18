"""Branches, loops and tensor lists, through the harness."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf

from cases.onnx_cases import Graph
from cases.tensorflow_cases import IMAGE, ROWS, case, raw, weights
from harness import command, corpus
from harness.checks import Case, assert_close, check_everything, random_inputs
from harness.judges import judge_of

SEQUENCE = ["n", "h", 6]


def by_batch(x):
    """A condition that is true in one of a case's two runs, and false in the other."""
    return tf.shape(x)[0] > 1


def until_large(x):
    return tf.while_loop(lambda y, _: tf.reduce_sum(y) < 200, lambda y, n: (y * 1.5 + 0.1, n + 1), (tf.abs(x), 0))


def growing(x):
    def turn(at, y):
        return at + 1, tf.concat([y, tf.tanh(y[-1:] @ weights(6, 6))], 0)

    return tf.while_loop(lambda at, _: at < 3, turn, (0, x))[1]


def scan(x, dynamic_size=False):
    steps = tf.shape(x)[1]
    inputs = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x, [1, 0, 2]))

    def turn(at, state, outputs):
        state = tf.tanh(inputs.read(at) @ weights(6, 4) + state)
        return at + 1, state, outputs.write(at, state)

    outputs = tf.TensorArray(tf.float32, 1 if dynamic_size else steps, dynamic_size=dynamic_size)
    _, state, outputs = tf.while_loop(lambda at, *_: at < steps, turn, (0, tf.zeros([tf.shape(x)[0], 4]), outputs))
    return state, outputs.stack()


def nested(x):
    def turn(at, y):
        blurred = tf.nn.relu(tf.nn.conv2d(y, weights(3, 3, 4, 4) / 6, 1, "SAME") + 0.1)
        return at + 1, tf.cond(tf.equal(at % 2, 0), lambda: blurred, lambda: tf.reshape(y[:, ::-1] + x, tf.shape(x)))

    return tf.while_loop(lambda at, _: at < 4, turn, (0, x))[1]


def ragged(x):
    """A loop whose iterations each find a different number of rows."""

    def turn(at, found):
        return at + 1, found.write(at, tf.boolean_mask(tf.concat([x, -x], 0), tf.concat([x, -x], 0)[:, at] > -0.3))

    found = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, clear_after_read=False)
    found = tf.while_loop(lambda at, _: at < 3, turn, (0, found))[1]
    return found.concat(), found.read(1), found.size()


def scattered(x):
    array = tf.TensorArray(tf.float32, 3, clear_after_read=False).scatter([2, 0, 1], tf.stack([x, x * 2, -x]))
    return array.gather([1, 2]), array.concat()


def split(x):
    array = tf.TensorArray(tf.float32, 3, infer_shape=False, clear_after_read=False).split(tf.transpose(x), [1, 3, 2])
    return array.read(1), array.concat()


def stack_of_lists(x):
    pushed = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.float32)
    for item in (x, x + 1, x * x):
        pushed = raw.TensorListPushBack(input_handle=pushed, tensor=item)
    rest, last = raw.TensorListPopBack(input_handle=pushed, element_shape=-1, element_dtype=tf.float32)
    longer = raw.TensorListResize(input_handle=rest, size=4)
    stacked = raw.TensorListStack(input_handle=longer, element_shape=tf.shape(x), element_dtype=tf.float32)
    return last, raw.TensorListLength(input_handle=rest), stacked


def asserted(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 5.0)]):
        return x * 2


FUNCTIONS = {
    "branch": case(lambda x: tf.cond(by_batch(x), lambda: [x @ weights(6, 6), x], lambda: [tf.sin(x), -x]), ROWS),
    "branch_on_data": case(lambda x: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x * 3), ROWS),
    "branches_differ_in_size": case(
        lambda x: tf.cond(by_batch(x), lambda: x[:, :2], lambda: x) * 2, ROWS, has_unknown_sizes=True
    ),
    "case": case(
        lambda x: tf.switch_case(tf.shape(x)[0], [lambda: x, lambda: tf.exp(x), lambda: -x]),
        ROWS,
        has_tflite_twin=False,
    ),
    "until_large": case(until_large, ROWS),
    "no_turn": case(lambda x: tf.while_loop(lambda y: tf.reduce_max(y) > 9, lambda y: [y / 2], [x]), ROWS),
    "growing": case(growing, ROWS, has_unknown_sizes=True),
    "scan": case(scan, SEQUENCE, has_tflite_twin=False),
    "growing_list": case(lambda x: scan(x, True), SEQUENCE, has_unknown_sizes=True, has_tflite_twin=False),
    "ragged_list": case(ragged, ROWS, has_unknown_sizes=True, runs_on_gpu=False, has_tflite_twin=False),
    "scattered_list": case(scattered, ROWS, runs_on_gpu=False, has_tflite_twin=False),
    "split_list": case(split, ROWS, has_unknown_sizes=True, has_tflite_twin=False),
    "stack_of_lists": case(stack_of_lists, ROWS, has_tflite_twin=False),
    "nested": case(nested, IMAGE, has_tflite_twin=False),
    "asserted": case(asserted, ROWS, has_tflite_twin=False),
}

GRAPHS = {
    "if": Graph(
        "float[n,4] x",
        """s = ReduceSum<keepdims = 0>(x) zero = Constant<value_float = 0.0>() c = Less(s, zero)
        y = If(c) <then_branch = t () => (float[n,3] a) { a = MatMul(x, k) },
                   else_branch = e () => (float[n,3] b) { m = Neg(x) b = MatMul(m, k) }>""",
        {"k": [4, 3]},
    ),
    "loop": Graph(
        "float[n,4] x",
        """turns = Constant<value_int = 3>()
        last, all = Loop(turns, , x) <body = b (int64 i, bool c, float[n,4] v) => (bool d, float[n,4] w, float[n,4] s) {
            d = Identity(c) f = Cast<to = 1>(i) m = Mul(v, k) w = Add(m, f) s = Add(w, x) }>""",
        {"k": [4]},
    ),
    "loop_with_a_condition": Graph(
        "float[n,4] x",
        """go = Constant<value = bool {1}>() most = Constant<value_float = 40.0>() a = Abs(x)
        last, all = Loop(, go, a) <body = b (int64 i, bool c, float[n,4] v) => (bool d, float[n,4] w, float[n,4] s) {
            w = Add(v, v) t = ReduceSum<keepdims = 0>(w) d = Less(t, most) s = Neg(w) }>""",
        has_unknown_sizes=True,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, tmp_path):
    check_everything(FUNCTIONS[name].frozen_graph(tmp_path), tmp_path)


def switch_and_merge_form(function, folder):
    made = function.case(folder / "model.pb")
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(
                tf.float32, [None if isinstance(n, str) else n for n in function.specs[0]], "x0"
            )
            results = [tf.identity(y, f"y{at}").op.name for at, y in enumerate(tf.nest.flatten(function.body(x)))]
    finally:
        tf.compat.v1.enable_control_flow_v2()
    made.model.write_bytes(tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), results).SerializeToString())
    return made


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("asserted", "case", "stack_of_lists")])
def test_switch_and_merge_form(name, tmp_path):
    ops = check_everything(switch_and_merge_form(FUNCTIONS[name], tmp_path), tmp_path)[0].ops
    assert ops & {"Merge", "TensorArrayV3"}


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.has_tflite_twin])
def test_tflite(name, tmp_path):
    check_everything(FUNCTIONS[name].tflite(tmp_path), tmp_path)


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx(name, tmp_path):
    check_everything(GRAPHS[name].case(tmp_path), tmp_path)


LAYERS = {
    "gru": lambda x: keras.layers.GRU(10)(x),
    "lstm": lambda x: keras.layers.LSTM(8, return_sequences=True)(x),
    "masked_both_ways": lambda x: keras.layers.Bidirectional(keras.layers.LSTM(4))(keras.layers.Masking()(x)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_keras_recurrent_layer(name, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input([None, 3], name="x")
    keras.Model(x, LAYERS[name](x)).export(tmp_path / "model", verbose=False)
    input_sets = [random_inputs({"x": shape}) for shape in ([1, 5, 3], [3, 8, 3])]
    input_sets[1]["x"][1, -2:] = 0
    check_everything(Case(tmp_path / "model", input_sets), tmp_path)


def test_a_loop_that_runtimes_disagree_on_is_refused(tmp_path):
    body = "b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Not(c) w = Sin(v) }"
    model = Graph("float[2] x", f"n = Constant<value_int = 3>() y = Loop(n, , x) <body = {body}>").case(tmp_path).model
    with pytest.raises(command.Refused, match="given no condition"):
        command.succeed("convert", model, "-o", tmp_path / "result.tflite")


def test_an_op_in_the_way_inside_a_loop_is_named(tmp_path):
    def body(x):
        return tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [tf.math.digamma(y, name="inside")], [x], name="loop")

    with pytest.raises(command.Refused, match=r'(?s)While at "loop".*Digamma at ".*inside"'):
        command.succeed("convert", case(body, ROWS).frozen_graph(tmp_path).model, "-o", tmp_path / "result.onnx")


if corpus.LOCAL:

    def test_keyword_lstm(tmp_path):
        model = Path(corpus.LOCAL, "kws_lstm.pb")
        options = ["--inputs", "Mfcc"]
        values = command.inspect(model, *options)["values"]
        assert [value for value in values if value["shape"] is None or None in value["shape"]] == []
        inputs = random_inputs({"Mfcc": [1, 25, 10]})
        expected = judge_of(model).run(inputs)
        for backend in ("cpu", "gpu"):
            assert_close(command.run(model, inputs, backend, *options)[0], expected)
        for result in (tmp_path / "result.tflite", tmp_path / "result.onnx"):
            command.succeed("convert", model, "-o", result, *options)
            assert_close(judge_of(result).run(inputs), expected)

    def test_mtcnn(tmp_path):
        _, expected = check_everything(corpus.mtcnn(), tmp_path)
        assert [len(faces["box"]) for faces in expected] == [1, 2, 0]
