//! How many outputs a node has, what they are called, and their element types.
//!
//! A MetaGraph carries the definitions of its ops, which say all this. For a frozen graph, the tables here stand in.

use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, limits};
use tensorlathe_tensorflow_ops::attrs::{attr_of, dtype_of};
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::variables::writes_variable;

use crate::tables::is_initializer;

/// The output names of ops that have several. A row serves all ops whose names start with its first entry.
const OUTPUT_NAMES: &[(&str, &[&str])] = &[
    ("FusedBatchNorm", &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"]),
    ("TopK", &["values", "indices"]),
    ("Unique", &["y", "idx", "count"]),
    ("Switch", &["output_false", "output_true"]),
    ("Merge", &["output", "value_index"]),
    ("MaxPoolWithArgmax", &["output", "argmax"]),
    ("NonMaxSuppressionV4", &["selected_indices", "valid_outputs"]),
    ("NonMaxSuppressionV5", &["selected_indices", "selected_scores", "valid_outputs"]),
    ("CombinedNonMaxSuppression", &["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]),
    ("SoftmaxCrossEntropy", &["loss", "backprop"]),
    ("SparseSoftmaxCrossEntropy", &["loss", "backprop"]),
    ("LSTMBlockCell", &["i", "cs", "f", "o", "ci", "co", "h"]),
    ("TensorListPopBack", &["output_handle", "tensor"]),
    ("TensorListConcat", &["tensor", "lengths"]),
    ("TensorArrayV", &["handle", "flow"]),
    ("TensorArrayConcat", &["value", "lengths"]),
    ("BroadcastGradientArgs", &["r0", "r1"]),
    ("CTCGreedyDecoder", &["decoded_indices", "decoded_values", "decoded_shape", "log_probability"]),
    ("DecodeWav", &["audio", "sample_rate"]),
    ("DenseToDenseSetOperation", &["result_indices", "result_values", "result_shape"]),
    ("RaggedRange", &["rt_nested_splits", "rt_dense_values"]),
    ("RaggedTensorToSparse", &["sparse_indices", "sparse_values", "sparse_dense_shape"]),
    ("RefSwitch", &["output_false", "output_true"]),
    ("RefMerge", &["output", "value_index"]),
    ("SparseFillEmptyRows", &["output_indices", "output_values", "empty_row_indicator", "reverse_index_map"]),
    ("SparseReshape", &["output_indices", "output_shape"]),
    ("SparseAdd", &["sum_indices", "sum_values", "sum_shape"]),
    ("SparseConcat", SPARSE_OUTPUTS),
    ("SparseReduce", SPARSE_OUTPUTS),
    ("SparseReorder", SPARSE_OUTPUTS),
    ("SparseSlice", SPARSE_OUTPUTS),
    ("SparseSparse", SPARSE_OUTPUTS),
    ("SparseSplit", SPARSE_OUTPUTS),
    ("QuantizeV2", &["output", "output_min", "output_max"]),
    ("StringNGrams", &["ngrams", "ngrams_splits"]),
    ("StringSplit", &["indices", "values", "shape"]),
];

const SPARSE_OUTPUTS: &[&str] = &["output_indices", "output_values", "output_shape"];

const LIST_MAKERS: &str = "EmptyTensorList TensorListReserve TensorListFromTensor TensorListSetItem TensorListPushBack \
    TensorListResize TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList TensorListSplit";

/// The position of the first output that belongs to the output argument `name`. An argument may be a list.
pub fn first_position(node: &proto::Node, definition: Option<&proto::Op>, name: &str) -> usize {
    if let Some(definition) = definition {
        let earlier = definition.output_arg.iter().take_while(|arg| arg.name != name);
        return earlier.map(|arg| dtypes_of_argument(arg, node).len()).sum();
    }
    if node.op == "RaggedGather" && name == "output_dense_values" {
        return count_attr(node, "OUTPUT_RAGGED_RANK");
    }
    let Some((_, names)) = OUTPUT_NAMES.iter().find(|(family, _)| node.op.starts_with(family)) else { return 0 };
    let argument = names.iter().position(|listed| *listed == name).unwrap_or(0);
    let outputs_per_argument = if node.op == "SparseSplit" { count_attr(node, "num_split") } else { 1 };
    argument * outputs_per_argument
}

/// The element types of a node's outputs, by the definition of its op.
pub fn defined_dtypes(node: &proto::Node, definition: &proto::Op) -> Vec<Option<DType>> {
    definition.output_arg.iter().flat_map(|arg| dtypes_of_argument(arg, node)).collect()
}

/// The same without a definition. It may give too few, so the caller adds the outputs that other nodes use.
pub fn guessed_dtypes(op: &str, node: &proto::Node, input_count: usize) -> Vec<Option<DType>> {
    match op {
        "NoOp" | "Assert" | "PrintV2" | "SaveV2" | "MergeV2Checkpoints" | "TPUReplicateMetadata" => vec![],
        op if is_initializer(op) => vec![],
        op if op.ends_with("VariableOp") || op.starts_with("Resource") => {
            vec![dtype_attr(node, "dtype"); usize::from(!writes_variable(op))]
        }
        "If" | "StatelessIf" | "Case" | "StatelessCase" | "XlaCallModule" | "SymbolicGradient" => {
            dtype_list(node, "Tout").unwrap_or_default()
        }
        "While" | "StatelessWhile" => dtype_list(node, "T").unwrap_or_default(),
        "Identity" => vec![dtype_attr(node, "T")],
        op if LIST_MAKERS.split(' ').any(|maker| maker == op) => vec![Some(DType::VARIANT)],
        "TensorListPopBack" => vec![Some(DType::VARIANT), None],
        "TPUReplicatedOutput" => vec![None; count_attr(node, "num_replicas")],
        "TPUPartitionedOutput" | "TPUPartitionedOutputV2" => vec![None; count_attr(node, "num_splits")],
        "DynamicPartition" => vec![None; count_attr(node, "num_partitions")],
        "IdentityN" | "ShapeN" => vec![None; input_count],
        "Split" | "SplitV" => vec![None; count_attr(node, "num_split")],
        "Switch" | "RefSwitch" | "TensorArrayV3" | "TopKV2" | "Unique" => vec![None; 2],
        "Unpack" => vec![None; count_attr(node, "num")],
        "VarHandleOp" => vec![Some(DType::RESOURCE)],
        "Placeholder" | "PlaceholderWithDefault" | "Const" | "VariableV2" | "Variable" => {
            vec![dtype_attr(node, "dtype")]
        }
        _ => vec![dtype_attr(node, "DstT")],
    }
}

fn dtypes_of_argument(arg: &proto::Arg, node: &proto::Node) -> Vec<Option<DType>> {
    if let Some(dtypes) = dtype_list(node, &arg.type_list_attr) {
        return dtypes;
    }
    let has_fixed_type = arg.r#type != 0;
    let dtype = if has_fixed_type { Some(dtype_of(arg.r#type)) } else { dtype_attr(node, &arg.type_attr) };
    vec![dtype; count_attr(node, &arg.number_attr)]
}

pub fn attr(node: &proto::Node, name: &str) -> Option<Attr> {
    attr_of(node.attr.get(name)?).ok()
}

/// The element type that an attribute names.
pub fn dtype_attr(node: &proto::Node, name: &str) -> Option<DType> {
    attr(node, name)?.as_dtype()
}

fn dtype_list(node: &proto::Node, name: &str) -> Option<Vec<Option<DType>>> {
    Some(attr(node, name)?.as_list()?.iter().map(Attr::as_dtype).collect())
}

/// The number of outputs that an attribute gives, or 1 if the node lacks it.
fn count_attr(node: &proto::Node, name: &str) -> usize {
    let count = attr(node, name).and_then(|attr| attr.as_int()).unwrap_or(1);
    // One past the limit is enough for the node to be refused.
    count.clamp(0, limits::RESULTS as i64 + 1) as usize
}
