//! Writes a frozen graph. The nodes are encoded without the weights, which are then appended as further nodes.

use std::collections::{BTreeMap, HashSet};

use prost::Message;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::protobuf::field_head;
use tensorlathe_format::raise::{Raised, without_count};
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{Constant, Result, Type};
use tensorlathe_tensorflow_ops::attrs::code_of;
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;

/// A version of the format from TensorFlow 2.4, which has all the ops that are written.
const PRODUCER: i32 = 561;

/// The attributes that follow from types: by the position of an operand, or with `>` from the first result.
/// `T` is the first operand's unless an op is listed.
const TYPE_ATTRS: &[(&str, &str)] = &[
    ("LogicalNot LogicalAnd LogicalOr Any All NonMaxSuppressionV3 If While FFT RFFT", ""),
    ("Range", "Tidx0"),
    ("Cast", "SrcT0 DstT>"),
    ("SelectV2 Conv2DBackpropInput", "T1"),
    ("StridedSlice", "T0 Index1"),
    ("GatherV2", "Tparams0 Tindices1 Taxis2"),
    ("GatherNd", "Tparams0 Tindices1"),
    ("TensorScatterUpdate TensorScatterAdd TensorScatterMax TensorScatterMin UnsortedSegmentProd", "T0 Tindices1"),
    ("ArgMax ArgMin", "T0 output_type>"),
    ("RandomUniform RandomStandardNormal", "T0 dtype>"),
];

/// The names of ops' outputs, by which functions refer to them. Other ops have one list, called `output`.
const OUTPUT_NAMES: &[(&str, &[&str])] = &[
    (
        "Abs Neg Sign LogicalNot Sqrt Rsqrt Exp Log Log1p Sin Cos Atan Tanh Sigmoid Erf Floor Ceil Round Cast Transpose",
        &["y"],
    ),
    (
        "AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Pow Maximum Minimum LogicalAnd LogicalOr Equal Less LessEqual",
        &["z"],
    ),
    ("BitwiseAnd BitwiseOr BitwiseXor", &["z"]),
    ("Relu Relu6 LeakyRelu Elu", &["activations"]),
    ("ResizeBilinear ResizeNearestNeighbor", &["resized_images"]),
    ("Softmax", &["softmax"]),
    ("LogSoftmax", &["logsoftmax"]),
    ("MatMul", &["product"]),
    ("Cumsum Complex", &["out"]),
    ("Where", &["index"]),
    ("TopKV2", &["values", "indices"]),
    ("Unique", &["y", "idx"]),
    ("NonMaxSuppressionV3", &["selected_indices"]),
];

fn lookup<T: Copy>(table: &[(&str, T)], op: &str) -> Option<T> {
    table.iter().find(|(ops, _)| ops.split(' ').any(|own| own == op)).map(|(_, found)| *found)
}

/// The nearest that a node's name can come to `name`.
pub fn node_name(name: &str) -> String {
    let clean = |c: char| if c.is_ascii_alphanumeric() || "_./-".contains(c) { c } else { '_' };
    let name: String = name.trim_end_matches(":0").chars().map(clean).collect();
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) { name } else { format!("n{name}") }
}

pub fn write(raised: &Raised) -> Result<Draft> {
    let graph = &raised.graph;
    let mut scope =
        Scope::new(raised, "main", graph.inputs.iter().chain(&graph.outputs).map(|port| port.name.clone()).collect());
    let mut nodes = Vec::new();
    for port in &graph.inputs {
        let ty = &raised.types[port.value.0];
        let attrs = [("dtype", Value::Type(code_of(ty.dtype))), ("shape", Value::Shape(shape(ty)))];
        nodes.push(node(&port.name, "Placeholder", vec![], attrs));
        scope.references[port.value.0] = port.name.clone();
    }
    let weights = scope.constants(false);
    let mut functions = Vec::new();
    nodes.extend(scope.nodes(false, &mut functions)?);
    nodes.extend(graph.outputs.iter().map(|port| scope.identity(&port.name, port.value)));

    let mut draft = Draft::default();
    draft.push(proto::Graph { node: nodes, ..Default::default() }.encode_to_vec(), None);
    for (name, constant) in weights {
        // From the inside out: a tensor's content, an attribute's tensor, a map entry's value, a node's attribute.
        let wrap = |head: Vec<u8>, (before, field): (Vec<u8>, u32)| {
            [before, field_head(field, head.len() as u64 + constant.byte_count()), head].concat()
        };
        let outer = node(&name, "Const", vec![], [("dtype", Value::Type(code_of(constant.dtype())))]).encode_to_vec();
        let key = [field_head(1, 5), b"value".to_vec()].concat();
        let layers = [(tensor(&constant).encode_to_vec(), 4), (vec![], 8), (key, 2), (outer, 5), (vec![], 1)];
        draft.push(layers.into_iter().fold(vec![], wrap), Some(constant));
    }
    let library = Some(proto::Library { function: functions, gradient: vec![] });
    let versions = Some(proto::Versions { producer: PRODUCER });
    draft.push(proto::Graph { node: vec![], library, versions }.encode_to_vec(), None);
    Ok(draft)
}

pub fn shape(ty: &Type) -> proto::Shape {
    let dim = ty.dims.iter().map(|size| proto::Dimension { size: size.known().unwrap_or(-1) }).collect();
    proto::Shape { dim, unknown_rank: false }
}

fn tensor(constant: &Constant) -> proto::Tensor {
    proto::Tensor { dtype: code_of(constant.dtype()), tensor_shape: Some(shape(&constant.ty())), ..Default::default() }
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

/// The main graph or a function.
struct Scope<'a> {
    raised: &'a Raised,
    name: &'a str,
    taken: HashSet<String>,
    /// How a node's inputs spell each value.
    references: Vec<String>,
}

impl<'a> Scope<'a> {
    fn new(raised: &'a Raised, name: &'a str, taken: HashSet<String>) -> Self {
        Self { raised, name, taken, references: vec![String::new(); raised.types.len()] }
    }

    fn fresh(&mut self, value: ValueId) -> String {
        let stem = node_name(&self.raised.graph[value].name);
        let mut name = stem.clone();
        let mut count = 1;
        while !self.taken.insert(name.clone()) {
            count += 1;
            name = format!("{}__{count}", without_count(&stem));
        }
        name
    }

    fn identity(&self, name: &str, value: ValueId) -> proto::Node {
        let attrs = [("T", Value::Type(code_of(self.raised.types[value.0].dtype)))];
        node(name, "Identity", vec![self.references[value.0].clone()], attrs)
    }

    fn constants(&mut self, in_function: bool) -> Vec<(String, Constant)> {
        let values = self.raised.graph.values.iter().enumerate();
        let named = |(at, constant)| {
            let name = self.fresh(ValueId(at));
            self.references[at] = if in_function { format!("{name}:output:0") } else { name.clone() };
            (name, constant)
        };
        values.filter_map(|(at, value)| Some((at, value.constant.clone()?))).map(named).collect()
    }

    fn nodes(&mut self, in_function: bool, functions: &mut Vec<proto::Function>) -> Result<Vec<proto::Node>> {
        let mut nodes = Vec::new();
        for own in &self.raised.graph.nodes {
            let name = self.fresh(own.outputs[0]);
            let names = lookup(OUTPUT_NAMES, &own.op);
            for (at, output) in own.outputs.iter().enumerate() {
                self.references[output.0] = match names {
                    _ if !in_function => format!("{name}:{at}"),
                    Some(names) => format!("{name}:{}:0", names[at]),
                    None => format!("{name}:output:{at}"),
                };
            }
            let input = own.inputs.iter().flatten().map(|value| self.references[value.0].clone()).collect();
            nodes.push(node(&name, &own.op, input, self.attrs(own, functions)?));
        }
        Ok(nodes)
    }

    fn attrs(&self, node: &'a Node, functions: &mut Vec<proto::Function>) -> Result<Vec<(&'a str, Value)>> {
        let types = &self.raised.types;
        let operands: Vec<i32> = node.inputs.iter().flatten().map(|value| code_of(types[value.0].dtype)).collect();
        let results: Vec<i32> = node.outputs.iter().map(|value| code_of(types[value.0].dtype)).collect();
        let typed = |spec: &'static str| {
            let (name, place) = spec.split_at(spec.len() - 1);
            (name, Value::Type(place.parse().map_or(results[0], |at: usize| operands[at])))
        };
        let mut attrs: Vec<_> = lookup(TYPE_ATTRS, &node.op).unwrap_or("T0").split_whitespace().map(typed).collect();
        let list = |codes: &[i32]| Value::List(proto::AttrList { r#type: codes.to_vec(), ..Default::default() });
        match node.op.as_str() {
            "ConcatV2" => attrs.push(("N", Value::I(operands.len() as i64 - 1))),
            "While" => {
                // Without these, TensorFlow takes the shapes to stay as they start.
                let shape = node.outputs.iter().map(|value| shape(&types[value.0])).collect();
                attrs.extend([
                    ("T", list(&operands)),
                    ("output_shapes", Value::List(proto::AttrList { shape, ..Default::default() })),
                ]);
            }
            "If" => attrs.extend([
                ("Tcond", Value::Type(operands[0])),
                ("Tin", list(&operands[1..])),
                ("Tout", list(&results)),
            ]),
            _ => {}
        }
        for (name, attr) in &node.attrs {
            let value = match attr {
                Attr::Int(at) if matches!(node.op.as_str(), "If" | "While") => {
                    let name = format!("{}_{at}", self.name);
                    let function = function(&self.raised.regions[*at as usize], &name, functions)?;
                    functions.push(function);
                    Value::Func(proto::FunctionName { name, attr: BTreeMap::new() })
                }
                Attr::Int(n) => Value::I(*n),
                Attr::Bool(holds) => Value::B(*holds),
                Attr::Float(x) => Value::F(*x),
                Attr::List(items) => Value::List(proto::AttrList {
                    i: items.iter().filter_map(Attr::as_int).collect(),
                    ..Default::default()
                }),
                text => Value::S(text.to_string().into()),
            };
            attrs.push((name, value));
        }
        Ok(attrs)
    }
}

fn function(raised: &Raised, name: &str, functions: &mut Vec<proto::Function>) -> Result<proto::Function> {
    let graph = &raised.graph;
    let args = |stem: &str, ports: &[tensorlathe_format::source::Port]| -> Vec<proto::Arg> {
        let arg = |(at, value): (usize, ValueId)| proto::Arg {
            name: format!("{stem}{at}"),
            r#type: code_of(raised.types[value.0].dtype),
            ..Default::default()
        };
        ports.iter().map(|port| port.value).enumerate().map(arg).collect()
    };
    let input_arg = args("arg", &graph.inputs);
    let output_arg = args("result", &graph.outputs);
    let mut scope = Scope::new(raised, name, input_arg.iter().chain(&output_arg).map(|arg| arg.name.clone()).collect());
    graph.inputs.iter().zip(&input_arg).for_each(|(port, arg)| scope.references[port.value.0] = arg.name.clone());
    let mut node_def = Vec::new();
    for (name, constant) in scope.constants(true) {
        let value = proto::Tensor { tensor_content: constant.tensor()?.shared_bytes(), ..tensor(&constant) };
        node_def.push(node(
            &name,
            "Const",
            vec![],
            [("dtype", Value::Type(value.dtype)), ("value", Value::Tensor(value))],
        ));
    }
    node_def.extend(scope.nodes(true, functions)?);
    let ret = output_arg
        .iter()
        .zip(&graph.outputs)
        .map(|(arg, port)| (arg.name.clone(), scope.references[port.value.0].clone()))
        .collect();
    let signature = Some(proto::Op { name: name.into(), input_arg, output_arg });
    Ok(proto::Function { signature, node_def, ret, control_ret: BTreeMap::new() })
}
