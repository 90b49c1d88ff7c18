//! Turns the value that an edit gives into an attribute of the kind that the op takes.

use serde_json::Value as Json;
use tensorlathe_core::{DType, Result, Size};
use tensorlathe_format::source::Attr;
use tensorlathe_tree::{Kind, Op};

use crate::edit::spelled;

/// `op` is the node's, if the format's list has it, and `present` is the attribute as the node has it now.
pub fn attribute(op: Option<&Op>, name: &str, present: Option<&Attr>, value: &Json) -> Result<Attr> {
    let listed = op.and_then(|op| op.attributes.iter().find(|attribute| attribute.name == name));
    let kind = match (listed, present.and_then(kind_of), op) {
        (Some(listed), ..) => listed.kind,
        (None, Some(kind), _) => kind,
        (None, None, Some(op)) if present.is_none() => {
            let names: Vec<&str> = op.attributes.iter().map(|attribute| attribute.name.as_str()).collect();
            return Err(bad_option!("{} has no attribute \"{name}\"; it has [{}]", op.name, names.join(", ")));
        }
        (None, None, _) => guessed_kind(value),
    };
    ensure_option!(kind != Kind::Other, "{name} holds a tensor, a graph or the like, which cannot be set this way");
    let Some(attr) = of_kind(kind, value) else {
        return Err(bad_option!("{name} takes {}, and \"{}\" is not that", description(kind), spelled(value)));
    };
    if let (Some(listed), Attr::Text(text)) = (listed, &attr) {
        let is_allowed = listed.choices.is_empty() || listed.choices.contains(text);
        ensure_option!(is_allowed, "{name} is one of [{}], and not \"{text}\"", listed.choices.join(", "));
    }
    Ok(attr)
}

/// An empty list does not tell its kind.
fn kind_of(attr: &Attr) -> Option<Kind> {
    Some(match attr {
        Attr::Bool(_) => Kind::Bool,
        Attr::Int(_) => Kind::Int,
        Attr::Float(_) | Attr::Double(_) => Kind::Float,
        Attr::Text(_) => Kind::Text,
        Attr::DType(_) => Kind::DType,
        Attr::Shape(_) => Kind::Shape,
        Attr::List(items) => match kind_of(items.first()?)? {
            Kind::Int => Kind::Ints,
            Kind::Float => Kind::Floats,
            Kind::Text => Kind::Texts,
            _ => Kind::Other,
        },
        _ => Kind::Other,
    })
}

/// The kind of a new attribute of an unknown op, from how its value is spelled.
fn guessed_kind(value: &Json) -> Kind {
    let text = spelled(value);
    let has_point = text.contains('.');
    let kinds = if text.starts_with('[') || text.contains(',') {
        [Kind::Ints, Kind::Floats, if text.starts_with('[') { Kind::Texts } else { Kind::Text }]
    } else if text == "true" || text == "false" {
        return Kind::Bool;
    } else {
        [Kind::Int, Kind::Float, Kind::Text]
    };
    kinds.into_iter().skip(usize::from(has_point)).find(|&kind| of_kind(kind, value).is_some()).unwrap_or(Kind::Text)
}

fn description(kind: Kind) -> &'static str {
    match kind {
        Kind::Int => "an integer",
        Kind::Float => "a number",
        Kind::Bool => "true or false",
        Kind::DType => "an element type, such as float32",
        Kind::Shape => "a shape",
        Kind::Ints => "a list of integers",
        Kind::Floats => "a list of numbers",
        Kind::Texts => "a list of texts",
        Kind::Text | Kind::Other => "a text",
    }
}

fn of_kind(kind: Kind, value: &Json) -> Option<Attr> {
    let text = spelled(value);
    let word = text.trim();
    let list_of = |kind| items(value).iter().map(|item| of_kind(kind, item)).collect::<Option<_>>().map(Attr::List);
    match kind {
        Kind::Int => match word {
            "true" | "false" => Some(Attr::Int((word == "true").into())),
            _ => word.trim_end_matches(".0").parse().ok().map(Attr::Int),
        },
        Kind::Float => word.parse().ok().map(Attr::Float),
        Kind::Bool => match word {
            "true" | "1" => Some(Attr::Bool(true)),
            "false" | "0" => Some(Attr::Bool(false)),
            _ => None,
        },
        Kind::Text => Some(Attr::Text(text)),
        // A number is the format's code for the type.
        Kind::DType => DType::from_name(word).map(Attr::DType).or_else(|| of_kind(Kind::Int, value)),
        Kind::Shape => Size::parse_shape(&word.replace("null", "?")).ok().map(|shape| Attr::Shape(Some(shape))),
        Kind::Ints => list_of(Kind::Int),
        Kind::Floats => list_of(Kind::Float),
        Kind::Texts => list_of(Kind::Text),
        Kind::Other => None,
    }
}

/// The items of a list, or of a text such as `1,2` or `[1, 2]`.
fn items(value: &Json) -> Vec<Json> {
    let text = spelled(value);
    if let Ok(Json::Array(items)) = serde_json::from_str(&text) {
        return items;
    }
    let inner = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    inner.split_terminator(',').map(|word| word.trim().into()).collect()
}
