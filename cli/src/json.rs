//! The JSON forms of results that have none of their own.

use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tensorlathe_core::{Error, Result, Tensor};

/// Any result that can be serialized, as a JSON value.
pub(crate) fn of(fields: &impl Serialize) -> Result<Value> {
    serde_json::to_value(fields).map_err(Error::new)
}

/// Writes a path lossily, since serde would refuse one that is not Unicode.
pub(crate) fn path<S: Serializer>(path: &Path, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// The name, element type and shape of each array.
pub(crate) fn types(arrays: &[(String, Tensor)]) -> Value {
    arrays.iter().map(|(name, array)| json!({ "name": name, "dtype": array.dtype(), "shape": array.shape() })).collect()
}
