"""TensorFlow's less usual ops, and the older spellings that its Python API no longer emits."""

import numpy as np
import tensorflow as tf

from .tensorflow_cases import IMAGE, INTS, POSITIVE, ROWS, SEARCH, case, each, parts, weights

raw = tf.raw_ops
ALONE = {"has_tflite_twin": False}
ON_CPU = {"runs_on_gpu": False}
VOLUME = ["n", 5, 6, 4, 2]


def boxes_of(x):
    """Overlapping boxes, from the last axis."""
    return x[..., :4] * 0.2 + [0.1, 0.0, 0.8, 0.9]


def suppressions(x):
    given = {"boxes": boxes_of(x[0]), "scores": x[0, :, 4], "max_output_size": 5}
    limits = {**given, "iou_threshold": 0.5, "score_threshold": -0.6}
    return [
        raw.NonMaxSuppression(**given, iou_threshold=0.6),
        raw.NonMaxSuppressionV2(**given, iou_threshold=0.4),
        *raw.NonMaxSuppressionV5(**limits, soft_nms_sigma=0.0),
        *raw.NonMaxSuppressionV5(**limits, soft_nms_sigma=0.5),
        *raw.NonMaxSuppressionV5(**{**limits, "max_output_size": 20}, soft_nms_sigma=0.3, pad_to_max_output_size=True),
    ]


def combined_suppressions(x):
    shared = boxes_of(x)[:, :, None] * 1.2
    scores = x[..., 3:]
    per_class = tf.concat([shared, shared[:, ::-1], shared * shared], 2)
    return [
        *tf.image.combined_non_max_suppression(shared, scores, 2, 7, 0.5, 0.1),
        *tf.image.combined_non_max_suppression(
            per_class, scores, 3, 20, 0.6, -0.5, pad_per_class=True, clip_boxes=False
        ),
    ]


def ragged(x, counts):
    inner = tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(counts[0])), counts[0], validate=False)
    splits = [tf.constant([0, 2, 2, 6], tf.int32), inner.row_splits]
    values = tf.cast(inner.values, tf.float32)[:, None] + x[0, :2]

    def dense(shape, default, tensors, kinds):
        return raw.RaggedTensorToTensor(
            shape=shape, values=values, default_value=default, row_partition_tensors=tensors, row_partition_types=kinds
        )

    ids = [0, 0, 2, 2, 2, 2]
    picked = raw.RaggedGather(
        params_nested_splits=splits, params_dense_values=values, indices=[[2, 0], [1, 2]], OUTPUT_RAGGED_RANK=3
    )
    return [
        *raw.RaggedRange(starts=counts[0], limits=3, deltas=[1, 2, -1, 1, -2, 1]),
        *raw.RaggedRange(starts=x[0], limits=2.0, deltas=0.7, Tsplits=tf.int32),
        *picked.output_nested_splits,
        picked.output_dense_values,
        *raw.RaggedTensorToSparse(rt_nested_splits=splits, rt_dense_values=values),
        dense(-1, 9.0, splits, ["ROW_SPLITS"] * 2),
        dense([4, 3, -1, 2], [7.0, 8.0], splits, ["ROW_SPLITS"] * 2),
        raw.RaggedTensorToTensor(
            shape=[-1, 3],
            values=x[0],
            default_value=0.5,
            row_partition_tensors=[4, ids],
            row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
        ),
    ]


def sparse(x):
    indices = tf.where(x[0] > 0.6)
    given = {"indices": indices, "values": tf.gather_nd(x[0], indices), "dense_shape": tf.shape(x[0], tf.int64)}
    reshaped = raw.SparseReshape(input_indices=indices, input_shape=given["dense_shape"], new_shape=[2, -1, 3])
    return [*raw.SparseFillEmptyRows(**given, default_value=5.0), *reshaped]


def decodings(x):
    scores = tf.transpose(x, [1, 0, 2])
    lengths = tf.shape(x)[1] - tf.range(tf.shape(x)[0]) * 2
    options = [{}, {"merge_repeated": True, "blank_index": 0}, {"merge_repeated": True}]
    return [
        part for option in options for part in raw.CTCGreedyDecoder(inputs=scores, sequence_length=lengths, **option)
    ]


def old_batch_norms(x):
    given = {"x": x, "scale": weights(4), "offset": -weights(4), "mean": weights(4) / 2, "variance": weights(4) ** 2}
    return [op(**given, epsilon=0.01, is_training=False)[0] for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2)]


def old_diagonals(x):
    return [
        raw.MatrixDiag(diagonal=x),
        raw.MatrixDiagV2(diagonal=x, k=-1, num_rows=6, num_cols=-1, padding_value=2.0),
        raw.MatrixDiagPart(input=x),
        raw.MatrixDiagPartV2(input=x, k=1, padding_value=0.0),
        raw.MatrixSetDiag(input=x, diagonal=x[:, :, 3]),
        raw.MatrixSetDiagV2(input=x, diagonal=x[:, :2, 3], k=-1),
    ]


def old_spellings(x):
    y = x[:, ::-1]
    binary = [raw.Add, raw.Div, raw.DivNoNan, raw.MulNoNan, raw.Mod, raw.TruncateMod, raw.TruncateDiv]
    return [
        *(op(x=x * 3, y=tf.floor(y * 2) if "NoNan" in op.__name__ else y) for op in binary),
        *(op(x=x * 3) for op in (raw.Inv, raw.Rint)),
        *(op(x=tf.where(x > 1, [np.inf, -np.inf, np.nan] * 2, x)) for op in (raw.IsNan, raw.IsInf)),
        *(op(input=x) for op in (raw.StopGradient, raw.PreventGradient, raw.Snapshot, raw.Rank)),
        *(op(value=x, bias=weights(6)) for op in (raw.BiasAdd, raw.BiasAddV1)),
        *raw.ShapeN(input=[x, y[0]], out_type=tf.int64),
        raw.All(input=x > 0.2, axis=1, keep_dims=True),
        raw.CheckNumerics(tensor=x, message=""),
        raw.ClipByValue(t=x, clip_value_min=y * 0.5, clip_value_max=y + 0.2),
        raw.Concat(concat_dim=1, values=[x, y]),
        raw.EnsureShape(input=x, shape=[None, 6]),
        raw.Gather(params=tf.transpose(x), indices=[[5, 0]]),
        raw.PlaceholderWithDefault(input=x, shape=[None, 6]),
        raw.BroadcastArgs(s0=tf.shape(x), s1=[2, 1, 1]),
        raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=1.5, num_bits=5),
    ]


def fourier_transforms(x):
    z = tf.complex(x, x * x)
    signal = tf.signal
    complex_ones = [signal.fft2d(z), signal.fft3d(z), signal.ifft(z), signal.ifft3d(z), signal.rfft3d(x)]
    return [*(part for result in complex_ones for part in parts(result)), signal.irfft2d(z), signal.irfft3d(z)]


def transposed_volume(x, padding, side):
    shape = [tf.shape(x)[0], 5 + side, 12 + side, 8 + side, 3]
    return tf.nn.conv3d_transpose(x, weights(2, 3, 3, 3, 2), shape, [1, 1, 2, 2, 1], padding)


def bitcasts(x, n):
    n = n * 230_000_001
    edges = [0.0, 1.0, np.inf, -np.inf, 3e38, -2e-38]
    return [
        *(tf.bitcast(operand, tf.int32) for operand in (x * 1e6, tf.where(x > -0.9, edges, x), tf.bitcast(n, tf.int8))),
        *(tf.bitcast(n, dtype) for dtype in (tf.uint32, tf.uint8, tf.int16)),
        tf.bitcast(n // 64 + 0x3F000000, tf.float32),
    ]


FUNCTIONS = {
    "suppressions": case(suppressions, ["n", "h", 6], **SEARCH, **ALONE),
    "combined_suppressions": case(combined_suppressions, ["n", "h", 6], **ON_CPU, **ALONE),
    "ragged": case(ragged, ROWS, (ROWS, np.int32, 0, 5), **SEARCH, **ALONE),
    "sparse": case(sparse, ["n", "h", 6], **SEARCH, **ALONE),
    "sets": case(
        lambda a, b: [
            part
            for kind in ("a-b", "b-a", "intersection", "union")
            for part in raw.DenseToDenseSetOperation(set1=a // 2, set2=b // 2, set_operation=kind)
        ],
        INTS,
        (["n", "w"], np.int32, -9, 9),
        **SEARCH,
        **ALONE,
    ),
    "decodings": case(decodings, ["n", "h", 3], **SEARCH, **ALONE),
    "inverses": case(
        lambda x: [tf.linalg.inv(x + np.eye(4, dtype=np.float32)[::-1] * 3, adjoint) for adjoint in (False, True)],
        ["n", 4, 4],
        **ON_CPU,
        **ALONE,
    ),
    "old_batch_norms": case(old_batch_norms, IMAGE, **ALONE),
    "old_diagonals": case(old_diagonals, ["n", 3, 4], **ALONE),
    "old_spellings": case(old_spellings, POSITIVE, **ON_CPU, **ALONE),
    "old_products": case(
        lambda a, b: [
            raw.BatchMatMul(x=a, y=a, adj_y=True),
            raw.BatchMatMulV3(x=a, y=b, Tout=tf.float32, adj_x=True, adj_y=True),
        ],
        ["n", 3, 4],
        [1, 5, 3],
        **ALONE,
    ),
    "products_of_segments": case(
        each(
            lambda x: tf.math.segment_prod(tf.transpose(x), [0, 0, 2, 2, 2, 3]),
            lambda x: tf.math.unsorted_segment_prod(tf.transpose(x), [3, 0, -1, 0, 3, 1], 4),
            lambda x: raw.Bincount(arr=tf.cast(x * 3, tf.int32), size=4, weights=x),
            lambda x: raw.ParallelDynamicStitch(indices=[[2, 0], [1]], data=[x[0, :2], x[0, 5:]]),
        ),
        POSITIVE,
        **ON_CPU,
        **ALONE,
    ),
    "volume_pools": case(
        lambda x: [
            pool(x, [2, 3, 2], [2, 1, 2], padding)
            for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)
            for padding in ("SAME", "VALID")
        ],
        VOLUME,
        **ON_CPU,
        **ALONE,
    ),
    "transposed_volumes": case(
        lambda x: [transposed_volume(x, "SAME", 0), transposed_volume(x, "VALID", 1)], VOLUME, **ON_CPU
    ),
    "pool_with_size_inputs": case(
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 1, 1], padding="SAME"), IMAGE, **ALONE
    ),
    "fourier_transforms": case(fourier_transforms, ["n", 2, 4, 6], **ALONE),
    "bitcasts": case(bitcasts, ROWS, INTS, **ON_CPU, **ALONE),
    "long_division": case(
        lambda a, b: [
            op(x=a, y=divisor) for op in (raw.FloorDiv, raw.Div) for divisor in (b, -b * b, b * b * b * 77, b * 0 + 1)
        ],
        (ROWS, np.int64, -(2**62), 2**62),
        (ROWS, np.int64, 1, 99_999),
        **ALONE,
    ),
}
