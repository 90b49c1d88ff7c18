//! Gathers the lowering rules.

use tensorlathe_format::lower::{AroundRules, Dialect};

use crate::settings::OPSET;
use crate::vocabulary::VOCABULARY;
use crate::{
    lower_attention, lower_indexing, lower_math, lower_norm, lower_quantized, lower_rare_bags, lower_rare_blocks,
    lower_rare_boxes, lower_rare_control, lower_rare_decoding, lower_rare_images, lower_rare_priors,
    lower_rare_recurrent, lower_rare_search, lower_rare_signal, lower_resize, lower_shaping, lower_state,
    lower_windows,
};

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower_attention::RULES,
        lower_indexing::RULES,
        lower_math::RULES,
        lower_norm::RULES,
        lower_quantized::RULES,
        lower_rare_bags::RULES,
        lower_rare_blocks::RULES,
        lower_rare_boxes::RULES,
        lower_rare_decoding::RULES,
        lower_rare_images::RULES,
        lower_rare_priors::RULES,
        lower_rare_search::RULES,
        lower_rare_signal::RULES,
        lower_resize::RULES,
        lower_shaping::RULES,
        lower_state::RULES,
        lower_windows::RULES,
    ],
    multi_rules: &[
        lower_math::MULTI_RULES,
        lower_rare_boxes::MULTI_RULES,
        lower_rare_control::MULTI_RULES,
        lower_rare_decoding::MULTI_RULES,
        lower_rare_images::MULTI_RULES,
        lower_rare_recurrent::MULTI_RULES,
        lower_rare_search::MULTI_RULES,
        lower_shaping::MULTI_RULES,
        lower_windows::MULTI_RULES,
    ],
    // The operands' shapes say what these do, or they are for the application to read.
    idle_attrs: Some(&[OPSET, "hidden_size", "num_classes", "anchors", "variable_type", "variable_shape"]),
    around_rules: Some(AroundRules { before: |_, _, _, _| Ok(()), after: lower_quantized::keep_quantized }),
    vocabulary: &VOCABULARY,
    ..Dialect::EMPTY
};
