//! Reads a folder that Hugging Face's transformers has saved, as a [`Network`](tensorlathe_architectures::Network).
//!
//! Such folders are described at <https://huggingface.co/docs/transformers/main/en/models>.
//!
//! - `config` hands out the fields of a JSON file, and refuses those that nothing has asked for.
//! - `settings`, `rotary` and `head` read `config.json` with it.
//! - `weights` finds each part's tensors, and `adapter` merges a LoRA adapter into them.

#[macro_use]
extern crate tensorlathe_ir;

mod adapter;
mod config;
mod detect;
mod head;
mod read;
mod rotary;
mod settings;
mod weights;

use tensorlathe_format::Plugin;
use tensorlathe_format::source::FormatId;

const ID: FormatId = FormatId("hub");
pub static PLUGIN: Plugin = Plugin { id: ID, reader: Some(&detect::HubReader), target: None };
