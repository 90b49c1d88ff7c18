//! Language models in GGUF files, as llama.cpp runs them: <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>.
//!
//! `read` gives a [`Network`](tensorlathe_architectures::Network), whose settings `settings` takes from the file's
//! metadata. `tensor_names` has what the file calls each weight.

#[macro_use]
extern crate tensorlathe_ir;

mod detect;
mod read;
mod settings;
mod tensor_names;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("gguf");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::GgufReader), target: None };
