//! Language models in GGUF files, as llama.cpp runs them: <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>.
//!
//! `read` gives a [`Network`](tensorlathe_architectures::Network), whose settings `settings` takes from the file's
//! metadata. `tensor_names` has what the file calls each weight, and `abilities` what llama.cpp has room for.
//!
//! `write` makes the [`Layout`] of a file: `write_fitting` fits the network to llama.cpp, and `write_mix` chooses each
//! tensor's type. `target` is the way in for a conversion that keeps the weights' types.

#[macro_use]
extern crate tensorlathe_ir;

mod abilities;
mod detect;
mod read;
mod settings;
mod target;
mod target_snippets;
mod tensor_names;
mod write;
mod write_fitting;
mod write_header;
mod write_mix;
mod write_settings;
mod write_tensor;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;
pub use write::{Layout, Request, network_of};
pub use write_mix::{FileType, Storage};
pub use write_tensor::PlannedTensor;

const ID: FormatId = FormatId("gguf");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::GgufReader), target: Some(&target::GgufTarget) };
