//! Errors as Python exceptions. `_errors.py` is the other side.

use pyo3::prelude::*;
use tensorlathe_core::Error;

/// An instance of the class for the error's kind, or else what Python raised while making one.
pub fn exception(py: Python, error: &Error) -> PyErr {
    let fields = serde_json::json!(error).to_string();
    match py.import("tensorlathe._errors").and_then(|errors| errors.call_method1("from_json", (fields,))) {
        Ok(instance) => PyErr::from_value(instance),
        Err(raised) => raised,
    }
}
