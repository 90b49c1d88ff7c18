//! Finds a layer whose weights have been scaled or zeroed, where a model is quantized.
//!
//! Rounding moves a quantized model's tensors as much as such a fault does, and a filter may be idle on every input that
//! is tried. So this looks at the weights themselves, and runs nothing.

use std::sync::Arc;

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, Graph};

use super::likeness::{Alteration, Likeness, Scaled};
use super::surroundings::Layers;
use crate::model::Model;
use crate::products::pairings;

/// Two scalings are the same if they are this near, relative to their size.
const SAME_SCALING: f64 = 0.02;
/// Channels have one gain if their gains are this near.
const SAME_GAIN: f64 = 0.1;

/// A difference inside the models, which their outputs need not show.
pub struct Fault {
    /// The node in each model at which they differ.
    pub nodes: [Arc<str>; 2],
    /// A sentence on how they differ.
    pub note: String,
}

/// The layers of two models, held against each other.
pub struct Audit<'a> {
    models: [&'a Model; 2],
    layers: [Layers<'a>; 2],
    /// For each product of each model, its counterpart and how alike they are.
    counterparts: [Vec<Option<(usize, Likeness)>>; 2],
}

impl<'a> Audit<'a> {
    pub fn new(models: [&'a Model; 2]) -> Self {
        let layers = models.map(|model| Layers::new(&model.lowered));
        let mut counterparts = layers.each_ref().map(|layers| vec![None; layers.products.len()]);
        for pairing in pairings([&layers[0].products, &layers[1].products]) {
            let [first, second] = pairing.products;
            let scaled = |side: usize, position: usize| {
                let weights = layers[side].products[position].weights?;
                Some(Scaled { weights, factors: &layers[side].factors[position] })
            };
            let Some((ours, theirs)) = scaled(0, first).zip(scaled(1, second)) else { continue };
            let likeness = ours.likeness(&theirs).unwrap_or(Likeness::Unlike);
            counterparts[0][first] = Some((second, likeness));
            counterparts[1][second] = Some((first, likeness));
        }
        Self { models, layers, counterparts }
    }

    /// The first layer whose weights have been altered, with nothing near it that could make up for that.
    pub fn fault(&self) -> Option<Fault> {
        self.counterparts[0].iter().enumerate().find_map(|(first, &counterpart)| {
            let (second, Likeness::Altered(alteration)) = counterpart? else { return None };
            let products = [first, second];
            if self.may_be_made_up_for(products, &alteration) {
                return None;
            }
            let nodes = [0, 1].map(|side| self.layers[side].products[products[side]].node.origin.clone());
            Some(Fault { note: describe(&alteration, &nodes[1], self.models[1].name()), nodes })
        })
    }

    /// A converter may move a factor from one layer to the next, or fold a multiplication from further away.
    fn may_be_made_up_for(&self, products: [usize; 2], alteration: &Alteration) -> bool {
        let surroundings = [0, 1].map(|side| self.layers[side].surroundings(products[side]));
        let may_cancel = |side: usize, neighbour: usize| match self.counterparts[side][neighbour] {
            Some((_, Likeness::Identical | Likeness::Rounded)) => false,
            Some((_, Likeness::Altered(other))) => alteration.may_cancel(&other),
            Some((_, Likeness::Unlike)) | None => true,
        };
        let has_other_neighbour =
            (0..2).any(|side| surroundings[side].neighbours.iter().any(|&neighbour| may_cancel(side, neighbour)));
        let [ours, theirs] = surroundings.map(|surroundings| surroundings.scalings);
        let is_same = |(left, right): (&f64, &f64)| (left - right).abs() <= SAME_SCALING * left;
        has_other_neighbour || ours.len() != theirs.len() || !ours.iter().zip(&theirs).all(is_same)
    }

    /// Whether one model is a copy of the other with a few edits at most: it has the same ops in the same order, rounds
    /// to the same grids, and has mostly the very same weights. Up to an edit, such models compute the very same.
    pub fn is_of_copies(&self) -> bool {
        let [first, second] = self.models;
        let likenesses = || self.counterparts[0].iter().map(|counterpart| counterpart.map(|(_, likeness)| likeness));
        let identical = likenesses().filter(|&likeness| likeness == Some(Likeness::Identical)).count();
        let ops = |model: &'a Model| model.source.graph.nodes.iter().map(|node| &node.op);
        first.format() == second.format()
            && ops(first).eq(ops(second))
            && 2 * identical >= likenesses().len()
            && likenesses().all(|likeness| likeness != Some(Likeness::Rounded))
            && grids(&first.lowered.graph) == grids(&second.lowered.graph)
    }
}

/// The constant scales and zero points that a graph quantizes with.
fn grids(graph: &Graph) -> Vec<&Constant> {
    let quantizers = graph.nodes().iter().filter(|node| matches!(node.op, Prim::Quantize(_)));
    quantizers.flat_map(|node| &node.operands[1..]).filter_map(|&operand| graph.constant(operand)).collect()
}

fn describe(alteration: &Alteration, node: &str, model: &str) -> String {
    let Alteration { altered_channels, channels, gains: [least, greatest] } = *alteration;
    let gain = (least + greatest) / 2.0;
    if 2 * altered_channels > channels && greatest - least < SAME_GAIN && gain > SAME_GAIN {
        format!("In {model}, the weights of node \"{node}\" are about {gain:.2} times those of the other model.")
    } else {
        format!("The weights of node \"{node}\" differ in {altered_channels} of its {channels} output channels.")
    }
}
