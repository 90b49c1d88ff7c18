//! The roles of the operands and results of ONNX's ops, in the field's words where the specification has only a letter.

use tensorlathe_format::lower::{ReadForest, Vocabulary};

use crate::ml_attrs::class_names;
use crate::ml_forest::read_forest;
use crate::vocabulary_weights::scaled_weights;

pub static VOCABULARY: Vocabulary = Vocabulary {
    roles: ROLES,
    activation: |node| match node.op.strip_prefix("com.microsoft.")? {
        "GemmFastGelu" => Some("FastGelu"),
        "GroupNorm" | "SkipGroupNorm" => (node.attr("activation")?.as_int()? == 1).then_some("SiLU"),
        _ => node.attr("activation")?.as_text(),
    },
    scaled_weights,
    lists_weights: |node| node.op.starts_with("ai.onnx.ml."),
    forest_reader: |node| node.op.starts_with("ai.onnx.ml.TreeEnsemble").then_some(read_forest as ReadForest),
    class_names,
    ..Vocabulary::EMPTY
};

const ROLES: &str = "\
Conv ConvTranspose NhwcConv FusedConv:input filter bias addend
DeformConv:input filter offset bias mask
ConvInteger:input filter input_zero_point filter_zero_point
QLinearConv:input input_scale input_zero_point filter filter_scale filter_zero_point output_scale output_zero_point bias
MatMul FusedMatMul Gemm FusedGemm GemmFastGelu:A/weights B/weights bias
MatMulInteger:A B/weights A_zero_point B_zero_point
MatMulIntegerToFloat:A B/weights A_scale B_scale A_zero_point B_zero_point bias
DynamicQuantizeMatMul:A weights scale zero_point bias
MatMulNBits:A weights scales zero_points group_indices bias
GatherBlockQuantized:table indices scales zero_points
QLinearMatMul QLinearAdd QLinearMul:A A_scale A_zero_point B B_scale B_zero_point output_scale output_zero_point
QGemm:A A_scale A_zero_point B/weights B_scale B_zero_point bias output_scale output_zero_point
QLinearConcat:output_scale output_zero_point inputs*
QLinearWhere:condition X X_scale X_zero_point Y Y_scale Y_zero_point output_scale output_zero_point
QLinear*:input input_scale input_zero_point output_scale output_zero_point
QuantizeLinear DequantizeLinear:input scale zero_point
DynamicQuantizeLinear:input>output scale zero_point
BatchNormalization:input scale bias mean variance>output running_mean running_variance
InstanceNormalization GroupNorm* LayerNormalization RMSNormalization SimplifiedLayerNormalization:input scale bias>\
output mean inverse_deviation
SkipLayerNormalization:input skip gamma beta bias>output mean inverse_deviation sum
SkipSimplifiedLayerNormalization:input skip gamma bias>output mean inverse_deviation sum
EmbedLayerNormalization:input_ids segment_ids word_table position_table segment_table gamma beta mask position_ids>\
output mask_index sum
com.microsoft.Attention:input weights bias mask past attention_bias past_length>output present
Attention:query key value mask past_key past_value lengths>output present_key present_value scores
MultiHeadAttention:query key value bias padding_mask attention_bias past_key past_value>output present_key present_value
GroupQueryAttention:query key value past_key past_value last_positions total_length cos sin position_ids attention_bias \
sinks>output present_key present_value scores
QAttention:input weights bias input_scale weight_scale mask input_zero_point weight_zero_point past>output present
com.microsoft.RotaryEmbedding MRotaryEmbedding:input position_ids cos sin
RotaryEmbedding:input cos sin position_ids
LSTM GRU RNN:input weights recurrent_weights bias lengths initial_h initial_c peepholes>sequence last_h last_c
BiasGelu FastGelu BiasAdd:input bias skip
PRelu:input slope
Clip:input min max
Dropout:input ratio training_mode>output mask
Add Sub Mul Div Mod And Or Xor Equal Greater* Less* Bitwise* BitShift:A B
Pow:base exponent
Where:condition if_true if_false
Concat Sum Mean Max Min Einsum SequenceConstruct:inputs*
Reshape Expand CenterCropPad:input shape
ConstantOfShape:shape
Squeeze Unsqueeze Reduce*:input axes
CumSum:input axis
Slice:input starts ends axes steps
Split SplitToSequence:input sizes>outputs*
Pad:input pads value axes
Tile:input repeats
Gather*:data/table indices scales zero_points
Scatter*:data indices updates
Compress:input condition
OneHot:indices depth values
Range:start limit delta
Trilu:input diagonal
CastLike:input like
ReverseSequence:input lengths
Resize:input roi scales sizes
Upsample:input scales
GridSample:input grid
AffineGrid:theta size
Col2Im:input image_shape block_shape
RoiAlign MaxRoiPool:input regions batch_indices
MaxPool:input>output indices
MaxUnpool:input indices output_shape
TopK:input k>values indices
Unique:input>values indices inverse_indices counts
NonMaxSuppression:boxes scores max_per_class iou_threshold score_threshold>indices
DFT:input length axis
STFT:signal frame_step window frame_length
MelWeightMatrix:mel_bins dft_length sample_rate lower_hertz upper_hertz
NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss:scores labels weights>loss log_probabilities
SequenceAt SequenceErase:sequence position
SequenceInsert:sequence tensor position
LinearClassifier SVMClassifier TreeEnsembleClassifier:features>label scores
ArrayFeatureExtractor:features indices
DictVectorizer CastMap:keys values
If:condition inputs*>outputs*
Loop:trip_count condition inputs*>outputs*";
