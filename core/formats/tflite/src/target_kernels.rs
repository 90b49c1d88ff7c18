//! Which integer kernels LiteRT has, and what each asks of the scales and zero points around it.
//!
//! See <https://ai.google.dev/edge/litert/models/quantization_spec>.

use tensorlathe_ir::{DType, Dim, Quantization};

/// The position of the weights among the inputs of every op that has them.
pub const WEIGHTS: usize = 1;

/// Where an op with weights has its other inputs.
#[derive(Clone, Copy, PartialEq)]
pub struct WeightedLayout {
    pub input: usize,
    pub bias: usize,
    /// The weights' axis of output channels, along which they may have a scale for each slice.
    pub channel_axis: usize,
}

/// What an integer kernel asks of the quantizations around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    /// It has constant weights, and a bias whose scale is the product of theirs and the input's.
    Weighted(WeightedLayout),
    /// Each input and the output may have a different quantization.
    Rescaling,
    /// The inputs and the output share one quantization.
    SameQuantization,
    /// The output's quantization is [`fixed_quantization`].
    FixedOutput,
}

/// The ops that have a kernel for `int8`.
const INT8_KERNELS: &[(Kernel, &str)] = &[
    (Kernel::Weighted(WeightedLayout { input: 0, bias: 2, channel_axis: 0 }), "CONV_2D FULLY_CONNECTED"),
    (Kernel::Weighted(WeightedLayout { input: 0, bias: 2, channel_axis: 3 }), "DEPTHWISE_CONV_2D"),
    (Kernel::Weighted(WeightedLayout { input: 2, bias: 3, channel_axis: 0 }), "TRANSPOSE_CONV"),
    (
        Kernel::Rescaling,
        "ADD SUB MUL MEAN SUM BATCH_MATMUL RELU RELU6 LEAKY_RELU PRELU HARD_SWISH GELU ELU ABS EXP RSQRT",
    ),
    (
        Kernel::SameQuantization,
        "RESHAPE TRANSPOSE SLICE STRIDED_SLICE CONCATENATION PAD PADV2 MIRROR_PAD GATHER TILE BROADCAST_TO \
         DEPTH_TO_SPACE SPACE_TO_DEPTH MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM \
         MINIMUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN",
    ),
    (Kernel::FixedOutput, "SOFTMAX LOG_SOFTMAX LOGISTIC TANH"),
];
const WITHOUT_INT16: &str =
    "PRELU HARD_SWISH GELU ELU RSQRT TILE DEPTH_TO_SPACE SPACE_TO_DEPTH ARG_MAX ARG_MIN LOG_SOFTMAX";
const WITHOUT_UINT8: &str = "BATCH_MATMUL ELU ABS EXP RSQRT";

/// How many pixels from the right place a resize may read.
const MOST_DRIFT: f64 = 1.0 / 32.0;

/// The kernel that computes `op` on integers of `dtype`, if there is one.
pub fn kernel_of(op: &str, dtype: DType) -> Option<Kernel> {
    let is_among = |ops: &str| ops.split_whitespace().any(|name| name == op);
    let lacking = match dtype {
        DType::I8 => "",
        DType::I16 => WITHOUT_INT16,
        DType::U8 => WITHOUT_UINT8,
        _ => return None,
    };
    INT8_KERNELS.iter().find(|(_, ops)| is_among(ops) && !is_among(lacking)).map(|(kernel, _)| *kernel)
}

/// Whether the kernel of `op` that gives `dtype` takes signed weights of 2 or 4 `bits`.
pub fn takes_packed_weights(op: &str, dtype: DType, bits: usize) -> bool {
    match op {
        "FULLY_CONNECTED" => matches!((dtype, bits), (DType::F32 | DType::I8, _) | (DType::I16, 4)),
        "CONV_2D" => matches!((dtype, bits), (DType::F32 | DType::I8, 4)),
        "DEPTHWISE_CONV_2D" => (dtype, bits) == (DType::I8, 4),
        _ => false,
    }
}

/// Whether LiteRT's `DEQUANTIZE` takes integers that are quantized so.
pub fn can_dequantize(quantization: &Quantization) -> bool {
    quantization.bits() == 8 || (quantization.dtype == DType::I16 && quantization.zero_points == [0])
}

/// Whether the integer kernel of a bilinear resize reads from the wrong places, at some size. It holds the ratio of the
/// sizes in 1,024ths, and the error of that adds up along the axis.
pub fn resize_drifts(input: &Dim, output: &Dim, aligns_corners: bool) -> bool {
    let shortened_by = i64::from(aligns_corners);
    let from = input - shortened_by;
    let to = output - shortened_by;
    if let (Some(from), Some(to)) = (from.known(), to.known()) {
        let ratio = from as f64 / to as f64;
        return !input.is(1) && (ratio - (1024.0 * ratio).round() / 1024.0).abs() * to as f64 > MOST_DRIFT;
    }
    let is_exact = (0..=10).any(|power| &from * (1i64 << power) == to) || (1..=16i64).any(|times| &to * times == from);
    !input.is(1) && !is_exact
}

/// The scale and zero point that the specification fixes for an op's output.
pub fn fixed_quantization(op: &str, dtype: DType) -> Option<Quantization> {
    let (scale, zero_point) = match op {
        "SOFTMAX" | "LOGISTIC" | "TANH" if dtype == DType::I16 => {
            return Some(Quantization::single(dtype, 1.0 / 32768.0, 0));
        }
        "SOFTMAX" | "LOGISTIC" => (1.0 / 256.0, -128),
        "TANH" => (1.0 / 128.0, 0),
        "LOG_SOFTMAX" => (1.0 / 16.0, 127),
        _ => return None,
    };
    Quantization::single(DType::I8, scale, zero_point).in_dtype(dtype)
}
