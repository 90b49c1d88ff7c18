//! Writes an edited TFLite model: each table of the source that is left, with only what the edits have changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorlathe_format::source::Size;
use tensorlathe_ir::Result;
use tensorlathe_tree::{Data, Graph, Node, Origin, Piece, Port, Saved, SavedFile, Tensor, TensorId};

use crate::schema::{
    self, OMITTED_TENSOR, alias, code, metadata, model, operator, quantization, signature, subgraph, tensor,
};
use crate::tree_metadata::{self, add_buffer, with_data};
use crate::tree_read::{LiteFile, PART_SLOTS, has_parts};
use crate::tree_table::{Table, Value, WORD};
use crate::{tree_bytes, tree_ops};

/// The slot of a model's old list of buffers that hold metadata.
const METADATA_BUFFERS: usize = 5;
/// The slot of an operator's position in the model's `debug_metadata`.
const OPERATOR_DEBUG_INDEX: usize = 13;
/// An op code past this has it in its field of one byte.
const GREATEST_SMALL_CODE: i32 = 127;

pub fn write(files: &[Arc<LiteFile>], graph: &Graph, name: &str) -> Result<Saved> {
    let first = &files[0];
    let mut indices = vec![OMITTED_TENSOR; graph.tensors.len()];
    graph.tensor_ids().zip(0..).for_each(|(id, index)| indices[id.0] = index);
    let mut writer = Writer { files, graph, model: first.model.clone(), indices, joined_buffers: HashMap::new() };
    writer.main_subgraph()?;
    writer.signatures()?;
    let mut record = writer.model;
    let mut warnings = tree_metadata::update(&mut record, graph, &first.graph)?;
    for joined in files[1..].iter().filter(|joined| joined.zip.is_some()) {
        warnings.push(format!("the metadata and the files of {} are left out", joined.main.name()));
    }
    empty_unused_buffers(&mut record, &first.model);
    drop_unused_codes(&mut record, &first.model);

    let mut file = tree_bytes::write(&record, &first.main)?;
    if let Some(zip) = &first.zip {
        let start = file.size();
        file.push(&Piece::range(&first.main, zip.start, zip.directory_start - zip.start)?);
        file.push_bytes(&zip.directory_at(start));
    }
    Ok(Saved { files: vec![SavedFile { name: name.into(), pieces: file.finish() }], warnings })
}

/// A field's values in the tensors, or the operators, of all subgraphs.
fn indices_in(record: &Table, list: usize, slot: usize) -> HashSet<usize> {
    let items = record.tables(model::SUBGRAPHS).iter().flat_map(|table| table.tables(list));
    items.map(|item| item.bits(slot) as usize).collect()
}

/// Buffers keep their indices, so that nothing else changes.
fn empty_unused_buffers(record: &mut Table, old: &Table) {
    let used = |record: &Table| {
        let mut used = indices_in(record, subgraph::TENSORS, tensor::BUFFER);
        used.extend(record.tables(model::METADATA).iter().map(|entry| entry.bits(metadata::BUFFER) as usize));
        used.extend(record.vector::<i32>(METADATA_BUFFERS).into_iter().map(|index| index as usize));
        used
    };
    let was_used = used(old);
    let is_used = used(record);
    for (index, table) in record.tables_mut(model::BUFFERS).iter_mut().enumerate() {
        if !is_used.contains(&index) && (was_used.contains(&index) || index >= old.tables(model::BUFFERS).len()) {
            *table = Table::default();
        }
    }
}

/// A runtime refuses a model that lists an op which it lacks, even if no operator has it.
fn drop_unused_codes(record: &mut Table, old: &Table) {
    let is_used = indices_in(record, subgraph::OPERATORS, operator::CODE);
    let was_used = indices_in(old, subgraph::OPERATORS, operator::CODE);
    let mut dropped: Vec<usize> = was_used.difference(&is_used).copied().collect();
    dropped.sort_unstable();
    let codes = record.take_tables(model::CODES).into_iter().enumerate();
    record.set_tables(
        model::CODES,
        codes.filter(|(index, _)| !dropped.contains(index)).map(|(_, table)| table).collect(),
    );
    for table in record.tables_mut(model::SUBGRAPHS).iter_mut().flat_map(|table| table.tables_mut(subgraph::OPERATORS))
    {
        let index = table.bits(operator::CODE) as usize;
        table.set_index(operator::CODE, index - dropped.partition_point(|&other| other < index));
    }
}

struct Writer<'a> {
    files: &'a [Arc<LiteFile>],
    graph: &'a Graph,
    model: Table,
    /// Each tensor's position in the subgraph.
    indices: Vec<i32>,
    /// Where the buffers of joined models have gone.
    joined_buffers: HashMap<Origin, usize>,
}

impl<'a> Writer<'a> {
    fn old_subgraph(&self, file: usize) -> &'a Table {
        let file = &self.files[file];
        &file.model.tables(model::SUBGRAPHS)[file.entry]
    }

    fn indices_of(&self, ids: impl Iterator<Item = TensorId>) -> Vec<i32> {
        ids.map(|id| self.indices[id.0]).collect()
    }

    fn main_subgraph(&mut self) -> Result<()> {
        let graph = self.graph;
        let tensors = graph.tensor_ids().map(|id| self.tensor(&graph[id])).collect::<Result<_>>()?;
        let operators = graph.order.iter().map(|&id| self.operator(&graph[id])).collect::<Result<_>>()?;
        let [inputs, outputs] =
            [&graph.inputs, &graph.outputs].map(|ports| self.indices_of(ports.iter().map(|port| port.tensor)));
        let record = &mut self.model.tables_mut(model::SUBGRAPHS)[self.files[0].entry];
        record.set_tables(subgraph::TENSORS, tensors);
        record.set_tables(subgraph::OPERATORS, operators);
        record.set_vector(subgraph::INPUTS, &inputs);
        record.set_vector(subgraph::OUTPUTS, &outputs);
        Ok(())
    }

    fn tensor(&mut self, edited: &Tensor) -> Result<Table> {
        let old =
            edited.origin.map(|origin| &self.old_subgraph(origin.file).tables(subgraph::TENSORS)[origin.position]);
        let mut record = old.cloned().unwrap_or_default();
        if !edited.is_nameless {
            record.set_text(tensor::NAME, &edited.name);
        }
        if old.is_none() || edited.is_retyped || matches!(edited.data, Data::New(_)) {
            set_type(&mut record, edited)?;
        }
        if let (None, Some(stored)) = (old, &edited.quantization) {
            let mut table = Table::default();
            table.set_vector(quantization::SCALE, &stored.scales);
            table.set_vector(quantization::ZERO_POINT, &stored.zero_points);
            record.set(tensor::QUANTIZATION, Some(Value::Table(table)));
        }
        if has_parts(&record)
            && let Some(details) =
                record.table_mut(tensor::QUANTIZATION).and_then(|outer| outer.table_mut(quantization::DETAILS))
        {
            let slots: Vec<usize> = PART_SLOTS.into_iter().filter(|&slot| details.bits(slot) as i32 >= 0).collect();
            for (slot, part) in slots.into_iter().zip(&edited.parts) {
                details.set_index(slot, self.indices[part.0] as usize);
            }
        }
        let buffer = self.buffer(edited, record.bits(tensor::BUFFER) as usize);
        record.set_index(tensor::BUFFER, buffer);
        Ok(record)
    }

    /// The index of a tensor's buffer, which was `old` in its own file.
    fn buffer(&mut self, edited: &Tensor, old: usize) -> usize {
        let was_constant = edited.origin.is_some_and(|at| self.files[at.file].graph.tensors[at.position].is_constant());
        match (&edited.data, edited.origin) {
            (Data::New(elements), origin) => {
                let table = with_data(elements.shared_bytes());
                if origin.is_none_or(|origin| origin.file > 0) || !self.is_used_once(old) {
                    return add_buffer(&mut self.model, table);
                }
                self.model.tables_mut(model::BUFFERS)[old] = table;
                old
            }
            (Data::InFile, Some(Origin { file, .. })) if file > 0 => {
                let table = self.files[file].model.tables(model::BUFFERS).get(old).cloned().unwrap_or_default();
                *self
                    .joined_buffers
                    .entry(Origin { file, position: old })
                    .or_insert_with(|| add_buffer(&mut self.model, table))
            }
            (Data::None, origin) if was_constant || origin.is_none_or(|origin| origin.file > 0) => 0,
            _ => old,
        }
    }

    /// Whether one tensor of the first file had that buffer to itself.
    fn is_used_once(&self, buffer: usize) -> bool {
        let old = &self.files[0].model;
        let tensors = old.tables(model::SUBGRAPHS).iter().flat_map(|table| table.tables(subgraph::TENSORS));
        let of_metadata = old.tables(model::METADATA).iter().map(|entry| entry.bits(metadata::BUFFER));
        let users =
            tensors.map(|table| table.bits(tensor::BUFFER)).chain(of_metadata).filter(|&other| other == buffer as u64);
        buffer > 0 && buffer < old.tables(model::BUFFERS).len() && users.count() == 1
    }

    fn operator(&mut self, edited: &Node) -> Result<Table> {
        let old =
            edited.origin.map(|origin| &self.old_subgraph(origin.file).tables(subgraph::OPERATORS)[origin.position]);
        let mut record = old.cloned().unwrap_or_default();
        match edited.origin {
            Some(Origin { file: 0, .. }) => {}
            Some(Origin { file, .. }) => {
                let codes = self.files[file].model.tables(model::CODES);
                let index =
                    self.code_index(codes.get(record.bits(operator::CODE) as usize).cloned().unwrap_or_default());
                record.set_index(operator::CODE, index);
                record.set(OPERATOR_DEBUG_INDEX, None);
            }
            None => record.set_index(operator::CODE, self.code_index(new_code(&edited.op)?)),
        }
        let inputs: Vec<i32> =
            edited.inputs.iter().map(|id| id.map_or(OMITTED_TENSOR, |id| self.indices[id.0])).collect();
        record.set_vector(operator::INPUTS, &inputs);
        record.set_vector(operator::OUTPUTS, &self.indices_of(edited.outputs.iter().copied()));
        record.set_vector(operator::INTERMEDIATES, &self.indices_of(edited.captures.iter().copied()));
        tree_ops::set_options(&mut record, edited)?;
        Ok(record)
    }

    /// The position of an op code that is like `wanted`, and of at least its version. One is added if there is none.
    fn code_index(&mut self, wanted: Table) -> usize {
        let op =
            |table: &Table| (table.bits(code::BUILTIN).max(table.bits(code::SMALL_BUILTIN)), table.text(code::CUSTOM));
        let version = |table: &Table| table.bits(code::VERSION).max(1);
        let mut codes = self.model.take_tables(model::CODES);
        let position = codes.iter().position(|table| op(table) == op(&wanted) && version(table) >= version(&wanted));
        let index = position.unwrap_or(codes.len());
        codes.extend(position.is_none().then_some(wanted));
        self.model.set_tables(model::CODES, codes);
        index
    }

    fn signatures(&mut self) -> Result<()> {
        let first = &self.files[0];
        let mut signatures = self.model.take_tables(model::SIGNATURES);
        for (position, table) in signatures.iter_mut().enumerate() {
            if table.bits(signature::SUBGRAPH) as usize != first.entry {
                continue;
            }
            for (slot, ports) in [(signature::INPUTS, &self.graph.inputs), (signature::OUTPUTS, &self.graph.outputs)] {
                let aliases = if Some(position) == first.signature {
                    self.aliases(table.tables(slot), ports)
                } else {
                    self.aliases_of_other(table.tables(slot), ports, &table.text(signature::KEY))?
                };
                table.set_tables(slot, aliases);
            }
        }
        self.model.set_tables(model::SIGNATURES, signatures);
        Ok(())
    }

    /// A signature has an order of its own, which stays.
    fn aliases(&self, old: &[Table], ports: &[Port]) -> Vec<Table> {
        let mut ports: Vec<&Port> = ports.iter().collect();
        ports.sort_by_key(|port| port.origin.unwrap_or(usize::MAX));
        let table_of = |port: &Port| {
            let mut table = port.origin.and_then(|position| old.get(position)).cloned().unwrap_or_default();
            table.set_text(alias::NAME, port.alias.as_deref()?);
            table.set_index(alias::TENSOR, self.indices[port.tensor.0] as usize);
            Some(table)
        };
        ports.into_iter().filter_map(table_of).collect()
    }

    /// Those of a further signature of the same subgraph.
    fn aliases_of_other(&self, old: &[Table], ports: &[Port], key: &str) -> Result<Vec<Table>> {
        let mut aliases = old.to_vec();
        for table in &mut aliases {
            let id = TensorId(table.bits(alias::TENSOR) as usize);
            let is_port = ports.iter().any(|port| port.tensor == id);
            ensure_option!(
                is_port,
                "the signature \"{key}\" has the same graph, and needs \"{}\"",
                table.text(alias::NAME)
            );
            table.set_index(alias::TENSOR, self.indices[id.0] as usize);
        }
        Ok(aliases)
    }
}

fn new_code(op: &str) -> Result<Table> {
    let builtin = schema::op_code(op).ok_or_else(|| bad_option!("TFLite has no op {op}"))?;
    let mut table = Table::default();
    table.set_scalar(code::SMALL_BUILTIN, builtin.min(GREATEST_SMALL_CODE) as u64, 1);
    table.set_scalar(code::BUILTIN, builtin as u64, WORD);
    // The first version of this one was withdrawn.
    table.set_scalar(code::VERSION, if op == "BROADCAST_TO" { 2 } else { 1 }, WORD);
    Ok(table)
}

/// A free size is -1 in the signature. In the shape it keeps what it was, which is its size until an input is resized.
fn set_type(record: &mut Table, edited: &Tensor) -> Result<()> {
    if let Some(dtype) =
        edited.stored.dtype.filter(|&dtype| dtype != schema::dtype_of(record.bits(tensor::DTYPE) as u8))
    {
        record.set_scalar(tensor::DTYPE, schema::code_of(dtype).into(), 1);
    }
    let Some(sizes) = &edited.stored.shape else { return Ok(()) };
    let old_shape = Some(record.vector::<i32>(tensor::SHAPE)).filter(|old| old.len() == sizes.len());
    let mut shape = old_shape.unwrap_or(vec![1; sizes.len()]);
    let mut signature = vec![-1; sizes.len()];
    for (axis, size) in sizes.iter().enumerate() {
        if let Size::Fixed(size) = size {
            shape[axis] = i32::try_from(*size).map_err(|_| bad_option!("\"{}\" would be too large", edited.name))?;
            signature[axis] = shape[axis];
        }
    }
    if let Some(stored) = edited.quantization.as_ref().filter(|stored| stored.scales.len() > 1) {
        let count = stored.scales.len();
        let fits = shape.get(stored.axis as usize) == Some(&(count as i32));
        ensure_option!(
            fits,
            "\"{}\" has {count} scales along axis {}, which must stay that long",
            edited.name,
            stored.axis
        );
    }
    record.set_bytes(tensor::SHAPE, bytemuck::cast_slice::<i32, u8>(&shape).to_vec().into(), WORD);
    if signature != shape || record.get(tensor::SIGNATURE).is_some() {
        record.set_vector(tensor::SIGNATURE, &signature);
    }
    if sizes.is_empty() {
        record.set_scalar(tensor::HAS_RANK, 1, 1);
    }
    Ok(())
}
