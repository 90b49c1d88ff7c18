//! Folds further factors into weights, for a device's profile. There each op costs memory or time, and each rounds its
//! result.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Activation, Binary, Conv, MatMul, Prim};
use tensorlathe_ir::{Graph, Node, Result, ValueId};
use tensorlathe_passes::rewrite;

/// A weight times such a factor neither overflows nor vanishes. They are positive, and so pass through a ReLU.
const ORDINARY_FACTORS: std::ops::Range<f64> = 1e-6..1e6;

/// Folds one number into the layer before it, past an activation and any reshapes and transposes. Attention scales its
/// queries so, and a hard sigmoid its `relu6`.
#[inline(never)]
pub fn with_fewer_ops(graph: &Graph) -> Result<Graph> {
    let use_counts = graph.use_counts();
    rewrite(graph, |r, node, operands| {
        let (Prim::Binary(Binary::Mul), &[left, right]) = (&node.op, operands) else { return Ok(None) };
        let position = usize::from(r.as_constant(left).is_some());
        let [x, factor] = if position == 0 { [left, right] } else { [right, left] };
        match r.splat(factor) {
            Some(factor) if ORDINARY_FACTORS.contains(&factor) && r.dims(x) == graph.ty(node.results[0]).dims => {
                scaled(r, x, factor, sole_producers(graph, &use_counts, node.operands[position]).count())
            }
            _ => Ok(None),
        }
    })
}

/// The nodes that lead to a value by moves, for as long as nothing else reads their results.
fn sole_producers<'a>(graph: &'a Graph, use_counts: &'a [usize], value: ValueId) -> impl Iterator<Item = &'a Node> {
    let sole_producer = move |value: ValueId| graph.producer(value).filter(|_| use_counts[value.index()] == 1);
    let earlier = move |node: &&'a Node| if is_move(&node.op) { sole_producer(node.operands[0]) } else { None };
    std::iter::successors(sole_producer(value), earlier)
}

fn is_move(op: &Prim) -> bool {
    matches!(op, Prim::Reshape(_) | Prim::Transpose(_))
}

/// `x` times `factor`, if a layer with plain weights gives `x` within so many ops.
fn scaled(b: &Builder, x: ValueId, factor: f64, most_ops: usize) -> Result<Option<ValueId>> {
    let Some((mut op, mut operands)) = b.producer(x).filter(|_| most_ops > 0) else { return Ok(None) };
    if is_move(&op) {
        return scaled(b, operands[0], factor, most_ops - 1)?.map(|scaled| b.emit(op, &[scaled])).transpose();
    }
    let (Prim::Conv(Conv { activation, .. }) | Prim::MatMul(MatMul { activation, .. })) = &mut op else {
        return Ok(None);
    };
    if !operands[1..].iter().all(|&parameter| b.as_constant(parameter).is_some_and(|it| !it.is_encoded())) {
        return Ok(None);
    }
    // `relu6(x) / 6` is `min(relu(x / 6), 1)`, and rounding to a range that ends at 1 then does that minimum.
    let limit = (*activation == Activation::Relu6).then_some(6.0 * factor);
    if limit.is_some() {
        *activation = Activation::Relu;
    }
    // The layer keeps its name, by which the user may keep it in float.
    if let Some(origin) = b.origin_of(x) {
        b.set_origin(origin);
    }
    for parameter in &mut operands[1..] {
        *parameter = b.mul(*parameter, factor)?;
    }
    let product = b.emit(op, &operands)?;
    limit.map_or(Ok(product), |limit| b.min(product, limit)).map(Some)
}
