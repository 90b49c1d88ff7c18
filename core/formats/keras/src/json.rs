//! JSON as Python writes it, with words for the numbers that JSON lacks.

use serde_json::Value as Json;
use tensorlathe_files::damage::damaged;
use tensorlathe_ir::Result;

/// The class of the object that stands for NaN.
pub const NAN: &str = "__nan__";

pub fn parse(text: &[u8]) -> Result<Json> {
    let text = String::from_utf8_lossy(text);
    let without_byte_order_mark = text.trim_start_matches('\u{feff}');
    serde_json::from_str(&to_standard_json(without_byte_order_mark))
        .map_err(|error| damaged("its configuration", &error))
}

/// Respells `NaN` and `Infinity` outside strings. Settings are read as `float32`, in which 1e39 is infinite.
fn to_standard_json(mut rest: &str) -> String {
    let mut respelled = String::with_capacity(rest.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    while let Some(character) = rest.chars().next() {
        if !is_in_string && let Some(after) = rest.strip_prefix("NaN") {
            respelled += &format!(r#"{{"class_name": "{NAN}"}}"#);
            rest = after;
        } else if !is_in_string && let Some(after) = rest.strip_prefix("Infinity") {
            respelled += "1e39";
            rest = after;
        } else {
            is_in_string ^= character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            respelled.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    respelled
}
