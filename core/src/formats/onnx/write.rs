//! Writes an ONNX file. The graph is encoded without its weights, which are then appended as further fields of it.

use std::collections::HashMap;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{code_of, proto};
use crate::files::Draft;
use crate::ir::{Dim, Symbol};
use crate::raise::Raised;
use crate::source::{Attr, Node, Port};

const GRAPH_FIELD: u32 = 7;
const INITIALIZER_FIELD: u32 = 5;
const RAW_DATA_FIELD: u32 = 9;

/// `labels` gives the names of the inputs' free dimensions.
pub fn write(raised: &Raised, opset: i64, labels: &HashMap<Symbol, String>, metadata: &[(String, String)]) -> Draft {
    let graph = &raised.graph;
    let ports = |ports: &[Port]| ports.iter().map(|port| value_info(raised, port, labels)).collect();
    let skeleton = proto::Graph {
        name: Some("main".into()),
        node: graph.nodes.iter().map(|node| write_node(raised, node)).collect(),
        input: ports(&graph.inputs),
        output: ports(&graph.outputs),
        ..Default::default()
    };
    let mut weights = Vec::new();
    for (name, constant) in graph.values.iter().filter_map(|value| Some((&value.name, value.constant.clone()?))) {
        let dims = constant.shape().iter().map(|&size| size as i64).collect();
        let tensor = proto::Tensor {
            name: Some(name.clone()),
            data_type: Some(code_of(constant.dtype())),
            dims,
            ..Default::default()
        };
        let head = [tensor.encode_to_vec(), field_head(RAW_DATA_FIELD, constant.byte_count())].concat();
        weights.push((
            [field_head(INITIALIZER_FIELD, head.len() as u64 + constant.byte_count()), head].concat(),
            constant,
        ));
    }
    let ir_version = [(23, 11), (21, 10), (19, 9), (15, 8)]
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
    draft
}

fn field_head(field: u32, length: u64) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(length, &mut head);
    head
}

fn value_info(raised: &Raised, port: &Port, labels: &HashMap<Symbol, String>) -> proto::ValueInfo {
    let dimension = |dim: &Dim| {
        let named = dim.substitute(&|symbol| Some(Symbol::input(labels.get(symbol)?).into()));
        let label = named.symbol().and_then(|symbol| labels.get(symbol)).cloned();
        let expression =
            (named.known().is_none() && named.symbols().iter().all(Symbol::is_input)).then(|| named.to_string());
        proto::Dimension { dim_value: dim.known(), dim_param: label.or(expression) }
    };
    let ty = &raised.types[port.value.0];
    let shape = Some(proto::Shape { dim: ty.dims.iter().map(dimension).collect() });
    let tensor_type = Some(proto::TensorType { elem_type: Some(code_of(ty.dtype)), shape });
    proto::ValueInfo { name: Some(port.name.clone()), r#type: Some(proto::Type { tensor_type }) }
}

fn write_node(raised: &Raised, node: &Node) -> proto::Node {
    let name = |value| raised.graph[value].name.clone();
    proto::Node {
        name: Some(node.name.clone()),
        op_type: Some(node.op.clone()),
        input: node.inputs.iter().map(|input| input.map(name).unwrap_or_default()).collect(),
        output: node.outputs.iter().copied().map(name).collect(),
        attribute: node.attrs.iter().map(|(name, attr)| write_attr(name, attr)).collect(),
        domain: None,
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
