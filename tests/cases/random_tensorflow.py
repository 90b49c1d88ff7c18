"""Seeded random TensorFlow graphs with free dimensions. A proposed step is kept if TensorFlow runs it at every size."""

import numpy as np
import tensorflow as tf

from harness.checks import Case

from .random_values import RandomValues
from .tensorflow_cases import case

SHAPES = [[1, 9, 12, 4], [3, 14, 7, 4], [2, 8, 8, 4]]
nn, math, raw = tf.nn, tf.math, tf.raw_ops


class RandomFunction(RandomValues):
    """A proposal gives a function of the latest value and of another, and then the arguments that follow those."""

    def __init__(self, seed):
        super().__init__(seed, "x0", SHAPES)
        self.steps = {}
        self.fill(PROPOSALS)

    def grow(self, proposal, x, rank):
        function, *arguments = proposal(self, x, rank)
        takes_two = function in BINARY or getattr(function, "takes_two", False)
        operands, name = [x, self.other()][: 1 + takes_two], f"v{len(self.values)}"
        try:
            results = [
                function(*(tf.constant(self.values[own][at]) for own in operands), *arguments).numpy()
                for at in range(3 * len(SHAPES))
            ]
        except (tf.errors.OpError, ValueError, TypeError, IndexError):
            return
        if self.keeps(name, results):
            self.steps[name] = function, operands, arguments

    def axis(self, rank):
        return self.rng.randrange(-rank, rank)

    def case(self, folder):
        def body(x):
            values = {"x0": x}
            for name, (function, operands, arguments) in self.steps.items():
                values[name] = function(*map(values.get, operands), *arguments)
            used = {name for _, operands, _ in self.steps.values() for name in operands}
            return [value for name, value in values.items() if name not in used]

        return Case(case(body, ["n", "h", "w", 4]).frozen_graph(folder).model, self.input_sets, runs_on_gpu=False)


def of_two(function):
    function.takes_two = True
    return function


def fitting(function):
    """TensorFlow also takes a window that is larger than its input, and gives nothing useful."""
    return lambda x, *rest: (
        function(x, *rest) if not tf.executing_eagerly() or min(x.shape[1:3]) > 4 else x[9, 9, 9, 9, 9]
    )


def conv(g, x, rank):
    channels, step, padding = g.size(x, -1), g.pick(1, 1, 2), g.pick("SAME", "VALID")
    filters, dilations = g.weights(*g.some(2, 1, 3), channels, g.rng.randint(1, 4)), [g.pick(1, 3 - step)] * 2
    if g.rng.random() < 0.3:
        return fitting(nn.depthwise_conv2d), filters, [1, step, step, 1], padding, None, dilations
    return fitting(nn.conv2d), filters, step, padding, "NHWC", dilations


def transposed_conv(x, filters, step):
    shape = tf.shape(x)
    return nn.conv2d_transpose(x, filters, [shape[0], shape[1] * step, shape[2] * step, 3], step)


def reshape(x, axes, at):
    sizes = [tf.shape(x)[axis] for axis in axes]
    return tf.reshape(x, [*sizes[:at], -1, *sizes[at:]])


def cut(g, x, rank):
    def part():
        bounds = [g.pick(None, None, None, 1, -1, -3, 99) for _ in range(2)]
        return g.pick(slice(None), slice(None), slice(*bounds, g.pick(1, 2, -1)), g.pick(0, -1, None))

    return (lambda x, parts: x[parts]), tuple(part() for _ in range(g.rng.randint(1, rank)))


def resize(x, op, sizes, option):
    return op(images=x, size=tf.shape(x)[1:3] * 2 if sizes is None else sizes, **option)


def branch(x, axis, limit, scale):
    return tf.cond(tf.shape(x)[axis] < limit, lambda: tf.sin(x * scale), lambda: scale - x)


def loop(x, axis):
    def turn(at, own):
        return at + 1, tf.tanh(own) + tf.cos(x) / tf.cast(at + 1, tf.float32)

    return tf.while_loop(
        lambda at, _: at < tf.minimum(tf.shape(x)[axis], 3), turn, (0, x), (tf.TensorShape([]), x.shape)
    )[1]


def recurrence(x, weights):
    return tf.scan(lambda state, own: tf.tanh(own + state * weights), x, tf.zeros_like(x[0]))


def integers(x, op, operand):
    return tf.cast(op(tf.cast(x * 7.3 + 0.45, tf.int32), operand), tf.float32)


def spectrum(x, length, part):
    return part(tf.signal.rfft(x, [length]))


def spelled_softmax(x, axis):
    powers = tf.exp(x - tf.reduce_max(x, axis, keepdims=True))
    return powers / tf.reduce_sum(powers, axis, keepdims=True)


def guarded_mean(x, axis):
    return tf.reduce_sum(x, axis, keepdims=True) / tf.cast(tf.maximum(tf.shape(x)[axis], 1), tf.float32)


BINARY = [tf.add, tf.subtract, tf.multiply, tf.maximum, math.squared_difference]
UNARY = [nn.relu, nn.relu6, nn.elu, nn.selu, nn.silu, nn.softplus, nn.gelu, tf.tanh, tf.abs, tf.sin, tf.atan, tf.floor]
REDUCTIONS = [tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum, tf.reduce_logsumexp, math.reduce_variance]
PROPOSALS = [
    *(conv, conv, conv, cut, cut),
    lambda g, x, rank: (fitting(nn.atrous_conv2d), g.weights(2, 2, g.size(x, -1), 3), 2, g.pick("SAME", "VALID")),
    lambda g, x, rank: (g.pick(spelled_softmax, guarded_mean), g.axis(rank)),
    lambda g, x, rank: (g.pick(lambda x: nn.gelu(x, approximate=True), lambda x: x * nn.relu6(x + 3) / 6),),
    lambda g, x, rank: (transposed_conv, g.weights(*g.some(2, 2, 3), 3, g.size(x, -1)), g.pick(1, 2)),
    lambda g, x, rank: (
        fitting(g.pick(nn.max_pool2d, nn.avg_pool2d)),
        g.some(2, 1, 3),
        g.some(2, 1, 2),
        g.pick("SAME", "VALID"),
    ),
    lambda g, x, rank: (g.pick(*UNARY),),
    lambda g, x, rank: (g.pick(*BINARY),),
    lambda g, x, rank: (lambda x, op, own: op(own, x), g.pick(*BINARY), g.weights(g.size(x, -1))),
    lambda g, x, rank: (of_two(lambda x, y: tf.where(x > 0.1, x, y)),),
    lambda g, x, rank: (of_two(lambda x, y, axis: tf.concat([x, y], axis)), g.axis(rank)),
    lambda g, x, rank: (lambda x, axis: tf.stack([x, -x], axis), g.axis(rank)),
    lambda g, x, rank: (reshape, g.rng.sample(range(rank), g.rng.randint(1, rank - 1)), g.rng.randrange(rank)),
    lambda g, x, rank: (tf.transpose, g.rng.sample(range(rank), rank)),
    lambda g, x, rank: (
        tf.pad,
        [[g.pick(0, 0, 1, 2) for _ in range(2)] for _ in range(rank)],
        g.pick("CONSTANT", "REFLECT", "SYMMETRIC"),
    ),
    lambda g, x, rank: (
        resize,
        g.pick(raw.ResizeBilinear, raw.ResizeNearestNeighbor),
        g.pick(None, g.some(2, 2, 11)),
        g.pick({}, {"align_corners": True}, {"half_pixel_centers": True}),
    ),
    lambda g, x, rank: (g.pick(*REDUCTIONS), g.rng.sample(range(rank), g.rng.randint(1, 2)), g.pick(True, False)),
    lambda g, x, rank: (g.pick(nn.softmax, nn.log_softmax, nn.l2_normalize), g.axis(rank)),
    lambda g, x, rank: (g.pick(tf.cumsum, math.cumprod), g.axis(rank), g.pick(True, False), g.pick(True, False)),
    lambda g, x, rank: (tf.matmul, g.weights(g.size(x, -1), 3)),
    lambda g, x, rank: (lambda x, text: tf.einsum(text, x, x), g.pick("...ij,...kj->...ik", "...ij,...ij->...j")),
    lambda g, x, rank: (tf.gather, g.pick([0, 0], [[0], [0]], [1, 0]), None, g.axis(rank)),
    lambda g, x, rank: (
        lambda x, op: op(x, [[0]], -x[-1:]),
        g.pick(tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add),
    ),
    lambda g, x, rank: (lambda x: math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 2, 2),),
    lambda g, x, rank: (lambda x, part: tf.cast(math.top_k(x, 2)[part], tf.float32), g.pick(0, 1)),
    lambda g, x, rank: (lambda x, axis: tf.one_hot(tf.argmax(x, axis), 5), g.axis(rank)),
    lambda g, x, rank: (
        lambda x, axis: tf.boolean_mask(x, tf.range(tf.shape(x)[axis]) % 3 < 2, axis),
        g.rng.randrange(rank),
    ),
    lambda g, x, rank: (
        integers,
        g.pick(math.floordiv, math.floormod, tf.bitwise.bitwise_and, tf.maximum),
        g.pick(3, -2),
    ),
    lambda g, x, rank: (spectrum, g.pick(4, 6, 8), g.pick(math.real, math.imag, tf.abs)),
    lambda g, x, rank: (tf.roll, g.pick(1, -2), g.axis(rank)),
    lambda g, x, rank: (tf.reverse, [g.axis(rank)]),
    lambda g, x, rank: (tf.tile, [g.pick(1, 1, 2) for _ in range(rank)]),
    lambda g, x, rank: (tf.linalg.band_part, g.pick(-1, 0, 1), g.pick(-1, 0, 1)),
    lambda g, x, rank: (g.pick(nn.depth_to_space, nn.space_to_depth), 2),
    lambda g, x, rank: (branch, g.axis(rank), g.pick(1, 2, 4, 9), np.float32(g.rng.random())),
    lambda g, x, rank: (loop, g.axis(rank)),
    lambda g, x, rank: (recurrence, g.weights(g.size(x, -1))),
]
