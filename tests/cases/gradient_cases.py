"""TensorFlow functions whose gradients need care: kinks, ties, operands that are usually weights, and control flow."""

import numpy as np
import tensorflow as tf

from .tensorflow_cases import IMAGE, ROWS, case, each, weights


def on_a_grid(function):
    """Rounds the inputs to make zeros and ties. The gradient passes straight through the rounding."""
    return lambda *inputs: function(*(x + tf.stop_gradient(tf.round(2 * x) - x) for x in inputs))


def counted_loop(x, w):
    def turn(at, state, outputs):
        state = tf.tanh(state @ w + x[at])
        return at + 1, state, outputs.write(at, state)

    start = 0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, size=tf.shape(x)[0])
    _, last, outputs = tf.while_loop(lambda at, *_: at < tf.shape(x)[0], turn, start)
    return [last, outputs.stack()]


def nested_loops(x):
    def outer(at, y):
        inner = tf.while_loop(
            lambda inner_turn, _: inner_turn < at, lambda inner_turn, z: (inner_turn + 1, tf.sin(z) + 0.3 * x), (0, y)
        )[1]
        return at + 1, tf.cond(at % 2 > 0, lambda: inner * x, lambda: inner - x * x)

    return tf.while_loop(lambda at, _: at < 4, outer, (0, x))[1]


def transposed(x, w):
    sizes = tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 5]
    return [
        tf.nn.conv2d_transpose(x, w, sizes, 2, "SAME"),
        tf.nn.conv2d_transpose(x, w, sizes + [0, 1, 1, 0], 2, "VALID"),
    ]


def attention(x, w, scale):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    queries = (x - mean) * tf.math.rsqrt(variance + 1e-5) * scale
    return tf.nn.softmax(tf.einsum("nhd,nwd->nhw", queries, x @ w)) @ tf.nn.gelu(x)


KINKED = "nn.relu nn.relu6 nn.leaky_relu nn.elu nn.selu nn.softplus nn.softsign nn.silu abs sinh asinh math.expm1"
SEGMENTS = [tf.math.unsorted_segment_max, tf.math.unsorted_segment_prod, tf.math.unsorted_segment_mean]
ROW = np.array([[1], [4], [1]])

FUNCTIONS = {
    "kinks": case(
        on_a_grid(lambda x: [eval(f"tf.{name}")(3 * x) for name in KINKED.split()] + [tf.math.log1p(x + 3 * x * x)]),
        ROWS,
    ),
    "ties": case(
        on_a_grid(each(tf.maximum, tf.minimum, tf.math.divide_no_nan, lambda x, y: tf.atan2(x, y + 0.5))), ROWS, ROWS
    ),
    "tied_reductions": case(
        on_a_grid(lambda x: [reduce(x, 1) for reduce in (tf.reduce_max, tf.reduce_min, tf.reduce_prod)]), ["h", 4]
    ),
    "tied_segments": case(
        on_a_grid(lambda x: [segment_op(x, [0, 1, 0, 1, 0, 2], 3) for segment_op in SEGMENTS]), [6, "w"]
    ),
    "tied_pools": case(on_a_grid(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")), IMAGE),
    "stopped": case(lambda x, y: [x * tf.stop_gradient(x * y), tf.stop_gradient(y) + x], ROWS, ROWS),
    "a_free_size_that_is_one": case(
        each(tf.multiply, tf.add, tf.pow), (["n", "n"], np.float32, 0.5, 2), ["h", "n", "n"]
    ),
    "broadcast_while_running": case(
        lambda x, y: x[:, tf.shape(x)[1] - tf.shape(y)[0] // 9 :] * y, ["n", "w"], ["h", 1, "w"]
    ),
    "roll_split_pad": case(
        lambda x, fill: (
            [tf.roll(x, [2, -1], [1, 2]), *tf.split(x, 2, 3), x[:, ::-2, 1::3], tf.tile(x, [2, 1, 3, 1])]
            + [tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
        ),
        IMAGE,
        [],
    ),
    "scattered_updates": case(
        lambda x, u: [tf.tensor_scatter_nd_update(x, ROW[:2], u[:2]), tf.tensor_scatter_nd_add(x, ROW, u)],
        [6, "w"],
        [3, "w"],
    ),
    "filters": case(
        lambda x, w, bias: (
            [tf.nn.conv2d(x, w, stride, padding) + bias for stride in (1, 2, 3) for padding in ("SAME", "VALID")]
            + [tf.nn.conv2d(x, w, 1, "SAME", dilations=2), tf.nn.conv2d(x, w, 2, [[0, 0], [4, 0], [1, 3], [0, 0]])]
        ),
        IMAGE,
        [3, 2, 4, 5],
        [5],
    ),
    "depthwise_filters": case(
        lambda x, w: [
            tf.nn.depthwise_conv2d(x, filters, [1, step, step, 1], "SAME")
            for filters in (w, w[..., :1])
            for step in (1, 2)
        ],
        IMAGE,
        [3, 3, 4, 2],
    ),
    "transposed_filters": case(transposed, IMAGE, [3, 3, 5, 4]),
    "filters_in_one_and_three_dimensions": case(
        lambda x, w: [tf.nn.conv1d(x[:, 0], w[0, 0], 2, "SAME"), tf.nn.conv3d(x[None], w, [1, 1, 2, 1, 1], "SAME")],
        IMAGE,
        [2, 3, 3, 4, 2],
    ),
    "batched_products": case(
        lambda x, y: [x @ y, y[:1] @ tf.linalg.matrix_transpose(x), x @ y[0]], ["n", "h", 4], ["n", 4, 4]
    ),
    "attention": case(attention, ["n", "h", 8], [8, 8], [8]),
    "fake_quantization": case(lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -0.5, 0.7), ROWS),
    "branches": case(
        lambda x, y: [
            tf.cond(tf.shape(x)[0] > 1, lambda: tf.exp(x) * y, lambda: x @ weights(6, 6)),
            tf.switch_case(tf.shape(x)[0] - 1, [lambda: y, lambda: x, lambda: x * y]),
        ],
        ROWS,
        ROWS,
    ),
    "counted_loop": case(counted_loop, ["h", "n", 6], [6, 6]),
    "nested_loops": case(nested_loops, ROWS),
    "loop_that_data_ends": case(
        lambda x: tf.while_loop(lambda y: tf.reduce_sum(y * y) < 12, lambda y: [1.3 * y + 0.1 * x], [1.5 * x])[0], ROWS
    ),
    "calls": case(lambda x: tf.function(lambda y: tf.sin(y) * tf.stop_gradient(y))(x * x), ROWS),
}


def rounding(folder, is_custom):
    """A SavedModel that rounds. With `is_custom`, its gradient passes straight through."""
    rounded = tf.custom_gradient(lambda x: (tf.round(x), lambda given: given)) if is_custom else tf.round

    @tf.function(input_signature=[tf.TensorSpec([1, 6], name="x")])
    def serve(x):
        with tf.name_scope("rounded"):
            return {"y": rounded(x) * x}

    tf.saved_model.save(tf.Module(), folder / "saved", serve)
    return folder / "saved"
