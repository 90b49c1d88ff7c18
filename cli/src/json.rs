//! The JSON forms of results that have none of their own.

use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tensorlathe_core::{Error, Model, Result, Tensor};
use tensorlathe_view::{Curve, Diff, Difference, NodeBox, Picture, View};

pub fn of(fields: &impl Serialize) -> Result<Value> {
    serde_json::to_value(fields).map_err(Error::new)
}

/// Serde would refuse a path that is not Unicode.
pub(crate) fn path<S: Serializer>(path: &Path, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

pub(crate) fn types(arrays: &[(String, Tensor)]) -> Value {
    arrays.iter().map(|(name, array)| json!({ "name": name, "dtype": array.dtype(), "shape": array.shape() })).collect()
}

pub fn diff_of(models: [&Model; 2]) -> Diff {
    let [first, second] = models.map(|model| View::new(model, None));
    Diff::new(&first, &second)
}

pub fn diff(diff: &Diff) -> Value {
    let node = |own: &Difference| {
        let Difference { status, op, name, other_name, changes, .. } = own;
        json!({ "status": status, "op": op, "name": name, "other_name": other_name, "changes": changes })
    };
    let [same, changed, removed, added] = diff.counts;
    json!({
        "same_format": diff.is_same_format,
        "counts": { "same": same, "changed": changed, "removed": removed, "added": added },
        "nodes": diff.differences.iter().map(node).collect::<Value>(),
    })
}

pub fn picture(picture: &Picture) -> Value {
    let node =
        |own: &NodeBox| json!({ "rect": own.rect, "title": picture.text(own.title), "rows": picture.text(own.rows) });
    let curve = |&Curve { ends: [x1, y1, x2, y2], bends: [first, second], has_arrow, .. }: &Curve| {
        let points = [[x1, y1], [x1, y1 + first], [x2, y2 + second], [x2, y2]];
        json!({ "points": points, "arrow": has_arrow > 0 })
    };
    json!({
        "frames": picture.frames.shapes.iter().map(node).collect::<Value>(),
        "boxes": picture.boxes.shapes.iter().map(node).collect::<Value>(),
        "curves": picture.curves.shapes.iter().map(curve).collect::<Value>(),
    })
}
