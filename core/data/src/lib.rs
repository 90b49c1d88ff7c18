//! Users' data as tensors: pictures, sound, NumPy's arrays, tables and TFRecord files.
//!
//! Calibration reads many [samples] from these, and a run reads one input. This crate knows no model, only the names
//! and types of its inputs.
//!
//! `data_files` tells which of the given files hold samples, and of what kind. Each kind has a module that makes
//! tensors of it: `arrays` (over [npy]), [table], `records`, [sound], and [images] (over `pixels`). `inputs` fits those
//! tensors to the model's inputs, and [samples] puts the steps together. `picture_layout` and `scaling`
//! describe how a model takes its pictures.

// The page downloads the decoders in `pixels`, `images` and `sound` by module path, when it first needs them. Their
// entry points are `#[inline(never)]`, since a function that is inlined into its caller is downloaded with that caller.

#[macro_use]
extern crate tensorlathe_ir;

mod arrays;
mod data_files;
mod image_options;
pub mod images;
mod inputs;
pub mod npy;
mod picture_layout;
mod pixels;
mod records;
pub mod samples;
mod scaling;
pub mod sound;
pub mod table;

pub use image_options::{Fit, Images};
pub use picture_layout::PictureLayout;
pub use scaling::{Scaling, ScalingHint};
