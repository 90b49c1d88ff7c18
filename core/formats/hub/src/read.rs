//! Puts a folder's settings, weights and adapter together.

use std::collections::BTreeMap;

use serde_json::Value;
use tensorlathe_architectures::{Architecture, Network, Origin};
use tensorlathe_format::ModelFiles;
use tensorlathe_format::source::Source;
use tensorlathe_ir::Result;
use tensorlathe_weight_files::safetensors::texts_of;

use crate::config::{Fields, read_fields, refusal};
use crate::weights::{Expected, Tensors};
use crate::{ID, adapter, head, settings};

/// The types of the models that also see pictures, and of the language model in each.
const WITH_VISION: [(&str, &str); 1] = [("gemma3", "gemma3_text")];

#[inline(never)]
pub fn read(files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
    let mut warnings = vec![];
    let (architecture, fields) = language_model(read_fields(&files.main)?, &mut warnings)?;
    let metadata = texts_of(&Value::Object(fields.clone()));
    let config = settings::with_defaults(fields, architecture)?;
    let head = head::read(&config, architecture, files)?;
    let mut network = Network {
        format: ID,
        architecture,
        settings: settings::read(&config, architecture, head)?,
        weights: BTreeMap::new(),
        biases: BTreeMap::new(),
        origin: Origin::Folder { config: files.main.clone(), files: files.all.clone() },
    };
    let expected = Expected::read(&config)?;
    settings::refuse_unknown(&config)?;

    let mut tensors = Tensors::read(files, &network)?;
    tensors.fill(&mut network, expected)?;
    warnings.extend(tensors.left_over());
    network.check_shapes()?;
    warnings.extend(adapter::merge(&mut network, &files.all)?);
    Ok(Source { warnings, ..network.entry(signature, metadata)? })
}

/// The architecture that a configuration names, and the fields that are its settings.
fn language_model(mut fields: Fields, warnings: &mut Vec<String>) -> Result<(&'static Architecture, Fields)> {
    let Some(mut model_type) = fields.get("model_type").and_then(Value::as_str).map(String::from) else {
        unsupported!("it has no \"model_type\" to name its architecture")
    };
    if let Some((_, text_type)) = WITH_VISION.into_iter().find(|(outer_type, _)| *outer_type == model_type)
        && let Some(Value::Object(text_fields)) = fields.remove("text_config")
    {
        if let Some(quantization) = fields.get("quantization_config") {
            return Err(refusal("quantization_config", quantization));
        }
        warnings.push("only its language model is read, so it takes no pictures".into());
        model_type = text_type.into();
        fields = text_fields;
    }
    Ok((Architecture::find(&model_type, |architecture| architecture.model_type)?, fields))
}
