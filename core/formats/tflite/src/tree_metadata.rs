//! The metadata of an edited TFLite model: what the edits set, and what they have made untrue.

use bytes::Bytes;
use tensorlathe_ir::Result;
use tensorlathe_tree::{Graph, Port};

use crate::metadata_schema;
use crate::schema::{buffer, metadata, model};
use crate::tree_table::Table;

/// Where TFLite Micro is to put each tensor. A runtime that followed a stale plan would overwrite live tensors.
const MEMORY_PLAN: &str = "OfflineMemoryAllocation";
/// These name tensors or operators by their positions, and the model does not run right without them.
const BY_POSITION: [&str; 2] = ["COMPRESSION_METADATA", "model_control_dependencies"];
/// The op that Vela compiles a model to. It has the plan's offsets built in.
const COMPILED_OP: &str = "custom.ethos-u";

fn position_of(record: &Table, name: &str) -> Option<usize> {
    record.tables(model::METADATA).iter().position(|entry| entry.text(metadata::NAME) == name)
}

/// Sets the description, or else the named buffer. Old buffers are left for the writer to empty.
fn set_entry(record: &mut Table, key: &str, text: Option<&str>) -> Result<()> {
    if key == "description" {
        record.set_text(model::DESCRIPTION, text.unwrap_or_default());
        return Ok(());
    }
    let mut entries = record.tables(model::METADATA).to_vec();
    match (position_of(record, key), text) {
        (Some(position), None) => drop(entries.remove(position)),
        (None, None) => return Err(bad_option!("the model has no metadata \"{key}\"")),
        (position, Some(text)) => {
            ensure_option!(key != metadata_schema::NAME && key != MEMORY_PLAN, "{key} is not a text");
            entries.extend(position.is_none().then(Table::default));
            let position = position.unwrap_or(entries.len() - 1);
            entries[position].set_text(metadata::NAME, key);
            entries[position]
                .set_index(metadata::BUFFER, add_buffer(record, with_data(text.as_bytes().to_vec().into())));
        }
    }
    record.set_tables(model::METADATA, entries);
    Ok(())
}

pub fn with_data(bytes: Bytes) -> Table {
    let mut table = Table::default();
    table.set_bytes(buffer::DATA, bytes, 1);
    table
}

/// Gives its index. The first buffer is always an empty one.
pub fn add_buffer(record: &mut Table, table: Table) -> usize {
    let mut buffers = record.take_tables(model::BUFFERS);
    buffers.resize(buffers.len().max(1), Table::default());
    buffers.push(table);
    let index = buffers.len() - 1;
    record.set_tables(model::BUFFERS, buffers);
    index
}

/// Whether two lists have the same tensors, with the types that they were read with.
fn are_same_ports(graph: &Graph, new: &[Port], old: &[Port]) -> bool {
    new.iter().map(|port| port.tensor).eq(old.iter().map(|port| port.tensor))
        && new.iter().all(|port| !graph[port.tensor].is_retyped)
}

/// Carries out the edits of the metadata, and gives warnings. `old` is the graph as it was read.
pub fn update(record: &mut Table, graph: &Graph, old: &Graph) -> Result<Vec<String>> {
    for (key, text) in &graph.metadata {
        set_entry(record, key, text.as_deref())?;
    }
    let mut warnings = Vec::new();
    let keeps_ports =
        are_same_ports(graph, &graph.inputs, &old.inputs) && are_same_ports(graph, &graph.outputs, &old.outputs);
    let keeps_wires = graph.order == old.order && old.order.iter().all(|&id| graph[id].inputs == old[id].inputs);
    let keeps_tensors =
        graph.tensors.len() == old.tensors.len() && graph.tensors.iter().all(|one| !one.is_removed && !one.is_retyped);
    if !(keeps_ports && keeps_wires && keeps_tensors) {
        if let Some(name) = BY_POSITION.iter().find(|name| position_of(record, name).is_some()) {
            return Err(bad_option!("the metadata {name} numbers the tensors or the ops, and would be wrong"));
        }
        if position_of(record, MEMORY_PLAN).is_some() {
            let is_compiled = graph.order.iter().any(|&id| graph[id].op == COMPILED_OP);
            ensure_option!(!is_compiled, "Vela has compiled this model for the tensors that it has; edit its source");
            set_entry(record, MEMORY_PLAN, None)?;
            warnings
                .push(format!("the metadata {MEMORY_PLAN} is left out, since it plans the memory of the old graph"));
        }
    }
    let description = metadata_schema::NAME;
    if !keeps_ports && position_of(record, description).is_some() {
        warnings.push(format!(
            "the metadata {description} still describes the old inputs and outputs, by their positions; remove it if they \
             have come to mean something else"
        ));
    }
    Ok(warnings)
}
