//! What LiteRT's GPU delegate takes, with quantized models allowed, as they are by default. It computes those in floats.
//!
//! Read from <https://github.com/google-ai-edge/LiteRT/blob/f67457790/tflite/tools/versioning/gpu_compatibility.cc> and
//! <https://github.com/google-ai-edge/LiteRT/blob/f67457790/tflite/delegates/gpu/common/model_builder.cc>. Unlike the
//! other tables, this one has never been tried against its runtime.

use tensorlathe_ir::DType::{self, Bool, F16, F32, I8, I32, U8};

use super::operator::{Operator, shape_of};
use super::table::{
    CONSTANT_OUTPUT_SHAPE, CONSTANT_PARAMETERS, Demand, FORWARD_STEPS, NO_AXIS_MASKS, PLAIN_SOFTMAX, Row, Table, needs,
    row,
};

const AXES: usize = 4;

pub const TABLE: Table = Table {
    runtime: "the GPU delegate",
    basis: "The table was only read from the source of LiteRT's GPU delegate, at commit f67457790 of August 2026. It has \
        not been tried against the delegate, and a GPU's driver may refuse more.",
    rows: ROWS,
    demands: &[COMPUTED_TYPES, KNOWN_VERSION],
};

const NUMBERS: &[DType] = &[F32, F16, I8, U8];

const ROWS: &[Row] = &[
    row("CONV_2D DEPTHWISE_CONV_2D", NUMBERS, AXES, &[CONSTANT_BIAS]),
    row("TRANSPOSE_CONV", NUMBERS, AXES, &[CONSTANT_OUTPUT_SHAPE]),
    row("FULLY_CONNECTED", NUMBERS, AXES, &[COMPUTED_DATA]),
    row("BATCH_MATMUL", NUMBERS, AXES, &[COMPUTED_DATA, MATRIX_IF_CONSTANT]),
    row("LSTM AVERAGE_POOL_2D MAX_POOL_2D", NUMBERS, AXES, &[]),
    row("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", NUMBERS, AXES, &[CONSTANT_PARAMETERS]),
    row(CUSTOM_OPS, NUMBERS, AXES, &[]),
    // Functions of one tensor
    row("ABS COS EXP FLOOR LOG NEG RSQRT SIGN SIN SQRT SQUARE", NUMBERS, AXES, &[COMPUTED_DATA]),
    row("ELU GELU HARD_SWISH LOGISTIC TANH QUANTIZE", NUMBERS, AXES, &[COMPUTED_DATA]),
    row("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU PRELU DEQUANTIZE DENSIFY", NUMBERS, AXES, &[]),
    row("SOFTMAX", NUMBERS, AXES, &[PLAIN_SOFTMAX]),
    row("CUMSUM", &[F32, F16], AXES, &[CONSTANT_PARAMETERS]),
    row("CAST", &[F32, F16, I32, Bool], AXES, &[COMPUTED_DATA, CAST_TYPES]),
    // Functions of several
    row("ADD MUL", NUMBERS, AXES, &[ALIGNED_RANKS]),
    row("ADD_N", NUMBERS, AXES, &[needs("just two operands", |op| op.node.inputs.len() == 2)]),
    row("SUB DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW SQUARED_DIFFERENCE", NUMBERS, AXES, &[]),
    row("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", NUMBERS, AXES, &[FEEDS_FLOATS]),
    row("LOGICAL_AND", &[Bool], AXES, &[FEEDS_FLOATS]),
    row("SELECT SELECT_V2", NUMBERS, AXES, &[WHOLE_CHOICES]),
    // Reductions
    row("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", NUMBERS, AXES, &[COMPUTED_DATA, CONSTANT_PARAMETERS]),
    // Ops that move elements
    row("RESHAPE TILE TRANSPOSE", NUMBERS, AXES, &[COMPUTED_DATA, CONSTANT_PARAMETERS]),
    row("CONCATENATION PACK UNPACK SPLIT SPLIT_V DEPTH_TO_SPACE SPACE_TO_DEPTH", NUMBERS, AXES, &[]),
    row("SLICE", NUMBERS, AXES, &[THREE_OR_FOUR_AXES, CONSTANT_PARAMETERS]),
    row("STRIDED_SLICE", NUMBERS, AXES, &[THREE_OR_FOUR_AXES, CONSTANT_PARAMETERS, NO_AXIS_MASKS, FORWARD_STEPS]),
    row("PAD PADV2", NUMBERS, AXES, &[THREE_OR_FOUR_AXES, COMPUTED_DATA, CONSTANT_PARAMETERS]),
    row("MIRROR_PAD", NUMBERS, AXES, &[THREE_OR_FOUR_AXES, CONSTANT_PARAMETERS, REFLECTING]),
    row("GATHER", NUMBERS, AXES, &[VECTOR_OF_INDICES]),
    row("ONE_HOT", &[I32], AXES, &[CONSTANT_PARAMETERS, ONE_HOT_ROW]),
];

const CUSTOM_OPS: &str =
    "custom.Convolution2DTransposeBias custom.MaxPoolingWithArgmax2D custom.MaxUnpooling2D custom.Resampler";

/// The latest version of each op that it knows. It asks for none of the ops that are left out.
const LATEST_VERSIONS: &[(i64, &str)] = &[
    (1, "CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE SELECT SELECT_V2"),
    (2, "CONCATENATION PAD PADV2 MIRROR_PAD AVERAGE_POOL_2D MAX_POOL_2D QUANTIZE SLICE SOFTMAX SPACE_TO_DEPTH"),
    (2, "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIGN SIN"),
    (2, "SQRT SQUARE TANH ADD ADD_N SUB DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW SQUARED_DIFFERENCE LOGICAL_AND"),
    (2, "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"),
    (3, "MUL DEQUANTIZE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV"),
    (4, "LSTM STRIDED_SLICE TRANSPOSE"),
    (6, "CONV_2D DEPTHWISE_CONV_2D"),
    (9, "FULLY_CONNECTED"),
];

const KNOWN_VERSION: Demand = needs("an earlier version of the op", |op| {
    let listed = LATEST_VERSIONS.iter().find(|(_, ops)| ops.split(' ').any(|name| name == op.node.op));
    listed.is_none_or(|&(latest, _)| op.int("version") <= latest)
});
const COMPUTED_TYPES: Demand = needs("computed tensors of floats or bytes", |op| {
    let also: &[DType] = match op.node.op.as_str() {
        "CAST" => &[I32, Bool],
        "GATHER" | "ONE_HOT" => &[I32],
        "EQUAL" | "NOT_EQUAL" | "GREATER" | "GREATER_EQUAL" | "LESS" | "LESS_EQUAL" => &[Bool],
        "LOGICAL_AND" | "SELECT" | "SELECT_V2" => &[Bool],
        _ => &[],
    };
    op.activations()
        .filter_map(|tensor| tensor.stored.dtype)
        .all(|dtype| NUMBERS.contains(&dtype) || also.contains(&dtype))
});
const COMPUTED_DATA: Demand = needs("a first operand that is no constant", |op| !op.is_constant(0));
const CONSTANT_BIAS: Demand = needs("a constant bias", |op| op.is_weight(2));
const MATRIX_IF_CONSTANT: Demand =
    needs("a constant right side to be one matrix", |op| !op.is_weight(1) || op.shape(1).len() == 2);
const CAST_TYPES: Demand = needs("a cast between float32 and int32 or bool", |op| {
    matches!(
        (op.dtype(), op.output_dtype()),
        (Some(F32 | I32), Some(F32 | I32)) | (Some(Bool), Some(F32 | F16)) | (Some(F32 | F16), Some(Bool))
    )
});
const ALIGNED_RANKS: Demand = needs("operands of one rank, or a vector or a scalar", has_aligned_ranks);
const FEEDS_FLOATS: Demand = needs("its result to go only to a cast or a select that gives floats", feeds_floats);
const WHOLE_CHOICES: Demand = needs("choices that are scalars, or have the result's shape and not two axes", |op| {
    (1..3).all(|choice| match &op.shape(choice)[..] {
        [] | [1] => true,
        shape => shape == shape_of(op.output()) && (shape.len() != 2 || op.is_constant(choice)),
    })
});
const THREE_OR_FOUR_AXES: Demand = needs("three or four axes", |op| op.shape(0).len() >= 3);
const REFLECTING: Demand = needs("the mode REFLECT", |op| op.text("mode") == "REFLECT");
const VECTOR_OF_INDICES: Demand =
    needs("a vector of int32 indices", |op| op.shape(1).len() == 1 && op.input_dtype(1) == Some(I32));
const ONE_HOT_ROW: Demand = needs("one row of indices, and a new last axis", |op| {
    op.int("axis") == -1 && op.shape(0).iter().rev().skip(1).take(2).all(|&size| size == 1)
});

/// Beside four axes it also takes three, and some pairs, which it lines up with the right ones.
fn has_aligned_ranks(op: &Operator) -> bool {
    let mut shapes = [op.shape(0), op.shape(1)];
    if shapes[0].len() > shapes[1].len() {
        shapes.swap(0, 1);
    }
    match (&shapes[0][..], &shapes[1][..]) {
        ([] | [_], _) | ([_, _, _] | [1, 1], [1, _, _, _]) => true,
        ([rows, columns], [batch, _, _, channels]) => rows == batch && columns == channels,
        (shorter, longer) => shorter.len() == longer.len(),
    }
}

fn feeds_floats(op: &Operator) -> bool {
    let result = op.node.outputs.first().copied();
    let mut users = op.graph.nodes.iter().filter(|node| node.inputs.contains(&result));
    let (Some(user), None) = (users.next(), users.next()) else { return false };
    matches!(user.op.as_str(), "CAST" | "SELECT" | "SELECT_V2")
        && user.outputs.iter().all(|&output| matches!(op.graph[output].stored.dtype, Some(F32 | F16)))
}
