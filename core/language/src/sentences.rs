//! Makes the inputs of a run from sentences, as an encoder takes them.

use tensorlathe_core::{Files, Model, Result, Tensor};
use tensorlathe_vocabulary::Role;

use crate::folder::{Folder, count_in};
use crate::ports::{Feed, Ports, Purpose, takes};
use crate::tokenizer::Tokenizer;

/// A batch of sentences.
pub struct Sentences {
    /// Each input of the model, by its name.
    pub inputs: Vec<(String, Tensor)>,
    /// Each sentence's tokens, without the padding.
    pub tokens: Vec<Vec<u32>>,
    pub warnings: Vec<String>,
}

/// Whether a model has an input for tokens. This reads no file.
pub fn takes_text(model: &Model) -> bool {
    takes(model, Purpose::Tokens)
}

/// Tokenizes each text, cuts it to what the model takes, and pads it at its end. [`Folder::of`] says what `files` are.
#[inline(never)]
pub fn inputs(model: &Model, files: &Files, tokenizer: &Tokenizer, texts: &[String]) -> Result<Sentences> {
    batch(model, &Folder::of(model, files)?, tokenizer, texts).map_err(|error| error.in_file(model.name()))
}

fn batch(model: &Model, folder: &Folder, tokenizer: &Tokenizer, texts: &[String]) -> Result<Sentences> {
    ensure_option!(takes_text(model), "it has no input for tokens, such as input_ids");
    ensure_option!(!texts.is_empty(), "there is no text");
    let ports = Ports::of(model)?;
    let trained_length = count_in(&folder.settings("sentence_bert_config.json")?["max_seq_length"]);
    let longest = [ports.fixed_length(), folder.context()?, trained_length].into_iter().flatten().min();
    let [_, ending] = tokenizer.vocabulary.frame();
    let mut warnings = vec![];
    let mut tokens = vec![];
    for (number, text) in (1..).zip(texts) {
        let mut row = tokenizer.encode(text)?;
        let count = row.len();
        ensure_option!(count > 0, "text {number} has no tokens");
        if let Some(longest) = longest.filter(|&longest| count > longest) {
            warnings
                .push(format!("text {number} has {count} tokens, and is cut to the {longest} that the model takes"));
            row.drain(longest.saturating_sub(ending.len())..count - ending.len().min(longest));
        }
        tokens.push(row);
    }
    let length = ports.fixed_length().unwrap_or(tokens[0].len());
    if !takes(model, Purpose::Mask) && tokens.iter().any(|row| row.len() != length) {
        warnings.push("it takes no mask, so it reads the padding after a short text as a part of that text".into());
    }
    let rows: Vec<&[u32]> = tokens.iter().map(Vec::as_slice).collect();
    let padding = tokenizer.vocabulary.special_token(Role::Padding).unwrap_or(0);
    let mut inputs = ports.inputs(&Feed { rows: &rows, start: 0, padding })?;
    inputs.extend(ports.empty_cache(rows.len(), &|| folder.head_width())?);
    Ok(Sentences { inputs, tokens, warnings })
}
