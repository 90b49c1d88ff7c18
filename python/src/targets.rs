//! The formats that a model can be converted to. `_targets.py` is the other side.

use pyo3::prelude::*;
use serde_json::{Value, json};
use tensorlathe_core::TargetListing;

/// A JSON list, with an object for each target in the table of formats.
#[pyfunction]
pub fn targets() -> String {
    TargetListing::all().iter().map(fields).collect::<Value>().to_string()
}

fn fields(target: &TargetListing) -> Value {
    let opsets: Vec<i64> = target.opsets().map(Iterator::collect).unwrap_or_default();
    json!({
        "format": target.format,
        "extension": target.extension,
        "opsets": opsets,
        "dialects": target.dialects(),
        "can_quantize": target.can_quantize,
        "is_for_language_models": target.is_for_language_models,
    })
}
