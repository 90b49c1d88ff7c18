"""TFLite files of one op, for the ops and options that TensorFlow's converter does not emit from our other cases."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from harness.checks import Case, random_inputs


class State(list):
    """The shape of a variable tensor."""


def one_op(path, op, inputs, outputs, options=None, fed=1):
    """Writes a TFLite model of one op.

    Each tensor is a spec of `random_inputs`, a `State` or None. The op's first `fed` inputs are the model's inputs.
    """
    buffers = [schema.BufferT()]
    tensors = []

    def tensor(name, spec, has_data):
        data = random_inputs({name: spec}, len(tensors))[name]
        if has_data:
            buffers.append(schema.BufferT(data=data.ravel().view(np.uint8)))
        kind = getattr(schema.TensorType, data.dtype.name.upper())
        buffer = len(buffers) - 1 if has_data else 0
        tensors.append(schema.TensorT(list(data.shape), kind, buffer, name, isVariable=isinstance(spec, State)))
        return len(tensors) - 1

    taken = [
        -1 if spec is None else tensor(f"x{at}", spec, at >= fed and not isinstance(spec, State))
        for at, spec in enumerate(inputs)
    ]
    given = [tensor(f"y{at}", spec, False) for at, spec in enumerate(outputs)]
    operator = schema.OperatorT(inputs=taken, outputs=given)
    number = getattr(schema.BuiltinOperator, op, 32)
    code = schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127))
    table = type(options).__name__
    if isinstance(options, dict):
        code.customCode = op
        operator.customOptions = list(flexbuffers.Dumps(options))
    elif hasattr(schema.BuiltinOptions2, table[:-1]):
        operator.builtinOptions2 = options
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, table[:-1])
    elif options:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, table[:-1])
    graph = schema.SubGraphT(tensors=tensors, inputs=taken[:fed], outputs=given, operators=[operator])
    return save(schema.ModelT(3, [code], [graph], buffers=buffers), path)


def save(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@dataclass
class Op:
    name: str
    inputs: list
    outputs: list
    options: object = None
    fed: int = 1

    def case(self, folder):
        model = one_op(folder / "model.tflite", self.name, self.inputs, self.outputs, self.options, self.fed)
        specs = {f"x{at}": spec for at, spec in enumerate(self.inputs[: self.fed])}
        return Case(model, [random_inputs(specs, seed) for seed in range(2)], runs_on_gpu=False)


def ints(*shape, low=-9, high=9, dtype=np.int32):
    return (list(shape), dtype, low, high)


def flags(*shape):
    return ints(*shape, low=0, high=2, dtype=np.bool_)


def detection(most, classes_per_detection, **options):
    options |= {"max_detections": most, "max_classes_per_detection": classes_per_detection, "num_classes": 3}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [[1, 40, 4], [1, 40, 4], ([40, 4], np.float32, 0.2, 0.8)]
    rows = most * classes_per_detection
    return Op("TFLite_Detection_PostProcess", inputs, [[1, rows, 4], [1, rows], [1, rows], [1]], options, 2)


def window(function, spec, start):
    sizes = [np.int64(size) for size in ([2, 3], [1, 2], [2, 1])]
    result = ([3, 3], *spec[1:])
    options = schema.ReduceWindowOptionsT(getattr(schema.ReduceWindowFunction, function))
    return Op("REDUCE_WINDOW", [spec, np.asarray(start, spec[1]), *sizes], [result], options)


def sparse_lookup(combiner):
    inputs = [ints(4, low=0, high=5), np.int32([[0, 0], [0, 2], [2, 1], [2, 2]]), np.int32([3, 3]), [4], [5, 2]]
    return Op("EMBEDDING_LOOKUP_SPARSE", inputs, [[3, 2]], schema.EmbeddingLookupSparseOptionsT(combiner))


ROWS = [3, 4]
WIDE = ([3, 4], np.float32, -3, 3)
SUPPRESSED = [[12, 4], [12], np.array(4, np.int32), *(np.array(limit, np.float32) for limit in (0.2, -0.5))]
IDS = np.int32([2, 0, 2])

OPS = [
    *(Op(name, [WIDE], [ROWS]) for name in ("RELU_0_TO_1", "RELU_N1_TO_1", "ZEROS_LIKE")),
    Op("ATAN2", [ROWS, ROWS], [ROWS], fed=2),
    Op("PRELU", [[2, 3, 4], [3, 1]], [[2, 3, 4]]),
    Op("BITWISE_XOR", [ints(3, 4), ints(4)], [ints(3, 4)], fed=2),
    Op("RIGHT_SHIFT", [ints(3, 4, low=-999, high=999), ints(4, low=0)], [ints(3, 4)], fed=2),
    Op("BITCAST", [ROWS], [ints(3, 4)]),
    Op("BITCAST", [ints(3, 4)], [ints(3, 4, 2, dtype=np.int16)]),
    Op("BROADCAST_ARGS", [np.int32([3, 1]), np.int32([2, 1, 4])], [ints(3)]),
    Op("BUCKETIZE", [ROWS], [ints(3, 4)], schema.BucketizeOptionsT([-0.5, 0.0, 0.7])),
    Op("DEQUANTIZE", [(ROWS, np.float16, -1, 1)], [ROWS]),
    Op("DYNAMIC_UPDATE_SLICE", [ROWS, [2, 2], np.int32([2, 1])], [ROWS], fed=2),
    Op("EMBEDDING_LOOKUP", [ints(5, low=0, high=3), ROWS], [[5, 4]]),
    *map(sparse_lookup, range(3)),
    Op(
        "HASHTABLE_LOOKUP",
        [ints(9, low=0, high=6), np.int32([1, 2, 4]), ROWS],
        [[9, 4], ints(9, low=0, dtype=np.uint8)],
    ),
    Op("FAKE_QUANT", [ROWS], [ROWS], schema.FakeQuantOptionsT(-0.7, 0.9, 4)),
    *(
        Op("L2_POOL_2D", [[1, 5, 6, 2]], [shape], schema.Pool2DOptionsT(padding, 2, 1, 3, 2, activation))
        for padding, activation, shape in [(0, 0, [1, 5, 3, 2]), (1, 2, [1, 4, 2, 2])]
    ),
    Op("LOGICAL_NOT", [flags(3, 4)], [flags(3, 4)]),
    Op("REDUCE_ALL", [flags(6, 2), np.int32([1])], [flags(6, 1)], schema.ReducerOptionsT(True)),
    Op("RANK", [ROWS], [ints()]),
    Op("SEGMENT_SUM", [ROWS, np.int32([0, 0, 1])], [[2, 4]]),
    *(Op(f"UNSORTED_SEGMENT_{kind}", [ROWS, IDS, np.array(3, np.int32)], [ROWS]) for kind in ("MAX", "MIN", "PROD")),
    Op("NON_MAX_SUPPRESSION_V4", SUPPRESSED, [ints(4), ints()], fed=2),
    *(
        Op("NON_MAX_SUPPRESSION_V5", [*SUPPRESSED, np.array(sigma, np.float32)], [ints(4), [4], ints()], fed=2)
        for sigma in (0, 0.1)
    ),
    Op("DILATE", [ROWS, np.int32([2, 3]), np.array(7, np.float32)], [[5, 10]]),
    *(window(function, ([5, 7], np.float32, -1, 1), 0.5) for function in ("ADD", "MUL", "MINIMUM")),
    window("MAXIMUM", ints(5, 7), 6),
    detection(6, 1, use_regular_nms=False),
    detection(4, 2, use_regular_nms=False),
    detection(9, 1, use_regular_nms=True, detections_per_class=4),
]
