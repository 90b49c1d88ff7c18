//! Masks that are the same in every run, such as a causal one, on integers. Floats are slow on a microcontroller,
//! and leave its NPU.
//!
//! The masked scores get a range that reaches somewhat below the visible ones, and the mask only has to push the others
//! to its end.

use tensorlathe_builder::{Builder, constant_of};
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Constant, DType, Graph, Node, Quantization, Result, Tensor, ValueId};
use tensorlathe_passes::rewrite;

use crate::masks::LEAST_MASK;
use crate::ranges;
use crate::weights::Purpose;

/// How far a hidden score lies below the least visible one. It then weighs 1/22,000 as much.
pub const MARGIN: f32 = 10.0;
/// What [`with_added_masks`] adds to each hidden score.
const HIDDEN: f32 = -1e9;
/// A mask that the model computes from constants is stored, up to this size and from this many ops.
const MOST_ELEMENTS: u64 = 1 << 18;
const MOST_DEPTH: usize = 6;

/// Makes each fixed mask before a softmax a constant that is added.
#[inline(never)]
pub fn with_added_masks(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        if !matches!(&node.op, Prim::Softmax(softmax) if !softmax.log) {
            return Ok(None);
        }
        let masked = operands[0];
        let Some(Masking { scores, is_visible, shape }) = split(r, masked)? else { return Ok(None) };
        // What a softmax makes of a row that is all hidden depends on how the mask was written.
        let row_length = shape.last().copied().unwrap_or(1).max(1);
        if r.ty(scores) != r.ty(masked) || !is_visible.chunks(row_length).all(|row| row.contains(&true)) {
            return Ok(None);
        }
        let terms: Vec<f32> = is_visible.iter().map(|&is_visible| if is_visible { 0.0 } else { HIDDEN }).collect();
        r.set_origin(r.origin_of(masked).unwrap_or_else(|| node.origin.clone()));
        let sum = r.add(scores, r.constant(Tensor::new(&shape, terms)?))?;
        r.set_origin(node.origin.clone());
        r.emit(node.op.clone(), &[sum]).map(Some)
    })
}

/// The scores before a fixed mask, and that mask.
struct Masking {
    scores: ValueId,
    is_visible: Vec<bool>,
    shape: Vec<usize>,
}

fn split(b: &Builder, masked: ValueId) -> Result<Option<Masking>> {
    let hides = |fill: ValueId| b.splat(fill).is_some_and(|fill| fill <= -LEAST_MASK);
    let Some((op, operands)) = b.producer(masked).filter(|_| b.dtype(masked) == DType::F32) else { return Ok(None) };
    // The last is the mask's element where a score is visible.
    let (scores, mask, visible) = match (op, &operands[..]) {
        (Prim::Binary(Binary::Add), &[scores, mask]) => (scores, mask, 0.0),
        (Prim::Select(_), &[mask, scores, fill]) if hides(fill) => (scores, mask, 1.0),
        (Prim::Select(_), &[mask, fill, scores]) if hides(fill) => (scores, mask, 0.0),
        _ => return Ok(None),
    };
    let Some(mask) = evaluated(b, mask, MOST_DEPTH) else { return Ok(None) };
    let elements = mask.tensor()?.to_floats();
    let is_visible: Vec<bool> = elements.iter().map(|&x| x == visible).collect();
    let only_hides = mask.dtype() == DType::Bool || elements.iter().all(|&x| x == visible || x <= -LEAST_MASK);
    Ok((only_hides && is_visible.contains(&false)).then(|| Masking {
        scores,
        is_visible,
        shape: mask.shape().to_vec(),
    }))
}

/// A value that elementwise ops and moves make of constants. They were not folded, since it is larger than those.
fn evaluated(b: &Builder, value: ValueId, depth: usize) -> Option<Constant> {
    b.ty(value).count().filter(|&count| count <= MOST_ELEMENTS)?;
    match b.producer(value)? {
        (Prim::Const(constant), _) => Some(constant),
        (
            op @ (Prim::Unary(_)
            | Prim::Binary(_)
            | Prim::Select(_)
            | Prim::Cast(_)
            | Prim::Reshape(_)
            | Prim::Broadcast(_)),
            operands,
        ) if depth > 0 => {
            constant_of(op, operands.iter().map(|&operand| evaluated(b, operand, depth - 1)).collect::<Option<_>>()?)
                .ok()
        }
        _ => None,
    }
}

/// Whether a node adds a mask as [`with_added_masks`] leaves it.
pub fn adds_mask(graph: &Graph, node: &Node) -> bool {
    let (Prim::Binary(Binary::Add), &[_, mask]) = (&node.op, &node.operands[..]) else { return false };
    let Some(Ok(mask)) = graph.constant(mask).filter(|mask| mask.dtype() == DType::F32).map(Constant::tensor) else {
        return false;
    };
    let row_length = mask.shape().last().copied().unwrap_or(1).max(1);
    let is_fixed_row = |row: &[f32]| row.contains(&0.0) && row.iter().all(|&term| term == 0.0 || term == HIDDEN);
    mask.words::<f32>().contains(&HIDDEN) && mask.words::<f32>().chunks(row_length).all(is_fixed_row)
}

/// The rounded sum of scores and such a mask, given the quantizations of the scores and of the sum.
pub fn masked(
    b: &Builder,
    [scores, mask]: [ValueId; 2],
    of_scores: &Quantization,
    of_sum: &Quantization,
    purpose: Purpose,
) -> Result<ValueId> {
    let (lowest, highest) = of_sum.dtype.range();
    let real = |integer: f64, it: &Quantization| (integer - it.zero_points[0] as f64) * f64::from(it.scales[0]);
    let push = real(lowest, of_sum) - real(highest, of_scores);
    let bounded = b.max(mask, push)?;
    let rounded_mask = b.fake_quantize(bounded, &ranges::quantization([push as f32, 0.0], of_sum.dtype))?;
    let sum = b.fake_quantize(b.add(b.fake_quantize(scores, of_scores)?, rounded_mask)?, of_sum)?;
    match purpose {
        Purpose::File => Ok(sum),
        // Hidden scores would count as errors otherwise. The softmax rounds them to the same end of the range.
        Purpose::Simulation => b.add(sum, b.sub(mask, bounded)?),
    }
}
