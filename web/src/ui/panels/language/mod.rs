//! What only a language model has. This is the part `language` of the UI's wasm, and `entry` has the ways into it.
//!
//! - `summary` tells what the model is, and how much memory it needs.
//! - `generate` is the Generate tab, which has `answer` write the text.
//! - `convert` has the steps of the Convert tab, with their choices in `precision` and their work in `conversion`.
//! - `check` compares a result with its source, and `findings` shows what came of that.
//! - `attention` draws what a layer attends to, and `tokens` shows a text whose tokens can be chosen.

mod answer;
mod attention;
mod check;
mod conversion;
mod convert;
pub mod entry;
mod findings;
mod generate;
mod precision;
mod summary;
mod tokens;

use tensorlathe_web::requests::Open;

/// The result of a conversion, which can generate text as its source does.
#[derive(Clone, PartialEq)]
pub struct ResultModel {
    pub name: String,
    pub opening: Open,
}
