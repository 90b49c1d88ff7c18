//! Gathers the rules of a neural network's layers. Their names differ from those of an ML Program's ops.

use tensorlathe_format::lower::{Dialect, Vocabulary};

use crate::network_settings::Settings;
use crate::{
    network_lower_images, network_lower_indexing, network_lower_math, network_lower_sequences, network_lower_shaping,
};

pub static DIALECT: Dialect = Dialect {
    rules: &[
        network_lower_images::RULES,
        network_lower_indexing::RULES,
        network_lower_math::RULES,
        network_lower_shaping::RULES,
    ],
    multi_rules: &[network_lower_indexing::MULTI_RULES, network_lower_sequences::MULTI_RULES],
    vocabulary: &VOCABULARY,
    ..Dialect::EMPTY
};

static VOCABULARY: Vocabulary = Vocabulary {
    roles: "\
ImageScaler:picture scale bias
MeanImage:picture mean
WhereBroadcastable:condition if_true if_false
Gather*:data indices
Scatter*:data indices updates
Branch:condition inputs*>outputs*",
    special_role: |_, node, position| Settings(&node.attrs).name_of_input(position).map(String::from),
    ..Vocabulary::EMPTY
};
