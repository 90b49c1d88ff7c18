//! What LiteRT's XNNPACK delegate takes, with the flags that it has by default.
//!
//! Read from <https://github.com/google-ai-edge/LiteRT/blob/f67457790/tflite/delegates/xnnpack/xnnpack_delegate.cc>.

use tensorlathe_ir::DType::{self, F16, F32, I8, I32, U8};

use super::operator::{Operator, scales_of, shape_of, zero_point_of};
use super::table::{
    CONSTANT_OUTPUT_SHAPE, CONSTANT_PARAMETERS, CONSTANT_SPLIT_AXIS, Demand, NO_AXIS_MASKS, ONE_TYPE, PLAIN_SOFTMAX,
    Row, Table, needs, row,
};

pub const MOST_JOINED: usize = 5;
const AXES: usize = 6;

pub const TABLE: Table = Table {
    runtime: "XNNPACK",
    basis: "The table was read from LiteRT's XNNPACK delegate at commit f67457790, of August 2026, and tried against \
        LiteRT 2.4.1.",
    rows: ROWS,
    demands: &[QUANTIZED_BYTES, needs("a fused activation that only clamps", |op| op.only_clamps())],
};

const FLOATS: &[DType] = &[F32, F16];
const FLOATS_AND_BYTES: &[DType] = &[F32, F16, I8, U8];

const ROWS: &[Row] = &[
    row("CONV_2D", FLOATS_AND_BYTES, 4, &[WEIGHTS_AND_BIAS, ONE_TYPE]),
    row("DEPTHWISE_CONV_2D", FLOATS_AND_BYTES, 4, &[WEIGHTS_AND_BIAS, MATCHING_WEIGHTS, ONE_TYPE]),
    row("TRANSPOSE_CONV", &[F32, I8, U8], 4, &[CONSTANT_OUTPUT_SHAPE, CONSTANT_FILTER]),
    row("FULLY_CONNECTED", FLOATS_AND_BYTES, AXES, &[DENSE_WEIGHTS, ONE_TYPE]),
    row("BATCH_MATMUL", FLOATS_AND_BYTES, AXES, &[SYMMETRIC_RIGHT_SIDE]),
    row("AVERAGE_POOL_2D", FLOATS, 4, &[NO_GAPS]),
    row("MAX_POOL_2D", &[F32, I8, U8], 4, &[NO_GAPS]),
    row("RESIZE_BILINEAR", &[F32, I8, U8], 4, &[CONSTANT_PARAMETERS]),
    row("custom.Convolution2DTransposeBias custom.MaxPoolingWithArgmax2D custom.MaxUnpooling2D", &[F32], 4, &[]),
    // Functions of one tensor
    row("ABS CEIL COS EXP FLOOR LOG NEG ROUND RSQRT SIN SQRT SQUARE", FLOATS, AXES, &[]),
    row("GELU HARD_SWISH RELU RELU6 RELU_N1_TO_1", FLOATS, AXES, &[]),
    row("SOFTMAX", FLOATS, AXES, &[PLAIN_SOFTMAX]),
    row("ELU", &[F32, F16, I8], AXES, &[]),
    row("LOGISTIC TANH", FLOATS_AND_BYTES, AXES, &[]),
    row("LEAKY_RELU", FLOATS_AND_BYTES, AXES, &[LEAKY_SLOPE]),
    row("QUANTIZE", FLOATS_AND_BYTES, AXES, &[REQUANTIZING]),
    row("DEQUANTIZE", &[F16, I8, U8], AXES, &[HALVES_ARE_WEIGHTS]),
    row("DENSIFY", &[F32, F16, I8], AXES, &[]),
    // Functions of two
    row("ADD SUB", FLOATS_AND_BYTES, AXES, &[SUM_SCALES, NOT_EMPTY]),
    row("MUL", FLOATS_AND_BYTES, AXES, &[PRODUCT_SCALE, NOT_EMPTY]),
    row("DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE", FLOATS, AXES, &[NOT_EMPTY]),
    row("PRELU", FLOATS, AXES, &[needs("a constant slope", |op| op.is_weight(1))]),
    // Reductions
    row("MEAN SUM REDUCE_MAX REDUCE_MIN", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS, INT32_PARAMETERS]),
    // Ops that move elements
    row("RESHAPE", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS, INT32_PARAMETERS, RESHAPE_TARGET, NOT_EMPTY]),
    row("TRANSPOSE", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS]),
    row("PAD", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS, INT32_PARAMETERS]),
    row("SLICE", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS, STATED_SIZES]),
    row("STRIDED_SLICE", FLOATS_AND_BYTES, AXES, &[CONSTANT_PARAMETERS, INT32_PARAMETERS, NO_AXIS_MASKS, UNIT_STEPS]),
    row("SPLIT", FLOATS_AND_BYTES, AXES, &[CONSTANT_SPLIT_AXIS, FEW_RESULTS]),
    row("CONCATENATION", FLOATS_AND_BYTES, AXES, &[FEW_PARTS]),
    row("DEPTH_TO_SPACE SPACE_TO_DEPTH", FLOATS_AND_BYTES, 4, &[]),
    // State
    row("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", FLOATS_AND_BYTES, AXES, &[]),
];

const QUANTIZED_BYTES: Demand = needs("one scale and zero point on each computed tensor of bytes", |op| {
    let mut bytes = op.activations().filter(|tensor| matches!(tensor.stored.dtype, Some(I8 | U8)));
    op.node.op == "DENSIFY" || op.is_weight(0) || bytes.all(|tensor| scales_of(Some(tensor)).len() == 1)
});
const NOT_EMPTY: Demand = needs("tensors that are not empty", |op| !shape_of(op.output()).contains(&0));
const INT32_PARAMETERS: Demand =
    needs("its axes and sizes in int32", |op| op.input_dtype(1).is_none_or(|dtype| dtype == I32));

const WEIGHTS_AND_BIAS: Demand = needs("a constant filter of floats or bytes, and a constant bias", |op| {
    let is_unpacked = op.input_dtype(1).is_some_and(|dtype| FLOATS_AND_BYTES.contains(&dtype));
    is_unpacked && op.is_weight(1) && op.input(2).is_some() && op.is_weight(2)
});
const MATCHING_WEIGHTS: Demand = needs("a filter of its operand's type", |op| op.input_dtype(1) == op.dtype());
const CONSTANT_FILTER: Demand = needs("a constant filter and bias", |op| op.is_weight(1) && op.is_weight(3));
const DENSE_WEIGHTS: Demand = needs("constant weights and bias, in the default format", |op| {
    op.is_weight(1) && op.is_weight(2) && op.text("weights_format") != "SHUFFLED4x16INT8" && op.int("version") != 8
});
const SYMMETRIC_RIGHT_SIDE: Demand =
    needs("a zero point of 0 on the right side", |op| op.dtype() != Some(I8) || zero_point_of(op.input(1)) == 0);
const NO_GAPS: Demand = needs("strides no longer than the window", |op| {
    op.strides().iter().zip(op.window()).all(|(&stride, side)| stride <= side)
});

const LEAKY_SLOPE: Demand = needs("a slope that is not 0, and scales that are near enough", |op| {
    let slope = op.float("alpha");
    slope.is_normal() && op.scale_ratio(0).is_none_or(|ratio| can_rescale(ratio) && can_rescale(ratio * slope.abs()))
});
const REQUANTIZING: Demand = needs("bytes from floats, or from bytes of the same type and a scale near enough", |op| {
    let gives_bytes = matches!(op.output_dtype(), Some(I8 | U8));
    gives_bytes && op.scale_ratio(0).is_none_or(|ratio| op.output_dtype() == op.dtype() && can_rescale(ratio))
});
const HALVES_ARE_WEIGHTS: Demand =
    needs("float16 to be a weight's type", |op| op.dtype() != Some(F16) || op.is_weight(0));
const SUM_SCALES: Demand = needs("operands' scales from 1/1024 to 256 times the result's", |op| {
    (0..2).filter_map(|operand| op.scale_ratio(operand)).all(|ratio| (1.0 / 1024.0..256.0).contains(&ratio))
});
const PRODUCT_SCALE: Demand = needs("a product of the scales from 1/65536 to 256 times the result's", |op| {
    let ratio = op.scale_ratio(0).zip(scales_of(op.input(1)).first()).map(|(ratio, scale)| ratio * scale);
    ratio.is_none_or(|ratio| (1.0 / 65536.0..256.0).contains(&ratio))
});

const RESHAPE_TARGET: Demand = needs("a shape other than [-1], and the same scale and zero point", reshapes_simply);
const STATED_SIZES: Demand = needs("sizes that are positive", |op| op.ints(2).iter().all(|&size| size > 0));
const UNIT_STEPS: Demand = needs("a step of 1 for each axis", |op| op.ints(3) == vec![1; op.shape(0).len()]);
const FEW_RESULTS: Demand = needs("2 to 4 results", |op| (2..=4).contains(&op.node.outputs.len()));
const FEW_PARTS: Demand = needs("2 to 5 parts", |op| (2..=MOST_JOINED).contains(&op.node.inputs.len()));

fn can_rescale(ratio: f32) -> bool {
    (1.0 / 256.0..=128.0).contains(&ratio)
}

fn reshapes_simply(op: &Operator) -> bool {
    op.ints(1) != [-1] && op.keeps_quantization(0)
}
