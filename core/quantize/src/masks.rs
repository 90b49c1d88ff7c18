//! Finds the huge constants that rule elements out of a softmax or a maximum, and would stretch a range.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Binary, Pooling, Prim, Reduction, Unary};
use tensorlathe_ir::{Node, ValueId};

use crate::fixed_masks::adds_mask;
use crate::layers::Layers;

/// The least magnitude of a mask's constant.
pub const LEAST_MASK: f64 = 1e4;

#[derive(Default)]
pub struct Masks {
    /// The results of the nodes that bring a mask's constant in.
    pub starts: HashSet<ValueId>,
    /// The values that hold one, and those that say where it goes.
    pub in_float: HashSet<ValueId>,
    /// Values that are padded with one on their way to a maximum. The lowest of their range does as well.
    pub padded: HashSet<ValueId>,
    /// Sums of scores and a fixed mask that stay on integers.
    pub fixed: HashSet<ValueId>,
}

impl Masks {
    pub fn of(layers: &Layers) -> Self {
        let mut masks = Self::default();
        let candidates = reach_a_choice(layers);
        let mut switches = vec![];
        for node in layers.producers().filter(|node| carries(layers, node) && candidates.contains(&node.results[0])) {
            let result = node.results[0];
            let only_meets_softmax = !layers.is_output(result)
                && layers.consumers[result.index()].iter().all(|it| matches!(&it.op, Prim::Softmax(op) if !op.log));
            let has_plain_scores = !masks.in_float.contains(&node.operands[0]);
            if layers.scheme.is_for_microcontroller()
                && only_meets_softmax
                && has_plain_scores
                && adds_mask(layers.graph, node)
            {
                masks.fixed.insert(result);
                continue;
            }
            let starts_mask = node.operands.iter().any(|&operand| is_huge_constant(layers, operand));
            if starts_mask {
                masks.starts.insert(result);
            }
            if let Some(padded) = padded_for_maximum(layers, node) {
                masks.padded.extend(padded);
            } else if starts_mask || node.operands.iter().any(|operand| masks.in_float.contains(operand)) {
                masks.in_float.insert(result);
            }
            if starts_mask && node.op == Prim::Binary(Binary::Mul) {
                switches.extend(switches_of(layers, node));
            }
        }
        masks.in_float.extend(switches);
        masks
    }
}

/// The values that are carried into a softmax, an exponential or a maximum, where a mask would take effect.
fn reach_a_choice(layers: &Layers) -> HashSet<ValueId> {
    let mut values = HashSet::<ValueId>::new();
    for node in layers.producers().rev() {
        let chooses = matches!(node.op, Prim::Softmax(_) | Prim::Unary(Unary::Exp)) || is_maximum(node);
        if chooses || (carries(layers, node) && values.contains(&node.results[0])) {
            values.extend(&node.operands);
        }
    }
    values
}

fn is_huge_constant(layers: &Layers, value: ValueId) -> bool {
    let Some(constant) = layers.graph.constant(value) else { return false };
    let is_huge = |x: &f32| f64::from(x.abs()) >= LEAST_MASK;
    layers.is_float(value) && constant.tensor().is_ok_and(|tensor| tensor.words::<f32>().iter().any(is_huge))
}

/// The values that say where a mask goes, as `1 - keep` does in `(1 - keep) * -1e9`. They stay in float, since
/// calibration may never see them switch.
fn switches_of<'a>(layers: &Layers<'a>, product: &'a Node) -> Vec<ValueId> {
    let mut switches = vec![];
    let mut node = product;
    while let [operand] = layers.variables(node)[..]
        && let Some(producer) = layers.graph.producer(operand)
        && carries(layers, producer)
    {
        switches.push(operand);
        node = producer;
    }
    switches
}

fn is_maximum(node: &Node) -> bool {
    match &node.op {
        Prim::Pool(op) => op.kind == Pooling::Max,
        Prim::Reduce(op) => op.kind == Reduction::Max,
        op => *op == Prim::Binary(Binary::Max),
    }
}

/// Whether a huge operand makes a huge result.
fn carries(layers: &Layers, node: &Node) -> bool {
    use Prim::{Concat, Pad, Select};
    matches!(node.op, Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul) | Select(_) | Pad(_) | Concat(_))
        || (layers.moves(node) && !is_maximum(node))
}

/// The values that a pad's hugely negative constant gets into, if it reaches nothing but maxima.
fn padded_for_maximum(layers: &Layers, pad: &Node) -> Option<HashSet<ValueId>> {
    let fill = layers.graph.splat(*pad.operands.get(1)?)?;
    let pads_with_mask = matches!(pad.op, Prim::Pad(_)) && fill <= -LEAST_MASK;
    if !pads_with_mask {
        return None;
    }
    let mut padded = HashSet::from([pad.results[0]]);
    let mut pending = vec![(pad.results[0], false)];
    while let Some((value, is_past_a_maximum)) = pending.pop() {
        for consumer in &layers.consumers[value.index()] {
            // The search goes on past a maximum: a window may be taken a part at a time, and a part may be all padding.
            if is_maximum(consumer) || layers.moves(consumer) {
                if padded.insert(consumer.results[0]) {
                    pending.push((consumer.results[0], is_past_a_maximum || is_maximum(consumer)));
                }
            } else if !is_past_a_maximum {
                return None;
            }
        }
    }
    Some(padded)
}
