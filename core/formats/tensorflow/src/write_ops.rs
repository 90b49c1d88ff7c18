//! What the writer must know of the definitions of TensorFlow's ops: their type attributes and their outputs' names.

/// The value whose element type an attribute holds.
#[derive(Clone, Copy)]
pub enum TypeOf {
    Operand(usize),
    FirstResult,
}

/// The attributes of `op` that each hold one element type.
pub fn type_attrs(op: &str) -> &'static [(&'static str, TypeOf)] {
    use TypeOf::{FirstResult, Operand};
    match op {
        "LogicalNot"
        | "LogicalAnd"
        | "LogicalOr"
        | "Any"
        | "All"
        | "NonMaxSuppressionV3"
        | "If"
        | "While"
        | "HashTableV2"
        | "FFT"
        | "RFFT" => &[],
        "LookupTableImportV2" | "LookupTableFindV2" => &[("Tin", Operand(1)), ("Tout", Operand(2))],
        "Range" => &[("Tidx", Operand(0))],
        "Cast" => &[("SrcT", Operand(0)), ("DstT", FirstResult)],
        "SelectV2" | "Conv2DBackpropInput" => &[("T", Operand(1))],
        "StridedSlice" => &[("T", Operand(0)), ("Index", Operand(1))],
        "GatherV2" => &[("Tparams", Operand(0)), ("Tindices", Operand(1)), ("Taxis", Operand(2))],
        "GatherNd" => &[("Tparams", Operand(0)), ("Tindices", Operand(1))],
        "TensorScatterUpdate"
        | "TensorScatterAdd"
        | "TensorScatterMax"
        | "TensorScatterMin"
        | "UnsortedSegmentProd" => &[("T", Operand(0)), ("Tindices", Operand(1))],
        "ArgMax" | "ArgMin" => &[("T", Operand(0)), ("output_type", FirstResult)],
        "RandomUniform" | "RandomStandardNormal" => &[("T", Operand(0)), ("dtype", FirstResult)],
        _ => &[("T", Operand(0))],
    }
}

/// Each row lists ops, separated by spaces, and the names of their outputs.
const OUTPUT_NAMES: &[(&str, &[&str])] = &[
    (
        "Abs Neg Sign LogicalNot Sqrt Rsqrt Exp Log Log1p Sin Cos Atan Tanh Sigmoid Erf Floor Ceil Round \
         Cast Transpose",
        &["y"],
    ),
    (
        "AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Pow Maximum Minimum LogicalAnd LogicalOr Equal Less LessEqual",
        &["z"],
    ),
    ("BitwiseAnd BitwiseOr BitwiseXor", &["z"]),
    ("Relu Relu6 LeakyRelu Elu", &["activations"]),
    ("ResizeBilinear ResizeNearestNeighbor", &["resized_images"]),
    ("Softmax", &["softmax"]),
    ("LogSoftmax", &["logsoftmax"]),
    ("MatMul", &["product"]),
    ("Cumsum Complex", &["out"]),
    ("Where", &["index"]),
    ("HashTableV2", &["table_handle"]),
    ("LookupTableFindV2", &["values"]),
    ("TopKV2", &["values", "indices"]),
    ("Unique", &["y", "idx"]),
    ("NonMaxSuppressionV3", &["selected_indices"]),
];

/// The names by which functions refer to the outputs of `op`. `None` means one list, called `output`.
pub fn output_names(op: &str) -> Option<&'static [&'static str]> {
    OUTPUT_NAMES.iter().find(|(ops, _)| ops.split(' ').any(|listed| listed == op)).map(|(_, names)| *names)
}
