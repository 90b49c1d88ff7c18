//! Writes a TFLite file. The tables are built first, with offsets that point on to the weights, which follow them.

use std::collections::HashMap;

use flatbuffers::{FlatBufferBuilder, Push, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset};
use tensorlathe_format::draft::{Draft, SMALL};
use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port, Value, ValueId};
use tensorlathe_ir::{Blob, Constant, DType, Dim, Result, Symbol, Type};

use crate::header::{BUFFER_LOCATION, Header};
use crate::schema::{self, Field, alias, buffer, code, model, operator, quantization, signature, subgraph, tensor};
use crate::versions::version_of;

type Offset = WIPOffset<TableFinishedWIPOffset>;

/// LiteRT's vector kernels want weights aligned to this many bytes.
const ALIGNMENT: u64 = 16;

enum Slot {
    Byte(u8),
    Int(i32),
    Float(f32),
    Offset(Offset),
}

struct Writer<'a> {
    builder: FlatBufferBuilder<'a>,
    default_sizes: DefaultSizes<'a>,
    buffers: Vec<Offset>,
    /// The buffer that holds each weight, for all the tensors of all subgraphs that have it.
    buffer_indices: HashMap<Constant, usize>,
    /// Each weight, and how far from the end of the tables its offset lies.
    weights: Vec<(usize, Constant)>,
    /// The same for those that are appended, if any are to be.
    appended: Option<Vec<(usize, Constant)>>,
    /// The ops in use, with their versions.
    kinds: Vec<(&'a str, i32)>,
    /// The tensor index of each value of the subgraph being written.
    indices: HashMap<ValueId, i32>,
}

/// With `appends`, the large weights are no part of the flatbuffer, whose offsets have 32 bits.
pub fn draft(raised: &Raised, header: &Header, appends: bool) -> Result<Draft> {
    let graph = &raised.graph;
    let mut w = Writer {
        builder: FlatBufferBuilder::new(),
        default_sizes: DefaultSizes::choose(&header.default_sizes, &raised.types),
        buffers: vec![],
        buffer_indices: HashMap::new(),
        weights: vec![],
        appended: appends.then(Vec::new),
        kinds: vec![],
        indices: HashMap::new(),
    };
    w.buffers = vec![w.table(vec![])];
    // Subgraphs are numbered breadth first, and written last to first so that the main one's indices remain.
    let mut all = vec![(raised, 0)];
    for at in 0.. {
        let Some(&(raised, _)) = all.get(at) else { break };
        all[at].1 = all.len();
        all.extend(raised.regions.iter().map(|region| (region, 0)));
    }
    let mut subgraphs = all
        .iter()
        .enumerate()
        .rev()
        .map(|(at, &(raised, first_region))| w.subgraph(raised, at, first_region))
        .collect::<Result<Vec<_>>>()?;
    subgraphs.reverse();
    let codes = w.kinds.clone().into_iter().map(|(op, version)| w.code(op, version)).collect::<Result<Vec<_>>>()?;
    let fields = vec![
        (signature::INPUTS, w.aliases(&graph.inputs)),
        (signature::OUTPUTS, w.aliases(&graph.outputs)),
        (signature::KEY, w.text(&header.signature_key)),
    ];
    let serving = w.table(fields);
    let mut entries = Vec::new();
    let appended = w.appended.take();
    let notice = appends.then(|| (BUFFER_LOCATION.into(), "outside flatbuffers".into()));
    for (name, bytes) in header.metadata.iter().chain(&notice) {
        let buffer = w.buffer(&Constant::from_bytes(DType::U8, &[bytes.len()], bytes.clone())?);
        let fields = vec![(schema::metadata::NAME, w.text(name)), (schema::metadata::BUFFER, Slot::Int(buffer as i32))];
        entries.push(w.table(fields));
    }
    let fields = vec![
        (model::METADATA, w.vector(&entries)),
        (model::VERSION, Slot::Int(3)),
        (model::CODES, w.vector(&codes)),
        (model::SUBGRAPHS, w.vector(&subgraphs)),
        (model::DESCRIPTION, w.text(&header.description)),
        (model::BUFFERS, w.vector(&w.buffers.clone())),
        (model::SIGNATURES, w.vector(&[serving])),
    ];
    let root = w.table(fields);
    w.builder.finish(root, Some("TFL3"));

    let mut draft = Draft::from(w.builder.finished_data().to_vec());
    let length = w.builder.finished_data().len();
    for (from_end, constant) in w.weights {
        let field = length - from_end;
        let vector = (draft.size() + 4).next_multiple_of(ALIGNMENT) - 4;
        draft.patch(field, &((vector - field as u64) as u32).to_le_bytes());
        let gap = vec![0; (vector - draft.size()) as usize];
        draft.push([&gap[..], &(constant.byte_count() as u32).to_le_bytes()].concat(), Some(constant));
    }
    for (from_end, constant) in appended.into_iter().flatten() {
        let place = draft.push_aligned(constant, 4 * ALIGNMENT);
        draft.patch(length - from_end, &place.to_le_bytes());
    }
    // Those kernels may also read a little past a weight's end.
    draft.push(vec![0; ALIGNMENT as usize], None);
    Ok(draft)
}

/// What the inputs' free sizes are until an input is resized.
struct DefaultSizes<'a> {
    given: &'a HashMap<Symbol, i64>,
    /// For the others, but for batch sizes.
    fallback: i64,
}

impl<'a> DefaultSizes<'a> {
    /// A size that the source does not give is 1, unless the model cannot run so.
    fn choose(given: &'a HashMap<Symbol, i64>, types: &[Type]) -> Self {
        let runs = |sizes: &Self| types.iter().flat_map(|ty| &ty.dims).all(|dim| dim.is(0) || sizes.of(dim) > 0);
        let choices = [1, 8, 32, 64, 128, 256, 512].map(|fallback| Self { given, fallback });
        choices.into_iter().find(runs).unwrap_or(Self { given, fallback: 1 })
    }

    fn of(&self, dim: &Dim) -> i64 {
        let size_of = |symbol: &Symbol| {
            let fallback = if symbol.name().starts_with("batch") { 1 } else { self.fallback };
            symbol.is_input().then(|| Dim::from(self.given.get(symbol).copied().unwrap_or(fallback)))
        };
        dim.substitute(&size_of).known().unwrap_or(1)
    }
}

impl<'a> Writer<'a> {
    fn subgraph(&mut self, raised: &'a Raised, index: usize, first_region: usize) -> Result<Offset> {
        let graph = &raised.graph;
        let values: Vec<ValueId> =
            (0..graph.values.len()).map(ValueId).filter(|&value| !graph[value].name.is_empty()).collect();
        self.indices = values.iter().copied().zip(0..).collect();
        let producers = graph.producers();
        let is_variable = |value: ValueId| {
            producers[value.0].is_none()
                && graph[value].constant.is_none()
                && graph.inputs.iter().all(|port| port.value != value)
        };
        let tensors = values
            .into_iter()
            .map(|value| self.tensor(&graph[value], &raised.types[value.0], is_variable(value)))
            .collect::<Result<Vec<_>>>()?;
        let operators: Vec<Offset> =
            graph.nodes.iter().map(|node| self.operator(node, version_of(raised, node), first_region)).collect();
        let fields = vec![
            (subgraph::TENSORS, self.vector(&tensors)),
            (subgraph::INPUTS, self.tensor_list(graph.inputs.iter().map(|port| Some(port.value)))),
            (subgraph::OUTPUTS, self.tensor_list(graph.outputs.iter().map(|port| Some(port.value)))),
            (subgraph::OPERATORS, self.vector(&operators)),
            (subgraph::NAME, self.text(&if index == 0 { "main".into() } else { format!("region_{index}") })),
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
        let list = if let Some(appended) = self.appended.as_mut().filter(|_| constant.byte_count() >= SMALL) {
            self.builder.push_slot_always(slot(buffer::SIZE), constant.byte_count());
            self.builder.push_slot_always(slot(buffer::OFFSET), 0u64);
            appended
        } else {
            self.builder.push_slot_always(slot(buffer::DATA), 0u32);
            &mut self.weights
        };
        list.push((self.builder.unfinished_data().len(), constant.clone()));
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
        let indices: Vec<i32> = values.map(|value| value.map_or(-1, |value| self.indices[&value])).collect();
        self.vector(&indices)
    }

    fn aliases(&mut self, ports: &[Port]) -> Slot {
        let mut tables = Vec::new();
        for port in ports {
            let fields =
                vec![(alias::NAME, self.text(&port.name)), (alias::TENSOR, Slot::Int(self.indices[&port.value]))];
            tables.push(self.table(fields));
        }
        self.vector(&tables)
    }

    fn code(&mut self, op: &str, version: i32) -> Result<Offset> {
        let builtin = schema::op_code(op).ok_or_else(|| invalid!("TFLite has no op {op}"))?;
        let small = Slot::Byte(builtin.min(i8::MAX.into()) as u8);
        Ok(self.table(vec![
            (code::VERSION, Slot::Int(version)),
            (code::BUILTIN, Slot::Int(builtin)),
            (code::SMALL_BUILTIN, small),
        ]))
    }

    fn tensor(&mut self, value: &Value, ty: &Type, is_variable: bool) -> Result<Offset> {
        let Value { name, constant, .. } = value;
        let buffer = constant
            .as_ref()
            .filter(|constant| constant.count() > 0)
            .map_or(0, |constant| self.shared_buffer(constant));
        if !ty.dtype.is_numeric() && ![DType::RESOURCE, DType::COMPLEX64].contains(&ty.dtype) {
            unsupported!("tensor \"{name}\": {} tensors are not supported", ty.dtype);
        }
        let shape: Vec<i32> =
            ty.dims.iter().map(|dim| self.default_sizes.of(dim).clamp(0, i32::MAX.into()) as i32).collect();
        let mut fields = vec![
            (tensor::SHAPE, self.vector(&shape)),
            (tensor::NAME, self.text(name)),
            (tensor::BUFFER, Slot::Int(buffer as i32)),
        ];
        fields.extend(is_variable.then_some((tensor::IS_VARIABLE, Slot::Byte(1))));
        if let Some(own) = &value.quantization {
            let numbers = vec![
                (quantization::SCALE, self.vector(&own.scales)),
                (quantization::ZERO_POINT, self.vector(&own.zero_points)),
                (quantization::AXIS, Slot::Int(own.axis)),
            ];
            fields.push((tensor::QUANTIZATION, Slot::Offset(self.table(numbers))));
        }
        if ty.shape().is_none() {
            let signature: Vec<i32> = ty.dims.iter().map(|dim| dim.known().unwrap_or(-1) as i32).collect();
            fields.push((tensor::SIGNATURE, self.vector(&signature)));
        }
        fields.extend([(tensor::DTYPE, Slot::Byte(schema::code_of(ty.dtype))), (tensor::HAS_RANK, Slot::Byte(1))]);
        Ok(self.table(fields))
    }

    fn operator(&mut self, node: &'a Node, version: i32, first_region: usize) -> Offset {
        let kind = (node.op.as_str(), version);
        let code = self.kinds.iter().position(|known| *known == kind).unwrap_or(self.kinds.len());
        self.kinds.extend((code == self.kinds.len()).then_some(kind));
        let mut option = |name: &str, field| match node.attr(name)? {
            Attr::Text(text) if matches!(field, Field::Text) => Some(self.text(text)),
            Attr::Int(region) if name.ends_with(schema::SUBGRAPH_INDEX) => {
                Some(Slot::Int(first_region as i32 + *region as i32))
            }
            attr => option(field, attr),
        };
        let options = schema::options_of(&node.op).map(|&(kind, _, options)| {
            let given =
                options.iter().enumerate().filter_map(|(slot, (name, field))| Some((slot, option(name, *field)?)));
            (kind, given.collect())
        });
        let mut fields = vec![
            (operator::CODE, Slot::Int(code as i32)),
            (operator::INPUTS, self.tensor_list(node.inputs.iter().copied())),
            (operator::OUTPUTS, self.tensor_list(node.outputs.iter().copied().map(Some))),
        ];
        if let Some((kind, given)) = options {
            fields.extend([
                (operator::OPTIONS, Slot::Offset(self.table(given))),
                (operator::OPTIONS_KIND, Slot::Byte(kind)),
            ]);
        }
        self.table(fields)
    }
}

fn option(field: Field, attr: &Attr) -> Option<Slot> {
    Some(match field {
        Field::Int(_) => Slot::Int(attr.as_int()? as i32),
        Field::Byte | Field::Bool | Field::BoolOrTrue => Slot::Byte(attr.as_int()? as u8),
        Field::Float => Slot::Float(attr.as_float()?),
        Field::DType => Slot::Byte(schema::code_of(attr.as_dtype()?)),
        Field::Enum(names) => Slot::Byte(names.iter().position(|name| Some(*name) == attr.as_text())? as u8),
        Field::Ints | Field::Floats | Field::Text | Field::Unused => return None,
    })
}
