//! What TFLite Micro's reference kernels take.
//!
//! Read from <https://github.com/tensorflow/tflite-micro/tree/90b983c2b/tensorflow/lite/micro/kernels>.

use tensorlathe_ir::DType::{self, Bool, F32, I8, I16, I32, I64, U8, U32};

use super::operator::scales_of;
use super::table::{CONSTANT_PARAMETERS, CONSTANT_SPLIT_AXIS, Demand, ONE_TYPE, PLAIN_LSTM, Row, Table, needs, row};

pub const MOST_JOINED: usize = 10;
/// A kernel's shape has room for no more.
const AXES: usize = 6;

pub const TABLE: Table = Table {
    runtime: "TFLite Micro",
    basis: "The table was read from TFLite Micro's reference kernels at commit 90b983c2b, of August 2026, and tried \
        against the tflite-micro package of October 2026.",
    rows: ROWS,
    demands: &[],
};

const ALL: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool];

const ROWS: &[Row] = &[
    row("CONV_2D DEPTHWISE_CONV_2D", &[F32, I8, I16], 4, &[MATCHING_WEIGHTS, ONE_TYPE]),
    row("TRANSPOSE_CONV", &[F32, I8, I16], 4, &[MATCHING_WEIGHTS, ONE_TYPE]),
    row("FULLY_CONNECTED", &[F32, I8, I16], AXES, &[MATCHING_WEIGHTS, ONE_TYPE]),
    row("BATCH_MATMUL", &[F32, I8, I16], 5, &[MATCHING_OPERANDS, ONE_TYPE]),
    row("UNIDIRECTIONAL_SEQUENCE_LSTM", &[F32, I8, I16], 3, &[PLAIN_LSTM, MATCHING_WEIGHTS]),
    row("SVDF", &[F32, I8], 2, &[MATCHING_WEIGHTS]),
    row("AVERAGE_POOL_2D MAX_POOL_2D", &[F32, I8, I16], 4, &[]),
    row("L2_POOL_2D", &[F32], 4, &[]),
    row("RESIZE_BILINEAR", &[F32, I8], 4, &[CONSTANT_PARAMETERS]),
    row("RESIZE_NEAREST_NEIGHBOR", &[F32, I8, I16], 4, &[CONSTANT_PARAMETERS]),
    // Functions of one tensor
    row("ABS RSQRT RELU RELU6 LEAKY_RELU LOGISTIC TANH SOFTMAX", &[F32, I8, I16], AXES, &[]),
    row("ELU HARD_SWISH LOG_SOFTMAX CUMSUM", &[F32, I8], AXES, &[]),
    row("L2_NORMALIZATION", &[F32, I8], 4, &[]),
    row("CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE", &[F32], AXES, &[]),
    row("LOGICAL_NOT", &[Bool], AXES, &[]),
    row("CAST", &[F32, I8, I16, I32, U32, Bool], AXES, &[CAST_RESULT]),
    row("QUANTIZE", &[F32, I8, U8, I16, I32], AXES, &[QUANTIZED_RESULT]),
    row("DEQUANTIZE", &[I8, U8, I16], AXES, &[ONE_SCALE]),
    // Functions of several
    row("ADD SUB MUL", &[F32, I8, I16, I32], AXES, &[]),
    row("DIV", &[F32, I8, I32], 5, &[]),
    row("MAXIMUM MINIMUM", &[F32, I8, I16, I32, I64], 5, &[]),
    row("SQUARED_DIFFERENCE", &[F32, I8, I16, I32], 4, &[]),
    row("PRELU", &[F32, I8, I16], 4, &[]),
    row("FLOOR_DIV FLOOR_MOD", &[F32], 4, &[]),
    row("ADD_N", &[F32, I8], AXES, &[]),
    row("EQUAL NOT_EQUAL", &[F32, I8, I32, I64, Bool], 4, &[]),
    row("GREATER", &[F32, I8, I16, I32, I64], 4, &[]),
    row("GREATER_EQUAL LESS LESS_EQUAL", &[F32, I8, I32, I64], 4, &[]),
    row("LOGICAL_AND LOGICAL_OR", &[Bool], 4, &[]),
    row("SELECT_V2", &[F32, I8, I16], 5, &[]),
    // Reductions
    row("MEAN SUM", &[F32, I8, I16], AXES, &[]),
    row("REDUCE_MAX REDUCE_MIN", &[F32, I8], AXES, &[]),
    row("REDUCE_ALL", &[Bool], AXES, &[]),
    row("ARG_MAX ARG_MIN", &[F32, I8], AXES, &[INT32_RESULT]),
    // Ops that move elements
    row("RESHAPE SQUEEZE REVERSE_V2", ALL, AXES, &[]),
    row("EXPAND_DIMS", &[F32, I8, I16], AXES, &[CONSTANT_PARAMETERS]),
    row("TRANSPOSE", &[F32, I8, I16], 5, &[CONSTANT_PARAMETERS]),
    row("BROADCAST_TO", ALL, 5, &[CONSTANT_PARAMETERS]),
    row("CONCATENATION", &[F32, I8, I16, I32, I64, Bool], AXES, &[FEW_PARTS, PARTS_QUANTIZED_ALIKE]),
    row("PACK", &[F32, I8, I16, I32, I64], AXES, &[]),
    row("UNPACK", &[F32, I8, I16, I32], AXES, &[]),
    row("SPLIT", &[F32, I8, I16, I32], AXES, &[CONSTANT_SPLIT_AXIS]),
    row("SPLIT_V", &[F32, I8, I16, I32], AXES, &[needs("a constant axis", |op| op.is_constant(2))]),
    row("SLICE", &[F32, I8, I16, I32, Bool], 5, &[]),
    row("STRIDED_SLICE", &[F32, I8, I16, I32, Bool], 4, &[CONSTANT_PARAMETERS]),
    row("PAD PADV2", &[F32, I8, I16, I32], 5, &[needs("constant amounts", |op| op.is_constant(1))]),
    row("MIRROR_PAD", &[F32, I8], AXES, &[]),
    row("DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", &[F32, I8], 4, &[]),
    row("GATHER GATHER_ND", &[F32, I8], AXES, &[needs("int32 indices", |op| op.input_dtype(1) == Some(I32))]),
    row("EMBEDDING_LOOKUP", &[F32, I8], AXES, &[ONE_SCALE]),
    row("DYNAMIC_UPDATE_SLICE", &[F32, I8, I16, I32], AXES, &[]),
    row("FILL", &[F32, I8, I32], AXES, &[needs("a constant shape", |op| op.is_constant(0))]),
    row("ZEROS_LIKE", &[F32, I8, I32, I64], AXES, &[]),
    row("SHAPE", ALL, AXES, &[INT32_RESULT]),
    row("BROADCAST_ARGS", &[I32, I64], AXES, &[]),
    // State and control
    row("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE IF WHILE", ALL, AXES, &[]),
    row(CUSTOM_OPS, &[F32, I8, U8, I16, I32, U32, DType::U64], AXES, &[]),
];

const CUSTOM_OPS: &str = "custom.ethos-u custom.TFLite_Detection_PostProcess custom.CIRCULAR_BUFFER custom.TFLM_DECODE \
    custom.SignalDelay custom.SignalEnergy custom.SignalFftAutoScale custom.SignalFilterBank custom.SignalFilterBankLog \
    custom.SignalFilterBankSpectralSubtraction custom.SignalFilterBankSquareRoot custom.SignalFramer custom.SignalIrfft \
    custom.SignalOverlapAdd custom.SignalPCAN custom.SignalRfft custom.SignalStacker custom.SignalWindow";

const MATCHING_WEIGHTS: Demand = needs("float weights for floats, and int8 weights for integers", |op| {
    let is_whole = op.input(1).is_some_and(|weights| weights.blocks.is_none());
    let takes_int4 = matches!(op.node.op.as_str(), "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED");
    match (op.dtype(), op.input_dtype(1)) {
        (Some(F32), Some(F32)) | (Some(I8 | I16), Some(I8)) => is_whole,
        (Some(I8), Some(DType::Other("int4"))) => is_whole && takes_int4,
        _ => false,
    }
});
const MATCHING_OPERANDS: Demand = needs("operands of one type", |op| op.input_dtype(1) == op.dtype());
const ONE_SCALE: Demand = needs("one scale for the whole tensor", |op| {
    scales_of(op.data()).len() <= 1 && op.data().is_some_and(|data| data.blocks.is_none())
});
const INT32_RESULT: Demand = needs("an int32 result", |op| op.output_dtype() == Some(I32));
const CAST_RESULT: Demand = needs("a result of float32, int8, int16, int32 or uint32", |op| {
    matches!(op.output_dtype(), Some(F32 | I8 | I16 | I32 | U32))
});
const QUANTIZED_RESULT: Demand = needs("a result of int8 or int16 with one scale, or uint8 from int8", |op| {
    let is_known_pair = matches!(
        (op.dtype(), op.output_dtype()),
        (_, Some(I8)) | (Some(F32 | I8 | I16 | I32), Some(I16)) | (Some(I8 | I16), Some(I32)) | (Some(I8), Some(U8))
    );
    is_known_pair && scales_of(op.output()).len() == 1
});
const FEW_PARTS: Demand = needs("at most 10 parts", |op| op.node.inputs.len() <= MOST_JOINED);
const PARTS_QUANTIZED_ALIKE: Demand = needs("parts that have the result's scale and zero point", |op| {
    op.dtype() != Some(I8) || (0..op.node.inputs.len()).all(|part| op.keeps_quantization(part))
});
