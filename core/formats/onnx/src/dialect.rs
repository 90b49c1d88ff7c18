//! The table of ONNX's lowering rules.

use tensorlathe_format::lower::Dialect;

use crate::{
    CAPTURES, lower_attention, lower_blocks, lower_contrib, lower_contrib_attention, lower_contrib_gates,
    lower_control, lower_grouped_query, lower_images, lower_linear_attention, lower_math, lower_ml, lower_nn,
    lower_norm, lower_quantized, lower_recurrent, lower_sampling, lower_search, lower_sequence, lower_signal,
    lower_tensor, vocabulary,
};

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower_math::RULES,
        lower_ml::RULES,
        lower_nn::RULES,
        lower_norm::RULES,
        lower_search::RULES,
        lower_tensor::RULES,
        lower_attention::RULES,
        lower_blocks::RULES,
        lower_contrib::RULES,
        lower_contrib_attention::RULES,
        lower_contrib_gates::RULES,
        lower_images::RULES,
        lower_sampling::RULES,
        lower_quantized::RULES,
        lower_sequence::RULES,
        lower_signal::RULES,
    ],
    multi_rules: &[
        lower_search::MULTI_RULES,
        lower_tensor::MULTI_RULES,
        lower_control::MULTI_RULES,
        lower_attention::MULTI_RULES,
        lower_contrib::MULTI_RULES,
        lower_contrib_attention::MULTI_RULES,
        lower_contrib_gates::MULTI_RULES,
        lower_grouped_query::MULTI_RULES,
        lower_linear_attention::MULTI_RULES,
        lower_ml::MULTI_RULES,
        lower_nn::MULTI_RULES,
        lower_norm::MULTI_RULES,
        lower_quantized::MULTI_RULES,
        lower_recurrent::MULTI_RULES,
        lower_signal::MULTI_RULES,
    ],
    idle_attrs: Some(&[
        CAPTURES,
        "consumed_inputs",
        "is_test",
        "kernel_shape",
        "momentum",
        "ratio",
        "round_mode",
        "saturate",
        "seed",
        "storage_order",
    ]),
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};
