//! Reads a layer's configuration: its class, its name, the layers inside it, and its settings as attributes.

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Attrs};

use crate::json::NAN;

/// Settings that say nothing of what a trained layer computes, and the endings of more such settings.
const IRRELEVANT: [&str; 8] =
    ["name", "trainable", "dtype", "batch_input_shape", "batch_shape", "input_shape", "module", "registered_name"];
const IRRELEVANT_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

pub fn class_of(layer: &Json) -> &str {
    layer["class_name"].as_str().unwrap_or_default()
}

pub fn name_of(layer: &Json) -> &str {
    layer["name"].as_str().or(layer["config"]["name"].as_str()).unwrap_or(class_of(layer))
}

/// A model's layers. Gives `None` for a layer that is no model, and for a model that is defined by code.
pub fn layers_of(model: &Json) -> Option<&[Json]> {
    let config = &model["config"];
    let is_model = matches!(class_of(model), "Sequential" | "Functional" | "Model" | "Pipeline")
        || config["input_layers"].is_array();
    if !is_model {
        return None;
    }
    // The configuration may also be the bare list.
    config.get("layers").unwrap_or(config).as_array().map(Vec::as_slice)
}

/// The items of a serialized tuple or array, or else the value itself.
pub fn unwrapped(json: &Json) -> &Json {
    match class_of(json) {
        "__tuple__" => json.get("items").unwrap_or(&json["config"]["value"]),
        "__numpy__" | "__tensor__" => &json["config"]["value"],
        _ => json,
    }
}

pub fn attr_of(json: &Json) -> Attr {
    match unwrapped(json) {
        Json::Null => "None".into(),
        Json::Bool(flag) => Attr::Bool(*flag),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => Attr::Int(integer),
            None => Attr::Float(number.as_f64().unwrap_or_default() as f32),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Attr::List(items.iter().map(attr_of).collect()),
        Json::Object(_) => match class_of(json) {
            NAN => Attr::Float(f32::NAN),
            "__ellipsis__" => "...".into(),
            class if class == "__slice__" || json["config"].is_string() => attr_of(&json["config"]),
            _ => Attr::Dict(attrs_of(json)),
        },
    }
}

/// The settings that matter once a layer is trained.
pub fn attrs_of(config: &Json) -> Attrs {
    let mut attrs = Attrs::new();
    for (name, value) in config.as_object().into_iter().flatten() {
        let is_irrelevant =
            IRRELEVANT.contains(&name.as_str()) || IRRELEVANT_ENDINGS.iter().any(|ending| name.ends_with(ending));
        if !value.is_null() && !is_irrelevant {
            attrs.push((name.clone(), attr_of(value)));
        }
    }
    attrs
}

/// How many tensors a recurrent layer or cell of this class has for its state.
pub fn state_count(class: &str) -> usize {
    if class.contains("LSTM") { 2 } else { 1 }
}
