//! What a network is and what it takes, from its settings alone.

use serde::{Deserialize, Serialize};
use tensorlathe_architectures::{Head, Network, Weight};
use tensorlathe_core::Model;

/// The figures of a model that came as a Hugging Face folder or a GGUF file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub architecture: String,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub vocabulary: usize,
    /// The most tokens that it was trained for.
    pub context: usize,
    pub parameters: u64,
    pub weight_bytes: u64,
    /// How many numbers a decoder's cache has for each token.
    pub cached_per_token: Option<u64>,
}

impl Summary {
    /// It reads no weight. A model that came as a graph has none.
    pub fn of(model: &Model) -> Option<Self> {
        let network = model.source.extras::<Network>()?;
        let settings = &network.settings;
        let weights = network.weights.values().chain(network.biases.values());
        Some(Self {
            architecture: network.architecture.title.into(),
            layers: settings.layers,
            width: settings.width,
            heads: settings.heads,
            key_heads: settings.key_heads,
            vocabulary: settings.vocabulary,
            context: settings.context,
            parameters: network.parameters(),
            weight_bytes: weights.map(stored_bytes).sum(),
            cached_per_token: network.architecture.is_decoder.then(|| settings.cached_per_token()),
        })
    }
}

/// A file may pack its blocks more tightly than the weight's values have them.
fn stored_bytes(weight: &Weight) -> u64 {
    weight.entry.as_ref().map_or_else(|| weight.values.stored_bytes(), |entry| entry.bytes)
}

/// The names of the classes that a network tells sentences apart by, if it does.
pub fn labels_of(model: &Model) -> Option<&[String]> {
    match &model.source.extras::<Network>()?.settings.head {
        Head::SequenceClasses(labels) => Some(labels),
        _ => None,
    }
}
