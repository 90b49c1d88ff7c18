//! The roles of the operands and results of OpenVINO's ops.

use tensorlathe_format::lower::Vocabulary;

pub static VOCABULARY: Vocabulary = Vocabulary { roles: ROLES, ..Vocabulary::EMPTY };

const ROLES: &str = "\
Convolution* GroupConvolution*:input filter output_shape
DeformableConvolution:input offsets filter mask
MatMul:A/weights B/weights
Add Subtract Multiply Divide Maximum Minimum Mod FloorMod SquaredDifference Equal NotEqual Less* Greater* Xor:A B
LogicalAnd LogicalOr LogicalXor BitwiseAnd BitwiseOr BitwiseXor BitwiseLeftShift BitwiseRightShift:A B
Power:base exponent
Select:condition if_true if_false
PRelu:input slope
HardSigmoid:input alpha beta
Selu:input alpha lambda
Swish:input beta
ConvertLike:input like
FakeQuantize:input input_low input_high output_low output_high
FakeConvert:input scale shift
GroupNormalization:input scale bias
MVN NormalizeL2 LRN Reduce* Squeeze Unsqueeze Reverse:input axes
CumSum:input axis
MaxPool AdaptiveMaxPool:input sizes>output indices
AdaptiveAvgPool:input sizes
Interpolate:input sizes_or_scales
GridSample:input grid
ROIAlign:input regions batch_indices
Col2Im:input image_shape kernel
ScaledDotProductAttention:query key value mask scale sink
LSTMCell:input initial_h initial_c weights recurrent_weights bias>h c
GRUCell RNNCell:input initial_h weights recurrent_weights bias
LSTMSequence:input initial_h initial_c lengths weights recurrent_weights bias>sequence last_h last_c
GRUSequence RNNSequence:input initial_h lengths weights recurrent_weights bias>sequence last_h
Concat Einsum:inputs*
Reshape Broadcast:input shape axes
Transpose:input permutation
Tile:input repeats
Split VariadicSplit:input axis sizes>outputs*
Slice StridedSlice:input starts ends steps axes
SliceScatter:data updates starts ends steps axes
Pad:input before after value
Roll:input shifts axes
ReverseSequence:input lengths
SpaceToBatch BatchToSpace:input blocks before after
Range:start limit delta
Eye:rows columns diagonal batch_shape
GatherTree:step_ids parent_ids lengths end_token
Gather*:data/table indices axis
Scatter*:data indices updates axis
OneHot:indices depth on off
TopK:input k>values indices
Unique:input axis>values indices inverse_indices counts
Bucketize:input boundaries
SearchSorted:sorted values
EmbeddingBagOffsets*:table indices offsets default_index weights
EmbeddingBagPacked*:table indices weights
EmbeddingSegmentsSum:table indices segments count default_index weights
SegmentMax:data segments count
DFT IDFT RDFT IRDFT:input axes lengths
STFT ISTFT:input window frame_length frame_step signal_length
CTCGreedyDecoder*:logits lengths blank>classes lengths
NonMaxSuppression:boxes scores max_per_class iou_threshold score_threshold sigma>indices scores count
DetectionOutput:offsets scores priors
PriorBox*:grid_size image_size
ReadValue:initial
Assign:value
If:condition inputs*>outputs*
Loop:trip_count condition inputs*>outputs*
TensorIterator:inputs*>outputs*";
