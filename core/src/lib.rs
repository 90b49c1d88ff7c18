//! Reads TensorFlow, Keras, TF.js, TFLite, ONNX and StableHLO models, infers every shape, converts them and runs them.
//!
//! This crate uses no browser, GPU or file system: it is given [`Files`], and gives back bytes.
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

#[macro_use]
extern crate tensorlathe_base;

mod build;
mod draft;
mod files;
mod formats;
mod gradient;
mod lower;
mod model;
mod passes;
mod raise;
mod source;

// For Tensorlathe's own crates. These change without notice.
#[doc(hidden)]
pub mod inside;
#[doc(hidden)]
pub mod npy;
#[doc(hidden)]
pub mod quantize;
#[doc(hidden)]
pub mod view;

pub use exec::{Accelerator, Placement};
pub use files::{Blob, Files};
pub use formats::mlir::Dialect;
#[doc(hidden)]
pub use formats::supported_ops;
pub use ir::{DType, Element, Tensor};
pub use model::{
    Check, CheckedRun, ConvertOptions, Converted, Device, Diagnostic, Difference, ImageLayout, Model, OpenOptions,
    Report, Run, Runner, Severity, Unknown, ValueInfo, Verdict,
};
#[doc(hidden)]
pub use model::{Runtime, plan, profile};
pub use passes::Change;
#[cfg(checks_itself)]
#[doc(hidden)]
pub use passes::property::shapes_hold_and_passes_change_nothing;
pub use source::{Format, Size};
pub use tensorlathe_base::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use tensorlathe_base::{cpu, exec, interrupt, ir, prim};
use tensorlathe_base::{limits, refusal};
