//! What each head of a layer attends to in a text.

use serde::{Deserialize, Serialize};
use tensorlathe_architectures::{Interface, Logits, Network, names};
use tensorlathe_core::{Model, Result};

use crate::decoder::Gpu;
use crate::ports::{Feed, Ports};
use crate::tokenizer::Tokenizer;

/// The weights grow with the square of this.
const MOST_TOKENS: usize = 512;

/// A layer's weights of attention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    pub layer: usize,
    pub heads: usize,
    /// Each token, for showing.
    pub labels: Vec<String>,
    /// `[heads, tokens, tokens]`, where a row is what one token attends to, and sums to 1.
    pub weights: Vec<f32>,
}

/// How many layers can be shown. There are none in a model that came as a graph.
pub fn layer_count(model: &Model) -> usize {
    model.source.extras::<Network>().map_or(0, |network| network.settings.layers)
}

/// Runs a decoder or an encoder on these tokens, as far as `layer`.
#[inline(never)]
pub async fn of_layer(
    model: &Model,
    tokenizer: &Tokenizer,
    tokens: &[u32],
    layer: usize,
    gpu: Gpu,
) -> Result<Attention> {
    let Some(network) = model.source.extras::<Network>() else {
        unsupported!("attention is shown only for a Hugging Face folder or a GGUF file")
    };
    let count = tokens.len();
    ensure_option!(count > 0, "the text has no tokens");
    ensure_limit!(count <= MOST_TOKENS, "attention is shown for at most {MOST_TOKENS} tokens, and these are {count}");
    let interface = Interface { logits: Logits::None, shown_attention: Some(layer), ..Interface::WITHOUT_CACHE };
    let model = model.with_source(network.source(interface).map_err(|error| error.in_file(model.name()))?)?;
    let inputs = Ports::of(&model)?.inputs(&Feed { rows: &[tokens], start: 0, padding: 0 })?;
    let outputs = model.runner(gpu).run(&inputs, &|_| {}).await?.outputs;
    let Some((_, weights)) = outputs.iter().find(|(name, _)| name == names::ATTENTION) else {
        bail!("it has no output \"{}\"", names::ATTENTION)
    };
    let labels = tokens.iter().map(|&id| tokenizer.label(id)).collect();
    Ok(Attention { layer, heads: network.settings.heads, labels, weights: weights.words::<f32>().to_vec() })
}
