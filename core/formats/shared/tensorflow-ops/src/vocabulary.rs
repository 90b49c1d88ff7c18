//! The roles of the operands and results of TensorFlow's ops, and the activations of its fused ops.

use tensorlathe_format::lower::Vocabulary;
use tensorlathe_format::source::{Attr, Graph, Node};

pub static VOCABULARY: Vocabulary = Vocabulary { roles: ROLES, special_role, activation, ..Vocabulary::EMPTY };

const ROLES: &str = "\
Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput:output_shape filter input
Conv Conv2D Conv3D DepthwiseConv2dNative Dilation2D _FusedConv* _FusedDepthwise* FusedDepthwise*:input filter
MatMul BatchMatMul* _FusedMatMul:A/weights B/weights
BiasAdd*:input bias
FusedBatchNorm*:input scale offset mean variance>output batch_mean batch_variance
Prelu:input slope
Add AddV2 Sub Mul MulNoNan Div* RealDiv FloorDiv FloorMod Mod Maximum Minimum SquaredDifference Less* Greater* Equal \
NotEqual LogicalAnd LogicalOr Bitwise* Atan2:A B
Pow:base exponent
Select*:condition if_true if_false
ClipByValue:input min max
ConcatV2:inputs* axis
Concat:axis inputs*
Pack AddN Einsum IdentityN While StatelessWhile:inputs*>outputs*
If StatelessIf:condition inputs*>outputs*
Switch:input condition>if_false if_true
Merge:inputs*>output index
Unpack:input>outputs*
Split:axis input>outputs*
SplitV:input sizes axis>outputs*
Reshape BroadcastTo:input shape
Transpose:input perm
Mean Sum Prod Max Min All Any ArgM* Cum* ExpandDims ReverseV2:input axis
Pad PadV2 MirrorPad:input paddings value
Slice:input begin size
StridedSlice:input begin end strides
Tile:input multiples
Gather* ResourceGather*:input/table indices axis
ScatterNd:indices updates shape
TensorScatter* ResourceScatter*:input indices updates
SparseToDense:indices shape values default
Segment* UnsortedSegment*:input segment_ids segment_count
SparseSegment*:input indices segment_ids
Resize*:input size
CropAndResize:image boxes box_indices size
SpaceToBatchND:input block_shape paddings
BatchToSpaceND:input block_shape crops
MaxPoolV2:input window strides
MaxPoolWithArgmax:input>output indices
Fill:shape value
Range:start limit delta
Random* TruncatedNormal:shape
OneHot:indices depth on_value off_value
ReverseSequence:input lengths
Roll:input shift axis
MatrixBandPart:input lower upper
RFFT* IRFFT*:input fft_length
Mfcc:spectrogram sample_rate
TopKV2:input k>values indices
Unique:input>values indices
NonMaxSuppression*:boxes scores max_output_size iou_threshold score_threshold sigma>indices
CombinedNonMaxSuppression:boxes scores max_per_class max_total iou_threshold score_threshold>boxes scores classes count
FakeQuantWithMinMaxVars* QuantizeAndDequantizeV* QuantizeV2 Dequantize:input min max
LSTMBlockCell:input cell previous_output weights input_peephole forget_peephole output_peephole bias>\
input_gate cell forget_gate output_gate candidate squashed_cell output
Assign* ReadVariableOp:variable value
LookupTableFind*:table keys default
LookupTableImport*:table keys values
TensorListReserve:element_shape length
TensorListFromTensor TensorListStack:input element_shape
TensorListGetItem:list index element_shape
TensorListSetItem:list index item
TensorArrayReadV3 TensorArrayGatherV3:array index flow
TensorArrayWriteV3 TensorArrayScatterV3:array index value flow";

/// The ops that a fused op applies after its product.
fn fused_ops(node: &Node) -> impl DoubleEndedIterator<Item = &str> {
    node.attr("fused_ops").and_then(Attr::as_list).unwrap_or_default().iter().filter_map(Attr::as_text)
}

/// The operands of a fused op after its first two belong to the ops that it lists.
fn special_role(_: &Graph, node: &Node, position: usize) -> Option<String> {
    let operands_of = |op| match op {
        "BiasAdd" => &["bias"][..],
        "Add" => &["addend"],
        "Prelu" => &["slope"],
        "FusedBatchNorm" => &["scale", "offset", "mean", "variance"],
        _ => &[],
    };
    fused_ops(node).flat_map(operands_of).nth(position.checked_sub(2)?).map(|&role| role.into())
}

fn activation(node: &Node) -> Option<&str> {
    fused_ops(node).next_back().filter(|op| !matches!(*op, "BiasAdd" | "Add" | "FusedBatchNorm"))
}
