"""TensorFlow functions. Each is tried as a frozen graph, and as the TFLite file that TensorFlow makes of it."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from harness.checks import Case, random_inputs

#: The sizes that the letters in a shape take, in the two runs of each case.
SIZES = [{"n": 1, "h": 9, "w": 12}, {"n": 3, "h": 14, "w": 7}]
IMAGE = ["n", "h", "w", 4]
ROWS = ["n", 6]
POSITIVE = (ROWS, np.float32, 0.1, 2)


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def shape_of(spec):
    return spec[0] if isinstance(spec, tuple) else spec


def at_sizes(spec, sizes):
    shape = [sizes.get(size, size) for size in shape_of(spec)]
    return (shape, *spec[1:]) if isinstance(spec, tuple) else shape


@dataclass
class Function:
    body: object
    specs: tuple
    has_unknown_sizes: bool = False
    runs_on_gpu: bool = True
    #: Whether TensorFlow's converter can make a TFLite file of builtin ops from it.
    has_tflite_twin: bool = True

    def concrete(self):
        def spec(at, given):
            shape = [None if isinstance(size, str) else size for size in shape_of(given)]
            return tf.TensorSpec(shape, given[1] if isinstance(given, tuple) else tf.float32, name=f"x{at}")

        return tf.function(self.body, autograph=False).get_concrete_function(*map(spec, range(9), self.specs))

    def case(self, path):
        specs = [{f"x{at}": at_sizes(spec, sizes) for at, spec in enumerate(self.specs)} for sizes in SIZES]
        return Case(path, list(map(random_inputs, specs)), [], self.has_unknown_sizes, self.runs_on_gpu)

    def frozen_graph(self, folder):
        path = folder / "model.pb"
        path.write_bytes(self.concrete().graph.as_graph_def().SerializeToString())
        return self.case(path)

    def tflite(self, folder):
        path = folder / "model.tflite"
        frozen = convert_variables_to_constants_v2(self.concrete())
        path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
        return self.case(path)


def case(body, *specs, **options):
    return Function(body, specs, **options)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def conv_transpose(x, padding, stride, extra=0):
    shape = tf.shape(x)
    sizes = [shape[0], shape[1] * stride + extra, shape[2] * stride + extra, 5]
    return tf.nn.conv2d_transpose(x, weights(3, 3, 5, 4), sizes, stride, padding)


def batch_norm(x, training=False):
    statistics = {} if training else {"mean": weights(4), "variance": np.abs(weights(4)) + 0.5}
    return tf.compat.v1.nn.fused_batch_norm(x, weights(4), weights(4) + 1, is_training=training, **statistics)[0]


def residual_block(x):
    y = tf.nn.relu6(
        batch_norm(tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), weights(3, 3, 4, 4), 1, "VALID"))
    )
    gate = tf.sigmoid(tf.nn.conv2d(tf.reduce_mean(y, [1, 2], keepdims=True), weights(1, 1, 4, 4), 1, "SAME"))
    return tf.nn.conv2d(tf.concat([tf.nn.elu(x + y * gate), x], 3), weights(1, 1, 8, 3), 1, "SAME")


def attention(x):
    heads = [tf.einsum("bld,dhk->blhk", x, weights(6, 2, 4) * scale) for scale in (0.2, 0.3, 0.4)]
    scores = tf.einsum("bqhk,blhk->bhql", heads[0], heads[1])
    causal = tf.linalg.band_part(tf.ones_like(scores), -1, 0)
    return tf.einsum("bhql,blhk->bqhk", tf.nn.softmax(scores - 1e9 * (1 - causal)), heads[2])


def parts(z):
    return [tf.math.real(z), tf.math.imag(z), tf.abs(z)]


def spectra(x):
    z = tf.complex(x, x * x)
    transforms = [tf.signal.fft(z), tf.math.conj(tf.signal.ifft2d(z)), tf.signal.rfft(x, [5])]
    return [*(part for transform in transforms for part in parts(transform)), tf.signal.irfft(z), tf.math.angle(z)]


def lstm_block_cell(x, state):
    peepholes = {"wci": weights(2), "wcf": -weights(2), "wco": weights(2) + 1, "use_peephole": True}
    return list(tf.raw_ops.LSTMBlockCell(x=x, cs_prev=state, h_prev=-state, w=weights(8, 8), b=weights(8), **peepholes))


def resizes(method, size):
    options = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return lambda x: [method(images=x, size=size(x), **option) for option in options]


def doubled(x):
    return tf.shape(x)[1:3] * 2


nn = tf.nn
raw = tf.raw_ops
math = tf.math
INTS = (ROWS, np.int32, -9, 9)


def crop_best(image, rows):
    boxes = tf.reshape(tf.stack([rows[:, :4], rows[:, 2:], rows[:, 1:5] * 0.5]), [-1, 4]) * 0.7 + 0.5
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, tf.sin(boxes[:, 0] * 9), 4, 0.1, -0.95))
    owners = tf.zeros(tf.shape(kept)[:1], tf.int32)
    return [
        tf.image.crop_and_resize(image, kept, owners, [5, 1], "nearest", 2),
        tf.image.crop_and_resize(image, kept, owners, [3, 6]),
    ]


def scatters(x):
    rows = [[4], [0], [4]]
    updates = tf.transpose(x)[:3] * 2
    combining = [tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min]
    return [
        *(scatter(tf.transpose(x), rows, updates) for scatter in combining),
        tf.tensor_scatter_nd_update(x, [[0, 1], [0, 5]], [7.0, 8.0]),
        raw.TensorStridedSliceUpdate(input=x, begin=[0, 5], end=[1, 0], strides=[1, -2], value=x[:1, :3]),
    ]


def segments(x):
    x = tf.transpose(x)
    unsorted = [3, 0, -1, 0, 3, 1]
    ids = [0, 0, 2, 2, 2, 3]
    sparse = [tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n]
    return [
        *(getattr(math, f"unsorted_segment_{kind}")(x, unsorted, 4) for kind in ("sum", "max", "min")),
        *(getattr(math, f"segment_{kind}")(x, ids) for kind in ("sum", "max", "min", "mean")),
        *(reduce(x, [5, 1, 1], [0, 0, 2], num_segments=count) for reduce in sparse for count in (None, 4)),
    ]


def counts(x):
    ids = tf.abs(x)
    return [
        math.bincount(ids, minlength=7, maxlength=7),
        raw.DenseBincount(input=ids, size=5, weights=tf.cast(x, tf.float32)),
        *tf.unique_with_counts(x[0]),
        math.invert_permutation(tf.argsort(x[0], stable=True)),
        tf.dynamic_stitch(tf.dynamic_partition(tf.range(6), ids[0] % 2, 2), tf.dynamic_partition(x[0], ids[0] % 2, 2)),
    ]


SEARCH = {"has_unknown_sizes": True, "runs_on_gpu": False}

FUNCTIONS = {
    "detection": case(crop_best, IMAGE, ROWS, **SEARCH, has_tflite_twin=False),
    "search": case(lambda x: [tf.where(x > 0), *math.top_k(x, 2), *tf.unique(tf.round(x[0] * 2))], ROWS, **SEARCH),
    "padded_suppression": case(
        lambda x: raw.NonMaxSuppressionV4(
            boxes=tf.transpose(tf.concat([x[:1], x[:1] * 0.2, x[:1] + 1, x[:1] + 2], 0)),
            scores=x[0],
            max_output_size=5,
            iou_threshold=0.3,
            score_threshold=-0.8,
            pad_to_max_output_size=True,
        ),
        ROWS,
        runs_on_gpu=False,
        has_tflite_twin=False,
    ),
    "scatters": case(scatters, ROWS, runs_on_gpu=False, has_tflite_twin=False),
    "scatter_into_zeros": case(
        lambda x: [
            tf.scatter_nd([[1], [3], [1]], tf.transpose(x)[:3], [5, tf.shape(x)[0]]),
            raw.SparseToDense(
                sparse_indices=[[0, 1], [2, 0]], output_shape=[3, 2], sparse_values=x[0, :2], default_value=9.0
            ),
            math.unsorted_segment_sum(tf.transpose(x), [3, 0, 1, 0, 3, 1], 5),
            tf.reverse_sequence(tf.transpose(tf.tile(x, [3, 1])), [3, 1, 2, 1, 2, 3], seq_axis=1),
        ],
        ROWS,
        runs_on_gpu=False,
    ),
    "segments": case(segments, ROWS, runs_on_gpu=False, has_tflite_twin=False),
    "counts": case(counts, INTS, **SEARCH, has_tflite_twin=False),
    "inverse_trigonometry": case(
        lambda x: [
            tf.asin(x),
            tf.acos(x),
            tf.atan(x * 9),
            tf.asinh(x * 9),
            tf.acosh(x + 2),
            tf.atanh(x),
            tf.atan2(x, x[:, ::-1]),
        ],
        ROWS,
        has_tflite_twin=False,
    ),
    "bits": case(
        lambda x: [
            *(getattr(tf.bitwise, f"bitwise_{kind}")(x * 230_000_001, x[:, ::-1]) for kind in ("and", "or", "xor")),
            *(shift(x, tf.abs(x) * 3) for shift in (tf.bitwise.left_shift, tf.bitwise.right_shift)),
            tf.bitwise.invert(x),
        ],
        INTS,
        has_tflite_twin=False,
    ),
    "activations": case(
        lambda x: [
            f(x * 8)
            for f in (nn.relu, nn.relu6, nn.elu, nn.selu, nn.leaky_relu, nn.silu, tf.tanh, nn.softplus, nn.softsign)
        ],
        ROWS,
    ),
    "gelu_and_hard_swish": case(each(lambda x: nn.gelu(x, True), lambda x: x * nn.relu6(x + 3) / 6), ROWS),
    "exact_gelu": case(lambda x: nn.gelu(x @ weights(6, 4)), ROWS, has_tflite_twin=False),
    "rounding": case(lambda x: [f(x * 5) for f in (tf.floor, math.ceil, tf.round, tf.sign, tf.abs, tf.negative)], ROWS),
    "positive_domain": case(
        each(tf.sqrt, math.rsqrt, math.log, math.reciprocal, tf.square, tf.exp, math.log1p), POSITIVE
    ),
    "trigonometry": case(each(tf.sin, tf.cos, lambda x: tf.sin(x * 100)), ROWS),
    "special": case(
        each(tf.tan, tf.sinh, tf.cosh, math.erf, math.erfc, math.expm1, math.is_finite), ROWS, has_tflite_twin=False
    ),
    "arithmetic": case(
        each(
            tf.add,
            tf.subtract,
            tf.multiply,
            tf.divide,
            tf.maximum,
            tf.minimum,
            math.squared_difference,
            math.floordiv,
            math.floormod,
        ),
        ["n", 1, 6],
        ([5, 1], np.float32, 0.3, 1),
    ),
    "powers": case(lambda x, y: [x**2.0, x**3.0, y**x], ROWS, POSITIVE),
    "integers": case(
        lambda a: [a // 4, a % 4, a // -3, a * a - a, tf.abs(a), tf.maximum(a, 2), tf.reduce_sum(a, 1)], INTS
    ),
    "comparisons": case(
        lambda a, b: [a < b, a <= b, a > b, a >= b, tf.equal(a, a), tf.not_equal(a, b), ~(a < 0) & (b > 0) | (a > 0.5)],
        ROWS,
        ROWS,
    ),
    "select": case(
        lambda a, b: [tf.where(a > 0, a, b[:1]), tf.compat.v1.where(a[:, 0] > 0, a, b), tf.clip_by_value(a, -0.3, 0.4)],
        ROWS,
        ROWS,
    ),
    "casts": case(
        lambda x, n: [
            tf.cast(x * 9, tf.int32),
            tf.cast(n, tf.float32) * x,
            tf.cast(x > 0, tf.float32),
            tf.cast(n, tf.bool),
        ],
        ROWS,
        INTS,
    ),
    "byte_image": case(lambda x: tf.cast(x, tf.float32) / 127.5 - 1, (IMAGE, np.uint8, 0, 256)),
    "reductions": case(
        lambda x: [
            *(f(x, [1, 2]) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)),
            tf.reduce_prod(x, -1, keepdims=True),
            tf.reduce_mean(x, [0, 3]),
            tf.reduce_any(x > 0.9, 1),
            tf.reduce_max(x),
        ],
        IMAGE,
    ),
    "positions": case(
        lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.cumsum(x, 2, exclusive=True, reverse=True)], IMAGE
    ),
    "softmax": case(
        each(nn.softmax, nn.log_softmax, lambda x: nn.softmax(x, 1), lambda x: nn.l2_normalize(x, -1)), IMAGE
    ),
    "matmul": case(
        lambda a, b: [
            nn.relu(a @ weights(6, 5) + weights(5)),
            tf.matmul(a, b, transpose_b=True),
            tf.matmul(a, a, transpose_a=True),
            tf.tensordot(a, weights(6, 2, 3), 1),
        ],
        ["n", "h", 6],
        [1, "w", 6],
    ),
    "attention": case(attention, ["n", "h", 6], has_tflite_twin=False),
    "convolutions": case(
        lambda x: [
            nn.conv2d(x, weights(3, 3, 4, 5), 2, "SAME"),
            nn.conv2d(x, weights(2, 3, 4, 8), [1, 2], "VALID"),
            nn.conv2d(x, weights(1, 1, 4, 8), 3, "SAME"),
            nn.conv2d(x, weights(2, 2, 4, 3), 4, "SAME"),
            nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME", dilations=2),
            nn.conv2d(x, weights(3, 3, 4, 4), 1, [[0, 0], [2, 0], [1, 3], [0, 0]]),
            nn.conv2d(x, weights(3, 3, 2, 6), 1, "SAME"),
        ],
        IMAGE,
    ),
    "depthwise": case(
        lambda x: [
            nn.depthwise_conv2d(x, weights(3, 3, 4, times), [1, step, step, 1], "SAME")
            for times, step in ((1, 1), (1, 2), (3, 1))
        ],
        IMAGE,
    ),
    "atrous": case(lambda x: nn.atrous_conv2d(x, weights(3, 3, 4, 2), 2, "SAME"), IMAGE),
    "conv_1d": case(lambda x: nn.max_pool1d(nn.conv1d(x, weights(3, 6, 4), 1, "SAME"), 2, 2, "VALID"), ["n", "h", 6]),
    "conv_3d": case(
        lambda x: nn.conv3d(x, weights(2, 3, 3, 2, 4), [1, 1, 2, 1, 1], "SAME"), ["n", 5, 6, 7, 2], runs_on_gpu=False
    ),
    "transposed": case(
        lambda x: [
            conv_transpose(x, "SAME", 2) + weights(5),
            conv_transpose(x, "VALID", 2, 1),
            conv_transpose(x, "VALID", 2, 2),
            conv_transpose(x, "SAME", 2, -1),
        ],
        IMAGE,
    ),
    "pooling": case(
        lambda x: [
            f(x, size, step, padding)
            for f in (nn.max_pool2d, nn.avg_pool2d)
            for size, step in ((3, 2), ([2, 3], 1), (2, 3))
            for padding in ("SAME", "VALID")
        ],
        IMAGE,
    ),
    "batch_norm": case(batch_norm, IMAGE),
    "batch_norm_in_training": case(lambda x: batch_norm(x, True), IMAGE, has_tflite_twin=False),
    "local_response": case(lambda x: nn.lrn(x, 1, 1.5, 0.7, 0.6), IMAGE),
    "residual_block": case(residual_block, IMAGE),
    "resize_bilinear": case(resizes(raw.ResizeBilinear, lambda x: [11, 5]), IMAGE),
    "resize_nearest": case(resizes(raw.ResizeNearestNeighbor, lambda x: [21, 5]), IMAGE),
    "resize_nearest_fixed": case(resizes(raw.ResizeNearestNeighbor, lambda x: [9, 14]), ["n", 6, 4, 2]),
    "upsample": case(
        lambda x: resizes(raw.ResizeBilinear, doubled)(x) + resizes(raw.ResizeNearestNeighbor, doubled)(x), IMAGE
    ),
    "blocks": case(each(lambda x: nn.depth_to_space(x, 2), lambda x: nn.space_to_depth(x[:, :6, :4], 2)), IMAGE),
    "reshapes": case(
        lambda x: [
            tf.reshape(x, [tf.shape(x)[0], -1]),
            tf.reshape(x, [-1, tf.shape(x)[2] * 2, tf.shape(x)[1], 2]),
            tf.squeeze(tf.expand_dims(tf.transpose(x, [2, 0, 3, 1]), -2), -2),
            tf.shape(x[:, 1:, ::2]),
            tf.size(x),
        ],
        IMAGE,
    ),
    "slices": case(
        lambda x: [
            x[:, 1:-1, ::2],
            x[..., -1],
            x[:, None, -3:, ::-1],
            x[0, 5:1:-2],
            x[:, :100, -100:3],
            x[:, ::-3, -2::-1],
            x[:, tf.shape(x)[1] // 2 :],
            tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
            tf.reverse(x, [1, 2]),
        ],
        IMAGE,
    ),
    "joins": case(
        lambda x: [
            *tf.split(x, 2, 3),
            *tf.split(x, [2, -1], 1),
            tf.stack(tf.unstack(x, axis=3)[::-1], 1),
            tf.add_n([x, x, x]),
        ],
        IMAGE,
    ),
    "pads": case(
        lambda x: [
            tf.pad(x, [[0, 0], [1, 2], [3, 0], [0, 1]], mode, value)
            for mode, value in (("CONSTANT", 0), ("CONSTANT", 2.5), ("REFLECT", 0), ("SYMMETRIC", 0))
        ],
        IMAGE,
    ),
    "repeats": case(
        lambda x: [
            tf.tile(x, [2, 3]),
            tf.broadcast_to(x, [2, tf.shape(x)[0], 6]),
            tf.fill(tf.shape(x), 2.0) + tf.zeros_like(x),
            tf.range(1, tf.shape(x)[0] * 5, 2),
        ],
        ROWS,
    ),
    "gathers": case(
        lambda x, at: [
            tf.gather(weights(5, 3), at),
            tf.gather(x, [3, 0], axis=2),
            tf.gather(x, at, axis=2, batch_dims=1),
            tf.gather_nd(tf.transpose(x, [1, 2, 0, 3]), at),
            tf.one_hot(at, 4, 2.0, -1.0, axis=1),
        ],
        IMAGE,
        (["n", 2], np.int32, 0, 5),
    ),
    "gradient_helpers": case(
        lambda x: [
            tf.stack(raw.ConcatOffset(concat_dim=0, shape=[tf.shape(x), tf.shape(x[1:]), tf.shape(x)])),
            *map(tf.identity, raw.BroadcastGradientArgs(s0=[2, 1, 1, 5], s1=[3, 1, 5])),
            *map(tf.identity, raw.BroadcastGradientArgs(s0=[2, 1], s1=[2, 1])),
        ],
        ROWS,
        has_tflite_twin=False,
    ),
    "sizes_from_data": case(
        lambda x, k: [x[:, k[0] - 4 : k[1] + 3], tf.reshape(x, tf.stack([k[0] * 0 - 1, 2])), tf.tile(x, k)],
        ROWS,
        ([2], np.int32, 1, 3),
        has_unknown_sizes=True,
    ),
    "slice_that_may_take_the_rest": case(lambda x: tf.slice(x, [0, 0], [tf.where(tf.shape(x)[0] > 2, 2, -1), 3]), ROWS),
    "matrix_diagonals": case(lambda x: [tf.linalg.diag(x), tf.linalg.set_diag(x, x[:, 0, :3])], ["n", 3, 4]),
    "other_diagonals": case(
        lambda x: [
            tf.linalg.diag(x[:, 0], k=1),
            tf.linalg.diag_part(x),
            tf.linalg.diag_part(x, k=-1),
            tf.linalg.det(x[:, :, :3]),
        ],
        ["n", 3, 4],
        has_tflite_twin=False,
    ),
    "real_spectra": case(lambda x: parts(tf.signal.rfft2d(x, [4, 8])), ["n", 3, 8]),
    "spectra": case(spectra, ["n", 4, 6], has_tflite_twin=False),
    "fake_quantization": case(
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x, -0.7, 0.9, 4),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-0.5] * 6, [0.3] * 6, narrow_range=True),
        ],
        ROWS,
        has_tflite_twin=False,
    ),
    "rolls_and_products": case(
        lambda x: [
            tf.roll(x, [2, -1], [1, 0]),
            tf.math.cumprod(x, 1, exclusive=True, reverse=True),
            tf.math.xlogy(tf.floor(x), x),
            tf.math.xdivy(tf.floor(x), x),
            tf.nn.l2_loss(x),
            tf.raw_ops.Bucketize(input=x, boundaries=[0.5, 1.0]),
        ],
        POSITIVE,
        has_tflite_twin=False,
    ),
    "colours": case(
        lambda x: [
            tf.image.rgb_to_hsv(x),
            tf.image.hsv_to_rgb(x),
            tf.image.adjust_hue(x, -0.3),
            tf.image.adjust_saturation(x, 1.5),
            tf.image.adjust_contrast(x, 2.0),
        ],
        (["n", "h", 5, 3], np.float32, 0, 1),
        has_tflite_twin=False,
    ),
    "smooth_resizes": case(
        lambda x: [*resizes(tf.raw_ops.ResizeBicubic, lambda _: [9, 4])(x), tf.image.resize(x, [4, 9], "area")],
        ["n", 6, 7, 2],
        has_tflite_twin=False,
    ),
    "patches": case(
        lambda x: [
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
            *tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=True),
        ],
        IMAGE,
        has_tflite_twin=False,
    ),
    "losses": case(
        lambda x, labels: [
            nn.softmax_cross_entropy_with_logits(nn.softmax(x * x), x),
            *tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels),
        ],
        ROWS,
        (["n"], np.int32, 0, 6),
        has_tflite_twin=False,
    ),
    "lstm_block_cell": case(lstm_block_cell, ROWS, ["n", 2], has_tflite_twin=False),
    # From here on, models that other converters got wrong.
    "unstack_then_concat": case(
        lambda x: tf.reshape(tf.concat(tf.unstack(tf.reshape(x, [3, 2, 1]), axis=1), 0), [3, 2]),
        [3, 2],
        has_tflite_twin=False,
    ),
    "mirrored_half": case(lambda x: tf.concat([x[:, :, :10], x[:, :, 9::-1]], 0), [1, 16, 32, 1]),
    "free_batch_dense": case(lambda x: tf.reshape(x, [-1, 11, 40]) @ weights(40, 4), ["n", 440]),
    "same_padding_at_stride_2": case(
        lambda a, b: [nn.conv2d(x, weights(3, 3, 2, 2), 2, "SAME") for x in (a, b)], [1, 8, 8, 2], [1, 9, 9, 2]
    ),
    "concat_of_32": case(lambda x: tf.concat([x * float(k) for k in range(2, 34)], 1), ROWS),
}
