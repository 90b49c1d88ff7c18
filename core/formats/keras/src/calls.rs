//! The calls of layers in a functional model, as each version of Keras writes them down in `inbound_nodes`.

use serde_json::Value as Json;

use crate::config::unwrapped;

/// Names a tensor of a functional model.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub layer: &'a str,
    /// Which of the layer's calls gives the tensor.
    pub call: usize,
    /// Which of that call's results it is.
    pub result: usize,
}

pub enum Argument<'a> {
    Tensors(Vec<Reference<'a>>),
    Literal(&'a Json),
}

pub struct Call<'a> {
    pub positional: Vec<Argument<'a>>,
    pub named: Vec<(&'a str, Argument<'a>)>,
}

impl<'a> Reference<'a> {
    /// Keras 2 writes a list of the three parts, and Keras 3 puts that list inside an object.
    fn parse(json: &'a Json) -> Option<Self> {
        let parts = json["config"].get("keras_history").unwrap_or(json).as_array()?;
        let [layer, call, result, ..] = &parts[..] else { return None };
        Some(Self { layer: layer.as_str()?, call: call.as_u64()? as usize, result: result.as_u64()? as usize })
    }
}

/// The tensors in any nest of lists and dictionaries, each with its key if it is alone under one. Keys go in sorted
/// order.
pub fn references(json: &Json) -> Vec<(Option<&str>, Reference<'_>)> {
    if let Some(reference) = Reference::parse(json) {
        return vec![(None, reference)];
    }
    match unwrapped(json) {
        Json::Array(items) => items.iter().flat_map(references).collect(),
        Json::Object(entries) => {
            let mut entries: Vec<(&String, &Json)> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let mut keyed = Vec::new();
            for (key, value) in entries {
                let under_key = references(value);
                let key = (under_key.len() == 1).then_some(key.as_str());
                keyed.extend(under_key.into_iter().map(|(_, reference)| (key, reference)));
            }
            keyed
        }
        _ => vec![],
    }
}

impl<'a> Argument<'a> {
    fn parse(json: &'a Json) -> Self {
        if json[0] == "_CONSTANT_VALUE" {
            return Self::Literal(&json[2]);
        }
        let tensors: Vec<Reference> = references(json).into_iter().map(|(_, reference)| reference).collect();
        if tensors.is_empty() { Self::Literal(json) } else { Self::Tensors(tensors) }
    }

    fn tensors(&self) -> &[Reference<'a>] {
        match self {
            Self::Tensors(references) => references,
            Self::Literal(_) => &[],
        }
    }
}

fn named_arguments(json: &Json) -> Vec<(&str, Argument<'_>)> {
    let entries = json.as_object().into_iter().flatten();
    entries.map(|(name, value)| (name.as_str(), Argument::parse(value))).collect()
}

impl<'a> Call<'a> {
    pub fn parse(json: &'a Json) -> Self {
        if let Some(args) = json["args"].as_array() {
            let positional = args.iter().map(Argument::parse).collect();
            return Self { positional, named: named_arguments(&json["kwargs"]) };
        }
        // Keras 2 gives the first argument alone, and repeats the others after each tensor in it.
        let first_tensor = match json {
            Json::Array(items) if !json[0].is_string() => items.first().unwrap_or(json),
            Json::Object(entries) => entries.values().next().unwrap_or(json),
            _ => json,
        };
        Self { positional: vec![Argument::parse(json)], named: named_arguments(&first_tensor[3]) }
    }

    /// The tensors in all of its arguments.
    pub fn references(&self) -> impl Iterator<Item = Reference<'a>> + '_ {
        let arguments = self.positional.iter().chain(self.named.iter().map(|(_, argument)| argument));
        arguments.flat_map(Argument::tensors).copied()
    }
}
