//! Puts tensors in the place of the maps that the ops of `ai.onnx.ml` take and give.

use prost::Message;
use tensorlathe_format::source::{Graph, Port, Size, Stored, ValueId};

use crate::codes::dtype_of;
use crate::proto;

const MAP_TAKERS: [&str; 2] = ["ai.onnx.ml.DictVectorizer", "ai.onnx.ml.CastMap"];

/// Makes two vectors of each input that is a map, and lets each `ZipMap` give a matrix. Gives warnings of the first.
#[inline(never)]
pub fn replace_maps(graph: &mut Graph, listed_inputs: &[proto::ValueInfo]) -> Vec<String> {
    let mut zipped = Vec::new();
    for node in &graph.nodes {
        let hands_on = node.op == "Identity" && node.inputs.iter().flatten().any(|input| zipped.contains(input));
        if node.op == "ai.onnx.ml.ZipMap" || hands_on {
            zipped.extend_from_slice(&node.outputs);
        }
    }
    for value in zipped {
        graph[value].stored = Stored::default();
    }
    listed_inputs.iter().filter_map(|input| split_input(graph, input)).collect()
}

/// An input that any other op takes stays a map, and is refused.
fn split_input(graph: &mut Graph, input: &proto::ValueInfo) -> Option<String> {
    let map = proto::MapType::decode(input.r#type.as_ref()?.map_type.clone()?).ok()?;
    let value_code = map.value_type.as_ref()?.tensor_type.as_ref()?.elem_type();
    let name = input.name();
    let position = graph.inputs.iter().position(|port| port.name == name)?;
    let keys: ValueId = graph.inputs[position].value;
    let mut users = graph.nodes.iter().filter(|node| node.inputs.contains(&Some(keys)));
    if users.any(|node| !MAP_TAKERS.contains(&node.op.as_str())) || graph.outputs.iter().any(|port| port.value == keys)
    {
        return None;
    }
    let vector = |code: i32| Stored {
        dtype: Some(dtype_of(code.into())),
        shape: Some(vec![Size::Named(format!("{name}_entries"))]),
    };
    let [keys_name, values_name] = ["keys", "values"].map(|part| format!("{name}.{part}"));
    let values = graph.add_value(&values_name, vector(value_code));
    graph[keys].name.clone_from(&keys_name);
    graph[keys].stored = vector(map.key_type());
    for node in graph.nodes.iter_mut().filter(|node| node.inputs.contains(&Some(keys))) {
        node.inputs.push(Some(values));
    }
    let warning = format!("the map \"{name}\" is taken as two vectors, \"{keys_name}\" and \"{values_name}\"");
    graph.inputs[position].name = keys_name;
    graph.inputs.insert(position + 1, Port { name: values_name, value: values });
    Some(warning)
}
