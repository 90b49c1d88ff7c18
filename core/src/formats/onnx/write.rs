//! Writes an ONNX file. The graph is encoded without its weights, which are then appended as further fields of it.

use std::collections::HashMap;

use prost::Message;

use super::{CAPTURES, REGIONS, code_of, proto};
use crate::Result;
use crate::draft::{Draft, SMALL};
use crate::formats::field_head;
use crate::ir::{Constant, Dim, State, Symbol};
use crate::raise::Raised;
use crate::source::{Attr, Node, Port, ValueId};

const GRAPH_FIELD: u32 = 7;
const INITIALIZER_FIELD: u32 = 5;
const RAW_DATA_FIELD: u32 = 9;
/// Runtimes map external data into memory where it starts on a page.
const PAGE: u64 = 4096;

/// `labels` gives the names of the inputs' free dimensions. The initial values of `states` become unused weights.
/// If a `data_file` is named, the large weights go there, and its draft comes second.
pub fn write(
    raised: &Raised,
    opset: i64,
    labels: &HashMap<Symbol, String>,
    metadata: &[(String, String)],
    states: &[State],
    data_file: Option<&str>,
) -> Result<Vec<Draft>> {
    let graph = &raised.graph;
    let names = graph.values.iter().map(|value| value.name.clone()).collect();
    let mut skeleton = Scope { raised, names, labels }.graph("main", &graph.inputs)?;
    let (mut weights, mut data) = (Vec::new(), None::<Draft>);
    let used = graph.values.iter().filter_map(|value| Some((value.name.clone(), value.constant.clone()?)));
    for (name, constant) in
        used.chain(states.iter().map(|state| (format!("{}_initial", state.name), state.initial.clone())))
    {
        if let Some(file) = data_file.filter(|_| constant.byte_count() >= SMALL) {
            let (head, length) = (tensor_head(&name, &constant), constant.byte_count());
            let offset = data.get_or_insert_default().push_aligned(constant, PAGE);
            let entries =
                [("location", file.to_string()), ("offset", offset.to_string()), ("length", length.to_string())];
            let external_data =
                entries.map(|(key, value)| proto::Entry { key: Some(key.into()), value: Some(value) }).into();
            skeleton.initializer.push(proto::Tensor { external_data, data_location: Some(1), ..head });
            continue;
        }
        let head =
            [tensor_head(&name, &constant).encode_to_vec(), field_head(RAW_DATA_FIELD, constant.byte_count())].concat();
        weights.push((
            [field_head(INITIALIZER_FIELD, head.len() as u64 + constant.byte_count()), head].concat(),
            constant,
        ));
    }
    let ir_version = [(26, 13), (24, 12), (23, 11), (21, 10), (19, 9), (15, 8)]
        .into_iter()
        .find(|&(first, _)| opset >= first)
        .map_or(7, |(_, version)| version);
    let header = proto::Model {
        ir_version: Some(ir_version),
        producer_name: Some("tensorlathe".into()),
        producer_version: Some(env!("CARGO_PKG_VERSION").into()),
        ..Default::default()
    };
    let footer = proto::Model {
        opset_import: vec![proto::Opset { domain: Some(String::new()), version: Some(opset) }],
        metadata_props: metadata
            .iter()
            .map(|(key, value)| proto::Entry { key: Some(key.clone()), value: Some(value.clone()) })
            .collect(),
        ..Default::default()
    };
    let skeleton = skeleton.encode_to_vec();
    let length = weights
        .iter()
        .fold(skeleton.len() as u64, |sum, (head, constant)| sum + head.len() as u64 + constant.byte_count());
    let mut draft = Draft::default();
    draft.push([header.encode_to_vec(), field_head(GRAPH_FIELD, length), skeleton].concat(), None);
    weights.into_iter().for_each(|(head, constant)| draft.push(head, Some(constant)));
    draft.push(footer.encode_to_vec(), None);
    Ok([draft].into_iter().chain(data).collect())
}

fn tensor_head(name: &str, constant: &Constant) -> proto::Tensor {
    let dims = constant.shape().iter().map(|&size| size as i64).collect();
    proto::Tensor { name: Some(name.into()), data_type: Some(code_of(constant.dtype())), dims, ..Default::default() }
}

/// The main graph or a subgraph, with the name in the file of each of its values.
struct Scope<'a> {
    raised: &'a Raised,
    names: Vec<String>,
    labels: &'a HashMap<Symbol, String>,
}

impl Scope<'_> {
    /// The graph without its weights.
    fn graph(&self, name: &str, inputs: &[Port]) -> Result<proto::Graph> {
        let ports = |ports: &[Port]| ports.iter().map(|port| self.value_info(port)).collect();
        let node = self.raised.graph.nodes.iter().map(|node| self.node(node)).collect::<Result<_>>()?;
        Ok(proto::Graph {
            name: Some(name.into()),
            node,
            input: ports(inputs),
            output: ports(&self.raised.graph.outputs),
            ..Default::default()
        })
    }

    fn value_info(&self, port: &Port) -> proto::ValueInfo {
        let dimension = |dim: &Dim| {
            let named = dim.substitute(&|symbol| Some(Symbol::input(self.labels.get(symbol)?).into()));
            let label = named.symbol().and_then(|symbol| self.labels.get(symbol)).cloned();
            let expression =
                (named.known().is_none() && named.symbols().iter().all(Symbol::is_input)).then(|| named.to_string());
            proto::Dimension { dim_value: dim.known(), dim_param: label.or(expression) }
        };
        let ty = &self.raised.types[port.value.0];
        let shape = Some(proto::Shape { dim: ty.dims.iter().map(dimension).collect() });
        let tensor_type = Some(proto::TensorType { elem_type: Some(code_of(ty.dtype)), shape });
        proto::ValueInfo {
            name: Some(self.names[port.value.0].clone()),
            r#type: Some(proto::Type { tensor_type, ..Default::default() }),
        }
    }

    fn node(&self, node: &Node) -> Result<proto::Node> {
        let name = |value: ValueId| self.names[value.0].clone();
        let mut input: Vec<String> = node.inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect();
        let captured = input.split_off(input.len() - node.attr(CAPTURES).and_then(Attr::as_int).unwrap_or(0) as usize);
        let output: Vec<String> = node.outputs.iter().copied().map(name).collect();
        let attr = |(name, attr): &(String, Attr)| match attr {
            Attr::Int(index) if REGIONS.contains(&name.as_str()) => {
                let g = Some(self.subgraph(
                    &self.raised.regions[*index as usize],
                    &format!("{}/{name}", output[0]),
                    &captured,
                )?);
                Ok(proto::Attribute { name: Some(name.clone()), r#type: Some(5), g, ..Default::default() })
            }
            _ => Ok(write_attr(name, attr)),
        };
        let attribute = node.attrs.iter().filter(|(name, _)| name != CAPTURES).map(attr).collect::<Result<_>>()?;
        Ok(proto::Node {
            name: Some(output[0].clone()),
            op_type: Some(node.op.clone()),
            input,
            output,
            attribute,
            ..Default::default()
        })
    }

    /// A subgraph's names must differ from all around it. Its last inputs are values from outside, used by name.
    fn subgraph(&self, raised: &Raised, prefix: &str, captured: &[String]) -> Result<proto::Graph> {
        let mut names: Vec<String> =
            raised.graph.values.iter().map(|value| format!("{prefix}/{}", value.name)).collect();
        let (own, outer) = raised.graph.inputs.split_at(raised.graph.inputs.len() - captured.len());
        outer.iter().zip(captured).for_each(|(port, name)| names[port.value.0] = name.clone());
        let scope = Scope { raised, names, labels: self.labels };
        let mut graph = scope.graph(prefix, own)?;
        for (name, constant) in scope
            .names
            .iter()
            .zip(&raised.graph.values)
            .filter_map(|(name, value)| Some((name, value.constant.as_ref()?)))
        {
            graph.initializer.push(proto::Tensor {
                raw_data: Some(constant.tensor()?.shared_bytes()),
                ..tensor_head(name, constant)
            });
        }
        Ok(graph)
    }
}

fn write_attr(name: &str, attr: &Attr) -> proto::Attribute {
    let typed = |code| proto::Attribute { name: Some(name.into()), r#type: Some(code), ..Default::default() };
    match attr {
        Attr::Float(x) => proto::Attribute { f: Some(*x), ..typed(1) },
        Attr::Int(_) | Attr::Bool(_) => proto::Attribute { i: attr.as_int(), ..typed(2) },
        Attr::List(items) => proto::Attribute { ints: items.iter().filter_map(Attr::as_int).collect(), ..typed(7) },
        text => proto::Attribute { s: Some(text.to_string().into()), ..typed(3) },
    }
}
