//! Makes the inputs of a run from typed sentences.

use tensorlathe_core::{Files, Model, Result};
use tensorlathe_debug::FedInputs;
use tensorlathe_language::tokenizer::Tokenizer;
use tensorlathe_language::{sentences, summary};

/// `files` are the model's.
#[inline(never)]
pub fn inputs_of(model: &Model, files: &Files, texts: &[String]) -> Result<FedInputs> {
    let tokenizer = Tokenizer::of(model, files)?;
    let sentences = sentences::inputs(model, files, &tokenizer, texts)?;
    let mut inputs = sentences.inputs;
    let ports = model.inputs();
    inputs.sort_by_key(|(name, _)| ports.iter().position(|port| port.name == *name));
    let mut fed = FedInputs::of(inputs);
    fed.origins.fill("from the text".into());
    fed.notes = sentences.warnings;
    if let Some(labels) = summary::labels_of(model) {
        fed.read_labels(&Files::from_bytes("labels.txt", labels.join("\n")))?;
    }
    Ok(fed)
}
