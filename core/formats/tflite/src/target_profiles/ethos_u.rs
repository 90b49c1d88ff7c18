//! What Vela puts on an Ethos-U55 or U65. The U85 takes all of this, and more.
//!
//! Read from the report that `vela --supported-ops-report` writes: <https://pypi.org/project/ethos-u-vela/5.2.0/>.

use tensorlathe_format::source::Size;
use tensorlathe_ir::DType::{self, I8, I16, I32, I64, U8};

use super::operator::{Operator, scales_of, shape_of};
use super::table::{
    CONSTANT_OUTPUT_SHAPE, CONSTANT_PARAMETERS, CONSTANT_SPLIT_AXIS, Demand, FORWARD_STEPS, PLAIN_LSTM, Row, Table,
    needs, row,
};

const AXES: usize = 8;
/// The longest axis that the NPU addresses.
const LONGEST: i64 = 1 << 16;

pub const TABLE: Table = Table {
    runtime: "the Ethos-U",
    basis: "The table was read from the supported-operator report of Vela 5.2.0 for the Ethos-U55 and U65, and tried \
        against that Vela. TFLite Micro's table judges what is left to the CPU.",
    rows: ROWS,
    demands: &[INTEGER_RESULT, QUANTIZED, FIXED_SIZES],
};

const NARROW: &[DType] = &[I8, U8, I16];
const ANY_WIDTH: &[DType] = &[I8, U8, I16, I32];

const ROWS: &[Row] = &[
    row("CONV_2D", NARROW, 4, &[BYTE_WEIGHTS, CONSTANT_PARAMETERS, SHORT_OR_PLAIN_STRIDES]),
    row("DEPTHWISE_CONV_2D", NARROW, 4, &[BYTE_WEIGHTS, CONSTANT_PARAMETERS, SHORT_STRIDES]),
    row("TRANSPOSE_CONV", NARROW, 4, &[BYTE_WEIGHTS, CONSTANT_OUTPUT_SHAPE, DOUBLING_STRIDES]),
    row("FULLY_CONNECTED", ANY_WIDTH, AXES, &[BYTE_WEIGHTS, needs("a constant bias", |op| op.is_constant(2))]),
    row("BATCH_MATMUL", &[I8], AXES, &[]),
    row("UNIDIRECTIONAL_SEQUENCE_LSTM", NARROW, 3, &[PLAIN_LSTM]),
    row("AVERAGE_POOL_2D", NARROW, 4, &[SHORT_OR_PLAIN_STRIDES, POOL_WINDOW, PADDED_AVERAGE_WINDOW]),
    row("MAX_POOL_2D", NARROW, 4, &[SHORT_OR_PLAIN_STRIDES, POOL_WINDOW]),
    row("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", NARROW, 4, &[CONSTANT_PARAMETERS, RESIZING_FACTOR]),
    // Functions of one tensor
    row("ABS EXP HARD_SWISH LEAKY_RELU LOGISTIC TANH QUANTIZE", NARROW, AXES, &[]),
    row("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", NARROW, AXES, &[]),
    row("ELU", &[I8], AXES, &[]),
    row("GELU", &[I8, U8], AXES, &[]),
    row("LOG RSQRT", &[I8, I16], AXES, &[]),
    row("SOFTMAX", NARROW, AXES, &[FEW_ROWS]),
    // Functions of two
    row("ADD SUB MUL NEG", ANY_WIDTH, AXES, &[]),
    row("PRELU SQUARED_DIFFERENCE", NARROW, AXES, &[]),
    row("MAXIMUM MINIMUM", NARROW, AXES, &[OPERANDS_QUANTIZED_ALIKE]),
    // Reductions
    row("MEAN", NARROW, 4, &[CONSTANT_PARAMETERS, MEAN_AXES]),
    row("SUM", ANY_WIDTH, AXES, &[CONSTANT_PARAMETERS]),
    row("REDUCE_MAX REDUCE_MIN", NARROW, AXES, &[CONSTANT_PARAMETERS]),
    row("ARG_MAX", NARROW, AXES, &[SHORT_LAST_AXIS]),
    // Ops that move elements
    row("RESHAPE SQUEEZE EXPAND_DIMS", ANY_WIDTH, AXES, &[]),
    row("TRANSPOSE MIRROR_PAD", ANY_WIDTH, AXES, &[CONSTANT_PARAMETERS]),
    row("PAD PADV2 SLICE SPLIT_V TILE REVERSE_V2", NARROW, AXES, &[CONSTANT_PARAMETERS]),
    row("STRIDED_SLICE", NARROW, AXES, &[CONSTANT_PARAMETERS, FORWARD_STEPS, STEPS_ALONG_SPACE]),
    row("SPLIT", NARROW, AXES, &[CONSTANT_SPLIT_AXIS]),
    row("CONCATENATION PACK UNPACK", NARROW, AXES, &[]),
];

const INTEGER_RESULT: Demand = needs("a result of integers of at most 32 bits", |op| match op.output_dtype() {
    Some(I64) => op.node.op == "ARG_MAX",
    dtype => dtype.is_some_and(|dtype| ANY_WIDTH.contains(&dtype)),
});
const QUANTIZED: Demand = needs("one scale and zero point on each computed tensor", |op| {
    let is_exempt =
        matches!(op.node.op.as_str(), "ARG_MAX" | "EXPAND_DIMS" | "MIRROR_PAD" | "PAD" | "PADV2" | "TRANSPOSE");
    let is_plain_arithmetic = op.dtype() == Some(I32) && matches!(op.node.op.as_str(), "ADD" | "SUB" | "MUL" | "NEG");
    is_exempt || is_plain_arithmetic || [op.data(), op.output()].into_iter().all(|tensor| scales_of(tensor).len() == 1)
});
const FIXED_SIZES: Demand = needs("fixed sizes, but for the first", |op| {
    let mut later_sizes = op.activations().flat_map(|tensor| tensor.stored.shape.iter().flatten().skip(1));
    later_sizes.all(|size| matches!(size, Size::Fixed(_)))
});

const BYTE_WEIGHTS: Demand = needs("weights of 8 bits", |op| matches!(op.input_dtype(1), Some(I8 | U8)));
const SHORT_STRIDES: Demand = needs("strides of at most 3", has_short_strides);
const SHORT_OR_PLAIN_STRIDES: Demand = needs("strides of at most 3, or else neither padding nor dilation", |op| {
    let is_dilated = op.int("dilation_h_factor") > 1 || op.int("dilation_w_factor") > 1;
    has_short_strides(op) || (op.text("padding") == "VALID" && !is_dilated)
});
const DOUBLING_STRIDES: Demand = needs("strides of 1×1 or 2×2, or 2 along the only axis", |op| {
    let is_flat = |axis: usize| op.shape(2).get(axis) == Some(&1) && op.shape(1).get(axis) == Some(&1);
    match op.strides() {
        [1, 1] | [2, 2] => true,
        [1, 2] => is_flat(1),
        [2, 1] => is_flat(2),
        _ => false,
    }
});
const POOL_WINDOW: Demand = needs("a window at most 256 high, of at most 65,536 elements", |op| {
    let [height, width] = op.window();
    height <= 256 && height * width <= LONGEST
});
const PADDED_AVERAGE_WINDOW: Demand = needs("a window of at most 8×8 where it pads", |op| {
    op.text("padding") == "VALID" || op.window().iter().all(|&side| side <= 8)
});
const RESIZING_FACTOR: Demand = needs(
    "both sides to grow 2, 4 or 8 times, or just 2 times if it is bilinear between pixels' centres",
    resizes_simply,
);
const FEW_ROWS: Demand = needs("fewer than 65,536 rows", |op| {
    op.shape(0).iter().rev().skip(1).take(2).fold(1i64, |rows, &size| rows.saturating_mul(size)) < LONGEST
});
const OPERANDS_QUANTIZED_ALIKE: Demand = needs("operands that have the result's scale and zero point", |op| {
    op.keeps_quantization(0) && op.keeps_quantization(1)
});
const MEAN_AXES: Demand =
    needs("a batch of 1, axes of at most 4,096, and a side of 1 to average over channels", averages_simply);
const SHORT_LAST_AXIS: Demand = needs("the last axis, of at most 127 elements", |op| {
    let shape = op.shape(0);
    let is_last = op.ints(1).iter().all(|&axis| axis == -1 || axis == shape.len() as i64 - 1);
    is_last && op.is_constant(1) && shape.last() <= Some(&127)
});
const STEPS_ALONG_SPACE: Demand = needs("steps of 1, but along the height and the width", |op| {
    op.ints(3).iter().rev().enumerate().all(|(from_last, &step)| step == 1 || matches!(from_last, 1 | 2))
});

/// What Vela needs of an op, if it gives up on the whole file without that. Its report says none of this.
pub fn fatal_lack(op: &Operator) -> Option<&'static str> {
    let mut ports = op.graph.inputs.iter().chain(&op.graph.outputs).map(|port| port.value);
    let touches = |value| op.node.inputs.contains(&Some(value)) || op.node.outputs.contains(&value);
    match (op.node.op.as_str(), op.dtype()) {
        ("HARD_SWISH" | "ARG_MAX", Some(dtype)) if dtype.size() > 1 => Some("an operand of 8 bits"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", Some(dtype)) if !matches!(dtype, I8 | I16) => {
            Some("an operand of int8 or int16")
        }
        _ if ports.any(|port| op.graph[port].stored.dtype == Some(DType::Bool) && touches(port)) => {
            Some("no bool among the model's inputs and outputs")
        }
        _ => None,
    }
}

fn has_short_strides(op: &Operator) -> bool {
    op.strides().iter().all(|&stride| stride <= 3)
}

fn resizes_simply(op: &Operator) -> bool {
    let (&[_, height, width, _], &[_, new_height, new_width, _]) = (&op.shape(0)[..], &shape_of(op.output())[..])
    else {
        return false;
    };
    if [height, width] == [1, 1] || [height, width] == [new_height, new_width] {
        return true;
    }
    let shortened_by = op.int("align_corners");
    let is_between_centres = op.node.op == "RESIZE_BILINEAR" && op.int("half_pixel_centers") != 0;
    let factors: &[i64] = if is_between_centres { &[2] } else { &[2, 4, 8] };
    factors.iter().any(|factor| {
        let grows = |old: i64, new: i64| [old, new] == [1, 1] || (old - shortened_by) * factor == new - shortened_by;
        grows(height, new_height) && grows(width, new_width)
    })
}

fn averages_simply(op: &Operator) -> bool {
    let shape = op.shape(0);
    let rank = shape.len() as i64;
    let axes = op.ints(1);
    let is_reduced = |axis: i64| axes.contains(&axis) || axes.contains(&(axis - rank));
    let has_one_picture = rank < 4 || shape[0] == 1;
    let are_short = (0..).zip(&shape).all(|(axis, &size)| !is_reduced(axis) || size <= 4096);
    let has_side_of_one = rank < 3 || shape.iter().rev().take(3).any(|&size| size == 1);
    has_one_picture && are_short && (!is_reduced(rank - 1) || has_side_of_one)
}
