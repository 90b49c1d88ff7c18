//! The calls of layers, as each version of Keras writes them down.

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Attrs};

/// A layer's name, which of its calls, and which of that call's results.
pub type Reference<'a> = (&'a str, usize, usize);

pub enum Argument<'a> {
    Tensors(Vec<Reference<'a>>),
    Literal(&'a Json),
}

#[derive(Default)]
pub struct Call<'a> {
    pub positional: Vec<Argument<'a>>,
    pub named: Vec<(&'a str, Argument<'a>)>,
}

fn reference(json: &Json) -> Option<Reference<'_>> {
    let [name, call, result, ..] = &json["config"].get("keras_history").unwrap_or(json).as_array()?[..] else {
        return None;
    };
    Some((name.as_str()?, call.as_u64()? as usize, result.as_u64()? as usize))
}

/// A tuple's items, or else the value itself.
fn plain(json: &Json) -> &Json {
    match json["class_name"].as_str() {
        Some("__tuple__") => json.get("items").unwrap_or(&json["config"]["value"]),
        Some("__numpy__" | "__tensor__") => &json["config"]["value"],
        _ => json,
    }
}

/// The tensors in any nest of lists and dictionaries, each with its key if it has one. Keys go in sorted order.
pub fn references(json: &Json) -> Vec<(Option<&str>, Reference<'_>)> {
    match (reference(json), plain(json)) {
        (Some(found), _) => vec![(None, found)],
        (_, Json::Array(items)) => items.iter().flat_map(references).collect(),
        (_, Json::Object(entries)) => {
            let mut found: Vec<_> = entries.iter().map(|(key, value)| (key.as_str(), references(value))).collect();
            found.sort_by_key(|(key, _)| *key);
            found
                .into_iter()
                .flat_map(|(key, all)| {
                    all.clone().into_iter().map(move |(_, own)| ((all.len() == 1).then_some(key), own))
                })
                .collect()
        }
        _ => vec![],
    }
}

fn argument(json: &Json) -> Argument<'_> {
    match references(json) {
        _ if json[0] == "_CONSTANT_VALUE" => Argument::Literal(&json[2]),
        found if found.is_empty() => Argument::Literal(json),
        found => Argument::Tensors(found.into_iter().map(|(_, own)| own).collect()),
    }
}

impl<'a> Call<'a> {
    pub fn parse(json: &'a Json) -> Self {
        let named = |entries: &'a Json| {
            entries.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), argument(value))).collect()
        };
        if let Some(args) = json["args"].as_array() {
            return Self { positional: args.iter().map(argument).collect(), named: named(&json["kwargs"]) };
        }
        // Keras 2 gives the first argument alone, and repeats the others after each tensor in it.
        let first = if json[0].is_string() {
            json
        } else {
            json.get(0).or(json.as_object().and_then(|all| all.values().next())).unwrap_or(json)
        };
        Self { positional: vec![argument(json)], named: named(&first[3]) }
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'a>> + '_ {
        let all = self.positional.iter().chain(self.named.iter().map(|(_, argument)| argument));
        all.flat_map(|argument| if let Argument::Tensors(all) = argument { &all[..] } else { &[] }).copied()
    }
}

pub fn attr_of(json: &Json) -> Attr {
    match plain(json) {
        Json::Null => "None".into(),
        Json::Bool(holds) => Attr::Bool(*holds),
        Json::Number(number) => {
            number.as_i64().map_or(Attr::Float(number.as_f64().unwrap_or_default() as f32), Attr::Int)
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Attr::List(items.iter().map(attr_of).collect()),
        _ if json["class_name"] == crate::json::NAN => Attr::Float(f32::NAN),
        _ if json["class_name"] == "__ellipsis__" => "...".into(),
        _ if json["class_name"] == "__slice__" || json["config"].is_string() => attr_of(&json["config"]),
        Json::Object(_) => Attr::Dict(attrs_of(json)),
    }
}

/// The settings that matter once a layer is trained.
pub fn attrs_of(config: &Json) -> Attrs {
    let is_noise = |name: &str| {
        ["_initializer", "_regularizer", "_constraint"].iter().any(|ending| name.ends_with(ending))
            || [
                "name",
                "trainable",
                "dtype",
                "batch_input_shape",
                "batch_shape",
                "input_shape",
                "module",
                "registered_name",
            ]
            .contains(&name)
    };
    let entries = config.as_object().into_iter().flatten().filter(|(name, value)| !value.is_null() && !is_noise(name));
    entries.map(|(name, value)| (name.clone(), attr_of(value))).collect()
}
