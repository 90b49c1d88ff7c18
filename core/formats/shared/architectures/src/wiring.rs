//! Adds named nodes and weights to a network's source graph.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, Graph, Node, Port, Size, Stored, ValueId};
use tensorlathe_ir::{DType, Result};

use crate::parts::in_layer;
use crate::{Network, Norm, Part, Place, Weight};

type Attributes<'a> = &'a [(&'a str, Attr)];

/// A graph that is being built, and the layer that its new nodes belong to.
pub struct Wiring<'a> {
    pub network: &'a Network,
    pub graph: Graph,
    pub layer: Option<usize>,
    /// By name, so that a table which also gives the logits is one value.
    weights: HashMap<&'a str, ValueId>,
}

impl<'a> Wiring<'a> {
    pub fn new(network: &'a Network) -> Self {
        Self { network, graph: Graph::default(), layer: None, weights: HashMap::new() }
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: Vec<Size>) -> ValueId {
        let value = self.graph.add_value(name, Stored { dtype: Some(dtype), shape: Some(shape) });
        self.graph.inputs.push(Port { name: name.into(), value });
        value
    }

    /// Makes a value an output, and gives it that output's name.
    pub fn output(&mut self, name: &str, value: ValueId) {
        self.graph[value].name = name.into();
        self.graph.outputs.push(Port { name: name.into(), value });
    }

    /// Adds a node with one result, which has the node's name.
    pub fn node(&mut self, name: &str, op: &str, inputs: &[ValueId], attrs: Attributes) -> Result<ValueId> {
        let inputs: Vec<Option<ValueId>> = inputs.iter().copied().map(Some).collect();
        let [result] = self.any_node(name, op, &inputs, attrs, [""])?;
        Ok(result)
    }

    /// Adds a node whose inputs may be left out. Its results are named after it, with these endings.
    pub fn any_node<const N: usize>(
        &mut self,
        name: &str,
        op: &str,
        inputs: &[Option<ValueId>],
        attrs: Attributes,
        endings: [&str; N],
    ) -> Result<[ValueId; N]> {
        self.add(in_layer(self.layer, name), op, inputs, attrs, endings)
    }

    fn add<const N: usize>(
        &mut self,
        name: String,
        op: &str,
        inputs: &[Option<ValueId>],
        attrs: Attributes,
        endings: [&str; N],
    ) -> Result<[ValueId; N]> {
        let results = endings.map(|ending| self.graph.add_value(format!("{name}{ending}"), Stored::default()));
        let attrs = attrs.iter().map(|(key, attr)| (key.to_string(), attr.clone())).collect();
        let mut inputs = inputs.to_vec();
        while inputs.pop_if(|last| last.is_none()).is_some() {}
        self.graph.add_node(Node { name, op: op.into(), attrs, inputs, outputs: results.into(), ..Node::default() })?;
        Ok(results)
    }

    fn place(&self, part: Part) -> Place {
        Place { layer: self.layer, part }
    }

    pub fn has(&self, part: Part) -> bool {
        self.network.weights.contains_key(&self.place(part))
    }

    fn constant(&mut self, weight: &'a Weight) -> ValueId {
        if let Some(&value) = self.weights.get(weight.name.as_str()) {
            return value;
        }
        let value = self.graph.add_constant(&weight.name, weight.values.clone());
        let blocks = weight.entry.as_ref().filter(|entry| entry.is_in_blocks());
        self.graph[value].block_type = blocks.map(|entry| (entry.dtype, entry.bytes));
        self.weights.insert(&weight.name, value);
        value
    }

    /// Adds the node of a part, which takes `x` and the part's weights.
    pub fn apply(&mut self, part: Part, x: ValueId) -> Result<ValueId> {
        let network = self.network;
        let place = self.place(part);
        let weight = if part == Part::Output { network.output_weight() } else { network.weights.get(&place) };
        let Some(weight) = weight else { bail!("it has no weight for {}", place.node_name()) };
        let weight = self.constant(weight);
        let bias = network.biases.get(&place).map(|bias| self.constant(bias));

        let mut attrs = vec![];
        if part.is_norm() {
            attrs.push(("epsilon", network.settings.epsilon.into()));
            attrs.extend(network.settings.adds_one_to_scales.then_some(("adds_one", true.into())));
        }
        let op = match network.architecture.norm {
            _ if part.is_table() => "Embedding",
            _ if !part.is_norm() => "Linear",
            Norm::Rms | Norm::RmsAroundOne => "RMSNorm",
            Norm::Layer => "LayerNorm",
        };
        let [result] = self.add(place.node_name(), op, &[Some(x), Some(weight), bias], &attrs, [""])?;
        Ok(result)
    }

    /// Like [`Self::apply`], but gives `x` itself if the network lacks the part.
    pub fn apply_if_there(&mut self, part: Part, x: ValueId) -> Result<ValueId> {
        if self.has(part) { self.apply(part, x) } else { Ok(x) }
    }
}
