//! What a file format is to Tensorlathe, and the machinery that all formats share.
//!
//! A format is a crate that gives a [`Plugin`]. Its [`Reader`] turns files into a [source graph](source), whose ops its
//! rules [lower] to primitives. Its [`Target`] [raises](raise) primitives to its ops, and writes them to a
//! [draft](draft::Draft). This crate knows no format by name.
//!
//! A [`Module`] holds the entries that have been read from a model's files. A target that holds quantized models is
//! also a [`QuantizedTarget`]. [`protobuf`], [`flatbuffer`] and [`scanner`] help to parse the three kinds of file.
//! [`app`] has what a result says of itself, and [`snippet`] the code that loads it.

#[macro_use]
extern crate tensorlathe_ir;

pub mod app;
pub mod draft;
mod firmware;
pub mod flatbuffer;
mod judgement;
pub mod lower;
mod module;
mod options;
pub mod protobuf;
mod quantized_target;
pub mod raise;
mod reader;
pub mod scanner;
pub mod snippet;
pub mod source;
mod target;

pub use firmware::{Firmware, Footprint, SourceFile, StepMemory};
pub use judgement::{Judgement, NodeVerdict};
pub use module::{ModelFiles, Module, SideFile};
pub use options::{FloatPrecision, ImageLayout, TargetOption, TargetOptions, TextDialect};
pub use quantized_target::{BlockForm, BlockQuery, IntegerKernel, KernelQuery, QuantizedTarget, QuantizedTargetTraits};
pub use reader::{Evidence, Folder, Head, Prominence, Reader};
pub use target::{Conversion, Target, TargetTraits};
pub use tensorlathe_passes::Profile;

/// What a format's crate gives to the table of formats: a reader, a target or both.
pub struct Plugin {
    pub id: source::FormatId,
    pub reader: Option<&'static dyn Reader>,
    pub target: Option<&'static dyn Target>,
}
