//! Which parameters of each op are tensors. A node takes those as its inputs, in this order, and the others as
//! attributes. The viewer shows the same names as the inputs' roles.

use tensorlathe_format::lower::{Grouping, ScaledWeights, Vocabulary};
use tensorlathe_format::source::{Attr, Graph, Node};
use tensorlathe_ir::Constant;

pub static VOCABULARY: Vocabulary = Vocabulary { roles: TENSOR_PARAMETERS, scaled_weights, ..Vocabulary::EMPTY };

/// A name that ends in `*` takes any number of tensors. An op that is not listed takes `x`, and perhaps `y`.
const TENSOR_PARAMETERS: &str = "\
conv conv_transpose linear: x weight bias
batch_norm: x mean variance gamma beta
layer_norm instance_norm: x gamma beta
prelu: x alpha
softplus_parametric: x alpha beta
concat stack einsum: values*
select: cond a b
reshape resize: x shape
reshape_like: x ref_tensors*
tile: x reps
pad: x pad
slice_by_index: x begin end
slice_by_size: x begin size
slice_update: x update begin end
reverse_sequence: x lengths
gather gather_along_axis gather_nd: x indices
scatter scatter_along_axis scatter_nd: data indices updates
topk: x k > values indices
one_hot: indices one_hot_vector_size on_value off_value
fill: shape value
fill_like: ref_tensor value
random_uniform random_normal random_bernoulli: shape
range_1d: start end step
resample: x coordinates
non_maximum_suppression: boxes scores
scaled_dot_product_attention: query key value attn_mask
lstm: x initial_h initial_c weight_ih weight_hh bias peephole weight_ih_back weight_hh_back bias_back peephole_back
gru rnn: x initial_h weight_ih weight_hh bias input_bias
quantize dequantize: input scale zero_point
constexpr_affine_dequantize: quantized_data scale zero_point
constexpr_blockwise_shift_scale: data scale offset
constexpr_cast: source_val
constexpr_lut_to_dense: indices lut
constexpr_sparse_to_dense: mask nonzero_data
constexpr_lut_to_sparse: indices_mask indices_nonzero_data lut
constexpr_sparse_blockwise_shift_scale: data_mask nonzero_data scale offset
classify: probabilities > label probabilities
write_state: data
cond: pred captured*
while_loop: loop_vars*
make_list: init_length
list_length list_read list_write: ls index value
list_gather list_scatter: ls indices value";

pub fn tensor_parameters(op: &str) -> Vec<&'static str> {
    let mut lines = TENSOR_PARAMETERS.lines().filter_map(|line| line.split_once(": "));
    let names = lines.find(|(ops, _)| ops.split(' ').any(|listed| listed == op)).map_or("x y", |(_, names)| names);
    names.split(' ').take_while(|&name| name != ">").collect()
}

fn scaled_weights(graph: &Graph, node: &Node) -> Option<ScaledWeights> {
    if !matches!(node.op.as_str(), "constexpr_affine_dequantize" | "constexpr_blockwise_shift_scale") {
        return None;
    }
    let constant_at = |position: usize| graph[(*node.inputs.get(position)?)?].constant.as_ref();
    let weights = constant_at(0)?;
    let scale_count = constant_at(1).map_or(1, Constant::count).max(1);
    let has_blocks = node.attr("axis").and_then(Attr::as_int).is_none()
        && constant_at(1)?.shape().iter().zip(weights.shape()).any(|(&scales, &length)| 1 < scales && scales < length);
    let grouping = if has_blocks {
        Grouping::Block((weights.count() / scale_count) as usize)
    } else {
        Grouping::of_scales(scale_count as usize)
    };
    Some(ScaledWeights { position: 0, parts: vec![1, 2], dtype: weights.dtype(), count: weights.count(), grouping })
}
