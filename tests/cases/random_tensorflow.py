"""Seeded random TensorFlow graphs with free dimensions. A proposed step is kept if TensorFlow runs it at every size."""

import numpy as np
import tensorflow as tf

from harness.checks import Case

from .random_values import RandomValues
from .tensorflow_cases import case

SHAPES = [[1, 9, 12, 4], [3, 14, 7, 4], [2, 8, 8, 4]]
nn = tf.nn
math = tf.math
raw = tf.raw_ops


class RandomFunction(RandomValues):
    """A random TensorFlow function, grown one step at a time.

    A proposal returns a function and its further arguments. The function is applied to a recent value, and to a second
    value if it takes two.
    """

    def __init__(self, seed):
        super().__init__(seed, "x0", SHAPES)
        self.steps = {}
        self.fill(PROPOSALS)

    def grow(self, proposal, x, rank):
        function, *arguments = proposal(self, x, rank)
        takes_two = function in BINARY or getattr(function, "takes_two", False)
        operands = [x, self.other()][: 1 + takes_two]
        name = f"v{len(self.values)}"
        try:
            results = [
                function(*(tf.constant(self.values[operand][at]) for operand in operands), *arguments).numpy()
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
    """Refuses a window that is larger than its input, which TensorFlow accepts but gives nothing useful for."""
    return lambda x, *rest: (
        function(x, *rest) if not tf.executing_eagerly() or min(x.shape[1:3]) > 4 else x[9, 9, 9, 9, 9]
    )


def conv(graph, x, rank):
    channels = graph.size(x, -1)
    step = graph.pick(1, 1, 2)
    padding = graph.pick("SAME", "VALID")
    filters = graph.weights(*graph.some(2, 1, 3), channels, graph.rng.randint(1, 4))
    dilations = [graph.pick(1, 3 - step)] * 2
    if graph.rng.random() < 0.3:
        return fitting(nn.depthwise_conv2d), filters, [1, step, step, 1], padding, None, dilations
    return fitting(nn.conv2d), filters, step, padding, "NHWC", dilations


def transposed_conv(x, filters, step):
    shape = tf.shape(x)
    return nn.conv2d_transpose(x, filters, [shape[0], shape[1] * step, shape[2] * step, 3], step)


def reshape(x, axes, at):
    sizes = [tf.shape(x)[axis] for axis in axes]
    return tf.reshape(x, [*sizes[:at], -1, *sizes[at:]])


def cut(graph, x, rank):
    def part():
        bounds = [graph.pick(None, None, None, 1, -1, -3, 99) for _ in range(2)]
        return graph.pick(slice(None), slice(None), slice(*bounds, graph.pick(1, 2, -1)), graph.pick(0, -1, None))

    return (lambda x, parts: x[parts]), tuple(part() for _ in range(graph.rng.randint(1, rank)))


def resize(x, op, sizes, option):
    return op(images=x, size=tf.shape(x)[1:3] * 2 if sizes is None else sizes, **option)


def branch(x, axis, limit, scale):
    return tf.cond(tf.shape(x)[axis] < limit, lambda: tf.sin(x * scale), lambda: scale - x)


def loop(x, axis):
    def turn(at, carried):
        return at + 1, tf.tanh(carried) + tf.cos(x) / tf.cast(at + 1, tf.float32)

    return tf.while_loop(
        lambda at, _: at < tf.minimum(tf.shape(x)[axis], 3), turn, (0, x), (tf.TensorShape([]), x.shape)
    )[1]


def recurrence(x, weights):
    return tf.scan(lambda state, row: tf.tanh(row + state * weights), x, tf.zeros_like(x[0]))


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
    lambda graph, x, rank: (
        fitting(nn.atrous_conv2d),
        graph.weights(2, 2, graph.size(x, -1), 3),
        2,
        graph.pick("SAME", "VALID"),
    ),
    lambda graph, x, rank: (graph.pick(spelled_softmax, guarded_mean), graph.axis(rank)),
    lambda graph, x, rank: (graph.pick(lambda x: nn.gelu(x, approximate=True), lambda x: x * nn.relu6(x + 3) / 6),),
    lambda graph, x, rank: (
        transposed_conv,
        graph.weights(*graph.some(2, 2, 3), 3, graph.size(x, -1)),
        graph.pick(1, 2),
    ),
    lambda graph, x, rank: (
        fitting(graph.pick(nn.max_pool2d, nn.avg_pool2d)),
        graph.some(2, 1, 3),
        graph.some(2, 1, 2),
        graph.pick("SAME", "VALID"),
    ),
    lambda graph, x, rank: (graph.pick(*UNARY),),
    lambda graph, x, rank: (graph.pick(*BINARY),),
    lambda graph, x, rank: (
        lambda x, op, constant: op(constant, x),
        graph.pick(*BINARY),
        graph.weights(graph.size(x, -1)),
    ),
    lambda graph, x, rank: (of_two(lambda x, y: tf.where(x > 0.1, x, y)),),
    lambda graph, x, rank: (of_two(lambda x, y, axis: tf.concat([x, y], axis)), graph.axis(rank)),
    lambda graph, x, rank: (lambda x, axis: tf.stack([x, -x], axis), graph.axis(rank)),
    lambda graph, x, rank: (
        reshape,
        graph.rng.sample(range(rank), graph.rng.randint(1, rank - 1)),
        graph.rng.randrange(rank),
    ),
    lambda graph, x, rank: (tf.transpose, graph.rng.sample(range(rank), rank)),
    lambda graph, x, rank: (
        tf.pad,
        [[graph.pick(0, 0, 1, 2) for _ in range(2)] for _ in range(rank)],
        graph.pick("CONSTANT", "REFLECT", "SYMMETRIC"),
    ),
    lambda graph, x, rank: (
        resize,
        graph.pick(raw.ResizeBilinear, raw.ResizeNearestNeighbor),
        graph.pick(None, graph.some(2, 2, 11)),
        graph.pick({}, {"align_corners": True}, {"half_pixel_centers": True}),
    ),
    lambda graph, x, rank: (
        graph.pick(*REDUCTIONS),
        graph.rng.sample(range(rank), graph.rng.randint(1, 2)),
        graph.pick(True, False),
    ),
    lambda graph, x, rank: (graph.pick(nn.softmax, nn.log_softmax, nn.l2_normalize), graph.axis(rank)),
    lambda graph, x, rank: (
        graph.pick(tf.cumsum, math.cumprod),
        graph.axis(rank),
        graph.pick(True, False),
        graph.pick(True, False),
    ),
    lambda graph, x, rank: (tf.matmul, graph.weights(graph.size(x, -1), 3)),
    lambda graph, x, rank: (
        lambda x, text: tf.einsum(text, x, x),
        graph.pick("...ij,...kj->...ik", "...ij,...ij->...j"),
    ),
    lambda graph, x, rank: (tf.gather, graph.pick([0, 0], [[0], [0]], [1, 0]), None, graph.axis(rank)),
    lambda graph, x, rank: (
        lambda x, op: op(x, [[0]], -x[-1:]),
        graph.pick(tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add),
    ),
    lambda graph, x, rank: (lambda x: math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 2, 2),),
    lambda graph, x, rank: (lambda x, part: tf.cast(math.top_k(x, 2)[part], tf.float32), graph.pick(0, 1)),
    lambda graph, x, rank: (lambda x, axis: tf.one_hot(tf.argmax(x, axis), 5), graph.axis(rank)),
    lambda graph, x, rank: (
        lambda x, axis: tf.boolean_mask(x, tf.range(tf.shape(x)[axis]) % 3 < 2, axis),
        graph.rng.randrange(rank),
    ),
    lambda graph, x, rank: (
        integers,
        graph.pick(math.floordiv, math.floormod, tf.bitwise.bitwise_and, tf.maximum),
        graph.pick(3, -2),
    ),
    lambda graph, x, rank: (spectrum, graph.pick(4, 6, 8), graph.pick(math.real, math.imag, tf.abs)),
    lambda graph, x, rank: (tf.roll, graph.pick(1, -2), graph.axis(rank)),
    lambda graph, x, rank: (tf.reverse, [graph.axis(rank)]),
    lambda graph, x, rank: (tf.tile, [graph.pick(1, 1, 2) for _ in range(rank)]),
    lambda graph, x, rank: (tf.linalg.band_part, graph.pick(-1, 0, 1), graph.pick(-1, 0, 1)),
    lambda graph, x, rank: (graph.pick(nn.depth_to_space, nn.space_to_depth), 2),
    lambda graph, x, rank: (branch, graph.axis(rank), graph.pick(1, 2, 4, 9), np.float32(graph.rng.random())),
    lambda graph, x, rank: (loop, graph.axis(rank)),
    lambda graph, x, rank: (recurrence, graph.weights(graph.size(x, -1))),
]
