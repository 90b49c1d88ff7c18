//! Keras 2 and 3 models: `.keras` archives, HDF5 files, and TF.js layers models. Each layer is a node.
//!
//! The files are described at <https://keras.io/guides/serialization_and_saving/>, and the layers at
//! <https://keras.io/api/layers/>. Some layers changed with Keras 3, so rules ask for the release that saved the model.

#[macro_use]
extern crate tensorlathe_ir;

mod calls;
mod cells;
mod detect;
mod graph;
mod json;
mod layer;
mod lower;
mod lower_attention;
mod lower_categories;
mod lower_contrast;
mod lower_images;
mod lower_ops;
mod lower_recurrent;
mod lower_sound;
mod optimized;
mod read;
mod weights;
mod wrappers;

// A TF.js layers model is a Keras model.
pub use json::parse as parse_json;
pub use read::read_layers;

use tensorlathe_format::Plugin;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("keras");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::KerasReader), target: None };

pub static DIALECT: Dialect = Dialect {
    rules: &[
        lower::RULES,
        lower_categories::RULES,
        lower_contrast::RULES,
        lower_images::RULES,
        lower_ops::RULES,
        lower_sound::RULES,
    ],
    multi_rules: &[lower::MULTI_RULES, lower_attention::RULES, lower_recurrent::RULES],
    // These only say how to make or train the weights, or how to compute the same.
    idle_attrs: Some(&[
        "units",
        "filters",
        "kernel_size",
        "depth_multiplier",
        "input_dim",
        "output_dim",
        "input_length",
        "momentum",
        "synchronized",
        "dropout",
        "recurrent_dropout",
        "seed",
        "rng_type",
        "unit_forget_bias",
        "implementation",
        "unroll",
        "num_heads",
        "num_query_heads",
        "num_key_value_heads",
        "key_dim",
        "value_dim",
        "head_dim",
        "output_shape",
        "query_shape",
        "key_shape",
        "value_shape",
        "shared_axes",
        "autocast",
        "lora_rank",
        "lora_alpha",
        "mask_zero",
        "renorm_momentum",
        "use_cudnn",
        "flash_attention",
        "trainable",
        "init_values",
        "projection_dim",
        "shared_name",
    ]),
    ..Dialect::EMPTY
};
