//! Finds the values that a graph's restore op gives its variables.

use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Node, Variable};
use tensorlathe_ir::{Constant, Result};
use tensorlathe_tensorflow_ops::attrs::attr_of;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;
use tensorlathe_tensorflow_ops::variables::variable_name;

use crate::checkpoint::{Checkpoint, Extents};
use crate::flatten::{Flat, Output, parse_output};
use crate::nodes::Nodes;

/// The name of the variable or the table that a node gives a handle of.
pub fn name_of_handle(handle: &Flat) -> String {
    let attrs = handle.node.attr.iter().filter_map(|(name, value)| Some((name.clone(), attr_of(value).ok()?)));
    variable_name(&Node { name: handle.name.clone(), attrs: attrs.collect(), ..Node::default() })
}

/// A tensor's key in a checkpoint, and the text that names a slice of it.
type CheckpointKey<'a> = (&'a Bytes, Option<&'a Bytes>);

/// Where a value is read from, if it comes from a checkpoint.
pub fn checkpoint_key<'a>(nodes: &'a Nodes, value: &Output) -> Result<Option<CheckpointKey<'a>>> {
    let strings = |output: &Output| {
        let value = nodes.flat[nodes.origin(output).ok()?.0].node.attr.get("value")?;
        if let Some(Value::Tensor(tensor)) = &value.value { Some(&tensor.string_val) } else { None }
    };
    let (reader, index) = nodes.origin(value)?;
    let ("RestoreV2", [_, names, slices]) = (nodes.flat[reader].op, nodes.flat[reader].inputs.as_slice()) else {
        return Ok(None);
    };
    let slice = strings(slices).and_then(|slices| slices.get(index).or(slices.last()));
    Ok(strings(names).and_then(|names| names.get(index)).map(|key| (key, slice)))
}

/// The value that the saver restores each of the `wanted` variables to, by name.
pub fn restored(
    nodes: &Nodes,
    saver: &proto::Saver,
    wanted: &[Variable],
    (prefix, side_file): (&str, SideFile),
) -> Result<HashMap<String, Constant>> {
    let mut keys = HashMap::new();
    let restore = parse_output(&saver.restore_op_name).0;
    let restores = nodes.reachable([restore.as_str()].into_iter().filter(|name| !name.is_empty()))?;
    for (node, _) in nodes.flat.iter().zip(restores).filter(|(_, restores)| *restores) {
        let ("Assign" | "AssignVariableOp", [variable, value]) = (node.op, node.inputs.as_slice()) else { continue };
        let name = name_of_handle(&nodes.flat[nodes.origin(variable)?.0]);
        keys.extend(checkpoint_key(nodes, value)?.map(|key| (name, key)));
    }
    let wanted: Vec<_> = wanted.iter().filter_map(|variable| keys.remove_entry(&variable.name)).collect();
    if wanted.is_empty() {
        return Ok(HashMap::new());
    }
    let checkpoint = Checkpoint::open(prefix, side_file)?;
    let read = |(name, (key, slice)): (String, CheckpointKey)| {
        let constant =
            extents(slice.map_or(&[][..], |slice| slice)).and_then(|extents| checkpoint.constant(key, extents));
        Ok((name.clone(), constant.map_err(|error| error.within(format!("variable \"{name}\"")))?))
    };
    wanted.into_iter().map(read).collect()
}

/// Reads a whole shape and a part of it, as in `4 6 0,2:-`.
fn extents(text: &[u8]) -> Result<Option<Extents>> {
    let text = String::from_utf8_lossy(text);
    let extent = |part: &str| match part.split_once(',') {
        Some((start, length)) => Some(Some((start.parse().ok()?, length.parse().ok()?))),
        None => (part == "-").then_some(None),
    };
    let parse = |last: &str| {
        last.split(':').map(extent).collect::<Option<_>>().ok_or_else(|| invalid!("\"{text}\" is no slice"))
    };
    text.split_whitespace().last().map(parse).transpose()
}
