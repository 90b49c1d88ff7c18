//! Reads a TFLite file into a source graph. The subgraphs that its ops call become regions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_format::source::{Graph, Node, Port, RegionBudget, Role, Size, Source, ValueId, choose_signature};
use tensorlathe_ir::{Constant, DType, FileRange, Result};
use tensorlathe_tensorflow_ops::variables::variables_of;

use crate::attachments::Attachments;
use crate::lower_integer_lstm::hold_as_floats;
use crate::read_blocks::read_blocks;
use crate::read_operator::{op_name, read_operator, value_at};
use crate::read_remarks::read_remarks;
use crate::read_tensor::{mend_quantization_axis, read_tensor};
use crate::schema::{self, alias, buffer, model, operator, signature, subgraph, tensor};
use crate::{hash_tables, metadata};

/// A run of a larger file would hold much memory twice: its weights as they lie there, and as the kernels pack them.
const MOST_KEPT_BYTES: u64 = 100 << 20;

/// Whether weights are read from the file when they are needed, and the file is not kept in memory.
pub fn leaves_weights_in(file: &File) -> bool {
    file.size() > MOST_KEPT_BYTES
}

/// `bytes` are those of the `whole` file. If its weights are left in it, they are only the zip that may follow the model.
pub fn read(file: &Buffer, bytes: &Bytes, whole: &File, wanted_signature: Option<&str>) -> Result<Source> {
    let root = file.root()?;

    let signature_tables = root.tables(model::SIGNATURES)?;
    let keys = signature_tables.iter().map(|table| table.text(signature::KEY)).collect::<Result<Vec<_>>>()?;
    // The chosen signature comes first.
    let signatures = choose_signature(keys.clone(), wanted_signature)?;
    let chosen = keys.iter().position(|key| Some(key) == signatures.first()).map(|position| signature_tables[position]);
    let entry = match chosen {
        Some(table) => table.scalar(signature::SUBGRAPH, 0u32)?,
        None => 0,
    };

    let buffer_tables = root.tables(model::BUFFERS)?;
    let reader = Reader {
        buffers: buffer_tables.into_iter().map(|table| read_buffer(table, bytes, whole)).collect::<Result<_>>()?,
        ops: root.tables(model::CODES)?.into_iter().map(op_name).collect::<Result<_>>()?,
        op_codes: root.tables(model::CODES)?,
        subgraphs: root.tables(model::SUBGRAPHS)?,
        entry,
        budget: RegionBudget::default(),
        initial_values: RefCell::default(),
        weights: RefCell::default(),
        mended_vectors: RefCell::default(),
    };
    let mut graph = reader.subgraph(entry.into(), chosen)?;
    if reader.ops.iter().any(|op| op == hash_tables::HANDLE) {
        hash_tables::attach_contents(&mut graph);
    }

    let (metadata, mut attachments) = metadata::read(root, &reader.buffers, bytes)?;
    // A model runs without its description, so a damaged one is only not shown.
    metadata::describe_ports(&mut graph, entry as usize, &attachments).ok();
    attachments.is_of_later_entry = entry > 0;
    attachments.default_shapes = default_shapes(&graph, reader.subgraphs[entry as usize])?;
    let variables = variables_of(&graph, &reader.initial_values.borrow());
    let lost_files = lost_files_warning(&attachments, file, bytes);
    let attached_files = attachments.buffers.clone();
    let extras = Some(Arc::new(attachments) as _);
    let mut warnings = Vec::new();
    warnings.extend(axis_warning(&reader.mended_vectors.borrow()));
    warnings.extend(lost_files);
    Ok(Source { signatures, metadata, attached_files, extras, variables, warnings, ..Source::new(crate::ID, graph) })
}

fn axis_warning(mended_vectors: &[String]) -> Option<String> {
    let (first, others) = mended_vectors.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!(
        "the file gives the bias \"{first}\"{more} a quantization axis that a vector lacks; axis 0 is used instead. \
         TFLite Micro runs such a file, and LiteRT refuses it"
    ))
}

/// A warning if the zip of labels and other files that follows the model starts, but cannot be read.
fn lost_files_warning(attachments: &Attachments, file: &Buffer, bytes: &[u8]) -> Option<String> {
    const ZIP_ENTRY: &[u8] = b"PK\x03\x04";
    // The tables that lie last may not have been read, so the zip need not start right here.
    let rest = bytes.get(file.furthest_read()..).unwrap_or_default();
    let has_broken_zip = attachments.zip.is_none()
        && attachments.buffers.iter().any(|(name, _)| name == "TFLITE_METADATA")
        && rest.windows(ZIP_ENTRY.len()).any(|window| window == ZIP_ENTRY);
    has_broken_zip.then(|| format!("the file is cut short or damaged: the files after the model are lost; {ADVICE}"))
}

/// A buffer's data is inside the flatbuffer, unless it has an offset into the file that is greater than 1.
fn read_buffer(table: Table, flatbuffer: &Bytes, whole: &File) -> Result<FileRange> {
    let offset = table.scalar(buffer::OFFSET, 0u64)?;
    let size = table.scalar(buffer::SIZE, 0u64)?;
    if offset > 1 {
        return whole.range(offset, size);
    }
    let range = table.vector_range(buffer::DATA, 1)?;
    if leaves_weights_in(whole) {
        return whole.range(range.start as u64, range.len() as u64);
    }
    Ok(FileRange::Loaded(flatbuffer.slice(range)))
}

/// The shapes of the inputs whose free sizes start at something other than 1.
fn default_shapes(graph: &Graph, subgraph: Table) -> Result<Vec<(ValueId, Vec<i64>)>> {
    let tensors = subgraph.tables(subgraph::TENSORS)?;
    let mut shapes = Vec::new();
    for port in &graph.inputs {
        let sizes: Vec<i64> = tensors[port.value.0].vector::<i32>(tensor::SHAPE)?.into_iter().map(i64::from).collect();
        let signature = graph[port.value].stored.shape.iter().flatten();
        if signature.zip(&sizes).any(|(declared, &size)| *declared == Size::Unknown && size > 1) {
            shapes.push((port.value, sizes));
        }
    }
    Ok(shapes)
}

/// Tensors that have the same buffer, element type and shape are one weight.
type WeightKey = (u32, DType, Vec<usize>);

/// What all the subgraphs of a model share.
struct Reader<'a> {
    subgraphs: Vec<Table<'a>>,
    buffers: Vec<FileRange>,
    /// The name of each op code.
    ops: Vec<String>,
    op_codes: Vec<Table<'a>>,
    /// The index of the signature's subgraph.
    entry: u32,
    budget: RegionBudget,
    /// What each variable starts as, by its name.
    initial_values: RefCell<HashMap<String, Constant>>,
    weights: RefCell<HashMap<WeightKey, Constant>>,
    /// The names of the vectors whose scales the file gives an axis that they lack.
    mended_vectors: RefCell<Vec<String>>,
}

impl Reader<'_> {
    fn subgraph(&self, index: i64, signature: Option<Table>) -> Result<Graph> {
        let Some(&table) = usize::try_from(index).ok().and_then(|index| self.subgraphs.get(index)) else {
            bail!("it has no subgraph {index}")
        };
        let mut graph = Graph::default();
        self.add_tensors(&mut graph, table)?;
        self.add_operators(&mut graph, table)?;
        graph.inputs = read_ports(&graph, table.vector(subgraph::INPUTS)?, signature, signature::INPUTS)?;
        graph.outputs = read_ports(&graph, table.vector(subgraph::OUTPUTS)?, signature, signature::OUTPUTS)?;
        // An input is no constant, even if its tensor has data.
        for port in &graph.inputs {
            graph.values[port.value.0].constant = None;
        }
        Ok(graph)
    }

    fn add_tensors(&self, graph: &mut Graph, subgraph: Table) -> Result<()> {
        for (position, table) in subgraph.tables(subgraph::TENSORS)?.into_iter().enumerate() {
            let mut value = read_tensor(position, table, &self.buffers)?;
            if mend_quantization_axis(&mut value) {
                self.mended_vectors.borrow_mut().push(value.name.clone());
            }
            graph.values.push(value);
        }
        let is_overwritten = written_before_read(subgraph)?;
        for (position, table) in subgraph.tables(subgraph::TENSORS)?.into_iter().enumerate() {
            if table.scalar(tensor::IS_VARIABLE, 0u8)? != 0 {
                graph.values[position].remarks.push(("category", "variable".into()));
                // What each run overwrites before it reads it is no state of the model.
                if is_overwritten.get(&(position as i32)) != Some(&true) {
                    self.add_variable(graph, ValueId(position))?;
                }
            } else if let Some(weight) = &mut graph.values[position].constant
                && table.table(tensor::SPARSITY)?.is_none()
            {
                let key = (table.scalar(tensor::BUFFER, 0u32)?, weight.dtype(), weight.shape().to_vec());
                *weight = self.weights.borrow_mut().entry(key).or_insert_with(|| weight.clone()).clone();
            }
        }
        for (position, table) in subgraph.tables(subgraph::TENSORS)?.into_iter().enumerate() {
            read_blocks(&mut graph.values, position, table)?;
        }
        Ok(())
    }

    /// Turns a tensor that ops keep their state in into a variable's handle.
    fn add_variable(&self, graph: &mut Graph, value: ValueId) -> Result<()> {
        let mut initial_values = self.initial_values.borrow_mut();
        let mut name = graph[value].name.clone();
        if initial_values.contains_key(&name) {
            name = format!("state_{}", initial_values.len());
        }
        // Unlike a resource, such a tensor is not shared with its namesakes in other signatures.
        if self.entry > 0 {
            name = format!("{name}_of_{}", self.entry);
        }
        hold_as_floats(&mut graph[value])?;
        if let Some(zeros) = graph[value].constant.take() {
            initial_values.insert(name.clone(), zeros);
        }
        graph.add_node(Node {
            name,
            op: "Variable".into(),
            outputs: vec![value],
            role: Role::Lowered,
            ..Node::default()
        })
    }

    fn add_operators(&self, graph: &mut Graph, subgraph: Table) -> Result<()> {
        let mut is_written = vec![false; graph.values.len()];
        for (position, table) in subgraph.tables(subgraph::OPERATORS)?.into_iter().enumerate() {
            let mut node = read_operator(graph, table, &self.ops, position)
                .map_err(|error| error.within(format!("operator {position}")))?;
            // No rule reads the remarks, so damage to them does not keep the model from opening.
            node.remarks = read_remarks(table, &node, &self.op_codes, position).unwrap_or_default();
            for (name, attr) in &node.attrs {
                if name.ends_with(schema::SUBGRAPH_INDEX)
                    && let Some(index) = attr.as_int()
                {
                    node.regions.push(self.budget.read(|| self.subgraph(index, None))?);
                }
            }
            for &output in &node.outputs {
                ensure!(!is_written[output.0], "tensor \"{}\" is written twice", graph[output].name);
                is_written[output.0] = true;
                graph[output].constant = None;
            }
            let has_effects = node.outputs.is_empty() || node.regions.iter().any(|region| !region.effects.is_empty());
            if has_effects {
                graph.effects.push(graph.nodes.len());
            }
            graph.add_node(node)?;
        }
        Ok(())
    }
}

/// For the index of each tensor that an operator names, whether the first to do so writes it.
fn written_before_read(subgraph: Table) -> Result<HashMap<i32, bool>> {
    let mut is_written_first = HashMap::new();
    for table in subgraph.tables(subgraph::OPERATORS)? {
        for (slot, is_written) in [(operator::INPUTS, false), (operator::OUTPUTS, true)] {
            // Damage is told of where the operator is read.
            for index in table.vector::<i32>(slot).unwrap_or_default() {
                is_written_first.entry(index).or_insert(is_written);
            }
        }
    }
    Ok(is_written_first)
}

/// The subgraph's inputs or outputs, in its own order. They take the names in the signature's `slot`, if there is one.
fn read_ports(graph: &Graph, indices: Vec<i32>, signature: Option<Table>, slot: usize) -> Result<Vec<Port>> {
    let mut aliases = Vec::new();
    if let Some(signature) = signature {
        for table in signature.tables(slot)? {
            aliases.push((table.scalar(alias::TENSOR, 0i32)?, table.text(alias::NAME)?));
        }
    }
    let mut ports = Vec::new();
    for index in indices {
        let value = value_at(graph, index)?;
        // Each alias is used once, so a tensor that is listed twice gets both of its names.
        let name = match aliases.iter().position(|(aliased, _)| *aliased == index) {
            Some(position) => {
                let (_, name) = aliases.remove(position);
                name
            }
            None => graph[value].name.clone(),
        };
        ports.push(Port { name, value });
    }
    Ok(ports)
}
