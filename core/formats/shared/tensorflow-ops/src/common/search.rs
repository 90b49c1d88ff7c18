//! Lowering rules for the searches, scatters and segment reductions that TensorFlow and TFLite define alike.

use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::prim::{Binary, PadMode, Random, Reduction};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

/// The `k` largest elements along the last axis, and their positions.
pub fn top_k(c: &Cx, k: Dim, position_dtype: DType) -> Result<Vec<ValueId>> {
    let [values, positions] = c.top_k(c.x()?, k, c.axis(c.x()?, -1)?, true)?;
    Ok(vec![values, c.cast(positions, position_dtype)?])
}

/// The distinct elements, each element's position among them, and how often each occurs.
pub fn unique(c: &Cx, position_dtype: DType) -> Result<Vec<ValueId>> {
    let results = c.unique(c.x()?)?;
    let distinct = results[0];
    let positions = results[1];
    let ones = c.filled(position_dtype, 1.0, c.dims(c.x()?))?;
    let counts = c.segments(ones, positions, only(c.dims(distinct))?, Reduction::Sum)?;
    Ok(vec![distinct, c.cast(positions, position_dtype)?, counts])
}

/// Non-maximum suppression. Gives the kept boxes' positions; with `has_scores` their scores; and their count.
///
/// With `is_padded`, the positions and the scores are padded with zeros to the most that may be kept.
/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/NonMaxSuppressionV5> for the inputs.
pub fn suppress(c: &Cx, iou_threshold: ValueId, is_padded: bool, has_scores: bool) -> Result<Vec<ValueId>> {
    let most = only(c.sizes_at(2)?)?;
    let boxes = c.x()?;
    let scores = c.arg(1)?;
    if let Some(sigma) = c.optional(5)
        && c.splat(sigma) != Some(0.0)
    {
        // In TensorFlow, but not in TFLite, softness turns the threshold of overlap off.
        let is_hard = if c.is("NonMaxSuppressionV5") { c.equal(sigma, 0.0)? } else { c.scalar(DType::Bool, 1.0)? };
        let drops = |overlap| c.binary(Binary::And, is_hard, c.less(iou_threshold, overlap)?);
        let [kept, kept_scores, count] = c.suppress_softly([boxes, scores, c.arg(4)?, sigma], &most, &drops)?;
        let length = if is_padded { most } else { only(c.read_sizes(count)?)? };
        return Ok(vec![c.narrow(kept, 0, 0, &length)?, c.narrow(kept_scores, 0, 0, &length)?, count]);
    }
    let score_threshold = c.optional(4);
    let kept = c.suppress([boxes, scores, iou_threshold], score_threshold, most.clone())?;
    let count = only(c.dims(kept))?;
    let padding = if is_padded { &most - &count } else { Dim::ZERO };
    let padded = |x| c.pad(x, vec![(Dim::ZERO, padding.clone())], PadMode::Constant, None);
    let mut results = vec![padded(kept)?];
    if has_scores {
        results.push(padded(c.gather(scores, kept, 0, 0)?)?);
    }
    results.push(c.sizes(DType::I32, &[], vec![count])?);
    Ok(results)
}

/// Adds updates into zeros of a given shape.
pub fn scatter(c: &Cx) -> Result<ValueId> {
    let updates = c.arg(1)?;
    let dtype = c.dtype(updates);
    let combine = if dtype == DType::Bool { Reduction::Max } else { Reduction::Sum };
    let zeros = c.filled(dtype, 0.0, c.sizes_at(2)?)?;
    c.scatter(zeros, c.x()?, updates, Some(combine))
}

/// The inputs are the indices, the result's shape, the values and the default value.
pub fn sparse_to_dense(c: &Cx) -> Result<ValueId> {
    let dims = c.sizes_at(1)?;
    // The indices may be a scalar, a vector or a matrix, and one value may serve them all.
    let entry_count = c.dims(c.x()?).first().cloned().unwrap_or(Dim::ONE);
    let indices = c.reshape(c.x()?, vec![entry_count.clone(), dims.len().into()])?;
    let defaults = c.broadcast_to(c.reshape(c.arg(3)?, vec![])?, dims)?;
    let values = c.broadcast_to(c.arg(2)?, vec![entry_count])?;
    c.scatter(defaults, indices, values, None)
}

/// The reduction in an op's name, whether that is spelled as `SegmentMax` or as `SEGMENT_MAX`.
pub(crate) fn reduction_named(c: &Cx) -> Reduction {
    let op = c.node.op.to_ascii_uppercase();
    let kinds =
        [("MAX", Reduction::Max), ("MIN", Reduction::Min), ("PROD", Reduction::Prod), ("MEAN", Reduction::Mean)];
    kinds.into_iter().find(|(name, _)| op.contains(name)).map_or(Reduction::Sum, |(_, kind)| kind)
}

/// A negative id drops its slice: it goes to one more segment, which is then cut off.
pub fn unsorted_segments(c: &Cx) -> Result<ValueId> {
    let count = only(c.sizes_at(2)?)?;
    let ids = c.cast(c.arg(1)?, DType::I32)?;
    let ids = c.select(c.less(ids, 0.0)?, c.sizes(DType::I32, &[], vec![count.clone()])?, ids)?;
    c.narrow(c.segments(c.x()?, ids, &count + 1, reduction_named(c))?, 0, 0, count)
}

/// One more than the largest id.
pub(crate) fn segment_count(c: &Cx, ids: ValueId) -> Result<Dim> {
    let counts = c.add(c.cast(ids, DType::I32)?, 1.0)?;
    // The added 0 is the count if there are no ids.
    let with_zero = c.pad(counts, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)?;
    only(c.read_sizes(c.reduce(Reduction::Max, with_zero, &[0], false)?)?)
}

/// Unlike in the unsorted ops, an empty segment's largest and smallest elements are 0.
pub fn sorted_segments(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let ids = c.arg(1)?;
    let kind = reduction_named(c);
    let count = segment_count(c, ids)?;
    let reduced = c.segments(x, ids, count.clone(), kind)?;
    if !matches!(kind, Reduction::Max | Reduction::Min) {
        return Ok(reduced);
    }
    let segment_sizes = c.segments(c.filled(DType::I32, 1.0, c.dims(ids))?, ids, count, Reduction::Sum)?;
    c.select(c.lay_along(c.less(0.0, segment_sizes)?, 0, c.rank(x))?, reduced, 0.0)
}

pub fn reverse_sequence(c: &Cx) -> Result<ValueId> {
    let axes = [c.axis(c.x()?, c.int("batch_dim", 0)?)?, c.axis(c.x()?, c.int("seq_dim", 0)?)?];
    c.reverse_sequence(c.x()?, c.arg(1)?, axes)
}

/// Normal or uniform numbers, as the op's name says, in the shape that the first input gives.
pub fn random(c: &Cx, dtype: DType) -> Result<ValueId> {
    let normal = c.node.op.to_ascii_uppercase().contains("NORMAL");
    c.cast(c.emit(Random { normal, dims: c.sizes_at(0)? }, &[])?, dtype)
}

/// Shifts bits. The distance is clamped to one less than the type's width.
pub fn shift(c: &Cx, to_left: bool) -> Result<ValueId> {
    let distance = c.cast(c.arg(1)?, DType::I32)?;
    let width = 8 * c.dtype(c.x()?).size();
    c.shift(c.x()?, c.clamp(distance, 0.0, (width - 1) as f64)?, to_left)
}
