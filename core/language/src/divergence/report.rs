//! The result of the check, as plain data. Each pair has the source's first.

use serde::{Deserialize, Serialize};
use tensorlathe_core::Verdict;

/// What the figures come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// They differ only as two ways of adding floats do.
    Same,
    /// The result is rounded, and predicts nearly the same.
    Close,
    /// Rounding has changed its predictions noticeably.
    Changed,
    /// Rounding has changed them much.
    Damaged,
    /// Rounding does not explain the difference.
    #[default]
    Wrong,
}

impl Grade {
    pub fn passes(self) -> bool {
        matches!(self, Self::Same | Self::Close)
    }
}

/// The token that one model finds most likely.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub label: String,
    pub probability: f32,
}

/// One token of the text, and what each model expected in its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub label: String,
    pub choices: [Choice; 2],
    pub divergence: f32,
    /// Whether the choices are different tokens.
    pub parts: bool,
}

/// What one layer loses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// The name or the scope of its nodes: `embeddings`, `layers.3` or `output`.
    pub name: String,
    /// The mean divergence of the source with just this layer taken from the result.
    pub divergence: f64,
    /// Its part of the sum of those, from 0 to 1.
    pub share: f64,
}

/// How far a result's predictions lie from its source's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub passed: bool,
    pub verdict: Verdict,
    pub grade: Grade,
    /// The grade, in words.
    pub sentence: String,
    /// Which text they were compared on, and on how much of it.
    pub text: String,
    pub scored_tokens: usize,
    /// The KL divergence of the result's probabilities from the source's, in nats.
    pub mean_divergence: f64,
    /// Its 99th percentile over the tokens.
    pub divergence_99: f64,
    /// The share of the tokens at which both find the same one most likely, from 0 to 1.
    pub top_token_agreement: f64,
    pub perplexities: [f64; 2],
    /// Each scored token.
    pub tokens: Vec<Position>,
    /// The start of the text, from which each model goes on greedily.
    pub opening: String,
    /// The labels of the tokens that each then gives.
    pub continuations: [Vec<String>; 2],
    /// The position among those of the first that differs.
    pub parts_at: Option<usize>,
    /// It is empty unless the layers were asked for.
    pub layers: Vec<Layer>,
    /// The first part whose result lies too far from the source's for rounding to be the cause.
    pub first_wrong_layer: Option<String>,
    pub notes: Vec<String>,
}
