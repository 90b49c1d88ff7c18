//! The facts of TFLite's schema: op codes, element types, option tables and slot numbers.

use tensorlathe_format::source::{Attr, Attrs, Node};
use tensorlathe_ir::DType;

/// Builtin ops, from code 0 on.
const OPS: &str = "\
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR \
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC \
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH \
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER \
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE \
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM \
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE \
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK \
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL \
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL \
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND \
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM \
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS \
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE \
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU \
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 \
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE \
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE \
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE \
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG \
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT \
    STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT \
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL \
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE \
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE";

pub fn op_name(code: i32) -> Option<&'static str> {
    OPS.split(' ').nth(usize::try_from(code).ok()?)
}

pub fn op_code(name: &str) -> Option<i32> {
    OPS.split(' ').position(|op| op == name).map(|code| code as i32)
}

/// Kinds of a quantization's details.
pub const BLOCKWISE_DETAILS: u8 = 2;
pub const MULTI_AXIS_DETAILS: u8 = 3;

/// Element types, from code 0 on.
const DTYPES: [DType; 23] = {
    use DType::*;
    [
        F32,
        F16,
        I32,
        U8,
        I64,
        Other("string"),
        Bool,
        I16,
        Other("complex64"),
        I8,
        F64,
        Other("complex128"),
        U64,
        Other("resource"),
        Other("variant"),
        U32,
        U16,
        Other("int4"),
        BF16,
        Other("int2"),
        Other("uint4"),
        Other("float8_e4m3fn"),
        Other("float8_e5m2"),
    ]
};

pub fn dtype_of(code: u8) -> DType {
    DTYPES.get(usize::from(code)).copied().unwrap_or(DType::Other("unknown"))
}

pub fn code_of(dtype: DType) -> u8 {
    DTYPES.iter().position(|&listed| listed == dtype).unwrap_or_default() as u8
}

/// How a field of an option table is stored.
#[derive(Clone, Copy)]
pub enum Field {
    /// An `int32`, and its default.
    Int(i32),
    Byte,
    Float,
    Bool,
    /// A `bool` that is true by default.
    BoolOrTrue,
    Ints,
    Floats,
    Text,
    DType,
    /// A byte that picks one of these names.
    Enum(&'static [&'static str]),
    Unused,
}

/// An option table: its code in the union, the ops that use it, and its fields in slot order.
pub type Options = (u8, &'static str, &'static [(&'static str, Field)]);

/// The ending of the options that number a subgraph.
pub const SUBGRAPH_INDEX: &str = "_subgraph_index";
pub const ACTIVATION: &str = "fused_activation_function";
/// The tensor index of an optional input that is left out.
pub const OMITTED_TENSOR: i32 = -1;

/// The option tables of the schema's first union, `BuiltinOptions`.
#[rustfmt::skip]
pub const OPTIONS: &[Options] = {
    use Field::*;
    const INT: Field = Int(0);
    const FUSED: (&str, Field) = (ACTIVATION, Enum(&["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]));
    const PADDING: (&str, Field) = ("padding", Enum(&["SAME", "VALID"]));
    const STRIDE_W: (&str, Field) = ("stride_w", INT);
    const STRIDE_H: (&str, Field) = ("stride_h", INT);
    const DILATION_W: (&str, Field) = ("dilation_w_factor", Int(1));
    const DILATION_H: (&str, Field) = ("dilation_h_factor", Int(1));
    const CLIPS: [(&str, Field); 2] = [("cell_clip", Float), ("proj_clip", Float)];
    &[
        (1, "CONV_2D", &[PADDING, STRIDE_W, STRIDE_H, FUSED, DILATION_W, DILATION_H]),
        (2, "DEPTHWISE_CONV_2D", &[PADDING, STRIDE_W, STRIDE_H, ("depth_multiplier", INT), FUSED, DILATION_W, DILATION_H]),
        (5, "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
            &[PADDING, STRIDE_W, STRIDE_H, ("filter_width", INT), ("filter_height", INT), FUSED]),
        (6, "SVDF", &[("rank", INT), FUSED]),
        (7, "RNN", &[FUSED]),
        (8, "FULLY_CONNECTED", &[FUSED, ("weights_format", Byte), ("keep_num_dims", Bool),
            ("asymmetric_quantize_inputs", Bool)]),
        (9, "SOFTMAX", &[("beta", Float)]),
        (10, "CONCATENATION", &[("axis", INT), FUSED]),
        (11, "ADD", &[FUSED, ("pot_scale_int16", BoolOrTrue)]),
        (12, "L2_NORMALIZATION", &[FUSED]),
        (13, "LOCAL_RESPONSE_NORMALIZATION", &[("radius", INT), ("bias", Float), ("alpha", Float), ("beta", Float)]),
        (14, "LSTM", &[FUSED, CLIPS[0], CLIPS[1], ("kernel_type", Byte)]),
        (15, "RESIZE_BILINEAR", &[("", Unused), ("", Unused), ("align_corners", Bool), ("half_pixel_centers", Bool)]),
        (17, "", &[("new_shape", Ints)]),
        (19, "SPACE_TO_DEPTH", &[("block_size", INT)]),
        (20, "EMBEDDING_LOOKUP_SPARSE", &[("combiner", Enum(&["SUM", "MEAN", "SQRTN"]))]),
        (21, "MUL", &[FUSED]),
        (23, "GATHER", &[("axis", INT), ("batch_dims", INT)]),
        (27, "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", &[("keep_dims", Bool)]),
        (28, "SUB", &[FUSED, ("pot_scale_int16", BoolOrTrue)]),
        (29, "DIV", &[FUSED]),
        (30, "SQUEEZE", &[("squeeze_dims", Ints)]),
        (31, "UNIDIRECTIONAL_SEQUENCE_RNN", &[("time_major", Bool), FUSED]),
        (32, "STRIDED_SLICE", &[("begin_mask", INT), ("end_mask", INT), ("ellipsis_mask", INT), ("new_axis_mask", INT),
            ("shrink_axis_mask", INT), ("offset", Bool)]),
        (35, "SPLIT", &[("num_splits", INT)]),
        (40, "ARG_MAX", &[("output_type", DType)]),
        (49, "TRANSPOSE_CONV", &[PADDING, STRIDE_W, STRIDE_H, FUSED]),
        (55, "SHAPE", &[("out_type", DType)]),
        (57, "ARG_MIN", &[("output_type", DType)]),
        (58, "FAKE_QUANT", &[("min", Float), ("max", Float), ("num_bits", INT), ("narrow_range", Bool)]),
        (59, "PACK", &[("values_count", INT), ("axis", INT)]),
        (61, "ONE_HOT", &[("axis", INT)]),
        (64, "UNPACK", &[("num", INT), ("axis", INT)]),
        (69, "BIDIRECTIONAL_SEQUENCE_LSTM", &[FUSED, CLIPS[0], CLIPS[1], ("merge_outputs", Bool), ("time_major", BoolOrTrue)]),
        (70, "BIDIRECTIONAL_SEQUENCE_RNN", &[("time_major", Bool), FUSED, ("merge_outputs", Bool)]),
        (71, "UNIDIRECTIONAL_SEQUENCE_LSTM", &[FUSED, CLIPS[0], CLIPS[1], ("time_major", Bool), ("", Unused),
            ("diagonal_recurrent_tensors", Bool)]),
        (74, "RESIZE_NEAREST_NEIGHBOR", &[("align_corners", Bool), ("half_pixel_centers", Bool)]),
        (75, "LEAKY_RELU", &[("alpha", Float)]),
        (77, "MIRROR_PAD", &[("mode", Enum(&["REFLECT", "SYMMETRIC"]))]),
        (79, "SPLIT_V", &[("num_splits", INT)]),
        (80, "UNIQUE", &[("idx_out_type", DType)]),
        (87, "REVERSE_SEQUENCE", &[("seq_dim", INT), ("batch_dim", INT)]),
        (92, "IF", &[("then_subgraph_index", INT), ("else_subgraph_index", INT)]),
        (93, "WHILE", &[("cond_subgraph_index", INT), ("body_subgraph_index", INT)]),
        (94, "DEPTH_TO_SPACE", &[("block_size", INT)]),
        (101, "BATCH_MATMUL", &[("adj_x", Bool), ("adj_y", Bool)]),
        (102, "CUMSUM", &[("exclusive", Bool), ("reverse", Bool)]),
        (103, "CALL_ONCE", &[("init_subgraph_index", INT)]),
        (106, "CONV_3D CONV_3D_TRANSPOSE", &[PADDING, ("stride_d", INT), STRIDE_W, STRIDE_H, FUSED, ("dilation_d_factor", Int(1)),
            DILATION_W, DILATION_H]),
        (107, "HASHTABLE", &[("table_id", INT), ("key_dtype", DType), ("value_dtype", DType)]),
        (111, "VAR_HANDLE", &[("container", Text), ("shared_name", Text)]),
        (114, "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", &[]),
        (115, "BUCKETIZE", &[("boundaries", Floats)]),
        (116, "GELU", &[("approximate", Bool)]),
    ]
};

/// The option tables of the schema's second union.
pub const LATER_OPTIONS: &[Options] = &[(
    20,
    "REDUCE_WINDOW",
    &[("reduce_function", Field::Enum(&["UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"]))],
)];

/// The option table that an op is written with.
pub fn options_of(op: &str) -> Option<&'static Options> {
    OPTIONS.iter().find(|(_, ops, _)| ops.split(' ').any(|listed| listed == op))
}

/// The options that only quantized kernels heed.
const QUANTIZED_OPTIONS: [&str; 2] = ["pot_scale_int16", "asymmetric_quantize_inputs"];

/// All of a float op's options but element types: a node's own, and the defaults of the rest.
pub fn complete_options(node: &Node) -> Attrs {
    let option = |&(name, field): &(&str, Field)| {
        let default = match field {
            Field::Int(default) => Attr::Int(default.into()),
            Field::Byte => Attr::Int(0),
            Field::Float => Attr::Float(0.0),
            Field::Bool | Field::BoolOrTrue if QUANTIZED_OPTIONS.contains(&name) => return None,
            Field::Bool => Attr::Bool(false),
            Field::BoolOrTrue => Attr::Bool(true),
            Field::Ints | Field::Floats => Attr::List(vec![]),
            Field::Text => "".into(),
            Field::Enum(names) => names[0].into(),
            Field::DType | Field::Unused => return None,
        };
        Some((name.to_string(), node.attr(name).cloned().unwrap_or(default)))
    };
    options_of(&node.op).map_or(vec![], |(.., fields)| fields.iter().filter_map(option).collect())
}

/// Makes a module for each of the schema's tables, with the slot number of each field that we use.
macro_rules! slots {
    ($($table:ident { $($field:ident = $slot:literal),* })*) => {
        $(pub mod $table { $(pub const $field: usize = $slot;)* })*
    };
}

slots! {
    model { VERSION = 0, CODES = 1, SUBGRAPHS = 2, DESCRIPTION = 3, BUFFERS = 4, METADATA = 6, SIGNATURES = 7 }
    code { SMALL_BUILTIN = 0, CUSTOM = 1, VERSION = 2, BUILTIN = 3 }
    subgraph { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3, NAME = 4 }
    tensor { SHAPE = 0, DTYPE = 1, BUFFER = 2, NAME = 3, QUANTIZATION = 4, IS_VARIABLE = 5, SPARSITY = 6, SIGNATURE = 7, HAS_RANK = 8 }
    quantization { MIN = 0, MAX = 1, SCALE = 2, ZERO_POINT = 3, DETAILS_KIND = 4, DETAILS = 5, AXIS = 6 }
    blockwise { SCALES = 0, ZERO_POINTS = 1, BLOCK_SIZE = 2, BLOCK_SHAPE = 3 }
    operator { CODE = 0, INPUTS = 1, OUTPUTS = 2, OPTIONS_KIND = 3, OPTIONS = 4, CUSTOM_OPTIONS = 5, INTERMEDIATES = 8, LATER_KIND = 11, LATER = 12 }
    metadata { NAME = 0, BUFFER = 1 }
    sparsity { ORDER = 0, BLOCKS = 1, LEVELS = 2 }
    level { FORMAT = 0, LENGTH = 1, SEGMENTS = 2, INDICES = 4 }
    buffer { DATA = 0, OFFSET = 1, SIZE = 2 }
    signature { INPUTS = 0, OUTPUTS = 1, KEY = 2, SUBGRAPH = 4 }
    alias { NAME = 0, TENSOR = 1 }
}
