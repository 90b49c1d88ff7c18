//! Users' data as tensors: pictures, sound, NumPy's arrays, tables and TFRecord files.
//!
//! Calibration reads many [samples] from these, and a run reads one input. This crate knows no model, only the names
//! and types of its inputs.

#[macro_use]
extern crate tensorlathe_ir;

mod arrays;
mod image_options;
pub mod images;
pub mod npy;
mod pixels;
mod records;
pub mod samples;
pub mod sound;
pub mod table;

pub use image_options::{Fit, Images};
