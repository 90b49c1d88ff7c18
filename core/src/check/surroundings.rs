//! What lies around a model's products: the ops that scale their results, and the products next to them.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::lower::Lowered;
use tensorlathe_ir::prim::{Activation, Binary, Prim};
use tensorlathe_ir::{Constant, Graph, Node, ValueId};

use crate::products::{Product, products};

/// The search around a product ends after this many tensors.
const MOST_VISITED: usize = 256;

/// One model's products that have weights, outside its branches and loops.
pub struct Layers<'a> {
    graph: &'a Graph,
    pub products: Vec<Product<'a>>,
    /// For each product, what the ops after it multiply each output channel by. A converter may fold those into it.
    pub factors: Vec<Vec<f64>>,
    /// The results of those ops.
    folded: HashSet<ValueId>,
    /// Each product's position, by its result.
    positions: HashMap<ValueId, usize>,
    /// For each value, the nodes that take it.
    consumers: Vec<Vec<&'a Node>>,
}

/// What could make up for a change in the scale of a product's weights.
#[derive(Default)]
pub struct Surroundings {
    /// The products that are reached from it without passing another.
    pub neighbours: Vec<usize>,
    /// The magnitudes of the constants that tensors on the way are multiplied by.
    pub scalings: Vec<f64>,
}

impl<'a> Layers<'a> {
    pub fn new(lowered: &'a Lowered) -> Self {
        let graph = &lowered.graph;
        let mut products = products(lowered);
        products.retain(|product| product.weights.is_some() && std::ptr::eq(product.graph, graph));
        let mut consumers = vec![vec![]; graph.value_count()];
        for node in lowered.needed_primitives() {
            for operand in &node.operands {
                consumers[operand.index()].push(node);
            }
        }
        let results = products.iter().map(|product| product.node.results[0]);
        let positions = results.zip(0..).collect();
        let mut layers = Self { graph, products, factors: vec![], folded: HashSet::new(), positions, consumers };
        layers.factors = (0..layers.products.len()).map(|position| layers.fold(position)).collect();
        layers
    }

    /// Follows a product's result through biases, batch norms, rounding and moves, and gives each channel's factor.
    fn fold(&mut self, position: usize) -> Vec<f64> {
        let Product { node, weights, .. } = self.products[position];
        let mut factors = vec![1.0; weights.map_or(0, |weights| weights.columns)];
        let mut value = node.results[0];
        while !has_activation(&node.op)
            && let [consumer] = self.consumers[value.index()][..]
            && let [result] = consumer.results[..]
        {
            match &consumer.op {
                Prim::Quantize(_) | Prim::Dequantize(_) | Prim::Reshape(_) | Prim::Transpose(_) | Prim::Cast(_) => {}
                Prim::Binary(Binary::Add) if self.constant_operand(consumer).is_some() => {}
                Prim::Binary(Binary::Sub) if self.graph.constant(consumer.operands[1]).is_some() => {}
                _ => {
                    let Some(multipliers) = self.multipliers_by_channel(consumer, factors.len()) else { break };
                    for (factor, multiplier) in factors.iter_mut().zip(multipliers.iter().cycle()) {
                        *factor *= multiplier;
                    }
                    self.folded.insert(result);
                }
            }
            value = result;
        }
        factors
    }

    fn constant_operand(&self, node: &Node) -> Option<&'a Constant> {
        node.operands.iter().find_map(|&operand| self.graph.constant(operand))
    }

    /// The constant that a node multiplies or divides by.
    fn scaling_constant(&self, node: &Node) -> Option<&'a Constant> {
        match node.op {
            Prim::Binary(Binary::Mul) => self.constant_operand(node),
            Prim::Binary(Binary::Div) | Prim::LayerNorm(_) | Prim::RmsNorm(_) => self.graph.constant(node.operands[1]),
            _ => None,
        }
    }

    fn multipliers(&self, node: &Node) -> Option<Vec<f64>> {
        let values = self.scaling_constant(node)?.tensor().ok()?.to_floats();
        Some(if node.op == Prim::Binary(Binary::Div) { values.into_iter().map(f64::recip).collect() } else { values })
    }

    /// What a node multiplies by, if that is one number or one for each channel.
    fn multipliers_by_channel(&self, node: &Node, channels: usize) -> Option<Vec<f64>> {
        let constant = self.scaling_constant(node).filter(|_| matches!(node.op, Prim::Binary(_)))?;
        // Quantized multipliers are rounded too, by more than a channel's weights are allowed.
        let is_quantized = constant.stored_form().is_some_and(|stored| stored.quantization.is_some());
        let is_vector = constant.count() == channels as u64 && constant.shape().contains(&channels);
        if !is_quantized && (is_vector || constant.count() == 1) { self.multipliers(node) } else { None }
    }

    /// Searches outwards from a product, with the flow and against it, as far as the next products.
    pub fn surroundings(&self, position: usize) -> Surroundings {
        let start = self.products[position].node;
        let mut surroundings = Surroundings::default();
        let mut seen_nodes = HashSet::from([std::ptr::from_ref(start)]);
        let mut values: Vec<ValueId> = start.operands.iter().chain(&start.results).copied().collect();
        let mut visited = 0;
        while let Some(&value) = values.get(visited).filter(|_| visited < MOST_VISITED) {
            visited += 1;
            if self.graph.constant(value).is_some() {
                continue;
            }
            for node in self.graph.producer(value).into_iter().chain(self.consumers[value.index()].iter().copied()) {
                let Some(result) = node.results.first().filter(|_| seen_nodes.insert(node)) else { continue };
                if let Some(&neighbour) = self.positions.get(result) {
                    surroundings.neighbours.push(neighbour);
                    continue;
                }
                if !self.folded.contains(result) {
                    surroundings.scalings.extend(self.multipliers(node).map(|values| root_mean_square(&values)));
                }
                let is_varying = |value: &&ValueId| self.graph.constant(**value).is_none();
                values.extend(node.operands.iter().chain(&node.results).filter(is_varying));
            }
        }
        surroundings.scalings.sort_by(f64::total_cmp);
        surroundings
    }
}

fn has_activation(op: &Prim) -> bool {
    match op {
        Prim::Conv(conv) => conv.activation != Activation::None,
        Prim::MatMul(matmul) => matmul.activation != Activation::None,
        _ => false,
    }
}

fn root_mean_square(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len().max(1) as f64).sqrt()
}
