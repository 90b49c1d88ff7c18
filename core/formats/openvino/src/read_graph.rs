//! Reads the layers and the edges of a model or of a body. Parameters and results become its ports, and constants its
//! weights.

use std::collections::{HashMap, HashSet};

use tensorlathe_files::File;
use tensorlathe_format::source::{Attr, Graph, Node, Port, RegionBudget, Stored, Value, ValueId};
use tensorlathe_ir::Result;

use crate::read_port_maps::{Body, port_map};
use crate::read_types::{attributes, element_type, port_type, shape};
use crate::read_weights::Weights;
use crate::settings::OPSET;
use crate::xml::Element;

/// An op of a later set may mean something else.
const LAST_OPSET: i64 = 17;
/// For each kind of body: its element, its port map, and what the attributes made of that map start with.
const BODIES: [[&str; 3]; 3] =
    [["body", "port_map", ""], ["then_body", "then_port_map", "then_"], ["else_body", "else_port_map", "else_"]];

/// The id of a layer, and that of one of its ports.
type Socket = (i64, i64);

pub struct GraphReader<'a> {
    weights: Weights<'a>,
    budget: RegionBudget,
}

/// Gives out names that differ from one another.
#[derive(Default)]
struct Names {
    taken: HashSet<String>,
}

impl Names {
    fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_string();
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        name
    }
}

/// The values of a graph, by the ports that give and take them.
#[derive(Default)]
struct Wiring {
    given: HashMap<Socket, ValueId>,
    taken: HashMap<Socket, ValueId>,
}

impl Wiring {
    fn inputs(&self, layer: &Element) -> Result<Vec<ValueId>> {
        values_at(&self.taken, layer, "input")
    }

    fn outputs(&self, layer: &Element) -> Result<Vec<ValueId>> {
        values_at(&self.given, layer, "output")
    }
}

/// The values at the ports of one `side` of a layer.
fn values_at(values: &HashMap<Socket, ValueId>, layer: &Element, side: &str) -> Result<Vec<ValueId>> {
    let layer_id = layer.number("id")?;
    let value_at = |port: &Element| {
        let port_id = port.number("id")?;
        values.get(&(layer_id, port_id)).copied().ok_or_else(|| invalid!("no edge leads to its {side} port {port_id}"))
    };
    layer.inside(side).iter().map(value_at).collect()
}

impl<'a> GraphReader<'a> {
    pub fn new(weights: &'a dyn Fn() -> Result<File>) -> Self {
        Self { weights: Weights::new(weights), budget: RegionBudget::default() }
    }

    pub fn read(&self, net: &Element) -> Result<Body> {
        ensure!(net.child("layers").is_some(), "its <{}> has no <layers>", net.name);
        let layers = net.inside("layers");
        // A missing file is no one constant's fault.
        if layers.iter().any(|layer| layer.get("type") == Some("Const")) {
            self.weights.file()?;
        }
        let mut body = Body::default();
        let mut wiring = Wiring::default();
        let mut names = Names::default();
        // The inputs come first, so that no other tensor takes their names.
        let (parameters, others): (Vec<_>, Vec<_>) =
            layers.iter().partition(|layer| layer.get("type") == Some("Parameter"));
        for layer in parameters.into_iter().chain(others) {
            self.add_values(layer, &mut body.graph, &mut wiring, &mut names)
                .map_err(|error| error.at_node(name_of(layer)))?;
        }
        for edge in net.inside("edges") {
            let from: Socket = (edge.number("from-layer")?, edge.number("from-port")?);
            let Some(&value) = wiring.given.get(&from) else {
                bail!("an edge starts at port {} of layer {}, which is no output", from.1, from.0)
            };
            let to: Socket = (edge.number("to-layer")?, edge.number("to-port")?);
            ensure!(wiring.taken.insert(to, value).is_none(), "two edges lead to port {} of layer {}", to.1, to.0);
        }
        let mut output_names = Names::default();
        for layer in layers {
            self.add_layer(layer, &mut body, &wiring, &mut output_names)
                .map_err(|error| error.at_node(name_of(layer)))?;
        }
        Ok(body)
    }

    /// Adds a value for each of the layer's output ports.
    fn add_values(&self, layer: &Element, graph: &mut Graph, wiring: &mut Wiring, names: &mut Names) -> Result<()> {
        let data = || layer.child("data").ok_or_else(|| invalid!("it has no <data>"));
        let ports = layer.inside("output");
        for (index, port) in ports.iter().enumerate() {
            let value = match layer.required("type")? {
                "Const" => self.weights.value(data()?)?,
                "Parameter" => parameter(data()?)?,
                _ => Value { stored: port_type(port)?, ..Value::default() },
            };
            let name = match tensor_name(port.get("names"), name_of(layer)) {
                Some(name) => name,
                None if ports.len() > 1 => format!("{}.{index}", name_of(layer)),
                None => name_of(layer).to_string(),
            };
            let socket: Socket = (layer.number("id")?, port.number("id")?);
            let is_new = wiring.given.insert(socket, ValueId(graph.values.len())).is_none();
            ensure!(is_new, "its id {} is also another layer's", socket.0);
            graph.values.push(Value { name: names.unique(&name), ..value });
        }
        Ok(())
    }

    fn add_layer(&self, layer: &Element, body: &mut Body, wiring: &Wiring, output_names: &mut Names) -> Result<()> {
        let graph = &mut body.graph;
        let inputs = wiring.inputs(layer)?;
        let outputs = wiring.outputs(layer)?;
        match (layer.required("type")?, &inputs[..], &outputs[..]) {
            ("Const", [], [_]) => {}
            ("Parameter", [], &[value]) => {
                body.parameters.insert(layer.number("id")?, graph.inputs.len());
                graph.inputs.push(Port { name: graph[value].name.clone(), value });
            }
            ("Result", &[value], _) => {
                body.results.insert(layer.number("id")?, graph.outputs.len());
                let name = tensor_name(layer.get("output_names"), &graph[value].name);
                let name = output_names.unique(name.as_ref().unwrap_or(&graph[value].name));
                graph.outputs.push(Port { name, value });
            }
            (kind @ ("Const" | "Parameter" | "Result"), ..) => bail!("a {kind} must have exactly one port"),
            _ => {
                graph.add_node(Node { inputs: inputs.into_iter().map(Some).collect(), outputs, ..self.node(layer)? })?
            }
        }
        Ok(())
    }

    /// A layer's op, attributes and bodies.
    fn node(&self, layer: &Element) -> Result<Node> {
        let spelling = layer.required("type")?;
        let version = layer.required("version")?;
        let mut node = Node { name: name_of(layer).into(), ..Node::default() };
        node.attrs = layer.child("data").map(attributes).unwrap_or_default();
        match version.strip_prefix("opset").and_then(|number| number.parse().ok()) {
            Some(opset @ 1..=LAST_OPSET) => {
                node.op = op_of(spelling).into();
                node.spelling = (node.op != spelling).then(|| spelling.into());
                node.attrs.push((OPSET.into(), Attr::Int(opset)));
            }
            _ => node.op = format!("{version}.{spelling}"),
        }
        for [element, map, prefix] in BODIES {
            let Some(net) = layer.child(element) else { continue };
            let region = self.budget.read(|| {
                let body = self.read(net)?;
                let attrs = port_map(layer, layer.inside(map), &body)?;
                node.attrs.extend(attrs.into_iter().map(|(name, attr)| (format!("{prefix}{name}"), attr)));
                Ok(body.graph)
            })?;
            node.regions.push(region);
        }
        Ok(node)
    }
}

fn name_of(layer: &Element) -> &str {
    layer.get("name").or(layer.get("id")).unwrap_or_default()
}

/// The op's name in the specification. Files spell three of them otherwise.
fn op_of(spelling: &str) -> &str {
    ["Relu", "PRelu", "Softmax"].into_iter().find(|op| op.eq_ignore_ascii_case(spelling)).unwrap_or(spelling)
}

fn parameter(data: &Element) -> Result<Value> {
    let sizes = data.required("shape")?;
    let stored = Stored { dtype: data.get("element_type").and_then(element_type), shape: shape(sizes)? };
    let has_bounds = stored.shape.is_some() && sizes.contains("..");
    let remarks = if has_bounds { vec![("bounds", sizes.to_string())] } else { vec![] };
    Ok(Value { stored, remarks, ..Value::default() })
}

/// One of a tensor's names, any of which the runtime takes: the `preferred` one, or else the first that is no number.
fn tensor_name(names: Option<&str>, preferred: &str) -> Option<String> {
    // A comma within a name has a backslash before it. XML cannot hold a NUL.
    let names = names?.replace("\\,", "\0");
    let names = names.split(',').filter(|name| !name.is_empty()).map(|name| name.replace('\0', ","));
    names.min_by_key(|name| (name != preferred, name.bytes().all(|byte| byte.is_ascii_digit())))
}
