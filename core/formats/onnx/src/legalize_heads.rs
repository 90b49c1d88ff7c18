//! What the rules that choose ONNX's ops for a transformer share: the opsets, and the forms of operands.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

/// The opset of `Attention`, `RMSNormalization` and `RotaryEmbedding`.
pub const FIRST_OPSET: i64 = 23;
/// The opset of `TensorScatter`, and of attention over a cache that has room to spare.
pub const CACHE_OPSET: i64 = 24;
/// The opset of attention's windows.
pub const WINDOW_OPSET: i64 = 25;

/// What an attention op gives: its output, and for the keys and the values that it is given a past of, their presents.
pub struct Attended {
    pub output: ValueId,
    /// Each value that a result of the op equals, with that result.
    pub presents: Vec<(ValueId, ValueId)>,
}

/// The `[batch, length, features]` that `x` was split into a fixed number of heads from.
pub fn before_split(b: &Builder, x: ValueId) -> Option<ValueId> {
    let (Prim::Transpose(transpose), operands) = b.producer(x)? else { return None };
    let merged = b.before_reshape(operands[0]);
    let is_split = transpose.perm == [0, 2, 1, 3] && b.dims(x)[1].known()? > 0;
    (is_split && b.rank(merged) == 3 && b.dims(merged)[..2] == b.dims(operands[0])[..2]).then_some(merged)
}

/// The fixed number of heads of `[batch, heads, length, width]`, or 0.
pub fn head_count(b: &Builder, x: ValueId) -> i64 {
    b.dims(x)[1].known().unwrap_or(0)
}

/// Integers as `int64`, without a detour if they were that before.
pub fn as_int64(b: &Builder, integers: ValueId) -> Result<ValueId> {
    match b.producer(integers) {
        Some((Prim::Cast(_), operands)) if b.dtype(operands[0]) == DType::I64 => Ok(operands[0]),
        _ => b.cast(integers, DType::I64),
    }
}

/// Repeats those of the `axes` that are known to have length 1, up to the sizes in `full_dims`.
pub fn spread_along(b: &Builder, x: ValueId, axes: &[usize], full_dims: &[Dim]) -> Result<ValueId> {
    let mut dims = b.dims(x);
    for &axis in axes {
        if dims[axis].is(1) {
            dims[axis] = full_dims[axis].clone();
        }
    }
    b.broadcast_to(x, dims)
}

/// The tables `[positions, pairs]` from which the cosines and the sines of `[batch, 1, tokens, pairs]` were picked, and
/// the positions `[batch, tokens]`.
pub fn match_tables(b: &Builder, cos: ValueId, sin: ValueId) -> Option<([ValueId; 2], ValueId)> {
    let picked_from = |rows: ValueId| {
        let (Prim::Gather(gather), operands) = b.producer(b.before_reshape(rows))? else { return None };
        let [table, positions] = operands[..] else { return None };
        let [batch, tokens] = <[Dim; 2]>::try_from(b.dims(positions)).ok()?;
        let [_, pairs] = <[Dim; 2]>::try_from(b.dims(table)).ok()?;
        let fits = gather.axis == 0 && !gather.wraps && b.dims(rows) == [batch, Dim::ONE, tokens, pairs];
        fits.then_some((table, positions))
    };
    let (cos_table, positions) = picked_from(cos)?;
    let (sin_table, sin_positions) = picked_from(sin)?;
    (positions == sin_positions).then_some(([cos_table, sin_table], positions))
}
