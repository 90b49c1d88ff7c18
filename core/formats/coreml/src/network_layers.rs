//! Reads the layers of a neural network into a graph. Layers name their tensors, and a name may be given a new tensor.

use std::collections::{BTreeSet, HashMap};

use tensorlathe_format::source::{Attr, Graph, Node, Port, RegionBudget, Stored, ValueId};
use tensorlathe_ir::{DType, Result, limits};

use crate::network_settings::Settings;
use crate::network_weights;
use crate::network_wire::{Message, Parts, Schema};

// A field of `NeuralNetwork`, and those of `NeuralNetworkLayer`.
const LAYERS: u32 = 1;
const NAME: u32 = 1;
const INPUTS: u32 = 2;
const OUTPUTS: u32 = 3;
const FIRST_KIND: u32 = 100;

/// A graph so far, and the tensor that each name has in it now.
#[derive(Default)]
pub struct Scope {
    pub graph: Graph,
    pub tensors: HashMap<String, ValueId>,
    /// The result of the last layer that has one.
    pub last: Option<ValueId>,
    /// How many tensors each name has had.
    uses: HashMap<String, usize>,
}

impl Scope {
    pub fn get(&self, name: &str) -> Result<ValueId> {
        self.tensors.get(name).copied().ok_or_else(|| invalid!("nothing gives \"{name}\" before it is used"))
    }

    /// Gives a name a new tensor. Only its first is called just that.
    pub fn define(&mut self, name: &str, stored: Stored) -> ValueId {
        let uses = self.uses.entry(name.into()).or_default();
        let unique = if *uses == 0 { name.to_string() } else { format!("{name}.{uses}") };
        *uses += 1;
        let value = self.graph.add_value(unique, stored);
        self.tensors.insert(name.into(), value);
        value
    }
}

/// A layer, with the layers of the networks inside it.
pub struct Layer {
    node: Node,
    inputs: Vec<String>,
    outputs: Vec<String>,
    weights: Vec<(&'static str, Message)>,
    networks: Vec<(&'static str, Vec<Layer>)>,
}

impl Layer {
    /// The layers of a network that lies `depth` branches and loops deep.
    pub fn all_in(network: &Message, schema: &Schema, depth: usize) -> Result<Vec<Self>> {
        let limit = limits::REGION_NESTING;
        ensure_limit!(depth <= limit, "branches and loops nest past the limit of {limit}");
        let layer = |bytes| {
            let message = Message::parse(bytes)?;
            Self::decode(&message, schema, depth).map_err(|error| error.at_node(&message.text(NAME)))
        };
        network.all(LAYERS).map(layer).collect()
    }

    fn decode(message: &Message, schema: &Schema, depth: usize) -> Result<Self> {
        let Some(field) = message.numbers().find(|&field| field >= FIRST_KIND) else { bail!("it is of no kind") };
        let Some(parameters) = message.part(field)? else { bail!("its parameters are damaged") };
        let op = schema.kind(field).map_or_else(|| format!("Layer{field}"), String::from);
        let inputs = message.texts(INPUTS);
        let mut parts = Parts { input_count: inputs.len(), ..Parts::default() };
        let attrs = schema.attributes(&op, &parameters, &mut parts)?;
        let spelling = match op.as_str() {
            "Activation" => attrs.first().map(|(function, _)| function.clone()),
            "Custom" => Some(Settings(&attrs).word("className").to_string()),
            _ => None,
        };
        let mut networks = Vec::new();
        for (name, network) in parts.networks {
            networks.push((name, Self::all_in(&network, schema, depth + 1)?));
        }
        let node = Node { name: message.text(NAME), op, spelling, attrs, ..Node::default() };
        Ok(Self { node, inputs, outputs: message.texts(OUTPUTS), weights: parts.weights, networks })
    }

    /// The layers of one of its networks. There are none if that is left out.
    fn network(&self, name: &str) -> &[Layer] {
        self.networks.iter().find(|(field, _)| *field == name).map_or(&[], |(_, layers)| layers)
    }

    pub fn add_to(&self, scope: &mut Scope, budget: &RegionBudget) -> Result<()> {
        self.add_node(scope, budget).map_err(|error| error.at_node(&self.node.name))
    }

    fn add_node(&self, scope: &mut Scope, budget: &RegionBudget) -> Result<()> {
        let mut node = self.node.clone();
        let mut inputs = self.inputs.iter().map(|name| scope.get(name)).collect::<Result<Vec<_>>>()?;
        for (name, stored) in &self.weights {
            let weights = network_weights::read(&node.op, name, Settings(&node.attrs), stored);
            // A bidirectional layer has each name twice.
            let is_repeat = inputs.iter().any(|&input| scope.graph[input].name == format!("{}.{name}", node.name));
            let full_name = format!("{}.{name}{}", node.name, if is_repeat { ".backward" } else { "" });
            inputs.push(scope.graph.add_constant(full_name, weights.map_err(|error| error.within(name))?));
        }
        let mut outputs = self.outputs.clone();
        if matches!(node.op.as_str(), "Branch" | "Loop") {
            let (taken, given) = self.add_regions(&mut node, scope, budget)?;
            inputs.extend(taken);
            outputs = given;
        }
        node.inputs = inputs.into_iter().map(Some).collect();
        node.outputs =
            outputs.iter().map(|name| scope.define(name, Stored { dtype: Some(DType::F32), shape: None })).collect();
        scope.last = node.outputs.first().copied().or(scope.last);
        // Such a layer, or a branch around it, may leave a loop.
        if node.outputs.is_empty() || node.regions.iter().any(|region| !region.effects.is_empty()) {
            scope.graph.effects.push(scope.graph.nodes.len());
        }
        scope.graph.add_node(node)
    }

    /// Makes regions of a branch's or a loop's two networks. Gives the tensors that both take, and the names that
    /// get new ones. A loop takes those first.
    fn add_regions(
        &self,
        node: &mut Node,
        scope: &Scope,
        budget: &RegionBudget,
    ) -> Result<(Vec<ValueId>, Vec<String>)> {
        let is_loop = node.op == "Loop";
        let [first, second] = if is_loop { ["conditionNetwork", "bodyNetwork"] } else { ["ifBranch", "elseBranch"] };
        let networks = [self.network(first), self.network(second)];
        let [first_writes, second_writes] = networks.map(|layers| names_in(layers, |layer| &layer.outputs));
        let exists = |name: &str| scope.tensors.contains_key(name);
        if is_loop
            && first_writes.iter().any(|name| exists(name) && *name != Settings(&node.attrs).word("conditionVar"))
        {
            unsupported!("a condition that changes other tensors is not supported");
        }
        let is_in_both = |name: &str| !is_loop && first_writes.contains(name) && second_writes.contains(name);
        let written = if is_loop { second_writes.clone() } else { &first_writes | &second_writes };
        let given: Vec<&str> = written.into_iter().filter(|name| exists(name) || is_in_both(name)).collect();
        let read: BTreeSet<&str> = networks.iter().flat_map(|layers| names_in(layers, |layer| &layer.inputs)).collect();
        let others = read.into_iter().filter(|name| !given.contains(name));
        let taken: Vec<&str> = given.iter().copied().chain(others).filter(|name| exists(name)).collect();

        let condition = Settings(&self.node.attrs).word("conditionVar");
        let first_results = match (is_loop, condition) {
            (false, _) => given.clone(),
            (true, "") => vec![],
            (true, condition) => vec![condition],
        };
        for (layers, results) in networks.into_iter().zip([&first_results, &given]) {
            node.regions.push(budget.read(|| region(layers, &taken, results, budget))?);
        }
        if is_loop && !self.inputs.is_empty() {
            node.attrs.push(("takesCount".into(), Attr::Bool(true)));
        }
        let taken = taken.into_iter().map(|name| scope.get(name)).collect::<Result<_>>()?;
        Ok((taken, given.into_iter().map(String::from).collect()))
    }
}

/// The names on one `side` of some layers, and of all layers inside those.
fn names_in(layers: &[Layer], side: fn(&Layer) -> &Vec<String>) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for layer in layers {
        names.extend(side(layer).iter().map(String::as_str));
        names.extend(layer.networks.iter().flat_map(|(_, inner)| names_in(inner, side)));
    }
    names
}

fn region(layers: &[Layer], inputs: &[&str], outputs: &[&str], budget: &RegionBudget) -> Result<Graph> {
    let mut scope = Scope::default();
    for &name in inputs {
        let value = scope.define(name, Stored::default());
        scope.graph.inputs.push(Port { name: name.into(), value });
    }
    for layer in layers {
        layer.add_to(&mut scope, budget)?;
    }
    for &name in outputs {
        let value = scope.get(name)?;
        scope.graph.outputs.push(Port { name: name.into(), value });
    }
    Ok(scope.graph)
}
