//! Reads a pipeline as one graph. Each of its models takes its inputs by name, from the pipeline's and from the outputs
//! of the models before it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_format::source::{Graph, Port, Source, ValueId};
use tensorlathe_ir::{Error, Result, limits};

use crate::ID;
use crate::description::{Interface, remarks};
use crate::network_read::{AS_FEATURE, add_step, narrowing_warning, tensor_type};
use crate::network_wire::Message;
use crate::proto::ModelDescription;

/// The fields of `Model` that hold a classifying pipeline, a regressing one and a plain one.
pub const FIELDS: [u32; 3] = [200, 201, PLAIN];
const PLAIN: u32 = 202;
/// The field of the first two that holds a plain one.
const INNER: u32 = 1;
// The fields of `Pipeline`.
const MODELS: u32 = 1;
const NAMES: u32 = 2;

/// `field` says which kind of pipeline `bytes` are. `read_model` reads a model that is no pipeline.
#[inline(never)]
pub fn read(
    field: u32,
    bytes: &Bytes,
    description: &ModelDescription,
    read_model: &dyn Fn(Bytes) -> Result<Source>,
) -> Result<Source> {
    let mut source = Source::new(ID, Graph::default());
    source.warnings.extend(narrowing_warning(description));
    let mut features = HashMap::new();
    for feature in &description.inputs {
        let value = source.graph.add_value(&feature.name, tensor_type(feature));
        source.graph[value].remarks = remarks(feature);
        source.graph.inputs.push(Port { name: feature.name.clone(), value });
        features.insert(feature.name.clone(), value);
    }
    let mut labels = Vec::new();
    for (name, bytes) in members(field, bytes, 0)? {
        let within_member = |error: Error| error.within(format!("its model \"{name}\""));
        let mut member = read_model(bytes).map_err(within_member)?;
        if let Some(interface) = member.extras::<Interface>().filter(|interface| !interface.labels.is_empty()) {
            labels.clone_from(&interface.labels);
        }
        source.variables.append(&mut member.variables);
        member.warnings.retain(|warning| !source.warnings.contains(warning));
        source.warnings.append(&mut member.warnings);
        append(&mut source.graph, member.graph, &name, &mut features).map_err(within_member)?;
    }
    for feature in &description.outputs {
        match features.get(&feature.name) {
            Some(&value) => source.graph.outputs.push(Port { name: feature.name.clone(), value }),
            // A classifier has left its best label out, and has said so.
            None if !labels.is_empty() && tensor_type(feature).dtype.is_some_and(|dtype| !dtype.is_float()) => {}
            None => bail!("none of its models gives its output \"{}\"", feature.name),
        }
    }
    source.extras = Some(Arc::new(Interface { inputs: description.inputs.clone(), labels }));
    Ok(source)
}

/// The name and the bytes of each model, with those of inner pipelines in their place.
fn members(field: u32, bytes: &Bytes, depth: usize) -> Result<Vec<(String, Bytes)>> {
    ensure_limit!(depth < limits::REGION_NESTING, "pipelines nest past the limit of {}", limits::REGION_NESTING);
    let outer = Message::parse(bytes)?;
    let pipeline = if field == PLAIN { outer } else { Message::parse(&outer.bytes(INNER))? };
    let names = pipeline.texts(NAMES);
    let mut found = Vec::new();
    for (index, bytes) in pipeline.all(MODELS).enumerate() {
        let name = names.get(index).cloned().unwrap_or_else(|| format!("model{index}"));
        let model = Message::parse(bytes)?;
        match model.numbers().find(|field| FIELDS.contains(field)) {
            Some(field) => {
                let inner = members(field, &model.bytes(field), depth + 1)?;
                found.extend(inner.into_iter().map(|(inner_name, bytes)| (format!("{name}/{inner_name}"), bytes)));
            }
            None => found.push((name, bytes.clone())),
        }
    }
    Ok(found)
}

/// Adds a model's graph under the scope `name`. It takes some of the `features`, and adds to them.
fn append(graph: &mut Graph, member: Graph, name: &str, features: &mut HashMap<String, ValueId>) -> Result<()> {
    let first_value = graph.values.len();
    let moved = |value: ValueId| ValueId(first_value + value.0);
    for mut value in member.values {
        value.name = format!("{name}/{}", value.name);
        graph.values.push(value);
    }
    for port in member.inputs {
        let Some(&given) = features.get(&port.name) else { bail!("nothing gives its input \"{}\"", port.name) };
        add_step(graph, AS_FEATURE, &[given], moved(port.value))?;
    }
    let first_node = graph.nodes.len();
    for mut node in member.nodes {
        node.name = format!("{name}/{}", node.name);
        node.inputs = node.inputs.into_iter().map(|input| input.map(moved)).collect();
        node.outputs = node.outputs.into_iter().map(moved).collect();
        node.after = node.after.into_iter().map(|position| first_node + position).collect();
        graph.add_node(node)?;
    }
    graph.effects.extend(member.effects.into_iter().map(|position| first_node + position));
    features.extend(member.outputs.into_iter().map(|port| (port.name, moved(port.value))));
    Ok(())
}
