//! Chooses the tokens on which two models are compared.

use tensorlathe_architectures::{Network, Origin};
use tensorlathe_core::{Model, Result};
use tensorlathe_weight_files::Value;

use super::Options;
use crate::fingerprint::fingerprint;
use crate::tokenizer::Tokenizer;

const PASSAGE: &str = include_str!("passage.txt");
/// A long text is scored as `llama-perplexity` does it: in whole windows of this size, of which the first half is context.
const WINDOW: usize = 512;
/// In a text that fills no window, only so many tokens are context.
pub const SHORT_CONTEXT: usize = 4;
/// Even runs of spaces have fewer bytes to a token, so the rest of a huge text need not be tokenized.
const MOST_BYTES_IN_A_TOKEN: usize = 64;
/// The key of a GGUF file under which a conversion leaves its calibration text's [`fingerprint`].
const FINGERPRINT_KEY: &str = "quantize.calibration.fingerprint";

pub fn was_calibrated_on(result: &Model, options: &Options) -> bool {
    let hash = fingerprint(options.text.as_deref().unwrap_or(PASSAGE));
    let is_noted = |network: &Network| matches!(&network.origin, Origin::Gguf(metadata) if metadata.get(FINGERPRINT_KEY) == Some(&Value::U64(hash)));
    options.calibration.as_deref().map(fingerprint) == Some(hash) || result.source.extras().is_some_and(is_noted)
}

/// How the tokenizers of a source and its result differ, if they do.
pub fn difference(tokenizers: [&Tokenizer; 2]) -> Result<Option<String>> {
    let [source, result] = tokenizers;
    let ids = 0..source.vocabulary.size().min(result.vocabulary.size()) as u32;
    let mut known = ids.filter(|&id| source.vocabulary.token(id).is_some());
    let is_spelled_alike = |id: u32| source.vocabulary.token(id) == result.vocabulary.token(id);
    if let Some(id) = known.find(|&id| !is_spelled_alike(id) && source.label(id) != result.label(id)) {
        let [first, second] = tokenizers.map(|tokenizer| tokenizer.label(id));
        return Ok(Some(format!(
            "the token {id} is {first:?} in the source's tokenizer, and {second:?} in the result's"
        )));
    }
    Ok((source.encode(PASSAGE)? != result.encode(PASSAGE)?).then(|| "their tokenizers give a text other tokens".into()))
}

/// Stretches of a text, each of which is read from an empty cache.
pub struct Windows {
    pub all: Vec<Vec<u32>>,
    /// How many tokens at the start of each are read before any prediction counts.
    pub context: usize,
    is_whole_text: bool,
}

impl Windows {
    /// `longest` is the most tokens that both models take.
    pub fn new(tokenizer: &Tokenizer, options: &Options, longest: usize) -> Result<Self> {
        let text = options.text.as_deref().unwrap_or(PASSAGE);
        let start = &text[..text.floor_char_boundary(options.max_tokens.saturating_mul(MOST_BYTES_IN_A_TOKEN))];
        let mut tokens = tokenizer.encode(start)?;
        let count = tokens.len();
        tokens.truncate(options.max_tokens);
        let length = WINDOW.min(longest).min(tokens.len());
        let fewest = SHORT_CONTEXT + 2;
        ensure_option!(length >= fewest, "the check needs a text of at least {fewest} tokens, and has {length}");
        let context = if length < WINDOW.min(longest) { SHORT_CONTEXT } else { length / 2 };
        let [opening, _] = tokenizer.vocabulary.frame();
        let opened =
            |window: &[u32]| opening.iter().chain(window.iter().skip(opening.len())).copied().take(length).collect();
        let all: Vec<Vec<u32>> = tokens.chunks_exact(length).map(opened).collect();
        Ok(Self { is_whole_text: all.len() * length == count && start.len() == text.len(), all, context })
    }

    pub fn first(&self) -> &[u32] {
        &self.all[0]
    }

    pub fn description(&self, options: &Options) -> String {
        let text = if options.text.is_some() { "the given text" } else { "the built-in passage" };
        let count = self.all.len() * self.first().len();
        let scored = count - self.all.len() * (self.context + 1);
        format!("{scored} of the {}{count} tokens of {text}", if self.is_whole_text { "" } else { "first " })
    }
}
