//! Finds the contents of lookup tables.
//!
//! A table is filled once, by an op that the model's outputs do not depend on. The reader finds that op, works out its
//! keys and values, and makes them attributes of the table's handle.

use std::collections::HashMap;

use tensorlathe_format::SideFile;
use tensorlathe_format::lower::{Request, lower};
use tensorlathe_format::source::{Attr, Graph, Role, Source};
use tensorlathe_ir::{Constant, DType, Result, ValueId};
use tensorlathe_tensorflow_ops::lower_tables::{CONTENTS, is_handle};
use tensorlathe_tensorflow_ops::variables::variable_name;

use crate::checkpoint::Checkpoint;
use crate::flatten::{Flat, Output};
use crate::nodes::{Nodes, value_name};
use crate::variables::{checkpoint_key, name_of_handle};

pub fn is_initializer(op: &str) -> bool {
    matches!(op, "InitializeTable" | "InitializeTableV2" | "LookupTableImport" | "LookupTableImportV2")
}

/// Each table's keys and values, by the table's name.
#[derive(Default)]
pub struct Tables {
    contents: HashMap<String, [Constant; 2]>,
    /// The nodes that give them those.
    initializers: Vec<String>,
}

impl Tables {
    /// A table whose contents cannot be worked out is left out, and refused where it is used.
    pub fn of(nodes: &Nodes, checkpoint: Option<(&str, SideFile)>) -> Result<Self> {
        let mut fillings = HashMap::<String, Vec<&Flat>>::new();
        for node in nodes.flat.iter().filter(|node| is_initializer(node.op) && node.inputs.len() == 3) {
            let handle = &nodes.flat[nodes.origin(&node.inputs[0])?.0];
            let has_numbers =
                ["key_dtype", "value_dtype"].iter().all(|name| handle.dtype(name).is_some_and(DType::is_numeric));
            if is_handle(handle.op) && has_numbers {
                fillings.entry(name_of_handle(handle)).or_default().push(node);
            }
        }
        let mut tables = Self::default();
        for (name, initializers) in fillings {
            let found =
                filled(nodes, &initializers, checkpoint).map_err(|error| error.within(format!("table \"{name}\"")))?;
            if let Some((initializer, contents)) = found {
                tables.initializers.push(initializer.name.clone());
                tables.contents.insert(name, contents);
            }
        }
        Ok(tables)
    }

    /// Gives the handles in `graph` their contents. The ops that would fill them are then only shown.
    pub fn attach(&self, graph: &mut Graph) {
        if self.contents.is_empty() {
            return;
        }
        for node in &mut graph.nodes {
            node.regions.iter_mut().for_each(|region| self.attach(region));
            if is_initializer(&node.op) && self.initializers.contains(&node.name) {
                node.role = Role::Shown;
            } else if let Some(contents) =
                is_handle(&node.op).then(|| self.contents.get(&variable_name(node))).flatten()
            {
                let attrs = CONTENTS.into_iter().map(String::from).zip(contents.clone().map(Attr::Tensor));
                node.attrs.extend(attrs);
            }
        }
    }
}

/// The one of a table's `initializers` that counts, and what it fills the table with. What a checkpoint restores
/// comes first. Otherwise there must be just one.
fn filled<'a>(
    nodes: &Nodes,
    initializers: &[&'a Flat<'a>],
    checkpoint: Option<(&str, SideFile)>,
) -> Result<Option<(&'a Flat<'a>, [Constant; 2])>> {
    for &node in initializers {
        let stored_keys = [checkpoint_key(nodes, &node.inputs[1])?, checkpoint_key(nodes, &node.inputs[2])?];
        if let ([Some((keys, _)), Some((values, _))], Some((prefix, side_file))) = (stored_keys, checkpoint) {
            let checkpoint = Checkpoint::open(prefix, side_file)?;
            return Ok(Some((node, [checkpoint.constant(keys, None)?, checkpoint.constant(values, None)?])));
        }
    }
    let [node] = initializers else { return Ok(None) };
    Ok(folded(nodes, &node.inputs[1..])?.map(|contents| (*node, contents)))
}

/// Two values, if they can be computed from constants alone.
fn folded(nodes: &Nodes, values: &[Output]) -> Result<Option<[Constant; 2]>> {
    let mut graph = nodes.to_graph(&nodes.reachable(values.iter().map(|(node, _)| node.as_str()))?, values)?;
    graph.outputs = graph.find(&values.iter().map(value_name).collect::<Vec<_>>())?;
    let lowered =
        lower(&Source::new(crate::GRAPH_DEF.id, graph), &tensorlathe_tensorflow_ops::DIALECT, &Request::default())?;
    let Ok(graph) = lowered.complete_graph() else { return Ok(None) };
    // A long range is not folded into a constant.
    let mut known = HashMap::<ValueId, Constant>::new();
    for node in graph.live_nodes() {
        let operands = node.operands.iter().map(|operand| known[operand].tensor()).collect::<Result<Vec<_>>>()?;
        let (&[result], Ok(tensor)) = (&node.results[..], tensorlathe_cpu::eval(&node.op, &operands)) else {
            return Ok(None);
        };
        known.insert(result, tensor.into());
    }
    Ok(graph.outputs.iter().map(|port| known[&port.value].clone()).collect::<Vec<_>>().try_into().ok())
}
