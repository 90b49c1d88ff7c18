//! Reads PyTorch, TensorFlow, Keras, TF.js, TFLite, ONNX, StableHLO, Core ML and OpenVINO models, infers every shape,
//! converts them and runs them.
//!
//! This crate uses no browser, GPU or file system: it is given [`Files`], and gives back bytes. Each format is a cargo
//! feature, and all are on by default: `onnx`, `tflite`, `pytorch`, `hub`, `gguf`, `tensorflow`, `keras`, `tfjs`,
//! `openvino`, `coreml`, `stablehlo` and `mlir`.
//!
//! ```
//! use tensorlathe_core::{ConvertOptions, Files, Format, Model, OpenOptions};
//!
//! let text = r#"func.func @main(%x: tensor<?x4xf32, ["batch"]>) -> tensor<?x4xf32> {
//!   %y = "prim.unary"(%x) {kind = "relu"} : (tensor<?x4xf32>) -> tensor<?x4xf32>
//!   return %y : tensor<?x4xf32>
//! }"#;
//! let model = Model::open(&Files::from_bytes("relu.mlir", text), &OpenOptions::default())?;
//! assert_eq!(model.inspect().outputs[0].type_text(), "float32[batch,4]");
//!
//! let converted = model.convert(&ConvertOptions::new(Format::Tflite), &|_| {})?;
//! let check = pollster::block_on(model.compare(&converted.model, None, None, &|_| {}))?;
//! assert!(check.passed);
//!
//! let inputs = [("x".to_string(), tensorlathe_core::Tensor::new(&[1, 4], vec![-1f32, 2.0, -3.0, 4.0])?)];
//! let output = &model.inspect().outputs[0].name;
//! let run = pollster::block_on(model.gradient(output, &["x"])?.runner(None).run(&inputs, &|_| {}))?;
//! assert_eq!(run.outputs[0].1.values::<f32>(), Some(&[0.0, 1.0, 0.0, 1.0][..]));
//! # Ok::<(), tensorlathe_core::Error>(())
//! ```
//!
//! # How the source is laid out
//!
//! - `formats` has the table of formats, and finds the reader for a set of files.
//! - `model` has [`Model`] itself: opening, inspecting, placing, running and differentiating it.
//! - `convert` writes a model in another format, quantized or not.
//! - `check` compares two models, and `products` pairs their convolutions and matmuls.

// The page downloads the code of each job separately, and goes by module path. A function that is inlined into its
// caller is downloaded with that caller, so the methods at which a job starts are marked `#[inline(never)]`.

#[macro_use]
extern crate tensorlathe_ir;

mod convert;
mod formats;

// For Tensorlathe's other crates. These change without notice.
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod products;

#[doc(hidden)]
pub use check::Runtime;
pub use check::{Check, CheckedRun, Difference, Verdict};
pub use convert::{ConvertOptions, Converted};
#[doc(hidden)]
pub use convert::{Quantized, Streamed};
pub use formats::Format;
#[doc(hidden)]
pub use formats::{TargetListing, is_zip_of_weights, main_file, named_models, supported_ops};
pub use model::{
    Device, Diagnostic, Fit, Misfit, Model, OpenOptions, Report, Run, Runner, Severity, Unknown, ValueInfo,
};
#[doc(hidden)]
pub use model::{plan, profile};
pub use tensorlathe_files::Files;
pub use tensorlathe_format::app::{AppOptions, PictureScaling, PixelType};
pub use tensorlathe_format::snippet::{Language, Snippet};
pub use tensorlathe_format::source::Size;
pub use tensorlathe_format::{FloatPrecision, ImageLayout, Profile, TextDialect as Dialect};
#[doc(hidden)]
pub use tensorlathe_format::{Footprint, StepMemory, TargetOption};
pub use tensorlathe_ir::{Blob, DType, Element, Error, ErrorKind, Result, Tensor};
pub use tensorlathe_passes::Change;
pub use tensorlathe_runtime::{Accelerator, Placement};
