//! Lists the weights that are rounded when activations are not. One that several nodes use is listed once.

use std::collections::{HashMap, HashSet};

use tensorlathe_builder::transposed;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, Graph, Node, Result, ValueId};

use crate::layers::Layers;
use crate::positions::Positions;
use crate::weights::{Operand, can_shrink, scale_axis};

pub struct Weight {
    /// The name that recipes have for it: its first layer's, with a number if that layer has several weights.
    pub name: String,
    /// A matmul's weights are transposed here, so that each row gives one channel of the result.
    pub floats: Constant,
    /// The axis of the channels.
    pub axis: usize,
    /// Whether a matmul multiplies by its rows.
    pub is_multiplied: bool,
    /// Whether its rows are looked up.
    pub is_table: bool,
    /// The forms in which nodes take it, each with whether that is the transpose of `floats`.
    pub operands: Vec<(Operand, bool)>,
    /// The layers that use it. For a weight in a branch or a loop, that is the branch or the loop.
    pub layers: Vec<String>,
    /// The values outside branches and loops that are multiplied by it.
    pub inputs: Vec<ValueId>,
}

impl Weight {
    /// The length of its rows, if it is a matrix that can be quantized by block.
    pub fn columns(&self) -> Option<usize> {
        let &[_, columns] = self.floats.shape() else { return None };
        ((self.is_multiplied || self.is_table) && !self.floats.is_small()).then_some(columns)
    }
}

/// The weights in running order, but for those that a `kept` layer uses.
pub fn of(layers: &Layers, kept: &HashSet<String>) -> Result<Vec<Weight>> {
    let mut inventory = Inventory { layers, kept, weights: vec![], indices: HashMap::new(), left: HashSet::new() };
    for (node, _) in layers.members() {
        inventory.visit(layers.graph, &layers.positions, node, layers.layer_of(node))?;
    }
    let Inventory { weights, left, .. } = inventory;
    Ok(weights.into_iter().enumerate().filter(|(index, _)| !left.contains(index)).map(|(_, weight)| weight).collect())
}

struct Inventory<'a> {
    layers: &'a Layers<'a>,
    kept: &'a HashSet<String>,
    weights: Vec<Weight>,
    /// Where each is among `weights`, by its floats and its axis.
    indices: HashMap<Operand, usize>,
    /// The indices of those that stay as they are.
    left: HashSet<usize>,
}

impl Inventory<'_> {
    /// Takes in a node of `graph`, which is the main graph or a region of `layer`.
    fn visit(&mut self, graph: &Graph, positions: &Positions, node: &Node, layer: &str) -> Result<()> {
        let scheme = self.layers.scheme;
        for (position, &operand) in node.operands.iter().enumerate() {
            let Some(constant) = graph.constant(operand) else { continue };
            let Some(axis) = scale_axis(&node.op, position, constant, scheme) else { continue };
            let input = std::ptr::eq(graph, self.layers.graph).then_some(node.operands[0]);
            self.add(node, Operand { constant: constant.clone(), axis }, input, layer)?;
        }
        for region in node.op.regions() {
            let Some(positions) = positions.in_region(node, region) else { continue };
            for inner in region.live_nodes().into_iter().filter(|inner| can_shrink(region, positions, inner, scheme)) {
                self.visit(region, positions, inner, layer)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, node: &Node, operand: Operand, input: Option<ValueId>, layer: &str) -> Result<()> {
        let is_multiplied = matches!(node.op, Prim::MatMul(_)) && operand.constant.shape().len() == 2;
        // The transpose of a transpose is the original, so tied weights come out equal.
        let by_rows = if is_multiplied {
            Operand { constant: transposed(&operand.constant, &[1, 0])?, axis: 0 }
        } else {
            operand.clone()
        };
        let index = self.index_of(by_rows, layer);
        if self.kept.contains(layer) || self.kept.contains(&*node.origin) {
            self.left.insert(index);
        }
        let weight = &mut self.weights[index];
        weight.is_multiplied |= is_multiplied;
        weight.is_table |= matches!(node.op, Prim::Gather(_));
        weight.operands.push((operand, is_multiplied));
        weight.inputs.extend(input.filter(|_| is_multiplied));
        if !weight.layers.iter().any(|known| known == layer) {
            weight.layers.push(layer.into());
        }
        Ok(())
    }

    /// Lists a weight, unless it is listed.
    fn index_of(&mut self, by_rows: Operand, layer: &str) -> usize {
        *self.indices.entry(by_rows.clone()).or_insert_with(|| {
            let earlier = self.weights.iter().filter(|weight| weight.layers[0] == layer).count();
            self.weights.push(Weight {
                name: if earlier == 0 { layer.into() } else { format!("{layer}#{earlier}") },
                floats: by_rows.constant,
                axis: by_rows.axis,
                is_multiplied: false,
                is_table: false,
                operands: vec![],
                layers: vec![layer.into()],
                inputs: vec![],
            });
            self.weights.len() - 1
        })
    }
}
