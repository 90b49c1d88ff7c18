//! Recognises scaled dot-product attention: `softmax(cap(queries @ keysᵀ * scale) + mask) @ values`.
//!
//! <https://onnx.ai/onnx/operators/onnx__Attention.html>

use tensorlathe_ir::prim::{Activation, Attention, AttentionOperands, Binary, Float, MatMul, Prim, Select, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use super::shared_heads::without_repeats;
use super::windows::{ConstantMasks, HIDING_SCORE};
use crate::rewriting::{Matcher, Rewriter};

const SWAP_LAST_TWO: [usize; 4] = [0, 1, 3, 2];
/// Exporters may apply a causal mask and one for padding, one after the other.
const MOST_MASKS: usize = 2;

/// `queries @ keysᵀ * scale`, which may be capped.
struct Scores {
    queries: ValueId,
    keys: ValueId,
    scale: f64,
    soft_cap: Option<f64>,
    /// `[batch, heads, queries, keys]`.
    dims: Vec<Dim>,
}

/// One way in which the scores are masked.
#[derive(Clone, Copy)]
struct Masking {
    /// Floats to add, or booleans that are true for the scores that stay.
    mask: ValueId,
    /// What the other scores become, for a mask of booleans.
    fill: f64,
}

/// The attention that ends in this matmul.
pub fn recognize(
    r: &Rewriter,
    op: &MatMul,
    weights: ValueId,
    values: ValueId,
    constant_masks: &ConstantMasks,
) -> Option<Result<ValueId>> {
    if op.activation != Activation::None || r.dtype(values) != DType::F32 || r.rank(values) != 4 {
        return None;
    }
    let (Prim::Softmax(softmax), logits) = r.sole_producer(weights)? else { return None };
    let (scores, maskings) = match_masked_scores(r, logits[0], MOST_MASKS)?;
    let dims = r.dims(weights);
    let mask_broadcasts_scores = dims.iter().zip(&scores.dims).any(|(after, before)| before.is(1) && !after.is(1));
    let heads = &scores.dims[1];
    let key_heads = r.dims(scores.keys).remove(1);
    let heads_fit = r.dims(scores.queries)[1] == *heads
        && r.dims(values)[1] == key_heads
        && (key_heads == *heads || key_heads.is(1));
    if softmax.log || mask_broadcasts_scores || !heads_fit {
        return None;
    }

    // A product broadcasts the batch of either side, and the primitive only that of the keys and the values.
    let mut query_dims = r.dims(scores.queries);
    query_dims[0] = query_dims[0].broadcast(&r.dims(scores.keys)[0])?.broadcast(&r.dims(values)[0])?;
    let queries = r.broadcast_to(scores.queries, query_dims).ok()?;
    let soft_cap = scores.soft_cap.map(|cap| Float(cap as f32));
    let op = Attention { scale: Float(scores.scale as f32), soft_cap, ..Attention::default() };
    let operands = AttentionOperands::new(queries, scores.keys, values);
    let (op, mut operands) = with_maskings(r, op, operands, &maskings, constant_masks)?;
    if let Some(mask) = &mut operands.mask {
        *mask = with_free_axes_spread(r, *mask, &scores.dims).ok()?;
    }
    Some(r.attention(op, without_repeats(r, operands)))
}

/// An `Attention` again, without repeated heads, and with a window for a constant mask.
pub fn tightened(r: &Rewriter, op: &Attention, operands: &[ValueId], masks: &ConstantMasks) -> Result<ValueId> {
    let operands = without_repeats(r, op.operands(operands.iter().copied())?);
    let unmasked = AttentionOperands { mask: None, ..operands };
    let windowed = operands
        .mask
        .filter(|_| !op.has_window() && !op.has_lengths)
        .and_then(|mask| with_maskings(r, op.clone(), unmasked, &[Masking { mask, fill: f64::NEG_INFINITY }], masks));
    let (op, operands) = windowed.unwrap_or((op.clone(), operands));
    r.attention(op, operands)
}

/// Makes a window of one masking that is constant, and the mask of one other.
fn with_maskings(
    r: &Rewriter,
    mut op: Attention,
    mut operands: AttentionOperands<ValueId>,
    maskings: &[Masking],
    constant_masks: &ConstantMasks,
) -> Option<(Attention, AttentionOperands<ValueId>)> {
    let counts = [operands.queries, operands.keys].map(|x| r.dims(x).remove(2));
    for &Masking { mask, fill } in maskings {
        // A finite score hides a key only while no other mask brings the visible ones down to it.
        let window = constant_masks.window_of(r, mask, &counts).filter(|window| {
            let hides_wholly = fill == f64::NEG_INFINITY && window.is_infinite;
            !op.has_window() && (hides_wholly || maskings.len() == 1)
        });
        if let Some(window) = window {
            op.behind = window.behind;
            op.ahead = window.ahead;
            operands.offsets = Some(r.for_all_sequences(window.offset).ok()?);
        } else if operands.mask.is_none() && fill == f64::NEG_INFINITY {
            operands.mask = Some(mask);
        } else {
            return None;
        }
    }
    Some((op, operands))
}

/// Gives a mask the scores' numbers of queries and keys where its are free, since those may turn out to be 1.
fn with_free_axes_spread(r: &Rewriter, mask: ValueId, score_dims: &[Dim]) -> Result<ValueId> {
    let mut dims = r.dims(mask);
    for axis in [2, 3] {
        if !dims[axis].is(1) {
            dims[axis] = score_dims[axis].clone();
        }
    }
    r.broadcast_to(mask, dims)
}

/// The scores, and up to `most` masks that are applied to them.
fn match_masked_scores(r: &Rewriter, logits: ValueId, most: usize) -> Option<(Scores, Vec<Masking>)> {
    if let Some(scores) = match_scores(r, logits) {
        return Some((scores, vec![]));
    }
    let masked = |inner: ValueId, mask: &dyn Fn() -> Option<ValueId>, fill: f64| {
        let (scores, mut maskings) = match_masked_scores(r, inner, most.checked_sub(1)?)?;
        maskings.push(Masking { mask: mask()?, fill });
        Some((scores, maskings))
    };
    if let Some(orders) = r.match_commutative(logits, Binary::Add) {
        return orders.into_iter().find_map(|(inner, mask)| masked(inner, &|| Some(mask), f64::NEG_INFINITY));
    }
    let [condition, if_true, if_false] = r.match_op(logits, Select {}.into())?[..] else { return None };
    let hiding_fill = |value| r.match_scalar(value).filter(|&fill| fill <= HIDING_SCORE);
    match hiding_fill(if_false) {
        Some(fill) => masked(if_true, &|| Some(condition), fill),
        None => masked(if_false, &|| r.unary(Unary::Not, condition).ok(), hiding_fill(if_true)?),
    }
}

fn match_scores(r: &Rewriter, value: ValueId) -> Option<Scores> {
    let (inner, outer_factor) = unscaled(r, value);
    let (product, scale, soft_cap) = match r.match_unary(inner, Unary::Tanh) {
        Some(argument) => {
            let (product, inner_factor) = unscaled(r, argument);
            (product, inner_factor * outer_factor, Some(outer_factor))
        }
        None => (inner, outer_factor, None),
    };
    let (queries, transposed_keys) = r.match_plain_matmul(product)?;
    if r.rank(transposed_keys) != 4 {
        return None;
    }
    let (queries, query_factor) = unscaled(r, queries);
    let (transposed_keys, late_factor) = unscaled(r, transposed_keys);
    let (keys, early_factor) = unscaled(r, untransposed(r, transposed_keys).ok()?);
    let scale = scale * query_factor * late_factor * early_factor;
    (scale as f32).is_normal().then(|| Scores { queries, keys, scale, soft_cap, dims: r.dims(product) })
}

/// What `value` is a multiple of, and the factor, which is positive.
fn unscaled(r: &Rewriter, mut value: ValueId) -> (ValueId, f64) {
    let positive = |operand| r.match_scalar(operand).filter(|&number| number > 0.0 && number.is_finite());
    let one_step = |value| match r.match_commutative(value, Binary::Mul) {
        Some(orders) => orders.into_iter().find_map(|(inner, factor)| Some((inner, positive(factor)?))),
        None => r.match_binary(value, Binary::Div).and_then(|(inner, divisor)| Some((inner, 1.0 / positive(divisor)?))),
    };
    let mut factor = 1.0;
    while let Some((inner, step_factor)) = one_step(value) {
        value = inner;
        factor *= step_factor;
    }
    (value, factor)
}

/// Swaps the last two axes back. PyTorch's exporter merges the batch and the heads while it swaps them.
fn untransposed(r: &Rewriter, transposed: ValueId) -> Result<ValueId> {
    let mut dims = r.dims(transposed);
    dims.swap(2, 3);
    match r.producer(r.before_reshape(transposed)) {
        Some((Prim::Transpose(op), merged)) if op.perm == [0, 2, 1] && r.dims(merged[0])[1..] == dims[2..] => {
            r.reshape(merged[0], dims)
        }
        _ => r.transpose(transposed, &SWAP_LAST_TWO),
    }
}
