//! Finds the values that a graph's restore op gives its variables.

use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::source::{Node, Variable};
use tensorlathe_ir::{Constant, Result};
use tensorlathe_tensorflow_ops::attrs::attr_of;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;
use tensorlathe_tensorflow_ops::variables::variable_name;

use crate::checkpoint::{Checkpoint, CheckpointFiles};
use crate::checkpoint_index::Extent;
use crate::flatten::{Flat, Output};
use crate::nodes::Nodes;

/// The name of the variable or the table that a node gives a handle of.
pub fn name_of_handle(handle: &Flat) -> String {
    let attrs = handle.node.attr.iter().filter_map(|(name, value)| Some((name.clone(), attr_of(value).ok()?)));
    variable_name(&Node { name: handle.name.clone(), attrs: attrs.collect(), ..Node::default() })
}

/// Where a checkpoint keeps a value.
pub struct CheckpointKey<'a> {
    pub tensor: &'a [u8],
    /// The text that names a slice of that tensor. It is empty for the whole.
    slice: &'a [u8],
}

/// Where a value is read from, if it comes from a checkpoint.
pub fn checkpoint_key<'a>(nodes: &'a Nodes, value: &'a Output) -> Result<Option<CheckpointKey<'a>>> {
    let (producer, index) = nodes.origin(value)?;
    let ("RestoreV2", [_prefix, names, slices]) = (producer.op, producer.inputs.as_slice()) else { return Ok(None) };
    let Some(tensor) = constant_strings(nodes, names).and_then(|names| names.get(index)) else { return Ok(None) };
    // The last string of a constant repeats to fill its shape.
    let slice = constant_strings(nodes, slices).and_then(|slices| slices.get(index).or(slices.last()));
    Ok(Some(CheckpointKey { tensor, slice: slice.map_or(&[], |slice| slice) }))
}

pub fn constant_strings<'a>(nodes: &'a Nodes, value: &'a Output) -> Option<&'a [Bytes]> {
    let (producer, _) = nodes.origin(value).ok()?;
    let Some(Value::Tensor(tensor)) = &producer.node.attr.get("value")?.value else { return None };
    Some(&tensor.string_val)
}

/// The value that the saver restores each of the `wanted` variables to, by name.
pub fn restored(
    nodes: &Nodes,
    saver: &proto::Saver,
    wanted: &[Variable],
    files: CheckpointFiles,
) -> Result<HashMap<String, Constant>> {
    let mut keys = keys_by_variable(nodes, saver)?;
    let wanted: Vec<_> = wanted.iter().filter_map(|variable| keys.remove_entry(&variable.name)).collect();
    let mut values = HashMap::new();
    if wanted.is_empty() {
        return Ok(values);
    }
    let checkpoint = Checkpoint::open(files)?;
    for (name, key) in wanted {
        let value = parse_slice(key.slice)
            .and_then(|extents| checkpoint.constant(key.tensor, extents))
            .map_err(|error| error.within(format!("variable \"{name}\"")))?;
        values.insert(name, value);
    }
    Ok(values)
}

/// Finds the assignments that the saver's restore op depends on, and where each reads its value from.
fn keys_by_variable<'a>(nodes: &'a Nodes, saver: &proto::Saver) -> Result<HashMap<String, CheckpointKey<'a>>> {
    let mut keys = HashMap::new();
    let restore_op = Output::parse(&saver.restore_op_name).node;
    if restore_op.is_empty() {
        return Ok(keys);
    }
    let restores = nodes.reachable([restore_op.as_str()].into_iter())?;
    for (node, _) in nodes.flat.iter().zip(restores).filter(|(_, restores)| *restores) {
        let ("Assign" | "AssignVariableOp", [variable, value]) = (node.op, node.inputs.as_slice()) else { continue };
        let (handle, _) = nodes.origin(variable)?;
        if let Some(key) = checkpoint_key(nodes, value)? {
            keys.insert(name_of_handle(handle), key);
        }
    }
    Ok(keys)
}

/// Reads a whole shape and a part of it, as in `4 6 0,2:-`, and gives the part. An empty text gives `None`.
fn parse_slice(text: &[u8]) -> Result<Option<Vec<Extent>>> {
    let text = String::from_utf8_lossy(text);
    let Some(extents) = text.split_whitespace().last() else { return Ok(None) };
    let extents: Option<Vec<Extent>> = extents.split(':').map(parse_extent).collect();
    ensure!(extents.is_some(), "\"{text}\" is no slice");
    Ok(extents)
}

fn parse_extent(text: &str) -> Option<Extent> {
    if text == "-" {
        return Some(Extent::Whole);
    }
    let (start, length) = text.split_once(',')?;
    Some(Extent::Part { start: start.parse().ok()?, length: length.parse().ok()? })
}
