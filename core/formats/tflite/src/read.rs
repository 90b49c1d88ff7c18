//! Reads a TFLite file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_format::source::{
    Attr, Attrs, Graph, Node, Port, RegionBudget, Role, Size, Source, Stored, StoredQuantization, Value, ValueId,
    choose_signature, tensor_shape,
};
use tensorlathe_ir::{Constant, DType, FileRange, Result, Tensor};

use crate::schema::{self, Field, alias, buffer, code, model, operator, quantization, signature, subgraph, tensor};
use crate::{flex, integer_lstm};

/// `bytes` are the start of the `whole` file, with at least its tables.
pub fn read(bytes: Bytes, whole: &File, wanted: Option<&str>) -> Result<Source> {
    let file = Buffer::new(&bytes);
    let root = file.root()?;
    let tables = root.tables(model::SIGNATURES)?;
    let keys = tables.iter().map(|table| table.text(signature::KEY)).collect::<Result<Vec<_>>>()?;
    let signatures = choose_signature(keys.clone(), wanted)?;
    let chosen = keys.iter().position(|key| Some(key) == signatures.first()).map(|at| tables[at]);
    let index = chosen.map_or(Ok(0), |table| table.scalar(signature::SUBGRAPH, 0u32))?;
    let data = |table: &Table| {
        let offset = table.scalar(buffer::OFFSET, 0u64)?;
        let size = table.scalar(buffer::SIZE, 0u64)?;
        match offset {
            0 | 1 => Ok(FileRange::Loaded(bytes.slice(table.vector_range(buffer::DATA, 1)?))),
            _ => whole.range(offset, size),
        }
    };
    let buffers = root.tables(model::BUFFERS)?.iter().map(data).collect::<Result<Vec<_>>>()?;
    let ops = root.tables(model::CODES)?.into_iter().map(op_name).collect::<Result<Vec<_>>>()?;
    let reader = Reader {
        subgraphs: root.tables(model::SUBGRAPHS)?,
        buffers,
        ops,
        budget: RegionBudget::default(),
        initial: RefCell::default(),
        weights: RefCell::default(),
    };
    let graph = reader.subgraph(index.into(), chosen)?;
    let (metadata, mut attachments) = crate::metadata::read(root, &reader.buffers, &bytes)?;
    attachments.default_shapes = default_shapes(&graph, reader.subgraphs[index as usize])?;
    let variables = tensorlathe_tensorflow_ops::variables::variables_of(&graph, &reader.initial.borrow());
    let extras = Some(Arc::new(attachments) as _);
    Ok(Source { signatures, metadata, extras, variables, ..Source::new(crate::ID, graph) })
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

struct Reader<'a> {
    subgraphs: Vec<Table<'a>>,
    buffers: Vec<FileRange>,
    ops: Vec<String>,
    budget: RegionBudget,
    initial: RefCell<HashMap<String, Constant>>,
    weights: RefCell<HashMap<WeightKey, Constant>>,
}

impl Reader<'_> {
    /// Makes a tensor that ops keep their state in a variable's handle.
    fn add_variable(&self, graph: &mut Graph, value: ValueId) -> Result<()> {
        let mut initial = self.initial.borrow_mut();
        let name = Some(graph[value].name.clone())
            .filter(|name| !initial.contains_key(name))
            .unwrap_or(format!("state_{}", initial.len()));
        integer_lstm::hold_as_floats(&mut graph[value])?;
        initial.extend(graph[value].constant.take().map(|zeros| (name.clone(), zeros)));
        graph.add_node(Node {
            name,
            op: "Variable".into(),
            outputs: vec![value],
            role: Role::Lowered,
            ..Node::default()
        })
    }

    fn subgraph(&self, index: i64, signature: Option<Table>) -> Result<Graph> {
        let Some(table) = usize::try_from(index).ok().and_then(|at| self.subgraphs.get(at)) else {
            bail!("it has no subgraph {index}")
        };
        let values = table
            .tables(subgraph::TENSORS)?
            .into_iter()
            .enumerate()
            .map(|(at, table)| read_tensor(at, table, &self.buffers));
        let mut graph = Graph { values: values.collect::<Result<_>>()?, ..Graph::default() };
        for (at, table) in table.tables(subgraph::TENSORS)?.into_iter().enumerate() {
            if table.scalar(tensor::IS_VARIABLE, 0u8)? != 0 {
                self.add_variable(&mut graph, ValueId(at))?;
            } else if let Some(weight) = &mut graph.values[at].constant
                && table.table(tensor::SPARSITY)?.is_none()
            {
                let key = (table.scalar(tensor::BUFFER, 0u32)?, weight.dtype(), weight.shape().to_vec());
                *weight = self.weights.borrow_mut().entry(key).or_insert_with(|| weight.clone()).clone();
            }
        }
        let mut is_written = vec![false; graph.values.len()];
        for (at, table) in table.tables(subgraph::OPERATORS)?.into_iter().enumerate() {
            let mut node =
                read_node(&graph, table, &self.ops, at).map_err(|error| error.within(format!("operator {at}")))?;
            for index in node
                .attrs
                .iter()
                .filter(|(name, _)| name.ends_with(schema::SUBGRAPH_INDEX))
                .filter_map(|(_, attr)| attr.as_int())
            {
                node.regions.push(self.budget.read(|| self.subgraph(index, None))?);
            }
            for &output in &node.outputs {
                ensure!(
                    !std::mem::replace(&mut is_written[output.0], true),
                    "tensor \"{}\" is written twice",
                    graph[output].name
                );
                graph[output].constant = None;
            }
            if node.outputs.is_empty() || node.regions.iter().any(|region| !region.effects.is_empty()) {
                graph.effects.push(graph.nodes.len());
            }
            graph.add_node(node)?;
        }
        graph.inputs = read_ports(&graph, table.vector(subgraph::INPUTS)?, signature, signature::INPUTS)?;
        graph.outputs = read_ports(&graph, table.vector(subgraph::OUTPUTS)?, signature, signature::OUTPUTS)?;
        for value in graph.inputs.iter().map(|port| port.value).collect::<Vec<_>>() {
            graph[value].constant = None;
        }
        Ok(graph)
    }
}

fn op_name(table: Table) -> Result<String> {
    let builtin = table.scalar(code::BUILTIN, 0i32)?.max(table.scalar(code::SMALL_BUILTIN, 0i8)?.into());
    Ok(match schema::op_name(builtin) {
        Some("CUSTOM") => format!("custom.{}", table.text(code::CUSTOM)?),
        Some(name) => name.to_string(),
        None => format!("BUILTIN_{builtin}"),
    })
}

fn read_tensor(position: usize, table: Table, buffers: &[FileRange]) -> Result<Value> {
    let name = Some(table.text(tensor::NAME)?).filter(|name| !name.is_empty()).unwrap_or(format!("tensor_{position}"));
    let dtype = schema::dtype_of(table.scalar(tensor::DTYPE, 0)?);
    let sizes = table.vector::<i32>(tensor::SHAPE)?;
    let signature = table.vector::<i32>(tensor::SIGNATURE)?;
    let shape = if signature.is_empty() { &sizes } else { &signature }
        .iter()
        .map(|&size| Size::of_number(size.into()))
        .collect();
    let read = |table: Table| {
        let scales = table.vector(quantization::SCALE)?;
        let zero_points = table.vector(quantization::ZERO_POINT)?;
        Ok::<_, tensorlathe_ir::Error>(Box::new(StoredQuantization {
            scales,
            zero_points,
            axis: table.scalar(quantization::AXIS, 0)?,
        }))
    };
    let quantization = table
        .table(tensor::QUANTIZATION)?
        .map(read)
        .transpose()?
        .filter(|own| own.scales.iter().any(|&scale| scale != 0.0) && !dtype.is_float());
    let sparsity = table.table(tensor::SPARSITY)?;
    let is_state = table.scalar(tensor::IS_VARIABLE, 0u8)? != 0;
    let index = table.scalar(tensor::BUFFER, 0u32)? as usize;
    let fixed = || tensor_shape(sizes.iter().map(|&size| size.into()));
    let constant = match buffers.get(index) {
        None if index > 0 => Err(invalid!("its buffer {index} is missing")),
        Some(data) if let Some(table) = sparsity.filter(|_| dtype.is_numeric()) => {
            fixed().and_then(|shape| crate::sparse::read(table, dtype, shape, data.clone())).map(Some)
        }
        _ if is_state => fixed().and_then(|shape| zeros(dtype, &shape)).map(Some),
        Some(data) if data.length() > 0 => {
            fixed().and_then(|shape| Constant::from_range(dtype, &shape, data.clone())).map(Some)
        }
        _ if sizes.contains(&0) => {
            fixed().and_then(|shape| Constant::from_bytes(dtype, &shape, Bytes::new())).map(Some)
        }
        _ => Ok(None),
    };
    let constant = constant.map_err(|error| error.within(format!("tensor \"{name}\"")))?;
    Ok(Value {
        name,
        stored: Stored { dtype: Some(dtype), shape: Some(shape) },
        constant,
        encoding: None,
        quantization,
        shown_as: None,
    })
}

fn zeros(dtype: DType, shape: &[usize]) -> Result<Constant> {
    if !dtype.is_numeric() {
        return Constant::unreadable(dtype, shape);
    }
    Constant::splat(Tensor::from_bytes(dtype, &[], vec![0; dtype.size()])?, shape)
}

fn value_at(graph: &Graph, index: i32) -> Result<ValueId> {
    usize::try_from(index)
        .ok()
        .filter(|&at| at < graph.values.len())
        .map(ValueId)
        .ok_or_else(|| invalid!("there is no tensor {index}"))
}

fn read_node(graph: &Graph, table: Table, ops: &[String], position: usize) -> Result<Node> {
    let op = ops.get(table.scalar(operator::CODE, 0u32)? as usize).ok_or_else(|| invalid!("its op code is missing"))?;
    let input = |index: i32| (index != -1).then(|| value_at(graph, index)).transpose();
    let inputs = table.vector(operator::INPUTS)?.into_iter().map(input).collect::<Result<_>>()?;
    let outputs =
        table.vector(operator::OUTPUTS)?.into_iter().map(|index| value_at(graph, index)).collect::<Result<Vec<_>>>()?;
    let name = outputs.first().map_or(format!("{op}_{position}"), |&output| graph[output].name.clone());
    if op.starts_with(flex::PREFIX) {
        let spelling = Some(op.clone());
        let (op, attrs) = flex::read(&table.vector(operator::CUSTOM_OPTIONS)?)?;
        return Ok(Node { name, op, spelling, attrs, inputs, outputs, ..Node::default() });
    }
    let (kind, known, slot) = match table.scalar(operator::LATER_KIND, 0u8)? {
        0 => (table.scalar(operator::OPTIONS_KIND, 0u8)?, schema::OPTIONS, operator::OPTIONS),
        later => (later, schema::LATER_OPTIONS, operator::LATER),
    };
    let attrs = match (known.iter().find(|options| options.0 == kind), table.table(slot)?) {
        (Some((_, _, fields)), Some(options)) => read_options(options, fields)?,
        _ => crate::custom::options(op, &table.vector(operator::CUSTOM_OPTIONS)?),
    };
    let mut node = Node { name, op: op.clone(), attrs, inputs, outputs, ..Node::default() };
    if integer_lstm::is_integer_lstm(graph, &node) {
        let intermediates = table.vector(operator::INTERMEDIATES)?.into_iter().map(|index| value_at(graph, index));
        integer_lstm::note_quantizations(graph, &mut node, &intermediates.collect::<Result<Vec<_>>>()?);
    }
    Ok(node)
}

fn read_options(table: Table, fields: &[(&str, Field)]) -> Result<Attrs> {
    let mut attrs = Vec::new();
    for (slot, &(name, field)) in fields.iter().enumerate() {
        let byte = || table.scalar(slot, 0u8);
        let attr = match field {
            Field::Int(default) => Attr::Int(table.scalar(slot, default)?.into()),
            Field::Byte => Attr::Int(byte()?.into()),
            Field::Float => Attr::Float(table.scalar(slot, 0.0)?),
            Field::Bool => Attr::Bool(byte()? != 0),
            Field::BoolOrTrue => Attr::Bool(table.scalar(slot, 1u8)? != 0),
            Field::Floats => table.vector::<f32>(slot)?.into(),
            Field::Ints => table.vector::<i32>(slot)?.into_iter().map(i64::from).collect::<Vec<_>>().into(),
            Field::Text => Attr::Text(table.text(slot)?),
            Field::DType => Attr::DType(schema::dtype_of(byte()?)),
            Field::Enum(names) => names.get(usize::from(byte()?)).copied().unwrap_or("UNKNOWN").into(),
            Field::Unused => continue,
        };
        attrs.push((name.to_string(), attr));
    }
    Ok(attrs)
}

/// The subgraph's inputs or outputs, in its own order, under the signature's names if there is one.
fn read_ports(graph: &Graph, indices: Vec<i32>, signature: Option<Table>, slot: usize) -> Result<Vec<Port>> {
    let tables = signature.map_or(Ok(vec![]), |signature| signature.tables(slot))?;
    let aliases = tables.iter().map(|table| Ok((table.scalar(alias::TENSOR, 0i32)?, table.text(alias::NAME)?)));
    let mut aliases = aliases.collect::<Result<Vec<_>>>()?;
    let port = |index: i32| {
        let value = value_at(graph, index)?;
        let alias = aliases.iter().position(|alias| alias.0 == index);
        Ok(Port { name: alias.map_or(graph[value].name.clone(), |at| aliases.remove(at).1), value })
    };
    indices.into_iter().map(port).collect()
}
