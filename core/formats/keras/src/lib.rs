//! Keras 2 and 3 models: `.keras` archives, HDF5 files, and TF.js layers models. Each layer is a node.
//!
//! The files are described at <https://keras.io/guides/serialization_and_saving/>, and the layers at
//! <https://keras.io/api/layers/>. Some layers changed with Keras 3, so rules ask for the release that saved the model.
//!
//! - `detect` recognises a file and `read` opens it. `json` parses the configuration, `config` and `calls` interpret
//!   it, `hdf5` lists the weights, and `weights` finds each layer's among them.
//! - The `assembler` makes the source graph. It walks a model in `models` and each of its layers in `layer`, follows
//!   `masks`, and takes apart the layers that hold others in `wrappers`, `cells`, `tfmot` and `tfmot_quantized`.
//! - The `lower*` modules turn the nodes into primitives, and read a node's arguments and weights through `operands`.
//! - `vocabulary` names a node's weights and settings for the viewer.

#[macro_use]
extern crate tensorlathe_ir;

mod assembler;
mod calls;
mod cells;
mod config;
mod detect;
mod hdf5;
mod json;
mod layer;
mod lower;
mod lower_activations;
mod lower_attention;
mod lower_categories;
mod lower_contrast;
mod lower_convolutions;
mod lower_images;
mod lower_norms;
mod lower_ops;
mod lower_recurrent;
mod lower_sound;
mod masks;
mod models;
mod operands;
mod read;
mod tfmot;
mod tfmot_quantized;
mod vocabulary;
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
        lower_activations::RULES,
        lower_categories::RULES,
        lower_contrast::RULES,
        lower_convolutions::RULES,
        lower_images::RULES,
        lower_norms::RULES,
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
    vocabulary: &vocabulary::VOCABULARY,
    ..Dialect::EMPTY
};
