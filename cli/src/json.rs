//! The JSON forms of results that have none of their own.

use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tensorlathe_core::{Error, Model, Result, Tensor};
pub use tensorlathe_view::Inspection;
use tensorlathe_view::{Diff, Difference, View};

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

/// The nodes and weights that differ between two models.
pub fn compare_graphs(models: [&Model; 2]) -> Diff {
    let [first, second] = models.map(|model| View::new(model, None));
    Diff::new(&first, &second)
}

pub fn diff(diff: &Diff) -> Value {
    let [same, changed, removed, added] = diff.counts;
    json!({
        "same_format": diff.is_same_format,
        "counts": { "same": same, "changed": changed, "removed": removed, "added": added },
        "nodes": diff.differences.iter().map(difference).collect::<Value>(),
    })
}

fn difference(difference: &Difference) -> Value {
    let Difference { status, op, name, other_name, changes, .. } = difference;
    json!({ "status": status, "op": op, "name": name, "other_name": other_name, "changes": changes })
}
