"""Models whose work grows with one length: loops that fill lists, and Fourier transforms.

Each maker takes a folder and the length that the file fixes, or None to leave it free. It gives the model's path.
"""

import onnx
import tensorflow as tf

from cases.onnx_cases import Graph
from cases.tensorflow_cases import weights
from harness.checks import random_inputs

WIDTH = 64
UNITS = 64


def saved(graph, folder):
    onnx.save(graph.model(), folder / "model.onnx")
    return folder / "model.onnx"


def rows(length):
    return f"float[{length or 'n'},{WIDTH}] x"


def inputs_at(length):
    return random_inputs({"x": [length, WIDTH]})


def scan_loop(folder, length, condition=""):
    body = f"""step (int64 i, bool c, float[{WIDTH}] v) => (bool d, float[{WIDTH}] w, float[{WIDTH}] s) {{
        d = Identity(c) row = Gather(x, i) sum = Add(v, row) w = Tanh(sum) s = Neg(w) }}"""
    start = "go = Constant<value = bool {1}>() " if condition else ""
    nodes = f"""{start} shape = Shape(x) zero = Constant<value_int = 0>() turns = Gather(shape, zero)
        last, all = Loop(turns, {condition}, first) <body = {body}>"""
    return saved(Graph(rows(length), nodes, {"first": [WIDTH]}), folder)


def scan_loop_with_a_condition(folder, length):
    return scan_loop(folder, length, "go")


def loop_ended_by_data(folder, length):
    """A loop that counts down a float, so that its trip count cannot be read from the graph."""
    body = f"""step (int64 i, bool c, float left) => (bool d, float fewer, float[{WIDTH}] s) {{
        one = Constant<value_float = 1.0>() fewer = Sub(left, one) d = GreaterOrEqual(fewer, one) s = Gather(x, i) }}"""
    nodes = f"""shape = Shape(x) zero = Constant<value_int = 0>() turns = Gather(shape, zero)
        count = Cast<to = 1>(turns) go = Cast<to = 9>(turns) last, all = Loop(, go, count) <body = {body}>"""
    return saved(Graph(rows(length), nodes), folder)


def lstm(folder, length):
    nodes = f"""axis = Constant<value_ints = [1]>() steps = Unsqueeze(x, axis) small = Constant<value_float = 0.1>()
        w = Mul(k, small) r = Mul(m, small) y = LSTM<hidden_size = {UNITS}>(steps, w, r)"""
    return saved(Graph(rows(length), nodes, {"k": [1, 4 * UNITS, WIDTH], "m": [1, 4 * UNITS, UNITS]}), folder)


def frozen(body, folder, length):
    spec = tf.TensorSpec([length, WIDTH], name="x")
    graph = tf.function(body, autograph=False).get_concrete_function(spec).graph
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb"


def tensor_array(row_of=lambda turn, count: turn, size_of=lambda count: count, grows=False):
    def body(x):
        def turn(number, state, written):
            state = tf.tanh(state + tf.gather(x, number))
            return number + 1, state, written.write(row_of(number, count), state)

        count = tf.shape(x)[0]
        written = tf.TensorArray(tf.float32, size_of(count), dynamic_size=grows, element_shape=[WIDTH])
        return tf.while_loop(lambda number, *_: number < count, turn, (0, weights(WIDTH), written))[2].stack()

    return lambda folder, length: frozen(body, folder, length)


def joined_from_nothing(folder, length):
    def body(x):
        def turn(number, columns):
            return number + 1, tf.concat([columns, tf.reshape(tf.gather(x, number), [WIDTH // 2, 2])], 1)

        shapes = (tf.TensorShape([]), tf.TensorShape([WIDTH // 2, None]))
        start = (0, tf.zeros([WIDTH // 2, 0]))
        return tf.while_loop(lambda number, _: number < tf.shape(x)[0], turn, start, shapes)[1]

    return frozen(body, folder, length)


def transform(folder, length):
    nodes = """shape = Constant<value_ints = [0, 32, 2]>() pairs = Reshape(x, shape)
        signal = Transpose<perm = [1, 0, 2]>(pairs) y = DFT(signal)"""
    return saved(Graph(rows(length), nodes), folder)


LOOPS = {
    "scan output": scan_loop,
    "scan output and condition": scan_loop_with_a_condition,
    "ended by data": loop_ended_by_data,
    "LSTM": lstm,
    "tensor array": tensor_array(),
    "tensor array, backward": tensor_array(row_of=lambda turn, count: count - 1 - turn),
    "tensor array, in part": tensor_array(row_of=lambda turn, count: turn + 2, size_of=lambda count: count + 3),
    "tensor array that grows": tensor_array(size_of=lambda count: 0, grows=True),
    "concatenation": joined_from_nothing,
}
