//! Finds a graph's variables by the ops that give their handles.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_format::source::{Attr, Graph, Node, Stored, Variable};
use tensorlathe_ir::Constant;

/// The shared name that TensorFlow gives to variables that share nothing.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// Whether an op gives a variable's handle. `VAR_HANDLE` is TFLite's.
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
    let mut variables = BTreeMap::new();
    let mut pending = vec![graph];
    while let Some(graph) = pending.pop() {
        pending.extend(graph.nodes.iter().flat_map(|node| &node.regions));
        for node in graph.nodes.iter().filter(|node| is_variable(&node.op)) {
            let shape = if let Some(Attr::Shape(shape)) = node.attr("shape") { shape.clone() } else { None };
            let name = variable_name(node);
            let stored = Stored { dtype: node.attr("dtype").and_then(Attr::as_dtype), shape };
            let initial = initial.get(&name).cloned();
            let is_reference = node.op.starts_with("Variable");
            variables.entry(name.clone()).or_insert(Variable { name, initial, stored, is_reference });
        }
    }
    variables.into_values().collect()
}

/// Whether an op changes a variable, and so must run even if nothing uses its result.
pub fn writes_variable(op: &str) -> bool {
    op.starts_with("Assign") || (op.starts_with("Resource") && !op.starts_with("ResourceGather"))
}
