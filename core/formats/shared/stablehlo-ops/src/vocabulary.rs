//! The roles of the operands of those of StableHLO's ops that have several.

use tensorlathe_format::lower::Vocabulary;

pub static VOCABULARY: Vocabulary = Vocabulary { roles: ROLES, ..Vocabulary::EMPTY };

const ROLES: &str = "\
convolution dynamic_conv:input filter padding
dot dot_general:A/weights B/weights
batch_norm_inference batch_norm_training:input scale offset mean variance
add subtract multiply divide remainder maximum minimum compare and or xor:A B
power:base exponent
select:condition if_true if_false
clamp:min input max
gather dynamic_gather:input/table indices slice_sizes
pad dynamic_pad:input value low high interior
dynamic_reshape dynamic_broadcast_in_dim:input shape
dynamic_slice:input start*
dynamic_update_slice:input update start*
real_dynamic_slice:input start limit strides";
