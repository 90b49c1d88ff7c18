//! What is done with a language model: tokenizing and generating text, converting it, and telling what that cost.
//!
//! - [`folder`] finds a model's vocabulary, [`tokenizer`] turns a text into tokens by it, and `template` lays a
//!   conversation out.
//! - `ports` knows a model's inputs by their names, and [`decoder`] feeds a decoder of any format and keeps its cache.
//! - [`generate`] writes text with one, choosing each token by `sampling` from the `scores`.
//! - [`summary`] tells what a network is, without reading a weight.
//! - [`divergence`] compares two decoders on a text, and [`encoders`] readies an encoder for the usual check.
//! - [`sentences`] makes an encoder's inputs, and [`attention`] shows what a layer attends to.
//! - [`export`] writes a network for ONNX Runtime or for LiteRT.
//! - [`convert`] writes a model in another format and precision, to whose blocks `round` takes its weights.

#[macro_use]
extern crate tensorlathe_ir;

pub mod attention;
pub mod convert;
pub mod decoder;
pub mod divergence;
pub mod encoders;
pub mod export;
mod fingerprint;
pub mod folder;
pub mod generate;
mod ports;
mod round;
mod sampling;
mod scores;
pub mod sentences;
pub mod summary;
mod template;
pub mod tokenizer;

pub use tensorlathe_architectures::Network;
pub use tensorlathe_runtime::Clock;
pub use tensorlathe_vocabulary::{Role, TOKENIZER_FILES, Vocabulary};
