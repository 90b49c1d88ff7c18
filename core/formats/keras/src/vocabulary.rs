//! The names of a layer's arguments and weights, its activation, and the settings that only the viewer shows.

use serde_json::Value as Json;
use tensorlathe_format::lower::Vocabulary;
use tensorlathe_format::source::{Attr, Attrs, Graph, Node};

use crate::config::{attr_of, class_of, unwrapped};

pub static VOCABULARY: Vocabulary = Vocabulary { roles: ROLES, special_role, activation, ..Vocabulary::EMPTY };

/// The positional arguments. `assembler` describes how the other inputs follow them.
const ROLES: &str = "\
MultiHeadAttention GroupedQueryAttention Attention AdditiveAttention:query value key attention_mask>output scores
LSTM GRU SimpleRNN ConvLSTM*:input initial_state*>output state_h state_c
Add Subtract Multiply Maximum Minimum Average Concatenate Dot:inputs*";

/// An archive only numbers a layer's weights. The first entry with a part of the layer's class names them.
const WEIGHTS: &[(&str, &str)] = &[
    ("Separable", "depthwise_kernel pointwise_kernel bias"),
    ("LSTM GRU RNN", "kernel recurrent_kernel bias"),
    ("Conv Dense MultiHeadAttention GroupedQueryAttention", "kernel bias"),
    ("Embedding", "embeddings reverse_embeddings"),
    ("BatchNorm LayerNorm GroupNorm", "gamma beta moving_mean moving_variance"),
    ("RMSNorm Attention LayerScale", "scale concat_score_weight"),
    ("Normalization", "mean variance count"),
    ("PReLU", "alpha"),
];

/// A list among the settings is written out only this far.
const MOST_ITEMS: usize = 100;

fn special_role(graph: &Graph, node: &Node, position: usize) -> Option<String> {
    // The input belongs to the last marker that starts at or before it.
    let markers = node.attrs.iter().filter(|(name, _)| is_marker(name));
    let mut starts = markers.filter_map(|(name, start)| Some((name.as_str(), usize::try_from(start.as_int()?).ok()?)));
    let (marker, start) = starts.rfind(|&(_, start)| start <= position)?;
    match marker {
        "_weights" => weight_name(node, &graph[(*node.inputs.get(position)?)?].name, position - start),
        _ if marker.starts_with("_mask") => Some("mask".into()),
        _ => Some(marker.trim_start_matches('_').trim_end_matches("_input").into()),
    }
}

fn is_marker(name: &str) -> bool {
    matches!(name, "_weights" | "_state") || name.starts_with("_mask") || name.ends_with("_input")
}

/// The name of a layer's weight, from its path in the file, such as `dense/kernel:0` or `mha/query_dense/vars/1`.
fn weight_name(node: &Node, path: &str, index: usize) -> Option<String> {
    let mut parts = path.trim_end_matches(":0").rsplit('/').filter(|&part| part != "vars");
    let last = parts.next()?;
    let name = match last.parse() {
        Ok(number) => numbered_weight(node, number).unwrap_or(last),
        // A wrapper may compute the first weight.
        Err(_) if index == 0 && last.contains("quant") => "kernel",
        Err(_) => last,
    };
    // These layers hold others, whose weights all have the same few names.
    let has_sublayers = node.op == "Code" || node.op.ends_with("Attention");
    let sublayer = parts.next().filter(|&part| has_sublayers && !node.name.ends_with(part));
    Some(match sublayer {
        Some(sublayer) => format!("{}/{name}", sublayer.trim_matches('_').trim_end_matches("_dense")),
        None => name.into(),
    })
}

fn numbered_weight(node: &Node, number: usize) -> Option<&'static str> {
    let (_, names) = WEIGHTS.iter().find(|(classes, _)| classes.split(' ').any(|class| node.op.contains(class)))?;
    let is_off = |setting: &str| node.attr(setting) == Some(&Attr::Bool(false));
    let is_absent = |name: &str| match name {
        "gamma" => is_off("scale"),
        "beta" => is_off("center"),
        "scale" => is_off("use_scale"),
        _ => false,
    };
    names.split(' ').filter(|name| !is_absent(name)).nth(number)
}

fn activation(node: &Node) -> Option<&str> {
    let setting = |name: &str| node.attrs.iter().chain(&node.remarks).find(|(key, _)| key == name);
    // Keras 2 gives all of TensorFlow's functions one class.
    let (_, function) = setting(if node.shown_op().ends_with("OpLambda") { "function" } else { "activation" })?;
    function.as_text().filter(|&name| !matches!(name, "linear" | "None"))
}

/// The settings in a layer's configuration that `attrs` lacks or holds as objects, such as its initializers.
pub fn remarks_of(config: &Json, attrs: &Attrs) -> Attrs {
    let is_shown =
        |name: &str| name == "name" || attrs.iter().any(|(key, attr)| key == name && !matches!(attr, Attr::Dict(_)));
    let settings = config.as_object().into_iter().flatten().filter(|(name, _)| !is_shown(name));
    settings.map(|(name, value)| (name.clone(), Attr::Text(setting_text(value)))).collect()
}

/// A setting much as Python would make it, as in `GlorotUniform(seed=None)`.
fn setting_text(json: &Json) -> String {
    let json = unwrapped(json);
    match json {
        Json::Array(items) => {
            let texts: Vec<String> = items.iter().take(MOST_ITEMS).map(setting_text).collect();
            format!("[{}{}]", texts.join(","), if items.len() > MOST_ITEMS { ",…" } else { "" })
        }
        Json::Object(_) if json["config"].is_string() => setting_text(&json["config"]),
        Json::Object(entries) => {
            let arguments = json["config"].as_object().unwrap_or(entries);
            let texts: Vec<String> =
                arguments.iter().map(|(name, value)| format!("{name}={}", setting_text(value))).collect();
            format!("{}({})", class_of(json), texts.join(", "))
        }
        _ => attr_of(json).to_string(),
    }
}
