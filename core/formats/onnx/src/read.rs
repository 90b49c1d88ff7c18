//! Reads an ONNX file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorlathe_files::File;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{
    Attr, Attrs, DefaultInput, Graph, Node, OpVersion, Port, RegionBudget, Size, Source, Stored, ValueId, tensor_shape,
};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::annotations::Annotations;
use crate::skim::IN_THIS_FILE;
use crate::{CAPTURES, REGIONS, dtype_of, proto};

/// Gives the file at a path from the model's folder, or without a path the model's own.
type SideFile<'a> = &'a dyn Fn(Option<&str>) -> Result<File>;

/// Before this version of the IR, every weight had to be listed as an input, and none could be given.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

pub fn read(bytes: Bytes, side_file: SideFile) -> Result<Source> {
    let mut model = proto::Model::decode(bytes).map_err(damaged)?;
    let Some(mut graph) = model.graph.take() else { bail!("the file is cut short or not a model: it has no graph") };
    ensure!(!model.opset_import.is_empty(), "the file is cut short or damaged: it names no opset");
    crate::functions::inline(&mut graph, &model.functions)?;
    let of_functions = model.functions.iter().flat_map(|function| &function.opset_import);
    let opset = standard_opset(model.opset_import.iter()).or(standard_opset(of_functions)).unwrap_or(0);
    let annotations = Annotations::extract(&model, &graph);
    let producer = format!("{} {}", model.producer_name(), model.producer_version());
    let mut metadata = vec![("opset".to_string(), opset.to_string()), ("producer".into(), producer.trim().into())];
    metadata.extend(annotations.shown());

    let listed_inputs = graph.input.clone();
    let graph = read_graph(graph, &[], side_file, &RegionBudget::default())?;
    let defaults =
        if model.ir_version() >= FIRST_IR_WITH_DEFAULTS { defaults_of(&graph, &listed_inputs) } else { vec![] };
    let extras = Some(Arc::new(annotations) as _);
    Ok(Source { version: OpVersion::Opset(opset), metadata, extras, defaults, ..Source::new(crate::ID, graph) })
}

/// A node binds to the highest version that is imported for its domain.
fn standard_opset<'a>(imports: impl Iterator<Item = &'a proto::Opset>) -> Option<i64> {
    imports.filter(|opset| is_standard(opset.domain())).map(proto::Opset::version).max()
}

/// Those of the `listed_inputs` that have an initializer.
fn defaults_of(graph: &Graph, listed_inputs: &[proto::ValueInfo]) -> Vec<DefaultInput> {
    let weights = graph.values.iter().enumerate().filter(|(_, value)| value.constant.is_some());
    let mut weights: HashMap<&str, ValueId> = weights.map(|(at, value)| (value.name.as_str(), ValueId(at))).collect();
    let default = |input: &proto::ValueInfo| {
        let value = weights.remove(input.name())?;
        let listed = read_type(input);
        let held = &graph[value].stored;
        let declared = Stored { dtype: held.dtype, shape: listed.shape.or(held.shape.clone()) };
        Some(DefaultInput { port: Port { name: input.name().into(), value }, declared })
    };
    listed_inputs.iter().filter_map(default).collect()
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The names in `captured` become further inputs.
fn read_graph(stored: proto::Graph, captured: &[String], side_file: SideFile, budget: &RegionBudget) -> Result<Graph> {
    let mut graph = Graph::default();
    let mut ids = HashMap::<String, ValueId>::new();
    for tensor in stored.initializer {
        let name = tensor.name().to_string();
        let constant = read_tensor(tensor, side_file).map_err(|error| error.within(format!("weight \"{name}\"")))?;
        ids.insert(name.clone(), graph.add_constant(name, constant));
    }
    for tensor in stored.sparse_initializer {
        let name = sparse_name(&tensor).to_string();
        let constant = read_sparse(tensor, side_file).map_err(|error| error.within(format!("weight \"{name}\"")))?;
        ids.insert(name.clone(), graph.add_constant(name, constant));
    }
    let mut id_of = |graph: &mut Graph, name: &str| {
        *ids.entry(name.to_string()).or_insert_with(|| graph.add_value(name, Stored::default()))
    };
    for info in stored.value_info.iter().chain(&stored.output).chain(&stored.input) {
        let id = id_of(&mut graph, info.name());
        if graph[id].constant.is_none() {
            graph[id].stored = read_type(info);
        }
    }
    let mut port = |graph: &mut Graph, info: &proto::ValueInfo| Port {
        name: info.name().into(),
        value: id_of(graph, info.name()),
    };
    let inputs: Vec<Port> = stored.input.iter().map(|info| port(&mut graph, info)).collect();
    graph.inputs = inputs.into_iter().filter(|port| graph[port.value].constant.is_none()).collect();
    graph.outputs = stored.output.iter().map(|info| port(&mut graph, info)).collect();

    for name in captured {
        let is_shadowed = graph.inputs.iter().any(|port| port.name == *name)
            || stored.node.iter().any(|node| node.output.contains(name));
        let value = Some(id_of(&mut graph, name)).filter(|&value| !is_shadowed && graph[value].constant.is_none());
        let value = value.unwrap_or_else(|| graph.add_value("", Stored::default()));
        graph.inputs.push(Port { name: name.clone(), value });
    }

    let mut defined: HashSet<ValueId> = graph.inputs.iter().map(|port| port.value).collect();
    for mut stored in stored.node {
        let name =
            [stored.name(), stored.output.first().map_or("", String::as_str)].into_iter().find(|name| !name.is_empty());
        let name = name.unwrap_or(stored.op_type()).to_string();
        let op = if is_standard(stored.domain()) {
            stored.op_type().into()
        } else {
            format!("{}.{}", stored.domain(), stored.op_type())
        };
        let captured: Vec<String> =
            captures(&stored).into_iter().filter(|name| !name.is_empty()).map(String::from).collect();
        let inputs = stored.input.iter().chain(&captured);
        let inputs = inputs.map(|name| (!name.is_empty()).then(|| id_of(&mut graph, name))).collect();
        let outputs = stored.output.iter().map(|name| match name.as_str() {
            "" => graph.add_value("", Stored::default()),
            name => id_of(&mut graph, name),
        });
        let outputs: Vec<ValueId> = outputs.collect();
        if let Some(&twice) =
            outputs.iter().find(|&&output| !defined.insert(output) || graph[output].constant.is_some())
        {
            return Err(invalid!("\"{}\" already has a value", graph[twice].name).at_node(&name));
        }
        if crate::lower_sequence::MAKERS.contains(&op.as_str()) {
            outputs.iter().for_each(|&output| graph[output].stored = list_type());
        }
        let within = |error: tensorlathe_ir::Error| error.at_node(&name);
        let mut regions = Vec::new();
        for attr_name in REGIONS {
            for attr in stored.attribute.extract_if(.., |attr| attr.name() == attr_name) {
                regions.push(
                    budget
                        .read(|| read_graph(attr.g.unwrap_or_default(), &captured, side_file, budget))
                        .map_err(within)?,
                );
            }
        }
        let attrs = stored.attribute.into_iter().map(|attr| Ok((attr.name().to_string(), read_attr(attr, side_file)?)));
        let mut attrs: Attrs = attrs.collect::<Result<_>>().map_err(within)?;
        if !regions.is_empty() {
            attrs.insert(0, (CAPTURES.to_string(), captured.len().into()));
        }
        let node = Node { name, op, attrs, inputs, outputs, regions, ..Node::default() };
        if let ("Constant", [(_, value)], &[output]) =
            (node.op.as_str(), node.attrs.as_slice(), node.outputs.as_slice())
        {
            graph[output].constant = constant_of(value);
        }
        graph.add_node(node)?;
    }
    Ok(graph)
}

/// The names that a node's subgraphs use from outside themselves.
fn captures(node: &proto::Node) -> Vec<&str> {
    let mut captured = Vec::new();
    for graph in node.attribute.iter().filter_map(|attr| attr.g.as_ref()) {
        let mut seen: HashSet<&str> = graph.node.iter().flat_map(|node| &node.output).map(String::as_str).collect();
        seen.extend(
            graph.input.iter().map(proto::ValueInfo::name).chain(graph.initializer.iter().map(proto::Tensor::name)),
        );
        seen.extend(graph.sparse_initializer.iter().map(sparse_name));
        seen.extend(&captured);
        let used = graph.node.iter().flat_map(|node| node.input.iter().map(String::as_str).chain(captures(node)));
        captured.extend(used.chain(graph.output.iter().map(proto::ValueInfo::name)).filter(|name| seen.insert(name)));
    }
    captured
}

fn constant_of(value: &Attr) -> Option<Constant> {
    let (items, shape) = match value {
        Attr::Tensor(constant) => return Some(constant.clone()),
        Attr::List(items) => (items.as_slice(), vec![items.len()]),
        scalar => (std::slice::from_ref(scalar), vec![]),
    };
    let tensor = match items.iter().map(Attr::as_int).collect::<Option<Vec<_>>>() {
        Some(ints) => Tensor::new(&shape, ints),
        None => Tensor::new(&shape, items.iter().map(Attr::as_float).collect::<Option<_>>()?),
    };
    tensor.ok().map(Constant::from)
}

fn list_type() -> Stored {
    Stored { dtype: Some(DType::VARIANT), shape: Some(vec![]) }
}

fn read_type(info: &proto::ValueInfo) -> Stored {
    if info
        .r#type
        .as_ref()
        .is_some_and(|ty| ty.sequence_type.is_some() || ty.map_type.is_some() || ty.optional_type.is_some())
    {
        return list_type();
    }
    let Some(tensor) = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref()) else { return Stored::default() };
    let size = |dim: &proto::Dimension| match (dim.dim_value, dim.dim_param()) {
        (Some(size), _) => Size::of_number(size),
        (None, name) if name != "None" && name.contains(|c: char| c.is_ascii_alphabetic()) => Size::Named(name.into()),
        _ => Size::Unknown,
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(size).collect());
    Stored { dtype: tensor.elem_type.filter(|&code| code != 0).map(|code| dtype_of(code.into())), shape }
}

fn read_attr(attr: proto::Attribute, side_file: SideFile) -> Result<Attr> {
    Ok(match attr.r#type() {
        1 => Attr::Float(attr.f()),
        2 => Attr::Int(attr.i()),
        3 => Attr::text(attr.s()),
        4 => Attr::Tensor(read_tensor(attr.t.unwrap_or_default(), side_file)?),
        5 => Attr::Text(format!("a graph of {} nodes", attr.g.map_or(0, |graph| graph.node.len()))),
        6 => attr.floats.into(),
        7 => attr.ints.into(),
        8 => Attr::List(attr.strings.iter().map(|bytes| Attr::text(bytes)).collect()),
        11 => Attr::Tensor(read_sparse(attr.sparse_tensor.unwrap_or_default(), side_file)?),
        other => Attr::Text(format!("an attribute of type {other}")),
    })
}

fn sparse_name(tensor: &proto::SparseTensor) -> &str {
    tensor.values.as_ref().map_or("", proto::Tensor::name)
}

fn read_sparse(tensor: proto::SparseTensor, side_file: SideFile) -> Result<Constant> {
    let (Some(values), Some(indices)) = (tensor.values, tensor.indices) else {
        bail!("a sparse tensor needs values and indices")
    };
    let shape = tensor_shape(tensor.dims.iter().copied())?;
    crate::sparse::densified(shape, read_tensor(values, side_file)?, read_tensor(indices, side_file)?)
}

fn read_tensor(tensor: proto::Tensor, side_file: SideFile) -> Result<Constant> {
    let dtype = dtype_of(tensor.data_type().into());
    let shape = tensor_shape(tensor.dims.iter().copied())?;
    if tensor.data_location() == 1 || tensor.external_data.iter().any(|entry| entry.key() == IN_THIS_FILE) {
        return read_external(&tensor.external_data, dtype, shape, side_file);
    }
    if let Some(bytes) = tensor.raw_data {
        return Constant::from_bytes(dtype, &shape, bytes);
    }
    if let Some(part) = dtype.complex_part() {
        let shape = [shape, vec![2]].concat();
        let pairs = if part == DType::F32 {
            Tensor::new(&shape, tensor.float_data)
        } else {
            Tensor::new(&shape, tensor.double_data)
        };
        return Constant::complex(pairs?.into());
    }
    let widened = || tensor.int32_data.iter().map(|&n| n.into()).collect();
    let tensor = match dtype {
        DType::Other(_) => {
            return Constant::from_bytes(dtype, &shape, tensor.int32_data.iter().map(|&two| two as u8).collect());
        }
        DType::F32 => Tensor::new(&shape, tensor.float_data),
        DType::F64 => Tensor::new(&shape, tensor.double_data),
        DType::I64 => Tensor::new(&shape, tensor.int64_data),
        DType::U32 | DType::U64 => Tensor::new(&shape, tensor.uint64_data)?.cast(dtype),
        DType::F16 | DType::BF16 => {
            Tensor::from_words(dtype, &shape, tensor.int32_data.iter().map(|&bits| bits as u16).collect())
        }
        _ => Tensor::from_ints(dtype, &shape, widened()),
    };
    Ok(tensor?.into())
}

fn read_external(entries: &[proto::Entry], dtype: DType, shape: Vec<usize>, side_file: SideFile) -> Result<Constant> {
    let entry = |key: &str| entries.iter().find(|entry| entry.key() == key).map(proto::Entry::value);
    let number = |key: &str| {
        entry(key).map(|text| text.parse::<u64>().map_err(|_| invalid!("its {key} is \"{text}\""))).transpose()
    };
    let file = side_file(entry(IN_THIS_FILE).is_none().then(|| entry("location").unwrap_or_default()))?;
    let offset = number("offset")?.unwrap_or(0);
    let length = number("length")?.unwrap_or(file.size().saturating_sub(offset));
    file.check_range(offset, length)?;
    Constant::from_range(dtype, &shape, file.range(offset, length)?)
}
