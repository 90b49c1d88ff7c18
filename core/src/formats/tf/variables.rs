//! Finds a graph's variables, and the values that its restore op gives them.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::attrs::attr_of;
use super::checkpoint::{Checkpoint, Extents, SideFile};
use super::flatten::{Flat, Output, parse_output};
use super::nodes::Nodes;
use super::proto::{self, attr_value::Value};
use crate::Result;
use crate::ir::Constant;
use crate::source::{Attr, Graph, Node, Stored, Variable};

/// The shared name that TensorFlow gives to variables that share nothing.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub fn is_variable(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "VariableV2" | "Variable" | "VAR_HANDLE")
}

/// Handles with one container and shared name are one variable.
pub fn variable_name(node: &Node) -> String {
    let text = |name| node.attr(name).and_then(Attr::as_text).filter(|text| !text.is_empty() && *text != ANONYMOUS);
    match (text("container"), text("shared_name")) {
        (Some(container), Some(name)) => format!("{container}/{name}"),
        (_, name) => name.unwrap_or(&node.name).to_string(),
    }
}

/// The variables that a graph and its regions have handles of, with the values in `initial`.
pub fn variables_of(graph: &Graph, initial: &HashMap<String, Constant>) -> Vec<Variable> {
    let (mut found, mut graphs) = (BTreeMap::new(), vec![graph]);
    while let Some(graph) = graphs.pop() {
        graphs.extend(graph.nodes.iter().flat_map(|node| &node.regions));
        for node in graph.nodes.iter().filter(|node| is_variable(&node.op)) {
            let shape = if let Some(Attr::Shape(shape)) = node.attr("shape") { shape.clone() } else { None };
            let (name, stored) =
                (variable_name(node), Stored { dtype: node.attr("dtype").and_then(Attr::as_dtype), shape });
            let (initial, is_reference) = (initial.get(&name).cloned(), node.op.starts_with("Variable"));
            found.entry(name.clone()).or_insert(Variable { name, initial, stored, is_reference });
        }
    }
    found.into_values().collect()
}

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
    let (mut keys, restore) = (HashMap::new(), parse_output(&saver.restore_op_name).0);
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
