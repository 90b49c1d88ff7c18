//! Writes a TFLite file. The tables are built first, with offsets that point on to the weights, which follow them.
//!
//! A flatbuffer is built from its end to its start, so a place in it is known as a distance from its end.

use std::collections::HashMap;

use flatbuffers::{FlatBufferBuilder, Push, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset};
use tensorlathe_format::draft::{Draft, SMALLEST_EXTERNAL_BYTES};
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Graph, Node, Port, StoredBlocks, StoredQuantization, Value, ValueId};
use tensorlathe_ir::{Blob, Constant, DType, Packing, Result, Type};

use crate::attachments::BUFFER_LOCATION;
use crate::raise_integer_lstm::intermediates_of;
use crate::raise_lstm::{LSTM, STATE_INPUTS};
use crate::raise_state::INITIALIZER;
use crate::raise_weights::casts_from;
use crate::schema::{
    self, Field, OMITTED_TENSOR, alias, blockwise, buffer, code, level, model, operator, quantization, signature,
    sparsity, subgraph, tensor,
};
use crate::sparse::{Compressed, Sparse};
use crate::write_detection::custom_options;
use crate::write_header::{DefaultSizes, Header};
use crate::write_sparse::sparse_form;
use crate::write_versions::version_of;

type Offset = WIPOffset<TableFinishedWIPOffset>;

/// LiteRT's vector kernels want weights aligned to this many bytes.
const ALIGNMENT: u64 = 16;

const SCHEMA_VERSION: i32 = 3;
/// How the name of an op that is not builtin begins.
const CUSTOM_PREFIX: &str = "custom.";

/// Where the weights go that are not small.
#[derive(Clone, Copy, PartialEq)]
pub enum LargeWeights {
    Inside,
    /// After the flatbuffer, whose offsets have only 32 bits.
    Appended,
}

/// What one field of a table holds.
enum Slot {
    Byte(u8),
    Int(i32),
    Float(f32),
    Offset(Offset),
}

/// A weight whose place is not known until the tables are finished.
struct PendingWeight {
    /// How far from the end of the tables the field lies that must point to it.
    field_from_end: usize,
    constant: Constant,
}

struct Writer<'a> {
    builder: FlatBufferBuilder<'a>,
    /// Those of the entry that the subgraph being written belongs to.
    default_sizes: DefaultSizes,
    /// The index of the subgraph that gives the variables their first values.
    initializer_index: usize,
    buffers: Vec<Offset>,
    /// The buffer that holds each weight, for all the tensors of all subgraphs that have it.
    buffer_indices: HashMap<Constant, usize>,
    /// Whether a large weight that is added now goes into `appended_weights`.
    appends: bool,
    inner_weights: Vec<PendingWeight>,
    appended_weights: Vec<PendingWeight>,
    /// The ops in use, with their versions.
    op_codes: Vec<(&'a str, i32)>,
    /// The tensor index of each value of the subgraph being written.
    tensor_indices: HashMap<ValueId, i32>,
}

/// Lays the file out, with a signature for each of the `entries`. The weights' bytes are not read until the draft is
/// written.
pub fn draft(
    entries: &[Raised],
    initializer: Option<&Raised>,
    header: &Header,
    large_weights: LargeWeights,
) -> Result<Draft> {
    let subgraphs = breadth_first(entries, initializer);
    let mut writer = Writer {
        builder: FlatBufferBuilder::new(),
        default_sizes: DefaultSizes::default(),
        initializer_index: subgraphs.len() - 1,
        buffers: vec![],
        buffer_indices: HashMap::new(),
        appends: large_weights == LargeWeights::Appended,
        inner_weights: vec![],
        appended_weights: vec![],
        op_codes: vec![],
        tensor_indices: HashMap::new(),
    };
    let root = writer.model(&subgraphs, header)?;
    writer.builder.finish(root, Some("TFL3"));
    Ok(with_weights(writer.builder.finished_data(), writer.inner_weights, writer.appended_weights))
}

/// Puts the weights after the tables, and points their buffers' fields to them.
fn with_weights(tables: &[u8], inner_weights: Vec<PendingWeight>, appended_weights: Vec<PendingWeight>) -> Draft {
    /// A vector's elements follow its length, which takes this many bytes.
    const LENGTH_BYTES: u64 = 4;
    let mut draft = Draft::from(tables.to_vec());
    for PendingWeight { field_from_end, constant } in inner_weights {
        let field = tables.len() - field_from_end;
        let vector_start = (draft.size() + LENGTH_BYTES).next_multiple_of(ALIGNMENT) - LENGTH_BYTES;
        draft.patch(field, &((vector_start - field as u64) as u32).to_le_bytes());
        let gap = vec![0; (vector_start - draft.size()) as usize];
        let length = (constant.byte_count() as u32).to_le_bytes();
        draft.push([&gap[..], &length].concat(), Some(constant));
    }
    for PendingWeight { field_from_end, constant } in appended_weights {
        let file_offset = draft.push_aligned(constant, 4 * ALIGNMENT);
        draft.patch(tables.len() - field_from_end, &file_offset.to_le_bytes());
    }
    // LiteRT's vector kernels may also read a little past a weight's end.
    draft.push(vec![0; ALIGNMENT as usize], None);
    draft
}

/// A graph's place in the file.
struct Subgraph<'a> {
    raised: &'a Raised,
    /// The entry that it is, or lies in.
    entry: usize,
    /// The index of the subgraph that its first region becomes.
    first_region: usize,
}

/// The entries, then all their regions breadth first, and last the initializer.
fn breadth_first<'a>(entries: &'a [Raised], initializer: Option<&'a Raised>) -> Vec<Subgraph<'a>> {
    let mut graphs: Vec<(usize, &Raised)> = entries.iter().enumerate().collect();
    let mut subgraphs = Vec::new();
    while let Some(&(entry, raised)) = graphs.get(subgraphs.len()) {
        subgraphs.push(Subgraph { raised, entry, first_region: graphs.len() });
        graphs.extend(raised.regions.iter().map(|region| (entry, region)));
    }
    subgraphs.extend(initializer.map(|raised| Subgraph { raised, entry: 0, first_region: 0 }));
    subgraphs
}

impl<'a> Writer<'a> {
    fn model(&mut self, graphs: &[Subgraph<'a>], header: &Header) -> Result<Offset> {
        // The first buffer is empty, and belongs to all the tensors that have no data.
        self.buffers = vec![self.table(vec![])];
        let mut subgraphs = Vec::new();
        let mut signatures = Vec::new();
        for (index, &Subgraph { raised, entry, first_region }) in graphs.iter().enumerate().rev() {
            self.default_sizes =
                DefaultSizes::choose(&header.signatures[entry].default_sizes, &graphs[entry].raised.types);
            let signature = header.signatures.get(index);
            let name = match signature {
                Some(_) if header.signatures.len() == 1 => "main".into(),
                Some(signature) => signature.key.clone(),
                None => format!("region_{index}"),
            };
            subgraphs.push(self.subgraph(raised, &name, first_region)?);
            signatures.extend(signature.map(|signature| self.signature(&raised.graph, &signature.key, index)));
        }
        subgraphs.reverse();
        signatures.reverse();
        let mut codes = Vec::new();
        for (op, version) in self.op_codes.clone() {
            codes.push(self.code(op, version)?);
        }
        let metadata = self.metadata(header)?;
        let fields = vec![
            (model::METADATA, self.vector(&metadata)),
            (model::VERSION, Slot::Int(SCHEMA_VERSION)),
            (model::CODES, self.vector(&codes)),
            (model::SUBGRAPHS, self.vector(&subgraphs)),
            (model::DESCRIPTION, self.text(&header.description)),
            (model::BUFFERS, self.vector(&self.buffers.clone())),
            (model::SIGNATURES, self.vector(&signatures)),
        ];
        Ok(self.table(fields))
    }

    /// The signature of the subgraph that was written last, which has this `index`.
    fn signature(&mut self, graph: &Graph, key: &str, index: usize) -> Offset {
        let mut fields = vec![
            (signature::INPUTS, self.aliases(&graph.inputs)),
            (signature::OUTPUTS, self.aliases(&graph.outputs)),
            (signature::KEY, self.text(key)),
        ];
        fields.extend((index > 0).then_some((signature::SUBGRAPH, Slot::Int(index as i32))));
        self.table(fields)
    }

    /// Metadata stays inside the flatbuffer, however large it is.
    fn metadata(&mut self, header: &Header) -> Result<Vec<Offset>> {
        let notice = self.appends.then(|| (BUFFER_LOCATION.into(), "outside flatbuffers".into()));
        self.appends = false;
        let mut entries = Vec::new();
        for (name, bytes) in header.metadata.iter().chain(&notice) {
            let buffer = self.buffer(&Constant::from_bytes(DType::U8, &[bytes.len()], bytes.clone())?);
            let fields =
                vec![(schema::metadata::NAME, self.text(name)), (schema::metadata::BUFFER, Slot::Int(buffer as i32))];
            entries.push(self.table(fields));
        }
        Ok(entries)
    }

    /// `first_region` is the index of the subgraph that this one's first region becomes.
    fn subgraph(&mut self, raised: &'a Raised, name: &str, first_region: usize) -> Result<Offset> {
        let graph = &raised.graph;
        let values: Vec<ValueId> =
            (0..graph.values.len()).map(ValueId).filter(|&value| !graph[value].name.is_empty()).collect();
        self.tensor_indices = values.iter().copied().zip(0..).collect();
        let lstms = graph.nodes.iter().filter(|node| node.op == LSTM);
        let variables: Vec<ValueId> = lstms.flat_map(|node| STATE_INPUTS.map(|at| node.inputs[at])).flatten().collect();
        // The scales of blocks are tensors too, and come after all others.
        let mut tensors = Vec::new();
        let mut scale_tensors = Vec::new();
        for &value in &values {
            let scale_index = values.len() + scale_tensors.len();
            tensors.push(self.tensor(
                &graph[value],
                &raised.types[value.0],
                variables.contains(&value),
                scale_index,
            )?);
            if let Some(StoredBlocks { scales, .. }) = graph[value].blocks.as_deref() {
                let name = format!("{}/scales", graph[value].name);
                let scale_value = Value { name, constant: Some(scales.clone()), ..Value::default() };
                scale_tensors.push(self.tensor(&scale_value, &scales.ty(), false, 0)?);
            }
        }
        tensors.extend(scale_tensors);
        let operators: Vec<Offset> =
            graph.nodes.iter().map(|node| self.operator(node, version_of(raised, node), first_region)).collect();
        let fields = vec![
            (subgraph::TENSORS, self.vector(&tensors)),
            (subgraph::INPUTS, self.tensor_list(graph.inputs.iter().map(|port| Some(port.value)))),
            (subgraph::OUTPUTS, self.tensor_list(graph.outputs.iter().map(|port| Some(port.value)))),
            (subgraph::OPERATORS, self.vector(&operators)),
            (subgraph::NAME, self.text(name)),
        ];
        Ok(self.table(fields))
    }

    fn shared_buffer(&mut self, constant: &Constant) -> usize {
        if let Some(&index) = self.buffer_indices.get(constant) {
            return index;
        }
        let index = self.buffer(constant);
        self.buffer_indices.insert(constant.clone(), index);
        index
    }

    /// Gives the index of a new buffer. Its offset is filled in once the tables are finished.
    fn buffer(&mut self, constant: &Constant) -> usize {
        let table = self.builder.start_table();
        let slot = |field: usize| field_index_to_field_offset(field as u16);
        let pending =
            if self.appends && constant.byte_count() >= SMALLEST_EXTERNAL_BYTES && constant.dtype() != DType::STRING {
                self.builder.push_slot_always(slot(buffer::SIZE), constant.byte_count());
                self.builder.push_slot_always(slot(buffer::OFFSET), 0u64);
                &mut self.appended_weights
            } else {
                self.builder.push_slot_always(slot(buffer::DATA), 0u32);
                &mut self.inner_weights
            };
        pending
            .push(PendingWeight { field_from_end: self.builder.unfinished_data().len(), constant: constant.clone() });
        self.buffers.push(self.builder.end_table(table));
        self.buffers.len() - 1
    }

    fn table(&mut self, fields: Vec<(usize, Slot)>) -> Offset {
        let table = self.builder.start_table();
        for (slot, value) in fields {
            let slot = field_index_to_field_offset(slot as u16);
            match value {
                Slot::Byte(value) => self.builder.push_slot_always(slot, value),
                Slot::Int(value) => self.builder.push_slot_always(slot, value),
                Slot::Float(value) => self.builder.push_slot_always(slot, value),
                Slot::Offset(value) => self.builder.push_slot_always(slot, value),
            }
        }
        self.builder.end_table(table)
    }

    fn vector<T: Push<Output: 'static>>(&mut self, items: &[T]) -> Slot {
        Slot::Offset(WIPOffset::new(self.builder.create_vector(items).value()))
    }

    fn text(&mut self, text: &str) -> Slot {
        Slot::Offset(WIPOffset::new(self.builder.create_string(text).value()))
    }

    fn tensor_list(&mut self, values: impl Iterator<Item = Option<ValueId>>) -> Slot {
        let indices: Vec<i32> =
            values.map(|value| value.map_or(OMITTED_TENSOR, |value| self.tensor_indices[&value])).collect();
        self.vector(&indices)
    }

    /// A signature's names for its inputs or its outputs.
    fn aliases(&mut self, ports: &[Port]) -> Slot {
        let mut tables = Vec::new();
        for port in ports {
            let fields = vec![
                (alias::NAME, self.text(&port.name)),
                (alias::TENSOR, Slot::Int(self.tensor_indices[&port.value])),
            ];
            tables.push(self.table(fields));
        }
        self.vector(&tables)
    }

    fn code(&mut self, op: &str, version: i32) -> Result<Offset> {
        let custom_name = op.strip_prefix(CUSTOM_PREFIX);
        let builtin =
            schema::op_code(custom_name.map_or(op, |_| "CUSTOM")).ok_or_else(|| invalid!("TFLite has no op {op}"))?;
        let small = Slot::Byte(builtin.min(i8::MAX.into()) as u8);
        let mut fields = vec![
            (code::VERSION, Slot::Int(version)),
            (code::BUILTIN, Slot::Int(builtin)),
            (code::SMALL_BUILTIN, small),
        ];
        fields.extend(custom_name.map(|name| (code::CUSTOM, self.text(name))));
        Ok(self.table(fields))
    }

    /// `scale_index` is that of the tensor with the scales of the value's blocks, if it has any.
    fn tensor(&mut self, value: &Value, ty: &Type, is_variable: bool, scale_index: usize) -> Result<Offset> {
        let Value { name, constant, .. } = value;
        let sparse = constant.as_ref().and_then(sparse_form);
        let buffer = match constant {
            _ if let Some(Sparse { values, .. }) = sparse => {
                self.shared_buffer(&Constant::from_range(DType::U8, &[values.length() as usize], values.clone())?)
            }
            Some(constant) if constant.byte_count() > 0 => self.shared_buffer(constant),
            _ => 0,
        };
        let is_packed_weight = constant.is_some() && Packing::of(ty.dtype).is_some_and(casts_from);
        let is_held = ty.dtype.is_numeric() || [DType::RESOURCE, DType::COMPLEX64, DType::STRING].contains(&ty.dtype);
        if !is_held && !is_packed_weight {
            unsupported!("tensor \"{name}\": {} tensors are not supported", ty.dtype);
        }
        let shape: Vec<i32> =
            ty.dims.iter().map(|dim| self.default_sizes.evaluate(dim).clamp(0, i32::MAX.into()) as i32).collect();
        let mut fields = vec![
            (tensor::SHAPE, self.vector(&shape)),
            (tensor::NAME, self.text(name)),
            (tensor::BUFFER, Slot::Int(buffer as i32)),
        ];
        if is_variable {
            fields.push((tensor::IS_VARIABLE, Slot::Byte(1)));
        }
        if let Some(stored) = &value.quantization {
            fields.push((tensor::QUANTIZATION, Slot::Offset(self.quantization(stored))));
        }
        if let Some(sparse) = sparse {
            fields.push((tensor::SPARSITY, Slot::Offset(self.sparsity(sparse))));
        }
        if let Some(blocks) = &value.blocks {
            fields.push((tensor::QUANTIZATION, Slot::Offset(self.blockwise(blocks.block_size, scale_index))));
        }
        if ty.shape().is_none() {
            let signature: Vec<i32> = ty.dims.iter().map(|dim| dim.known().unwrap_or(-1) as i32).collect();
            fields.push((tensor::SIGNATURE, self.vector(&signature)));
        }
        fields.extend([(tensor::DTYPE, Slot::Byte(schema::code_of(ty.dtype))), (tensor::HAS_RANK, Slot::Byte(1))]);
        Ok(self.table(fields))
    }

    fn quantization(&mut self, stored: &StoredQuantization) -> Offset {
        let fields = vec![
            (quantization::SCALE, self.vector(&stored.scales)),
            (quantization::ZERO_POINT, self.vector(&stored.zero_points)),
            (quantization::AXIS, Slot::Int(stored.axis)),
        ];
        self.table(fields)
    }

    fn sparsity(&mut self, sparse: &Sparse) -> Offset {
        let mut levels = Vec::new();
        for given in &sparse.levels {
            let mut fields = vec![(level::LENGTH, Slot::Int(given.length as i32))];
            if let Some(Compressed { starts, positions }) = &given.compressed {
                fields.push((level::FORMAT, Slot::Byte(1)));
                fields.extend(self.sparse_indices(level::SEGMENTS, starts));
                fields.extend(self.sparse_indices(level::INDICES, positions));
            }
            levels.push(self.table(fields));
        }
        let fields = vec![
            (sparsity::ORDER, self.vector(&sparse.traversal_order)),
            (sparsity::BLOCKS, self.vector(&sparse.blocked_axes)),
            (sparsity::LEVELS, self.vector(&levels)),
        ];
        self.table(fields)
    }

    /// A union of vectors, as the narrowest that holds the indices. Its kind has the slot before its table's.
    fn sparse_indices(&mut self, kind_slot: usize, indices: &[usize]) -> [(usize, Slot); 2] {
        let (kind, vector) = match indices.iter().max() {
            Some(0x1_0000..) => (1, self.vector(&indices.iter().map(|&index| index as u32).collect::<Vec<_>>())),
            Some(0x100..) => (2, self.vector(&indices.iter().map(|&index| index as u16).collect::<Vec<_>>())),
            _ => (3, self.vector(&indices.iter().map(|&index| index as u8).collect::<Vec<_>>())),
        };
        [(kind_slot, Slot::Byte(kind)), (kind_slot + 1, Slot::Offset(self.table(vec![(0, vector)])))]
    }

    fn blockwise(&mut self, block_size: usize, scale_index: usize) -> Offset {
        let details = self.table(vec![
            (blockwise::SCALES, Slot::Int(scale_index as i32)),
            (blockwise::ZERO_POINTS, Slot::Int(OMITTED_TENSOR)),
            (blockwise::BLOCK_SIZE, Slot::Int(block_size as i32)),
        ]);
        self.table(vec![
            (quantization::DETAILS, Slot::Offset(details)),
            (quantization::DETAILS_KIND, Slot::Byte(schema::BLOCKWISE_DETAILS)),
        ])
    }

    fn operator(&mut self, node: &'a Node, version: i32, first_region: usize) -> Offset {
        let code = self.op_code_index(&node.op, version);
        let options = schema::options_of(&node.op)
            .map(|&(union_code, _, fields)| (union_code, self.option_slots(node, fields, first_region)));
        let mut fields = vec![
            (operator::CODE, Slot::Int(code as i32)),
            (operator::INPUTS, self.tensor_list(node.inputs.iter().copied())),
            (operator::OUTPUTS, self.tensor_list(node.outputs.iter().copied().map(Some))),
        ];
        if let Some(intermediates) = intermediates_of(node) {
            fields.push((operator::INTERMEDIATES, self.tensor_list(intermediates.into_iter().map(Some))));
        }
        if node.op.starts_with(CUSTOM_PREFIX) {
            fields.push((operator::CUSTOM_OPTIONS, self.vector(&custom_options(node))));
        }
        if let Some((union_code, slots)) = options {
            fields.push((operator::OPTIONS, Slot::Offset(self.table(slots))));
            fields.push((operator::OPTIONS_KIND, Slot::Byte(union_code)));
        }
        self.table(fields)
    }

    /// The place of an op and its version among the model's op codes, to which they are added if they are new.
    fn op_code_index(&mut self, op: &'a str, version: i32) -> usize {
        if let Some(index) = self.op_codes.iter().position(|&code| code == (op, version)) {
            return index;
        }
        self.op_codes.push((op, version));
        self.op_codes.len() - 1
    }

    /// The fields of an option table that the node has attributes for.
    fn option_slots(&mut self, node: &Node, fields: &[(&str, Field)], first_region: usize) -> Vec<(usize, Slot)> {
        let mut slots = Vec::new();
        for (slot, &(name, field)) in fields.iter().enumerate() {
            let value = match node.attr(name) {
                None => None,
                Some(Attr::Text(text)) if matches!(field, Field::Text) => Some(self.text(text)),
                Some(_) if name == INITIALIZER => Some(Slot::Int(self.initializer_index as i32)),
                Some(Attr::Int(region)) if name.ends_with(schema::SUBGRAPH_INDEX) => {
                    Some(Slot::Int(first_region as i32 + *region as i32))
                }
                Some(attr) => scalar_option(field, attr),
            };
            if let Some(value) = value {
                slots.push((slot, value));
            }
        }
        slots
    }
}

fn scalar_option(field: Field, attr: &Attr) -> Option<Slot> {
    Some(match field {
        Field::Int(_) => Slot::Int(attr.as_int()? as i32),
        Field::Byte | Field::Bool | Field::BoolOrTrue => Slot::Byte(attr.as_int()? as u8),
        Field::Float => Slot::Float(attr.as_float()?),
        Field::DType => Slot::Byte(schema::code_of(attr.as_dtype()?)),
        Field::Enum(names) => Slot::Byte(names.iter().position(|name| Some(*name) == attr.as_text())? as u8),
        Field::Ints | Field::Floats | Field::Text | Field::Unused => return None,
    })
}
