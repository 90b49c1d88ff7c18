//! Finds the huge constants that rule elements out of a softmax or a maximum, and would stretch a range.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Binary, Pooling, Prim, Unary};
use tensorlathe_ir::{Node, ValueId};

use crate::layers::Layers;

/// The least size of such a constant.
pub const MASK: f64 = 1e4;

#[derive(Default)]
pub struct Masks {
    /// The results of the nodes that bring one in.
    pub starts: HashSet<ValueId>,
    /// The values that hold one, and those that say where it goes.
    pub in_float: HashSet<ValueId>,
    /// Values that are padded with one on their way to a maximum. The lowest of their range does as well.
    pub padded: HashSet<ValueId>,
}

impl Masks {
    pub fn of(layers: &Layers) -> Self {
        let graph = layers.graph;
        let mut masks = Self::default();
        let mut chosen_from = HashSet::<ValueId>::new();
        let nodes = || layers.nodes.iter().copied().filter(|node| !node.results.is_empty());
        for node in nodes().rev() {
            let chooses = matches!(node.op, Prim::Softmax(_) | Prim::Unary(Unary::Exp)) || is_maximum(node);
            if chooses || (carries(layers, node) && chosen_from.contains(&node.results[0])) {
                chosen_from.extend(&node.operands);
            }
        }
        let is_huge = |&value: &ValueId| {
            let tensor = graph.constant(value).filter(|_| layers.is_float(value)).and_then(|own| own.tensor().ok());
            tensor.is_some_and(|own| own.words::<f32>().iter().any(|x| f64::from(x.abs()) >= MASK))
        };
        let mut switches = vec![];
        for node in nodes().filter(|node| carries(layers, node) && chosen_from.contains(&node.results[0])) {
            let result = node.results[0];
            let starts = node.operands.iter().any(is_huge);
            masks.starts.extend(starts.then_some(result));
            if let Some(padded) = padded_for_maximum(layers, node) {
                masks.padded.extend(padded);
            } else if starts || node.operands.iter().any(|own| masks.in_float.contains(own)) {
                masks.in_float.insert(result);
            }
            // Calibration may never see these switch.
            let mut from = Some(node).filter(|_| starts && node.op == Prim::Binary(Binary::Mul));
            while let Some(&[x]) = from.map(|own| layers.variables(own)).as_deref() {
                from = graph.producer(x).filter(|own| carries(layers, own));
                switches.extend(from.map(|_| x));
            }
        }
        masks.in_float.extend(switches);
        masks
    }
}

fn is_maximum(node: &Node) -> bool {
    match &node.op {
        Prim::Pool(op) => op.kind == Pooling::Max,
        Prim::Reduce(op) => op.kind == tensorlathe_ir::prim::Reduction::Max,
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
    layers.graph.splat(*pad.operands.get(1)?).filter(|&fill| fill <= -MASK && matches!(pad.op, Prim::Pad(_)))?;
    let mut found = HashSet::from([pad.results[0]]);
    let mut pending = vec![(pad.results[0], false)];
    while let Some((value, has_met_one)) = pending.pop() {
        for user in &layers.users[value.index()] {
            // A window may be taken a part at a time, and a part may be all padding.
            if !is_maximum(user) && !layers.moves(user) {
                has_met_one.then_some(())?;
            } else if found.insert(user.results[0]) {
                pending.push((user.results[0], has_met_one || is_maximum(user)));
            }
        }
    }
    Some(found)
}
