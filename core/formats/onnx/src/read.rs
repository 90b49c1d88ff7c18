//! Reads an ONNX file into a source graph.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{
    Attr, Attrs, DefaultInput, Graph, Node, OpVersion, Port, RegionBudget, Size, Source, Stored, ValueId,
};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::annotations::Annotations;
use crate::codes::{UNDEFINED_DTYPE, attr_type, dtype_of};
use crate::lower_sequence::SEQUENCE_PRODUCERS;
use crate::read_maps::replace_maps;
use crate::read_tensor::{SideFile, read_sparse, read_tensor, sparse_name};
use crate::{CAPTURES, ID, ML_DOMAIN, REGIONS, functions, proto};

/// Before this version of the IR, every weight had to be listed as an input, and none could be given.
pub const FIRST_IR_WITH_DEFAULTS: i64 = 4;

pub fn read(bytes: Bytes, side_file: SideFile) -> Result<Source> {
    let mut model = proto::Model::decode(bytes).map_err(damaged)?;
    let Some(mut graph) = model.graph.take() else {
        bail!("the file is cut short or not a model: it has no graph; {ADVICE}")
    };
    ensure!(!model.opset_import.is_empty(), "the file is cut short or damaged: it names no opset; {ADVICE}");
    functions::inline(&mut graph, &model.functions)?;
    let function_imports = model.functions.iter().flat_map(|function| &function.opset_import);
    let opset = standard_opset(model.opset_import.iter()).or(standard_opset(function_imports)).unwrap_or(0);
    let annotations = Annotations::extract(&model, &graph);
    let producer = format!("{} {}", model.producer_name(), model.producer_version());
    let mut metadata = vec![("opset".to_string(), opset.to_string()), ("producer".into(), producer.trim().into())];
    metadata.extend(annotations.shown());

    let listed_inputs = graph.input.clone();
    let mut graph = read_graph(graph, &[], side_file, &RegionBudget::default())?;
    let is_classical = model.opset_import.iter().any(|opset| opset.domain() == ML_DOMAIN);
    let warnings = if is_classical { replace_maps(&mut graph, &listed_inputs) } else { vec![] };
    let defaults =
        if model.ir_version() >= FIRST_IR_WITH_DEFAULTS { defaults_of(&graph, &listed_inputs) } else { vec![] };
    let extras = Some(Arc::new(annotations) as _);
    Ok(Source { version: OpVersion::Opset(opset), metadata, extras, defaults, warnings, ..Source::new(ID, graph) })
}

/// A node binds to the highest version that is imported for its domain.
fn standard_opset<'a>(imports: impl Iterator<Item = &'a proto::Opset>) -> Option<i64> {
    imports.filter(|opset| is_standard(opset.domain())).map(proto::Opset::version).max()
}

/// Those of the `listed_inputs` that have an initializer.
fn defaults_of(graph: &Graph, listed_inputs: &[proto::ValueInfo]) -> Vec<DefaultInput> {
    let weights = graph.values.iter().enumerate().filter(|(_, value)| value.constant.is_some());
    let mut weights: HashMap<&str, ValueId> =
        weights.map(|(index, value)| (value.name.as_str(), ValueId(index))).collect();
    let default = |input: &proto::ValueInfo| {
        let value = weights.remove(input.name())?;
        let listed = read_type(input);
        let initializer = &graph[value].stored;
        let declared = Stored { dtype: initializer.dtype, shape: listed.shape.or(initializer.shape.clone()) };
        Some(DefaultInput { port: Port { name: input.name().into(), value }, declared })
    };
    listed_inputs.iter().filter_map(default).collect()
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The names in `captured` become further inputs.
fn read_graph(
    mut stored: proto::Graph,
    captured: &[String],
    side_file: SideFile,
    budget: &RegionBudget,
) -> Result<Graph> {
    let mut reader =
        GraphReader { graph: Graph::default(), ids: HashMap::new(), defined: HashSet::new(), side_file, budget };
    reader.read_weights(&mut stored)?;
    reader.read_ports(&stored);
    for name in captured {
        reader.add_capture(name, &stored.node);
    }
    reader.defined.extend(reader.graph.inputs.iter().map(|port| port.value));
    for node in stored.node {
        reader.read_node(node)?;
    }
    Ok(reader.graph)
}

/// Reads the main graph or one subgraph.
struct GraphReader<'a> {
    graph: Graph,
    /// The values, by name.
    ids: HashMap<String, ValueId>,
    /// The inputs, and the results of the nodes so far.
    defined: HashSet<ValueId>,
    side_file: SideFile<'a>,
    budget: &'a RegionBudget,
}

impl GraphReader<'_> {
    /// The value that has this name. It is added when it is first named.
    fn value(&mut self, name: &str) -> ValueId {
        *self.ids.entry(name.to_string()).or_insert_with(|| self.graph.add_value(name, Stored::default()))
    }

    /// A value that nothing can refer to.
    fn unnamed_value(&mut self) -> ValueId {
        self.graph.add_value("", Stored::default())
    }

    fn is_constant(&self, value: ValueId) -> bool {
        self.graph[value].constant.is_some()
    }

    fn read_weights(&mut self, stored: &mut proto::Graph) -> Result<()> {
        for tensor in stored.initializer.drain(..) {
            self.add_weight(tensor.name().to_string(), read_tensor(tensor, self.side_file))?;
        }
        for tensor in stored.sparse_initializer.drain(..) {
            self.add_weight(sparse_name(&tensor).to_string(), read_sparse(tensor, self.side_file))?;
        }
        Ok(())
    }

    fn add_weight(&mut self, name: String, constant: Result<Constant>) -> Result<()> {
        let constant = constant.map_err(|error| error.within(format!("weight \"{name}\"")))?;
        self.ids.insert(name.clone(), self.graph.add_constant(name, constant));
        Ok(())
    }

    /// Reads the stored types, the inputs and the outputs. A weight that is listed as an input is left a weight.
    fn read_ports(&mut self, stored: &proto::Graph) {
        for info in stored.value_info.iter().chain(&stored.output).chain(&stored.input) {
            let value = self.value(info.name());
            if !self.is_constant(value) {
                self.graph[value].stored = read_type(info);
            }
        }
        for info in &stored.input {
            let value = self.value(info.name());
            if !self.is_constant(value) {
                self.graph.inputs.push(Port { name: info.name().into(), value });
            }
        }
        for info in &stored.output {
            let value = self.value(info.name());
            self.graph.outputs.push(Port { name: info.name().into(), value });
        }
    }

    /// Adds an input for a value from outside. It goes unused if the subgraph defines that name itself.
    fn add_capture(&mut self, name: &String, nodes: &[proto::Node]) {
        let value = self.value(name);
        let is_shadowed = self.graph.inputs.iter().any(|port| port.name == *name)
            || nodes.iter().any(|node| node.output.contains(name))
            || self.is_constant(value);
        let value = if is_shadowed { self.unnamed_value() } else { value };
        self.graph.inputs.push(Port { name: name.clone(), value });
    }

    fn read_node(&mut self, mut stored: proto::Node) -> Result<()> {
        let name = node_name(&stored).to_string();
        let op = if is_standard(stored.domain()) {
            stored.op_type().into()
        } else {
            format!("{}.{}", stored.domain(), stored.op_type())
        };
        let captured: Vec<String> =
            captures(&stored).into_iter().filter(|name| !name.is_empty()).map(String::from).collect();
        let inputs = stored.input.iter().chain(&captured);
        let inputs = inputs.map(|name| (!name.is_empty()).then(|| self.value(name))).collect();
        let outputs = self.define_outputs(&stored.output).map_err(|error| error.at_node(&name))?;
        if SEQUENCE_PRODUCERS.contains(&op.as_str()) {
            for &output in &outputs {
                self.graph[output].stored = list_type();
            }
        }

        let regions = self.take_regions(&mut stored, &captured).map_err(|error| error.at_node(&name))?;
        let mut attrs = Attrs::new();
        if !regions.is_empty() {
            attrs.push((CAPTURES.to_string(), captured.len().into()));
        }
        for attr in stored.attribute {
            let key = attr.name().to_string();
            attrs.push((key, read_attr(attr, self.side_file).map_err(|error| error.at_node(&name))?));
        }
        if op == "Constant"
            && let [(key, value)] = &attrs[..]
            // An attribute of a kind that is not read is a text too.
            && (value.as_text().is_none() || key == "value_string")
            && let [output] = outputs[..]
        {
            self.graph[output].constant = constant_of(value);
        }
        self.graph.add_node(Node { name, op, attrs, inputs, outputs, regions, ..Node::default() })
    }

    /// The results of a node, none of which may have a value already.
    fn define_outputs(&mut self, names: &[String]) -> Result<Vec<ValueId>> {
        let mut outputs = Vec::new();
        for name in names {
            let output = if name.is_empty() { self.unnamed_value() } else { self.value(name) };
            let is_new = self.defined.insert(output) && !self.is_constant(output);
            ensure!(is_new, "\"{name}\" already has a value");
            outputs.push(output);
        }
        Ok(outputs)
    }

    /// Removes the attributes that hold a node's regions, and reads them.
    fn take_regions(&self, node: &mut proto::Node, captured: &[String]) -> Result<Vec<Graph>> {
        let mut regions = Vec::new();
        for attr_name in REGIONS {
            for attr in node.attribute.extract_if(.., |attr| attr.name() == attr_name) {
                let read = || read_graph(attr.g.unwrap_or_default(), captured, self.side_file, self.budget);
                regions.push(self.budget.read(read)?);
            }
        }
        Ok(regions)
    }
}

/// A node that has no name goes by its first output's, or else by its op.
fn node_name(node: &proto::Node) -> &str {
    let first_output = node.output.first().map_or("", String::as_str);
    [node.name(), first_output].into_iter().find(|name| !name.is_empty()).unwrap_or(node.op_type())
}

/// The names that a node's subgraphs use from outside themselves.
fn captures(node: &proto::Node) -> Vec<&str> {
    let mut captured = Vec::new();
    for graph in node.attribute.iter().filter_map(|attr| attr.g.as_ref()) {
        let mut seen: HashSet<&str> = graph.node.iter().flat_map(|node| &node.output).map(String::as_str).collect();
        seen.extend(graph.input.iter().map(proto::ValueInfo::name));
        seen.extend(graph.initializer.iter().map(proto::Tensor::name));
        seen.extend(graph.sparse_initializer.iter().map(sparse_name));
        seen.extend(&captured);
        let used = graph.node.iter().flat_map(|node| node.input.iter().map(String::as_str).chain(captures(node)));
        captured.extend(used.chain(graph.output.iter().map(proto::ValueInfo::name)).filter(|name| seen.insert(name)));
    }
    captured
}

/// The result of a `Constant` node, whose attribute may be a tensor, a number, a string or a list of those.
fn constant_of(value: &Attr) -> Option<Constant> {
    let (items, shape) = match value {
        Attr::Tensor(constant) => return Some(constant.clone()),
        Attr::List(items) => (items.as_slice(), vec![items.len()]),
        scalar => (std::slice::from_ref(scalar), vec![]),
    };
    let tensor = match items.iter().map(Attr::as_int).collect::<Option<Vec<_>>>() {
        Some(ints) => Tensor::new(&shape, ints),
        None if let Some(texts) = items.iter().map(Attr::as_text).collect::<Option<Vec<_>>>() => {
            Tensor::from_strings(&shape, &texts)
        }
        None => Tensor::new(&shape, items.iter().map(Attr::as_float).collect::<Option<_>>()?),
    };
    tensor.ok().map(Constant::from)
}

/// The type of a sequence, a map or an optional value.
fn list_type() -> Stored {
    Stored { dtype: Some(DType::VARIANT), shape: Some(vec![]) }
}

fn read_type(info: &proto::ValueInfo) -> Stored {
    let Some(ty) = &info.r#type else { return Stored::default() };
    if ty.sequence_type.is_some() || ty.map_type.is_some() || ty.optional_type.is_some() {
        return list_type();
    }
    let Some(tensor) = &ty.tensor_type else { return Stored::default() };
    let size = |dim: &proto::Dimension| match (dim.dim_value, dim.dim_param()) {
        (Some(size), _) => Size::of_number(size),
        (None, name) if name != "None" && name.contains(|c: char| c.is_ascii_alphabetic()) => Size::Named(name.into()),
        _ => Size::Unknown,
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(size).collect());
    let dtype = tensor.elem_type.filter(|&code| code != UNDEFINED_DTYPE).map(|code| dtype_of(code.into()));
    Stored { dtype, shape }
}

/// An attribute of a kind that no rule reads becomes a text that describes it.
fn read_attr(attr: proto::Attribute, side_file: SideFile) -> Result<Attr> {
    Ok(match attr.r#type() {
        attr_type::FLOAT => Attr::Float(attr.f()),
        attr_type::INT => Attr::Int(attr.i()),
        attr_type::STRING => Attr::text(attr.s()),
        attr_type::TENSOR => Attr::Tensor(read_tensor(attr.t.unwrap_or_default(), side_file)?),
        attr_type::GRAPH => Attr::Text(format!("a graph of {} nodes", attr.g.map_or(0, |graph| graph.node.len()))),
        attr_type::FLOATS => attr.floats.into(),
        attr_type::INTS => attr.ints.into(),
        attr_type::STRINGS => Attr::List(attr.strings.iter().map(|bytes| Attr::text(bytes)).collect()),
        attr_type::SPARSE_TENSOR => Attr::Tensor(read_sparse(attr.sparse_tensor.unwrap_or_default(), side_file)?),
        other => Attr::Text(format!("an attribute of type {other}")),
    })
}
