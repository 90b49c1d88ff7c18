//! Writes a frozen graph. The nodes are encoded without the weights, which are then appended as further nodes.

use std::collections::{BTreeMap, HashSet};

use prost::Message;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::protobuf::field_head;
use tensorlathe_format::raise::{Raised, without_count};
use tensorlathe_format::source::{Attr, Node, Port, ValueId};
use tensorlathe_ir::{Constant, DType, Result};
use tensorlathe_tensorflow_ops::attrs::code_of;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;

use crate::shape::shape_message;
use crate::write_ops::{TypeOf, output_names, type_attrs};

/// A version of the format from TensorFlow 2.4, which has all the ops that are written.
const PRODUCER: i32 = 561;

// The numbers of the fields that lead from a graph to a weight's bytes.
const GRAPH_NODE: u32 = 1;
const NODE_ATTR: u32 = 5;
const ENTRY_KEY: u32 = 1;
const ENTRY_VALUE: u32 = 2;
const ATTR_TENSOR: u32 = 8;
const TENSOR_CONTENT: u32 = 4;

/// The nearest that a node's name can come to `name`.
pub fn node_name(name: &str) -> String {
    let clean = |letter: char| if letter.is_ascii_alphanumeric() || "_./-".contains(letter) { letter } else { '_' };
    let name: String = name.trim_end_matches(":0").chars().map(clean).collect();
    if name.starts_with(|letter: char| letter.is_ascii_alphanumeric()) { name } else { format!("n{name}") }
}

pub fn write(raised: &Raised) -> Result<Draft> {
    let graph = &raised.graph;
    let port_names = graph.inputs.iter().chain(&graph.outputs).map(|port| port.name.clone()).collect();
    let mut scope = Scope::new(raised, "main", ScopeKind::MainGraph, port_names);
    let mut nodes = Vec::new();
    for port in &graph.inputs {
        let ty = &raised.types[port.value.0];
        let attrs = [("dtype", Value::Type(code_of(ty.dtype))), ("shape", Value::Shape(shape_message(ty)))];
        nodes.push(node(&port.name, "Placeholder", vec![], attrs));
        scope.references[port.value.0] = port.name.clone();
    }
    let weights = scope.name_constants();
    let mut functions = Vec::new();
    nodes.extend(scope.nodes(&mut functions)?);
    nodes.extend(graph.outputs.iter().map(|port| scope.identity(&port.name, port.value)));

    // Protobuf merges messages that follow each other, so the graph can be written in pieces.
    let mut draft = Draft::default();
    draft.push(proto::Graph { node: nodes, ..Default::default() }.encode_to_vec(), None);
    for (name, constant) in weights {
        if constant.dtype() == DType::STRING {
            let node = vec![const_node(&name, &constant)?];
            draft.push(proto::Graph { node, ..Default::default() }.encode_to_vec(), None);
        } else {
            draft.push(weight_head(&name, &constant), Some(constant));
        }
    }
    let library = Some(proto::Library { function: functions, gradient: vec![] });
    let versions = Some(proto::Versions { producer: PRODUCER });
    draft.push(proto::Graph { node: vec![], library, versions }.encode_to_vec(), None);
    Ok(draft)
}

/// A graph of one `Const` node, encoded up to where the weight's bytes start.
fn weight_head(name: &str, constant: &Constant) -> Vec<u8> {
    // Each message ends with a field that holds the next, so each field's length includes the weight.
    let ending_with = |other_fields: Vec<u8>, field: u32, inner_head: Vec<u8>| {
        [other_fields, field_head(field, inner_head.len() as u64 + constant.byte_count()), inner_head].concat()
    };
    let tensor = ending_with(tensor_without_content(constant).encode_to_vec(), TENSOR_CONTENT, vec![]);
    let attr = ending_with(vec![], ATTR_TENSOR, tensor);
    let key = b"value";
    let entry = ending_with([field_head(ENTRY_KEY, key.len() as u64), key.to_vec()].concat(), ENTRY_VALUE, attr);
    let without_value = node(name, "Const", vec![], [("dtype", Value::Type(code_of(constant.dtype())))]);
    let const_node = ending_with(without_value.encode_to_vec(), NODE_ATTR, entry);
    ending_with(vec![], GRAPH_NODE, const_node)
}

/// A `Const` node with its elements in it.
fn const_node(name: &str, constant: &Constant) -> Result<proto::Node> {
    let elements = constant.tensor()?;
    let mut tensor = tensor_without_content(constant);
    match elements.strings() {
        Some(strings) => tensor.string_val = strings.into_iter().map(|string| string.to_vec().into()).collect(),
        None => tensor.tensor_content = elements.shared_bytes(),
    }
    Ok(node(name, "Const", vec![], [("dtype", Value::Type(tensor.dtype)), ("value", Value::Tensor(tensor))]))
}

fn tensor_without_content(constant: &Constant) -> proto::Tensor {
    let tensor_shape = Some(shape_message(&constant.ty()));
    proto::Tensor { dtype: code_of(constant.dtype()), tensor_shape, ..Default::default() }
}

fn node<'a>(
    name: &str,
    op: &str,
    input: Vec<String>,
    attrs: impl IntoIterator<Item = (&'a str, Value)>,
) -> proto::Node {
    let attr =
        attrs.into_iter().map(|(name, value)| (name.to_string(), proto::AttrValue { value: Some(value) })).collect();
    proto::Node { name: name.into(), op: op.into(), input, attr, device: String::new() }
}

/// The main graph refers to an output as `node:0`, and a function as `node:argument:0`.
#[derive(Clone, Copy)]
enum ScopeKind {
    MainGraph,
    Function,
}

/// The main graph or a function, while it is being written.
struct Scope<'a> {
    raised: &'a Raised,
    name: &'a str,
    kind: ScopeKind,
    taken_names: HashSet<String>,
    /// How a node's inputs spell each value.
    references: Vec<String>,
}

impl<'a> Scope<'a> {
    fn new(raised: &'a Raised, name: &'a str, kind: ScopeKind, taken_names: HashSet<String>) -> Self {
        Self { raised, name, kind, taken_names, references: vec![String::new(); raised.types.len()] }
    }

    /// A name for the node that gives `value`, which no other node has.
    fn fresh_name(&mut self, value: ValueId) -> String {
        let stem = node_name(&self.raised.graph[value].name);
        let mut name = stem.clone();
        let mut count = 1;
        while !self.taken_names.insert(name.clone()) {
            count += 1;
            name = format!("{}__{count}", without_count(&stem));
        }
        name
    }

    fn identity(&self, name: &str, value: ValueId) -> proto::Node {
        let attrs = [("T", Value::Type(code_of(self.raised.types[value.0].dtype)))];
        node(name, "Identity", vec![self.references[value.0].clone()], attrs)
    }

    /// Names a node for each constant. The caller writes those nodes.
    fn name_constants(&mut self) -> Vec<(String, Constant)> {
        let mut constants = Vec::new();
        for (index, value) in self.raised.graph.values.iter().enumerate() {
            let Some(constant) = &value.constant else { continue };
            let name = self.fresh_name(ValueId(index));
            self.references[index] = match self.kind {
                ScopeKind::MainGraph => name.clone(),
                ScopeKind::Function => format!("{name}:output:0"),
            };
            constants.push((name, constant.clone()));
        }
        constants
    }

    /// The nodes that compute. The regions of branches and loops are added to `functions`.
    fn nodes(&mut self, functions: &mut Vec<proto::Function>) -> Result<Vec<proto::Node>> {
        let mut nodes = Vec::new();
        for raised_node in &self.raised.graph.nodes {
            let name = self.fresh_name(raised_node.outputs[0]);
            for (index, output) in raised_node.outputs.iter().enumerate() {
                self.references[output.0] = match (self.kind, output_names(&raised_node.op)) {
                    _ if self.raised.types[output.0].dtype == DType::TOKEN => format!("^{name}"),
                    (ScopeKind::MainGraph, _) => format!("{name}:{index}"),
                    (ScopeKind::Function, Some(arguments)) => format!("{name}:{}:0", arguments[index]),
                    (ScopeKind::Function, None) => format!("{name}:output:{index}"),
                };
            }
            let inputs = raised_node.inputs.iter().flatten().map(|value| self.references[value.0].clone()).collect();
            let mut attrs = self.derived_attrs(raised_node);
            for (attr_name, attr) in &raised_node.attrs {
                attrs.push((attr_name, self.attr_value(&raised_node.op, attr, functions)?));
            }
            nodes.push(node(&name, &raised_node.op, inputs, attrs));
        }
        Ok(nodes)
    }

    /// The attributes that follow from the types of a node's operands and results.
    fn derived_attrs(&self, node: &Node) -> Vec<(&'a str, Value)> {
        let types = &self.raised.types;
        let operands: Vec<i32> = node.inputs.iter().flatten().map(|value| code_of(types[value.0].dtype)).collect();
        let results: Vec<i32> = node.outputs.iter().map(|value| code_of(types[value.0].dtype)).collect();
        let mut attrs = Vec::new();
        for &(name, type_of) in type_attrs(&node.op) {
            let code = match type_of {
                TypeOf::Operand(position) => operands[position],
                TypeOf::FirstResult => results[0],
            };
            attrs.push((name, Value::Type(code)));
        }
        let type_list = |codes: &[i32]| Value::List(proto::AttrList { r#type: codes.to_vec(), ..Default::default() });
        match node.op.as_str() {
            // The last operand is the axis.
            "ConcatV2" => attrs.push(("N", Value::I(operands.len() as i64 - 1))),
            "While" => {
                attrs.push(("T", type_list(&operands)));
                // Without these, TensorFlow takes the shapes to stay as they start.
                let shape = node.outputs.iter().map(|value| shape_message(&types[value.0])).collect();
                attrs.push(("output_shapes", Value::List(proto::AttrList { shape, ..Default::default() })));
            }
            "If" => attrs.extend([
                ("Tcond", Value::Type(operands[0])),
                ("Tin", type_list(&operands[1..])),
                ("Tout", type_list(&results)),
            ]),
            _ => {}
        }
        attrs
    }

    /// An attribute of `op`. The integers of a branch or a loop number its regions, which become functions.
    fn attr_value(&self, op: &str, attr: &Attr, functions: &mut Vec<proto::Function>) -> Result<Value> {
        Ok(match attr {
            Attr::Int(region) if matches!(op, "If" | "While") => {
                let name = format!("{}_{region}", self.name);
                let function = function(&self.raised.regions[*region as usize], &name, functions)?;
                functions.push(function);
                Value::Func(proto::FunctionName { name, attr: BTreeMap::new() })
            }
            Attr::Int(integer) => Value::I(*integer),
            Attr::Bool(flag) => Value::B(*flag),
            Attr::DType(dtype) => Value::Type(code_of(*dtype)),
            Attr::Float(float) => Value::F(*float),
            Attr::List(items) => Value::List(proto::AttrList {
                i: items.iter().filter_map(Attr::as_int).collect(),
                ..Default::default()
            }),
            text => Value::S(text.to_string().into()),
        })
    }
}

/// A region as a function. The functions that it needs in turn are added to `functions`.
fn function(raised: &Raised, name: &str, functions: &mut Vec<proto::Function>) -> Result<proto::Function> {
    let graph = &raised.graph;
    let input_arg = numbered_arguments(raised, "arg", &graph.inputs);
    let output_arg = numbered_arguments(raised, "result", &graph.outputs);
    let argument_names = input_arg.iter().chain(&output_arg).map(|arg| arg.name.clone()).collect();
    let mut scope = Scope::new(raised, name, ScopeKind::Function, argument_names);
    for (port, arg) in graph.inputs.iter().zip(&input_arg) {
        scope.references[port.value.0] = arg.name.clone();
    }

    let mut node_def = Vec::new();
    for (name, constant) in scope.name_constants() {
        node_def.push(const_node(&name, &constant)?);
    }
    node_def.extend(scope.nodes(functions)?);

    let mut ret = BTreeMap::new();
    for (port, arg) in graph.outputs.iter().zip(&output_arg) {
        ret.insert(arg.name.clone(), scope.references[port.value.0].clone());
    }
    let signature = Some(proto::Op { name: name.into(), input_arg, output_arg });
    Ok(proto::Function { signature, node_def, ret, control_ret: BTreeMap::new() })
}

fn numbered_arguments(raised: &Raised, stem: &str, ports: &[Port]) -> Vec<proto::Arg> {
    let argument = |(index, port): (usize, &Port)| proto::Arg {
        name: format!("{stem}{index}"),
        r#type: code_of(raised.types[port.value.0].dtype),
        ..Default::default()
    };
    ports.iter().enumerate().map(argument).collect()
}
