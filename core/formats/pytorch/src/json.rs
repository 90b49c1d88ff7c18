//! JSON as PyTorch writes it: with words for the numbers that JSON lacks, and with unions as objects of one entry.

use serde_json::Value as Json;
use tensorlathe_files::File;
use tensorlathe_files::damage::damaged;
use tensorlathe_ir::{Error, Result};

const WORDS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

pub fn parse(file: &File) -> Result<Json> {
    let bytes = file.read_all()?;
    let parsed = serde_json::from_str(&with_words_quoted(&String::from_utf8_lossy(&bytes)));
    parsed.map_err(|error| damaged(file.name(), &error))
}

/// Puts `NaN` and `Infinity` in quotes, where they stand outside strings.
fn with_words_quoted(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut copied = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (position, &byte) in text.as_bytes().iter().enumerate() {
        if is_in_string {
            is_in_string = byte != b'"' || is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        } else if byte == b'"' {
            is_in_string = true;
        } else if matches!(byte, b'-' | b'I' | b'N')
            && position >= copied
            && let Some(word) = WORDS.into_iter().find(|word| text[position..].starts_with(word))
        {
            quoted.extend([&text[copied..position], "\"", word, "\""]);
            copied = position + word.len();
        }
    }
    quoted + &text[copied..]
}

/// The error for a part of the program that is not as PyTorch's schema has it.
pub fn malformed(what: &str) -> Error {
    damaged("the program", &format!("{what} is missing or malformed"))
}

/// The elements of a list, or none if this is no list.
pub fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// The list that `json` must have under `key`.
pub fn list<'a>(json: &'a Json, key: &str) -> Result<&'a [Json]> {
    json[key].as_array().map(Vec::as_slice).ok_or_else(|| malformed(key))
}

/// The text that `json` must have under `key`.
pub fn text<'a>(json: &'a Json, key: &str) -> Result<&'a str> {
    json[key].as_str().ok_or_else(|| malformed(key))
}

/// Which case of a union this is, and its contents.
pub fn case(json: &Json) -> Result<(&str, &Json)> {
    let entry = json.as_object().and_then(|entries| entries.iter().find(|(_, contents)| !contents.is_null()));
    entry.map(|(name, contents)| (name.as_str(), contents)).ok_or_else(|| malformed("an argument"))
}

pub fn float(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}
