//! Finds the contents of lookup tables.
//!
//! A table is filled once, by an op that the model's outputs do not depend on. The reader finds that op, works out its
//! keys and values, and makes them attributes of the table's handle.

use std::collections::HashMap;

use tensorlathe_format::lower::{Request, lower};
use tensorlathe_format::source::{Attr, Graph, Role, Source};
use tensorlathe_ir::{Constant, Result, ValueId};
use tensorlathe_tensorflow_ops::lower_tables::{CONTENTS, is_handle, is_held};
use tensorlathe_tensorflow_ops::variables::variable_name;
use tensorlathe_tensorflow_ops::{DIALECT, proto};

use crate::checkpoint::{Checkpoint, CheckpointFiles};
use crate::flatten::{Flat, Output};
use crate::nodes::Nodes;
use crate::outputs::dtype_attr;
use crate::table_files::{self, reads_file};
use crate::variables::{checkpoint_key, name_of_handle};

/// Whether an op fills a table.
pub fn is_initializer(op: &str) -> bool {
    takes_contents(op) || reads_file(op)
}

/// Whether an op's inputs are a table's handle, and the keys and the values to fill it with.
fn takes_contents(op: &str) -> bool {
    matches!(op, "InitializeTable" | "InitializeTableV2" | "LookupTableImport" | "LookupTableImportV2")
}

/// Each table's keys and values, by the table's name.
#[derive(Default)]
pub struct Tables {
    contents: HashMap<String, [Constant; 2]>,
    /// The names of the nodes that fill the tables with those contents.
    initializers: Vec<String>,
}

impl Tables {
    /// A table whose contents cannot be worked out is left out, and refused where it is used.
    pub fn of(nodes: &Nodes, assets: &[proto::Asset], checkpoint: Option<CheckpointFiles>) -> Result<Self> {
        let mut initializers_by_table = HashMap::<String, Vec<&Flat>>::new();
        let has_inputs = |node: &Flat| node.inputs.len() == if reads_file(node.op) { 2 } else { 3 };
        for node in nodes.flat.iter().filter(|node| is_initializer(node.op) && has_inputs(node)) {
            let (handle, _) = nodes.origin(&node.inputs[0])?;
            let has_held_types =
                ["key_dtype", "value_dtype"].iter().all(|name| dtype_attr(handle.node, name).is_some_and(is_held));
            if is_handle(handle.op) && has_held_types {
                initializers_by_table.entry(name_of_handle(handle)).or_default().push(node);
            }
        }
        let mut tables = Self::default();
        for (name, initializers) in initializers_by_table {
            let filling = filled(nodes, &initializers, assets, checkpoint)
                .map_err(|error| error.within(format!("table \"{name}\"")))?;
            if let Some((initializer, contents)) = filling {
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
            for region in &mut node.regions {
                self.attach(region);
            }
            if is_initializer(&node.op) && self.initializers.contains(&node.name) {
                node.role = Role::Shown;
            } else if is_handle(&node.op)
                && let Some(contents) = self.contents.get(&variable_name(node))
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
    assets: &[proto::Asset],
    checkpoint: Option<CheckpointFiles>,
) -> Result<Option<(&'a Flat<'a>, [Constant; 2])>> {
    for &node in initializers.iter().filter(|node| takes_contents(node.op)) {
        let keys = checkpoint_key(nodes, &node.inputs[1])?;
        let values = checkpoint_key(nodes, &node.inputs[2])?;
        if let (Some(keys), Some(values), Some(files)) = (keys, values, checkpoint) {
            let checkpoint = Checkpoint::open(files)?;
            let contents = [checkpoint.table_column(keys.tensor)?, checkpoint.table_column(values.tensor)?];
            return Ok(Some((node, contents)));
        }
    }
    let [node] = initializers else { return Ok(None) };
    let contents = match checkpoint {
        _ if takes_contents(node.op) => folded(nodes, &node.inputs[1..])?,
        Some(files) => table_files::contents(nodes, node, assets, files.side_file)?,
        None => None,
    };
    Ok(contents.map(|contents| (*node, contents)))
}

/// Two values, if they can be computed from constants alone.
fn folded(nodes: &Nodes, values: &[Output]) -> Result<Option<[Constant; 2]>> {
    let mut graph = nodes.graph_up_to(values)?;
    graph.outputs = graph.find(&values.iter().map(Output::value_name).collect::<Vec<_>>())?;
    let lowered = lower(&Source::new(crate::GRAPH_DEF.id, graph), &DIALECT, &Request::default())?;
    let Ok(graph) = lowered.complete_graph() else { return Ok(None) };
    // Lowering does not fold a long range into a constant, so what is left is evaluated here.
    let mut computed = HashMap::<ValueId, Constant>::new();
    for node in graph.live_nodes() {
        let operands = node.operands.iter().map(|operand| computed[operand].tensor()).collect::<Result<Vec<_>>>()?;
        let &[result] = &node.results[..] else { return Ok(None) };
        let Ok(tensor) = tensorlathe_cpu::eval(&node.op, &operands) else { return Ok(None) };
        computed.insert(result, tensor.into());
    }
    Ok(graph.outputs.iter().map(|port| computed[&port.value].clone()).collect::<Vec<_>>().try_into().ok())
}
