//! Errors as exceptions, and options from JSON.

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tensorlathe_core::{Error, Result};

/// An instance of the class for the error's kind.
pub fn exception(py: Python, error: &Error) -> PyErr {
    let fields = serde_json::json!(error).to_string();
    let instance = py.import("tensorlathe._errors").and_then(|errors| errors.call_method1("from_json", (fields,)));
    instance.map_or_else(|failure| failure, PyErr::from_value)
}

/// An error names the option that is wrong.
pub fn options<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let cause = error.inner().to_string();
        // The place in a text that the user never saw would not help.
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        match error.path().iter().map(ToString::to_string).find(|name| !GROUPS.contains(&name.as_str())) {
            Some(name) => Error::bad_option(cause).within(name),
            None => Error::bad_option(cause),
        }
    })
}

/// Options that are nested under these names are plain keywords in Python.
const GROUPS: [&str; 2] = ["quantizing", "media"];

pub fn to_json(fields: &impl Serialize) -> Result<String> {
    serde_json::to_string(fields).map_err(Error::new)
}
