//! Recognises scaled dot-product attention: `softmax(queries @ keysᵀ * scale + bias) @ values`.
//!
//! <https://onnx.ai/onnx/operators/onnx__Attention.html>

use tensorlathe_ir::prim::{Binary, Float, Fused, Prim};
use tensorlathe_ir::{DType, Dim, Type, ValueId};

use super::FusedOp;
use crate::rewriting::{Matcher, Rewriter};

/// `queries @ transposed_keys * scale`.
struct Scores {
    queries: ValueId,
    transposed_keys: ValueId,
    scale: f64,
    /// `[batch, heads, queries, keys]`.
    dims: Vec<Dim>,
}

/// The attention that ends in a matmul with these operands and this result.
pub fn recognize(r: &Rewriter, operands: &[ValueId], result: &Type) -> Option<FusedOp> {
    let &[weights, values] = operands else { return None };
    if result.dtype != DType::F32 || result.rank() != 4 {
        return None;
    }
    let (Prim::Softmax(softmax), logits) = r.sole_producer(weights)? else { return None };
    let (Scores { queries, transposed_keys, scale, dims }, bias) = match_biased_scores(r, logits[0])?;

    let has_batch_and_heads = |x: ValueId| r.rank(x) == 4 && r.dims(x)[..2] == dims[..2];
    let bias_broadcasts_scores = r.dims(weights).iter().zip(&dims).any(|(after, before)| before.is(1) && !after.is(1));
    if softmax.log || bias_broadcasts_scores || ![queries, transposed_keys, values].into_iter().all(has_batch_and_heads)
    {
        return None;
    }

    let keys = r.transpose(transposed_keys, &[0, 1, 3, 2]).ok()?;
    let mut operands = vec![queries, keys, values];
    if let Some(bias) = bias {
        // A bias that all heads share stays so. Its other axes get their full sizes.
        let mut bias_dims = dims;
        if r.dims(bias).get(1)?.is(1) {
            bias_dims[1] = Dim::ONE;
        }
        operands.push(r.broadcast_to(bias, bias_dims).ok()?);
    }
    Some((Fused::Attention { scale: Float(scale as f32) }, operands))
}

/// The scores, and any bias or mask that is added to them.
fn match_biased_scores(r: &Rewriter, logits: ValueId) -> Option<(Scores, Option<ValueId>)> {
    match r.match_commutative(logits, Binary::Add) {
        Some(orders) => orders.into_iter().find_map(|(scores, bias)| Some((match_scores(r, scores)?, Some(bias)))),
        None => Some((match_scores(r, logits)?, None)),
    }
}

fn match_scores(r: &Rewriter, value: ValueId) -> Option<Scores> {
    let (product, scale) = if let Some((product, factor)) = r.match_binary(value, Binary::Mul) {
        (product, r.match_scalar(factor)?)
    } else if let Some((product, divisor)) = r.match_binary(value, Binary::Div) {
        (product, 1.0 / r.match_scalar(divisor)?)
    } else {
        (value, 1.0)
    };
    let (queries, transposed_keys) = r.match_plain_matmul(product)?;
    (scale > 0.0).then(|| Scores { queries, transposed_keys, scale, dims: r.dims(product) })
}
