//! The tensors and the metadata of files that hold weights. Only headers are read, until a tensor's elements are needed.
//!
//! The formats are described at <https://github.com/huggingface/safetensors#format> and
//! <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>.

#[macro_use]
extern crate tensorlathe_ir;

mod entry;
pub mod gguf;
mod metadata;
pub mod safetensors;

pub use entry::{Entry, about, count_of, part};
pub use metadata::{Metadata, Value};
