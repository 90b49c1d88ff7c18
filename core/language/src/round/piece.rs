//! One layer of a network as a model, and the pieces of its graph that run by themselves.

use std::collections::BTreeMap;

use tensorlathe_architectures::{Interface, Network, Part, Place, Weight, names};
use tensorlathe_core::{Model, OpenOptions, Result, Runner, Size, Tensor};
use tensorlathe_format::source::Node;

/// A network that has one of another's layers as its only one.
#[derive(Clone)]
pub struct Layer {
    pub network: Network,
}

/// Its graph, for windows of one length.
pub struct LayerGraph {
    model: Model,
    length: usize,
}

/// Computes some values of such a graph from others.
pub struct Piece {
    runner: Runner,
    inputs: Vec<String>,
    /// The network's inputs that it also needs. Of the tokens, only their number matters after the first table.
    fixed_inputs: Vec<(String, Tensor)>,
}

/// The place of a part in a network of one layer.
pub fn place_of(part: Part) -> Place {
    Place { layer: part.is_in_layers().then_some(0), part }
}

impl Layer {
    pub fn of(whole: &Network, layer: usize) -> Self {
        let picked = |weights: &BTreeMap<Place, Weight>| {
            let kept = weights.iter().filter(|(place, _)| place.layer.is_none_or(|other| other == layer));
            kept.map(|(place, weight)| (place_of(place.part), weight.clone())).collect()
        };
        let mut network = Network { weights: picked(&whole.weights), biases: picked(&whole.biases), ..whole.clone() };
        network.settings.layers = 1;
        network.settings.windows = vec![whole.settings.windows[layer]];
        Self { network }
    }

    pub fn weight(&self, part: Part) -> Option<&Weight> {
        self.network.weights.get(&place_of(part))
    }

    pub fn set(&mut self, part: Part, weight: Weight) {
        self.network.weights.insert(place_of(part), weight);
    }

    /// `model` is any of the network's.
    pub fn graph(&self, model: &Model, length: usize) -> Result<LayerGraph> {
        Ok(LayerGraph { model: model.with_source(self.network.source(Interface::WITHOUT_CACHE)?)?, length })
    }
}

impl LayerGraph {
    fn node(&self, name: &str) -> Result<&Node> {
        let node = self.model.source.graph.nodes.iter().find(|node| node.name == name);
        node.ok_or_else(|| invalid!("the network has no node \"{name}\""))
    }

    /// The name of a node's first operand.
    pub fn operand_of(&self, node: &str) -> Result<String> {
        let operand = self.node(node)?.inputs[0].ok_or_else(|| invalid!("\"{node}\" has no operand"))?;
        Ok(self.model.source.graph[operand].name.clone())
    }

    pub fn result_of(&self, node: &str) -> Result<String> {
        Ok(self.model.source.graph[self.node(node)?.outputs[0]].name.clone())
    }

    /// `inputs` are values inside the graph, or the tokens.
    pub fn piece(&self, inputs: &[&str], outputs: &[&str]) -> Result<Piece> {
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|name| name.to_string()));
        let mut options = OpenOptions::default();
        let shape = vec![Size::Fixed(1), Size::Fixed(self.length as u64)];
        options.shapes = self.model.source.graph.inputs.iter().map(|port| (port.name.clone(), shape.clone())).collect();
        options.inputs = owned(inputs);
        options.inputs.retain(|name| name != names::TOKENS);
        options.outputs = owned(outputs);
        let model = self.model.edited(&options)?;
        let mut fixed_inputs = vec![];
        for port in model.inputs().into_iter().filter(|port| !inputs.contains(&port.name.as_str())) {
            let filler = i64::from(port.name == names::MASK);
            fixed_inputs.push((port.name, Tensor::new(&[1, self.length], vec![filler; self.length])?));
        }
        Ok(Piece { runner: model.runner(None), inputs: owned(inputs), fixed_inputs })
    }
}

impl Piece {
    pub fn run<const N: usize>(&mut self, inputs: &[&Tensor]) -> Result<[Tensor; N]> {
        let given = self.inputs.iter().cloned().zip(inputs.iter().copied().cloned());
        let inputs: Vec<(String, Tensor)> = given.chain(self.fixed_inputs.iter().cloned()).collect();
        // A run on the CPU never waits.
        let run = pollster::block_on(self.runner.run(&inputs, &|_| {}))?;
        let outputs: Vec<Tensor> = run.outputs.into_iter().map(|(_, tensor)| tensor).collect();
        outputs.try_into().map_err(|_| invalid!("a piece of the network did not give {N} results"))
    }
}
