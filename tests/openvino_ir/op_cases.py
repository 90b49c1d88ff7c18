"""Cases of each of OpenVINO's ops: a function that builds it in a `Net`, by a name that starts with the op's."""

import itertools
from collections import Counter

import numpy as np

from .judge import bools, floats, given, ints, weights

CASES = {}
COUNTS = Counter()


def add(spelling, build):
    COUNTS[spelling] += 1
    CASES[f"{spelling}.{COUNTS[spelling]}"] = build


def case(spelling, *operands, **attributes):
    add(spelling, lambda net: net.op(spelling, *operands, **attributes))


def each(spellings, *operands, **attributes):
    for spelling in spellings.split():
        case(spelling, *operands, **attributes)


def i32(values):
    return np.array(values, np.int32)


X = floats(2, 3, 4)
IMAGE = floats(2, 4, 7, 8)
NOT_FINITE = given([0, 1, np.inf, -np.inf, np.nan], np.float32)
HALVES = given([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.49, -7.7], np.float32)


def functions():
    each("Abs Negative Sign Relu Exp Sin Cos Atan Sinh Cosh Tanh Sigmoid Erf Asinh-4 Gelu-2", X)
    each("HSwish-4 HSigmoid-5 Mish-4 SoftPlus-4 SoftSign-9 Swish-4 Identity-16", floats(3, 9, low=-8, high=8))
    each("Asin Acos Atanh-4 Tan ErfInv-17", floats(2, 5, low=-0.95, high=0.95))
    each("Sqrt Log Acosh-4", floats(2, 5, low=1.1, high=9))
    each("Abs Negative Sign", ints(2, 5))
    each("Relu Abs", floats(2, 0))
    each("Relu Sigmoid", floats(2, 5, dtype=np.float16))
    each("Floor Ceiling", HALVES)
    for mode in ("half_to_even", "half_away_from_zero"):
        case("Round-5", HALVES, mode=mode)
    for mode in ("ERF", "TANH"):
        case("Gelu-7", X, approximation_mode=mode)
    case("Elu", X, alpha=0.7)
    case("Selu", X, [1.6], [1.1])
    case("Swish-4", X, 1.7)
    case("HardSigmoid", X, 0.4, 0.3)
    case("Clamp", X, min=-0.5, max=1.25)
    case("Clamp", ints(4, 5), min=-2.5, max=3.5)
    case("Clamp", X, min=0.0, max=np.finfo(np.float64).max)
    for shape in [(1,), (3,), (4,), (3, 1)]:
        case("PRelu", X, weights(*shape))
    case("PRelu", floats(2, 3, 3), weights(3))
    each("IsNaN-10 IsFinite-10", NOT_FINITE)
    for negative, positive in itertools.product([False, True], repeat=2):
        case("IsInf-10", NOT_FINITE, detect_negative=negative, detect_positive=positive)
    case("LogicalNot", bools(2, 5))
    case("BitwiseNot-13", ints(2, 5))
    case("BitwiseNot-13", bools(2, 5))
    for dtype in ("i32", "f16", "boolean", "i64"):
        case("Convert", floats(3, 4, low=-99, high=99), destination_type=dtype)
    case("Convert", ints(3, 4, low=0, high=255, dtype=np.uint8), destination_type="f32")
    case("ConvertLike", ints(3, 4), X)
    case("ConvertPromoteTypes-14", ints(3), floats(2, dtype=np.float16), promote_unsafe=True)
    case("ConvertPromoteTypes-14", ints(3, dtype=np.int8), ints(2, low=0, dtype=np.uint8), promote_unsafe=True)
    scalar = given(2, np.int64)
    case("ConvertPromoteTypes-14", ints(3), scalar, promote_unsafe=True, pytorch_scalar_promotion=True)


def arithmetic():
    divisors = given([3, -2, 5, -4], np.int32)
    each("Add Subtract Multiply Divide Maximum Minimum SquaredDifference Mod FloorMod", X, floats(3, 1, low=0.3))
    each("Add Multiply Mod FloorMod Maximum", ints(3, 4), divisors)
    each("Mod FloorMod", X, floats(4, low=-0.9, high=-0.2))
    for floors in (True, False):
        case("Divide", ints(3, 4), divisors, m_pythondiv=floors)
    case("Add", X, floats(2, 3, 4, high=3), auto_broadcast="none")
    case("Power", floats(2, 3, low=0.1), floats(3))
    case("Power", X, 2.0)
    each("Equal NotEqual Less LessEqual Greater GreaterEqual", ints(5, 4, low=0, high=3), ints(4, low=0, high=3))
    each("LogicalAnd LogicalOr LogicalXor Xor", bools(4, 5), bools(5))
    each("BitwiseAnd-13 BitwiseOr-13 BitwiseXor-13", bools(4, 5), bools(5))
    each("BitwiseAnd-13 BitwiseOr-13 BitwiseXor-13", ints(4, 5), ints(5))
    each("BitwiseLeftShift-15 BitwiseRightShift-15", ints(4, 5, low=-99, high=99), ints(5, low=0))
    case("Select", bools(3, 1), X, floats(4))


def reductions():
    for axes, keeps in [([1], True), ([0, -1], False), (2, False), (np.zeros(0, np.int64), False)]:
        each("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin", X, axes, keep_dims=keeps)
    for axes, keeps in [([1], True), ([0, -1], False)]:
        each("ReduceL1-4 ReduceL2-4", X, axes, keep_dims=keeps)
        each("ReduceLogicalAnd ReduceLogicalOr", bools(2, 3, 2), axes, keep_dims=keeps)
    for exclusive, reverse in itertools.product([False, True], repeat=2):
        case("CumSum-3", X, -2, exclusive=exclusive, reverse=reverse)
    for first, second in itertools.product([False, True], repeat=2):
        case("MatMul", floats(2, 1, 4, 4), floats(3, 4, 4), transpose_a=first, transpose_b=second)
    case("MatMul", floats(4), weights(5, 4), transpose_a=True, transpose_b=True)
    case("MatMul", X, floats(4), transpose_a=False, transpose_b=True)
    case("Einsum-7", X, floats(4, 5), equation="abc,cd->dab")
    case("Einsum-7", X, equation="a...c")
    case("Inverse-14", given(weights(2, 3, 3) + 4 * np.eye(3), np.float32), adjoint=False)
    case("Softmax", X, axis=1)
    each("Softmax-8 LogSoftmax-5", X, axis=-1)
    case("LogSoftmax-5", X, axis=0)


def normalization():
    vectors = [weights(4), weights(4, high=1), weights(4, high=3), weights(4, low=0.5)]
    case("BatchNormInference-5", IMAGE, *vectors, epsilon=0.01)
    case("BatchNormInference", *vectors[:2], IMAGE, *vectors[2:], epsilon=0.01)
    for across, scales in itertools.product([False, True], repeat=2):
        case("MVN-2", IMAGE, across_channels=across, normalize_variance=scales, eps=0.3)
    for mode in ("inside_sqrt", "outside_sqrt"):
        case("MVN-6", IMAGE, [-1], normalize_variance=True, eps=0.3, eps_mode=mode)
    case("MVN-6", IMAGE, [1, 3], normalize_variance=False, eps=0.3, eps_mode="inside_sqrt")
    case("GroupNormalization-12", IMAGE, *vectors[:2], num_groups=2, epsilon=0.2)
    for mode, axes in itertools.product(["add", "max"], [[1], [1, 2, 3]]):
        case("NormalizeL2", IMAGE, axes, eps=4.0, eps_mode=mode)
    case("GRN", IMAGE, bias=0.5)
    # The CPU runtime drops the fraction of the bias.
    for axes in ([1], [2, 3]):
        case("LRN", IMAGE, axes, alpha=0.8, beta=0.75, bias=2.0, size=3)


def windows():
    uneven = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [2, 1], "dilations": [1, 2]}
    for padding in ("explicit", "valid", "same_upper", "same_lower"):
        case("Convolution", IMAGE, weights(3, 4, 2, 2), **uneven, auto_pad=padding)
        case("ConvolutionBackpropData", IMAGE, weights(4, 3, 3, 3), **uneven, auto_pad=padding, output_padding=[1, 0])
    for padding in ("same_upper", "same_lower"):
        case("ConvolutionBackpropData", IMAGE, weights(4, 3, 3, 3), [14, 9], **uneven, auto_pad=padding)
    case("ConvolutionBackpropData", IMAGE, weights(4, 3, 3, 3), [12, 11], **uneven, auto_pad="explicit")
    case("GroupConvolution", IMAGE, weights(2, 3, 2, 3, 2), **uneven)
    case("GroupConvolution", IMAGE, weights(4, 1, 1, 3, 3), **uneven)
    case("GroupConvolutionBackpropData", IMAGE, weights(2, 2, 3, 3, 3), **uneven)
    for rank in (1, 3):
        plain = {"strides": [2] * rank, "pads_begin": [1] * rank, "pads_end": [0] * rank}
        x = floats(1, 2, *[5] * rank)
        each("Convolution ConvolutionBackpropData", x, weights(2, 2, *[3] * rank), **plain, dilations=[1] * rank)
        case("MaxPool-8", x, **plain, dilations=[1] * rank, kernel=[2] * rank)
        case("AvgPool", x, **plain, kernel=[2] * rank, **{"exclude-pad": True})

    # With `ceil`, the last window of each row starts in the padding.
    pool = {"kernel": [3, 2], "strides": [2, 3], "pads_begin": [1, 1], "pads_end": [0, 1]}
    for excludes in (True, False):
        settings = pool | {"exclude-pad": excludes}
        for rounding in ("floor", "ceil", "ceil_torch"):
            case("AvgPool-14", floats(1, 2, 7, 9), **settings, rounding_type=rounding)
        case("AvgPool-14", IMAGE, **settings, rounding_type="ceil_torch")
        case("AvgPool", IMAGE, **settings, auto_pad="same_lower")
        case("AvgPool-16", IMAGE, **settings, dilations=[2, 1])
    for rounding in ("floor", "ceil"):
        case("MaxPool", floats(1, 2, 7, 9), **pool, rounding_type=rounding)
    case("MaxPool", IMAGE, **pool, rounding_type="ceil", auto_pad="valid")
    case("MaxPool", IMAGE, **pool, auto_pad="same_upper")
    case("MaxPool-14", IMAGE, **pool, dilations=[1, 1], rounding_type="ceil_torch", axis=2)
    for axis in (0, 1):
        case("MaxPool-8", IMAGE, **pool, dilations=[2, 1], axis=axis, index_element_type="i32")
    for sizes in ([1, 1], [7, 4], [3, 5], [9, 3]):
        case("AdaptiveAvgPool-8", IMAGE, sizes)
        case("AdaptiveMaxPool-8", IMAGE, sizes, index_element_type="i32")
    for padding in ("valid", "same_upper", "same_lower"):
        case("ExtractImagePatches-3", IMAGE, sizes=[2, 3], strides=[2, 1], rates=[1, 2], auto_pad=padding)
    case("Col2Im-15", floats(2, 8, 16), [6, 5], [2, 2], **uneven)
    case("Col2Im-15", floats(8, 16), [6, 5], [2, 2], **uneven)
    plain = {"strides": [1, 1], "pads_begin": [0, 0], "pads_end": [0, 0], "dilations": [1, 1]}
    deformed = [IMAGE, floats(2, 16, 6, 7), weights(4, 2, 2, 2)]
    groups = {"group": 2, "deformable_group": 2}
    case("DeformableConvolution-8", *deformed, floats(2, 8, 6, 7), **plain, **groups, bilinear_interpolation_pad=True)


def resizing():
    unpadded = {"pads_begin": [0] * 4, "pads_end": [0] * 4}
    by_sizes = {"shape_calculation_mode": "sizes", **unpadded}
    by_scales = {"shape_calculation_mode": "scales", **unpadded}
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners"]
    for mode, transform in itertools.product(["nearest", "linear", "linear_onnx", "cubic"], transforms):
        case("Interpolate-11", IMAGE, [11, 5], [2, 3], mode=mode, coordinate_transformation_mode=transform, **by_sizes)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"):
        settings = {"mode": "nearest", "nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        case("Interpolate-11", IMAGE, [2.0, 0.4], [2, 3], **settings, **by_scales)
    case("Interpolate-11", IMAGE, [1.0, 1.0, 1.7, 1.1], mode="linear_onnx", **by_scales)
    case("Interpolate-11", IMAGE, [9, 11], [2, 3], mode="linear", antialias=True, **by_sizes)
    for mode in ("bilinear_pillow", "bicubic_pillow"):
        case("Interpolate-11", IMAGE, [11, 3], [2, 3], mode=mode, cube_coeff=-0.5, **by_sizes)
    padded = {"pads_begin": [0, 0, 1, 0], "pads_end": [0, 0, 0, 2]}
    case("Interpolate-4", IMAGE, [12, 5], [1.5, 0.5], [2, 3], mode="cubic", **by_scales | padded)
    case("Interpolate-4", IMAGE, [2, 4, 14, 4], [1.0, 1.0, 2.0, 0.5], mode="linear", **by_sizes)
    for mode, aligns in itertools.product(["nearest", "linear"], [False, True]):
        case("Interpolate", IMAGE, [11, 5], axes=[2, 3], mode=mode, align_corners=aligns, antialias=False, **unpadded)
    grid = floats(2, 3, 5, 2, low=-1.3, high=1.3)
    for index, (mode, padding) in enumerate(
        itertools.product(["bilinear", "bicubic", "nearest"], ["zeros", "border", "reflection"])
    ):
        case("GridSample-9", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=index % 2 == 0)
    boxes = [given([[1, 2, 9, 11], [0.5, 0.5, 4, 13]], np.float32), given([1, 0], np.int32)]
    cells = {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5, "mode": "avg"}
    case("ROIAlign-3", IMAGE, *boxes, **cells, sampling_ratio=0)
    for alignment in ("asymmetric", "half_pixel_for_nn", "half_pixel"):
        case("ROIAlign-9", IMAGE, *boxes, **cells, sampling_ratio=2, aligned_mode=alignment)
    for color in ("RGB", "BGR"):
        levels = {"low": 0, "high": 255}
        each(f"NV12to{color}-8 I420to{color}-8", floats(2, 6, 4, 1, **levels))
        case(f"NV12to{color}-8", floats(1, 4, 6, 1, **levels), floats(1, 2, 3, 2, **levels))
        planes = [floats(1, 4, 6, 1, **levels), floats(1, 2, 3, 1, **levels), floats(1, 2, 3, 1, low=9, high=200)]
        case(f"I420to{color}-8", *planes)


def shaping():
    case("ShapeOf", X)
    case("ShapeOf-3", X, output_type="i32")
    case("Reshape", X, [0, -1, 2], special_zero=True)
    case("Reshape", floats(2, 0), [0, 5], special_zero=False)
    each("Squeeze Squeeze-15", floats(1, 3, 1))
    each("Squeeze Squeeze-15", floats(1, 3, 1), [-1, 1])
    case("Unsqueeze", X, [-1, 0])
    case("Transpose", X, [2, 0, 1])
    case("Transpose", X, np.zeros(0, np.int64))
    case("Concat", X, floats(2, 0, 4), weights(2, 1, 4), axis=-2)
    case("Split", X, -1, num_splits=2)
    case("VariadicSplit", X, 2, [1, -1, 2])
    case("Tile", floats(2, 3), [2, 1, 2])
    case("Tile", X, [2])
    each("Broadcast Broadcast-3", floats(3, 1), [2, 3, 4], mode="numpy")
    case("Broadcast-3", floats(3, 1), [2, 1, 4], mode="bidirectional")
    case("Broadcast-3", X, [1], mode="bidirectional")
    case("Broadcast-3", floats(2, 4), [2, 3, 4], [0, 2], mode="explicit")
    case("Slice-8", X, [1, -1], [2**62, -(2**62)], [1, -2], [1, -1])
    case("Slice-8", X, [-9, 2], [1, 2], [1, 1])
    case("Slice-8", X, given([1]), given([3]), [1], [2])
    case("SliceScatter-15", X, floats(2, 2, 2), [1, -1], [9, -9], [1, -2], [1, 2])
    masks = dict.fromkeys(["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"], (0, 0, 0))
    case("StridedSlice", X, [1, 0, 3], [2, 2, 0], [1, 1, -2], **masks)
    case("StridedSlice", X, [1, 1], [0, 2], [1, 1], **masks | {"begin_mask": [0, 1, 0], "end_mask": [1, 0, 0]})
    spread = {"new_axis_mask": [1, 0, 0], "ellipsis_mask": [0, 1, 0], "shrink_axis_mask": [0, 0, 1]}
    case("StridedSlice", X, [0, 0, -1], [0, 0, 0], [1, 1, 1], **masks | spread)
    for mode in ("constant", "edge", "reflect", "symmetric"):
        case("Pad", X, [0, 1, 2], [1, 2, 0], pad_mode=mode)
        case("Pad-12", X, [0, -1, 2], [0, 1, -1], pad_mode=mode)
    case("Pad-12", X, [0, 1, -1], [1, 0, 0], 1.5, pad_mode="constant")
    case("Reverse", X, [0, 2], mode="index")
    case("Reverse", X, [False, True, True], mode="mask")
    case("ReverseSequence", X, given([2, 4], np.int32), batch_axis=0, seq_axis=-1)
    case("Roll-7", X, [1, -5, 2], [1, -1, 1])
    case("ShuffleChannels-3", floats(2, 3, 6), axis=-1, group=2)
    for mode in ("blocks_first", "depth_first"):
        case("DepthToSpace", floats(1, 8, 2, 3), mode=mode, block_size=2)
        case("DepthToSpace", floats(1, 16, 2, 1, 3), mode=mode, block_size=2)
        case("SpaceToDepth", floats(1, 3, 4, 6), mode=mode, block_size=2)
        case("SpaceToDepth", floats(1, 2, 2, 4, 6), mode=mode, block_size=2)
    case("SpaceToBatch-2", IMAGE, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 1])
    case("BatchToSpace-2", floats(12, 2, 3, 2), [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2])
    case("Range", given(2, np.int32), i32(11), i32(3))
    case("Range-4", given(2.0, np.float32), -1, -0.75, output_type="f32")
    case("Range-4", given(2.5, np.float32), 9, 2, output_type="i64")
    case("Eye-9", given([3]), [4], [1], output_type="f32")
    case("Eye-9", given(3), 2, -1, [2], output_type="i32")


def indexing():
    case("Gather", X, ints(2, 2, low=0, high=3), 1)
    case("Gather-7", X, ints(2, 5, low=0, high=4), [2], batch_dims=1)
    case("Gather-8", X, ints(2, 5, low=-4, high=4), -1, batch_dims=-1)
    case("Gather-8", X, ints(7, low=-3, high=3), 1)
    case("Gather-8", X, -1, 0)
    case("Gather-8", X, [0, 7, -9], 1)
    case("GatherElements-6", X, ints(2, 5, 4, low=0, high=3), axis=-2)
    each("GatherND-5 GatherND-8", X, ints(5, 2, low=0, high=2), batch_dims=0)
    each("GatherND-5 GatherND-8", X, ints(2, 3, 2, 1, low=0, high=4), batch_dims=2)
    case("GatherND-8", X, ints(2, 2, low=-3, high=3), batch_dims=1)
    case("GatherTree", ints(4, 2, 3, low=1, high=6), ints(4, 2, 3, low=0, high=3), given([4, 3], np.int32), i32(2))
    case("ScatterUpdate-3", X, given([[3], [0]]), floats(2, 3, 2, 1), -1)
    case("ScatterNDUpdate-4", X, given([[1, 2], [0, -2]]), floats(2, 4))
    for reduction in ("none", "sum", "sub", "prod", "min", "max"):
        rows = [[1], [0]] if reduction == "none" else [[1], [1]]
        case("ScatterNDUpdate-15", X, given(rows), floats(2, 3, 4, high=3), reduction=reduction)
    case("ScatterElementsUpdate-3", floats(3, 4), given([[2, 0, 1]]), floats(1, 3), 0)
    for reduction, keeps in itertools.product(["sum", "prod", "min", "max", "mean"], [True, False]):
        operands = [floats(3, 4), given([[2, 2, -1], [0, 1, 0]]), floats(2, 3), 1]
        case("ScatterElementsUpdate-12", *operands, reduction=reduction, use_init_val=keeps)
    case("OneHot", ints(2, 3, low=-2, high=6), 4, 2.0, -1.0, axis=1)
    for mode in ("ignore_negative", "normalize"):
        case("OneHot-16", ints(9, low=-6, high=6), 4, 2.0, -1.0, axis=-1, negative_indices_mode=mode)
    case("NonZero-3", ints(3, 4, low=0, high=2), output_type="i32")
    for spelling, mode, order in [("TopK", "max", "value"), ("TopK-3", "min", "index"), ("TopK-11", "max", "index")]:
        case(spelling, floats(2, 7, 3), 3, axis=1, mode=mode, sort=order, index_element_type="i32")
    case("TopK-11", ints(2, 9, low=0, high=3), 4, axis=-1, mode="min", sort="value", stable=True)
    for is_sorted in (True, False):
        case("Unique-10", ints(3, 4, low=0, high=5), sorted=is_sorted, index_element_type="i32")
    case("Unique-10", given([[2, 1], [0, 3], [2, 1]], np.int32), 0, sorted=True, count_element_type="i32")
    for is_right in (True, False):
        case("Bucketize-3", HALVES, [-1.5, 0.0, 2.0], with_right_bound=is_right, output_type="i32")
        case("SearchSorted-15", given([-1.5, 0, 2], np.float32), HALVES, right_mode=is_right)
    case("SearchSorted-15", given([[1, 3, 5], [-4, 0, 2]], np.int32), ints(2, 4), right_mode=False)
    table = floats(5, 3)
    picked = [table, given([4, 0, 2, 2, 1], np.int32)]
    offsets = given([0, 2, 2], np.int32)
    each("EmbeddingBagOffsetsSum-3 EmbeddingBagOffsets-15", *picked, offsets, i32(3), floats(5))
    case("EmbeddingBagOffsets-15", *picked, offsets, reduction="mean")
    each("EmbeddingBagPackedSum-3 EmbeddingBagPacked-15", table, ints(2, 4, low=0, high=5), floats(2, 4))
    case("EmbeddingBagPacked-15", table, ints(2, 4, low=0, high=5), reduction="mean")
    segments = given([0, 0, 2, 2, 2], np.int32)
    case("EmbeddingSegmentsSum-3", *picked, segments, i32(4), i32(1), floats(5))
    case("SegmentMax-16", table, segments, fill_mode="ZERO")
    case("SegmentMax-16", table, segments, i32(4), fill_mode="LOWEST")
    case("SegmentMax-16", table, segments, i32(2), fill_mode="ZERO")


def signals():
    pairs = floats(2, 5, 6, 2)
    each("DFT-7 IDFT-7 IRDFT-9", pairs, [-1])
    each("DFT-7 IDFT-7 IRDFT-9", pairs, [1, 2], [4, 8])
    case("DFT-7", pairs, [2, 0], [-1, 3])
    case("RDFT-9", floats(2, 5, 6), [-1])
    # The runtime writes past its buffers if the last axis is padded.
    case("RDFT-9", floats(2, 5, 6), [2, 1], [4, 4])
    for transposes in (False, True):
        case("STFT-15", floats(2, 30), weights(5), i32(8), i32(3), transpose_frames=transposes)
    case("STFT-15", floats(30), weights(8), i32(8), i32(4), transpose_frames=False)
    spectrum = [floats(2, 5, 6, 2), weights(8, low=0.3), 8, 3]
    for centers in (False, True):
        case("ISTFT-16", *spectrum, center=centers, normalized=centers)
    case("ISTFT-16", floats(5, 6, 2), weights(6, low=0.3), 8, 3, 12, center=True, normalized=False)


def sequences():
    def layer(gates, *directions, biases=None):
        return [
            weights(*directions, gates * 3, 4),
            weights(*directions, gates * 3, 3),
            weights(*directions, biases or gates * 3),
        ]

    def states(count, *directions):
        return [floats(2, *directions, 3, high=1 + index) for index in range(count)]

    step = floats(2, 4)
    case("LSTMCell-4", step, *states(2), *layer(4), hidden_size=3)
    case("LSTMCell-4", step, *states(2), *layer(4), hidden_size=3, activations=["tanh", "relu", "sigmoid"], clip=0.7)
    case("RNNCell", step, *states(1), *layer(1), hidden_size=3, activations=["relu"])
    case("GRUCell-3", step, *states(1), *layer(3), hidden_size=3)
    case("GRUCell-3", step, *states(1), *layer(3, biases=12), hidden_size=3, linear_before_reset=True)
    steps = floats(2, 5, 4)
    for direction, lengths in [
        ("forward", i32([5, 5])),
        ("reverse", i32([5, 2])),
        ("bidirectional", given([3, 5], np.int32)),
    ]:
        count = 2 if direction == "bidirectional" else 1
        settings = {"hidden_size": 3, "direction": direction}
        gated = {"activations": ["sigmoid", "tanh"], **settings}
        cell = {"activations": ["sigmoid", "tanh", "tanh"], **settings}
        case("LSTMSequence-5", steps, *states(2, count), lengths, *layer(4, count), **cell)
        case("RNNSequence-5", steps, *states(1, count), lengths, *layer(1, count), activations=["tanh"], **settings)
        case("GRUSequence-5", steps, *states(1, count), lengths, *layer(3, count), **gated, linear_before_reset=False)
    case("GRUSequence-5", steps, *states(1, 2), lengths, *layer(3, 2, biases=12), **gated, linear_before_reset=True)

    heads = [floats(2, 3, 4, 8), floats(2, 3, 5, 8), floats(2, 3, 5, 6)]
    for is_causal in (False, True):
        case("ScaledDotProductAttention-13", *heads, causal=is_causal)
    case("ScaledDotProductAttention-13", *heads, floats(4, 5), 0.7, causal=False)
    case("ScaledDotProductAttention-13", *heads, 0.0, given(0.7, np.float32), causal=False)
    case("ScaledDotProductAttention-13", *heads, bools(2, 1, 4, 5, high=9), causal=False)
    case("ScaledDotProductAttention-13", *heads, floats(4, 5), 0.7, floats(2, 3, 4, 1), causal=False)
    case(
        "ScaledDotProductAttention-13", floats(2, 4, 8), floats(1, 5, 8), floats(2, 5, 6), floats(2, 1, 5), causal=False
    )

    mask = given(np.arange(9)[:, None] < [9, 6], np.float32)
    for merges in (True, False):
        case("CTCGreedyDecoder", floats(9, 2, 3), mask, ctc_merge_repeated=merges)
        case("CTCGreedyDecoderSeqLen-6", floats(2, 9, 3), given([9, 6], np.int32), merge_repeated=merges)
    case("CTCGreedyDecoderSeqLen-6", floats(2, 9, 3), given([9, 6], np.int32), i32(0), classes_index_type="i64")


def detection():
    corners = weights(2, 12, 2, low=0, high=0.5)
    boxes = given(np.concatenate([corners, corners + weights(2, 12, 2, low=0.2, high=0.5)], -1))
    scored = [boxes, floats(2, 3, 12, low=0, high=1)]
    for spelling in ("NonMaxSuppression-5", "NonMaxSuppression-9"):
        case(spelling, *scored, 4, 0.3, 0.2, box_encoding="corner", sort_result_descending=True, output_type="i32")
    case("NonMaxSuppression-9", *scored, 9, 0.4, 0.5, box_encoding="center", sort_result_descending=False)

    sizes = [given([3, 4]), [30, 48]]
    priors = {"min_size": [6.0, 9.0], "max_size": [12.0, 20.0], "aspect_ratio": [2.0, 1.0, 3.0], "offset": 0.5}
    for spelling, settings in [
        ("PriorBox", {"flip": True, "variance": [0.1, 0.1, 0.2, 0.3]}),
        ("PriorBox-8", {"step": 11.0, "clip": True, "variance": [0.3], "min_max_aspect_ratios_order": False}),
    ]:
        add(
            spelling,
            lambda net, s=spelling, a=settings: [net.op("Add", net.op(s, [3, 4], sizes[1], **priors, **a), floats(1))],
        )
    clusters = {"width": [6.0, 19.0], "height": [12.0, 7.0], "offset": 0.4, "variance": [0.1, 0.1, 0.2, 0.3]}
    for settings in ({"clip": True}, {"clip": False, "step_w": 9.0, "step_h": 7.0}):
        case("PriorBoxClustered", *sizes, **clusters, **settings)

    anchors = np.stack([boxes.array[0].ravel(), np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), 12)])[None]
    scores = floats(2, 36, low=0, high=1)
    usual = {"background_label_id": 0, "top_k": 8, "keep_top_k": [6], "nms_threshold": 0.3, "confidence_threshold": 0.2}
    usual |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "share_location": True, "normalized": True}
    case("DetectionOutput", floats(2, 48), scores, anchors, **usual, num_classes=3)
    for changes in (
        {"keep_top_k": [30], "clip_after_nms": True},
        {"keep_top_k": [-1], "top_k": -1, "clip_before_nms": True},
    ):
        case("DetectionOutput-8", floats(2, 48), scores, anchors, **usual | changes)
    by_class = {"share_location": False, "background_label_id": -1, "variance_encoded_in_target": True}
    by_class |= {"code_type": "caffe.PriorBoxParameter.CORNER"}
    case("DetectionOutput-8", floats(2, 144, low=-0.05, high=0.05), scores, anchors[:, :1], **usual | by_class)

    region = {"coords": 4, "classes": 3, "axis": 1, "end_axis": 3, "anchors": [1.0] * 6}
    case("RegionYolo", floats(2, 16, 3, 4), **region, num=2, do_softmax=True, mask=[])
    case("RegionYolo", floats(2, 16, 3, 4), **region, num=3, do_softmax=False, mask=[0, 2])
    case("ReorgYolo-2", floats(2, 8, 4, 6), stride=[2, 2])


def decoded(net, zero_points):
    steps = net.op("Convert", weights(4, 5, low=0, high=255, dtype=np.uint8), destination_type="f32")
    matrix = net.op("Multiply", net.op("Subtract", steps, zero_points), weights(4, 1, low=0.1))
    return net.op("MatMul", floats(2, 5), matrix, transpose_a=False, transpose_b=True)


def quantization():
    wide = floats(2, 3, 40, low=-3, high=3)
    for low, high, levels in [(-1.28, 1.27, 256), (0.0, 2.0, 256), (-1.0, 1.0, 255), (-0.4, 1.0, 256), (-2.0, 1.0, 16)]:
        case("FakeQuantize", wide, low, high, low, high, levels=levels)
    case("FakeQuantize", wide, -1.28, 1.27, 0.0, 255.0, levels=256)
    case("FakeQuantize", wide, -0.5, 1.0, -1.0, 1.0, levels=2)
    case("FakeQuantize", wide, given(-1, np.float32), 2.0, 3.0, -1.0, levels=5)
    highs = weights(1, 3, 1, low=1)
    case("FakeQuantize", wide, -highs * np.float32(128 / 127), highs, -highs * np.float32(128 / 127), highs, levels=256)
    for zero_points in (weights(4, 1, low=0, high=255).round(), weights(4, 1), weights(5, low=0).round()):
        add("Multiply", lambda net, zero_points=zero_points: decoded(net, zero_points))
    spread = given(weights(200, low=-1, high=1) * 10 ** weights(200, low=-6, high=5), np.float32)
    for dtype in ("f8e4m3", "f8e5m2"):
        case("FakeConvert-13", spread, 1.0, destination_type=dtype)
        case("FakeConvert-13", wide, 4.0, 0.5, destination_type=dtype)


for topic in (functions, arithmetic, reductions, normalization, windows, resizing, shaping, indexing):
    topic()
for topic in (signals, sequences, detection, quantization):
    topic()
