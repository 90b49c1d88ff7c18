//! VHLO's ops. A version of an op never changes, and stores all its attributes in the order of their names.

/// Each line is ops, a colon, and their attributes. `2+` marks one that came with the op's second version, and `1-`
/// one that ended with its first.
const ATTRS: &str = "\
all_gather: all_gather_dim channel_id replica_groups use_global_device_ids
all_reduce: channel_id replica_groups use_global_device_ids
all_to_all: channel_id concat_dimension replica_groups split_count split_dimension
batch_norm_grad batch_norm_inference batch_norm_training: epsilon feature_index
broadcast: broadcast_sizes
broadcast_in_dim: broadcast_dimensions
call: callee
cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh: 2+result_accuracy
cholesky: lower
collective_broadcast: channel_id 2+has_dynamic_root replica_groups
collective_permute: channel_id source_target_pairs
collective_reduce: channel_id has_dynamic_root replica_groups use_global_device_ids
compare: compare_type comparison_direction
composite: composite_attributes decomposition name version
concatenate get_dimension_size set_dimension_size: dimension
constant: value
convolution dynamic_conv: batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions \
lhs_dilation output_batch_dimension output_feature_dimension output_spatial_dimensions 1-padding precision_config \
rhs_dilation window_reversal window_strides
custom_call: api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
output_operand_aliases result_layouts 2+result_tilings
dot: precision_config
dot_general: 2+accumulation_type 2+allow_imprecise_accumulation lhs_batching_dimensions 2+lhs_component_count \
lhs_contracting_dimensions 2+lhs_precision_type 2+num_primitive_operations precision_config rhs_batching_dimensions \
2+rhs_component_count rhs_contracting_dimensions 2+rhs_precision_type
dynamic_broadcast_in_dim: broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions
dynamic_gather: collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims 2+operand_batching_dims \
start_index_map 2+start_indices_batching_dims
dynamic_iota iota: iota_dimension
dynamic_slice: slice_sizes
einsum unary_einsum: einsum_config
fft: fft_length fft_type
func: arg_attrs function_type res_attrs sym_name sym_visibility
gather: collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims 2+operand_batching_dims slice_sizes \
start_index_map 2+start_indices_batching_dims
get_tuple_element: index
infeed: infeed_config layout
map reduce reverse: dimensions
outfeed: outfeed_config
pad: edge_padding_high edge_padding_low interior_padding
recv send: channel_id channel_type is_host_transfer 2+source_target_pairs
reduce_precision: exponent_bits mantissa_bits
reduce_scatter: channel_id replica_groups scatter_dimension use_global_device_ids
reduce_window: base_dilations padding window_dilations window_dimensions window_strides
rng: rng_distribution
rng_bit_generator: rng_algorithm
scatter: index_vector_dim indices_are_sorted 2+input_batching_dims inserted_window_dims scatter_dims_to_operand_dims \
2+scatter_indices_batching_dims unique_indices update_window_dims
select_and_scatter: padding window_dimensions window_strides
slice: limit_indices start_indices strides
sort: dimension is_stable
torch_index_select: batch_dims dim
transpose: permutation
triangular_solve: left_side lower transpose_a unit_diagonal";

/// An op's name, and whether it is past its first version. A later one than the second keeps its suffix.
fn split_version(name: &str) -> (&str, bool) {
    name.strip_suffix("_v2").map_or((name.trim_end_matches("_v1"), false), |plain| (plain, true))
}

/// The name that an op has in StableHLO's text.
pub fn plain_name(name: &str) -> String {
    let (name, _) = split_version(name);
    match name {
        "func" | "call" => format!("func.{name}"),
        _ => format!("stablehlo.{name}"),
    }
}

/// The names of an op's attributes, in the order in which they are stored.
pub fn properties(name: &str) -> Vec<&'static str> {
    let (name, is_second) = split_version(name);
    let mut lines = ATTRS.lines().filter_map(|line| line.split_once(": "));
    let (_, attrs) = lines.find(|(ops, _)| ops.split(' ').any(|op| op == name)).unwrap_or_default();
    let other_version = if is_second { "1-" } else { "2+" };
    let kept = attrs.split_whitespace().filter(|attr| !attr.starts_with(other_version));
    kept.map(|attr| attr.trim_start_matches("1-").trim_start_matches("2+")).collect()
}
