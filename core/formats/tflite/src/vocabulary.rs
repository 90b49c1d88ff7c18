//! The roles of the operands and results of TFLite's ops, and their fused activations.

use tensorlathe_format::lower::Vocabulary;
use tensorlathe_format::source::{Graph, Node};

use crate::schema::ACTIVATION;

pub static VOCABULARY: Vocabulary =
    Vocabulary { roles: ROLES, special_role, activation, numbers_tensors: true, ..Vocabulary::EMPTY };

const ROLES: &str = "\
CONV_2D DEPTHWISE_CONV_2D CONV_3D Convolution2DTransposeBias:input filter bias
TRANSPOSE_CONV CONV_3D_TRANSPOSE:output_shape filter input bias
FULLY_CONNECTED:input weights bias
BATCH_MATMUL:A/weights B/weights
ADD SUB MUL DIV FLOOR_* MAXIMUM MINIMUM SQUARED_DIFFERENCE LESS* GREATER* EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR \
ATAN2 BITWISE_XOR RIGHT_SHIFT BROADCAST_ARGS:A B
POW:base exponent
PRELU:input slope
SELECT*:condition if_true if_false
CONCATENATION PACK ADD_N WHILE:inputs*>outputs*
IF:condition inputs*>outputs*
UNPACK:input>outputs*
SPLIT:axis input>outputs*
SPLIT_V:input sizes axis>outputs*
RESHAPE BROADCAST_TO:input shape
TRANSPOSE:input perm
REDUCE_WINDOW:input initial window strides dilations
MEAN SUM REDUCE_* ARG_M* CUMSUM EXPAND_DIMS REVERSE_V2:input axis
PAD* MIRROR_PAD:input paddings value
SLICE:input begin size
STRIDED_SLICE:input begin end strides
DYNAMIC_UPDATE_SLICE:input update start
TILE:input multiples
GATHER*:input/table indices
EMBEDDING_LOOKUP:indices table
EMBEDDING_LOOKUP_SPARSE:ids indices dense_shape weights table
SCATTER_ND:indices updates shape
SPARSE_TO_DENSE:indices shape values default
SEGMENT_SUM UNSORTED_SEGMENT_*:input segment_ids segment_count
RESIZE_*:input size
SPACE_TO_BATCH_ND:input block_shape paddings
BATCH_TO_SPACE_ND:input block_shape crops
DILATE:input dilations value
FILL:shape value
RANGE:start limit delta
RANDOM_*:shape
MULTINOMIAL:logits sample_count
ONE_HOT:indices depth on_value off_value
REVERSE_SEQUENCE:input lengths
MATRIX_SET_DIAG:input diagonal
RFFT2D:input fft_length
TOPK_V2:input k>values indices
UNIQUE:input>values indices
NON_MAX_SUPPRESSION_V4:boxes scores max_output_size iou_threshold score_threshold>indices count
NON_MAX_SUPPRESSION_V5:boxes scores max_output_size iou_threshold score_threshold sigma>indices scores count
TFLite_Detection_PostProcess:boxes scores anchors>boxes classes scores count
READ_VARIABLE ASSIGN_VARIABLE:variable value
HASHTABLE_FIND:table keys default
HASHTABLE_IMPORT:table keys values
HASHTABLE_LOOKUP:lookups keys values>output hits
LSH_PROJECTION:hash input weights
SVDF:input feature_weights time_weights bias state
RNN UNIDIRECTIONAL_SEQUENCE_RNN:input weights recurrent_weights bias state
BIDIRECTIONAL_SEQUENCE_RNN:input forward_weights forward_recurrent_weights forward_bias forward_state backward_weights \
backward_recurrent_weights backward_bias backward_state aux_input forward_aux_weights backward_aux_weights>forward backward
BIDIRECTIONAL_SEQUENCE_LSTM:input>forward backward
LSTM:input previous_output weights bias previous_state>output state concatenation gates
UNIDIRECTIONAL_SEQUENCE_LSTM:input";

/// The operands of an LSTM after its input: 17 weights, two states, and four more weights.
const LSTM: &str = "input_to_input input_to_forget input_to_cell input_to_output \
    recurrent_to_input recurrent_to_forget recurrent_to_cell recurrent_to_output \
    cell_to_input cell_to_forget cell_to_output input_gate_bias forget_gate_bias cell_gate_bias output_gate_bias \
    projection_weights projection_bias output_state cell_state input_norm forget_norm cell_norm output_norm";
const LSTM_WEIGHTS: usize = 17;
/// The basic kernel has this many operands, which the table names.
const BASIC_LSTM_OPERANDS: usize = 5;

fn special_role(_: &Graph, node: &Node, position: usize) -> Option<String> {
    if !node.op.ends_with("LSTM") || node.inputs.len() <= BASIC_LSTM_OPERANDS {
        return None;
    }
    let index = position.checked_sub(1)?;
    let role = |index: usize| LSTM.split(' ').nth(index);
    if node.op != "BIDIRECTIONAL_SEQUENCE_LSTM" {
        return role(index).map(String::from);
    }
    // The weights of both directions come first, then the states of both, and then an auxiliary input with its weights.
    let directed = |offset: usize, count: usize, first: usize, prefix: &str| {
        let direction = if offset < count { "forward" } else { "backward" };
        Some(format!("{direction}_{prefix}{}", role(first + offset % count)?))
    };
    match index.checked_sub(2 * LSTM_WEIGHTS) {
        None => directed(index, LSTM_WEIGHTS, 0, ""),
        Some(offset @ 0..4) => directed(offset, 2, LSTM_WEIGHTS, ""),
        Some(4) => Some("aux_input".into()),
        Some(offset) => directed(offset - 5, 4, 0, "aux_"),
    }
}

fn activation(node: &Node) -> Option<&str> {
    node.attr(ACTIVATION)?.as_text().filter(|&name| name != "NONE")
}
