//! Lowering rules for the searches, scatters and segment reductions that TensorFlow and TFLite define alike.

use tensorlathe_format::lower::{Cx, only};
use tensorlathe_ir::prim::{Binary, PadMode, Random, Reduction};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub fn top_k(c: &Cx, k: Dim, positions: DType) -> Result<Vec<ValueId>> {
    let [values, at] = c.top_k(c.x()?, k, c.axis(c.x()?, -1)?, true)?;
    Ok(vec![values, c.cast(at, positions)?])
}

/// The distinct elements, each element's position among them, and how often each occurs.
pub fn unique(c: &Cx, positions: DType) -> Result<Vec<ValueId>> {
    let found = c.unique(c.x()?)?;
    let counts =
        c.segments(c.filled(positions, 1.0, c.dims(c.x()?))?, found[1], only(c.dims(found[0]))?, Reduction::Sum)?;
    Ok(vec![found[0], c.cast(found[1], positions)?, counts])
}

/// The kept boxes' positions; with `has_scores` their scores; and their count.
pub fn suppress(c: &Cx, overlap: ValueId, is_padded: bool, has_scores: bool) -> Result<Vec<ValueId>> {
    let most = only(c.sizes_at(2)?)?;
    if let Some(sigma) = c.optional(5).filter(|&sigma| c.splat(sigma) != Some(0.0)) {
        // In TensorFlow, but not in TFLite, softness turns the threshold of overlap off.
        let is_hard = if c.is("NonMaxSuppressionV5") { c.equal(sigma, 0.0)? } else { c.scalar(DType::Bool, 1.0)? };
        let drops = |own| c.binary(Binary::And, is_hard, c.less(overlap, own)?);
        let [kept, scores, count] = c.suppress_softly([c.x()?, c.arg(1)?, c.arg(4)?, sigma], &most, &drops)?;
        let length = if is_padded { most } else { only(c.read_sizes(count)?)? };
        return Ok(vec![c.narrow(kept, 0, 0, &length)?, c.narrow(scores, 0, 0, &length)?, count]);
    }
    let kept = c.suppress([c.x()?, c.arg(1)?, overlap], c.optional(4), most.clone())?;
    let count = only(c.dims(kept))?;
    let padded = |x| {
        let pads = vec![(Dim::ZERO, if is_padded { &most - &count } else { Dim::ZERO })];
        c.pad(x, pads, PadMode::Constant, None)
    };
    let mut results = vec![padded(kept)?];
    if has_scores {
        results.push(padded(c.gather(c.arg(1)?, kept, 0, 0)?)?);
    }
    results.push(c.sizes(DType::I32, &[], vec![count])?);
    Ok(results)
}

/// Adds updates into zeros of a given shape.
pub fn scatter(c: &Cx) -> Result<ValueId> {
    let updates = c.arg(1)?;
    let dtype = c.dtype(c.arg(1)?);
    let combine = if dtype == DType::Bool { Reduction::Max } else { Reduction::Sum };
    c.scatter(c.filled(dtype, 0.0, c.sizes_at(2)?)?, c.x()?, updates, Some(combine))
}

pub fn sparse_to_dense(c: &Cx) -> Result<ValueId> {
    let dims = c.sizes_at(1)?;
    let given = c.dims(c.x()?);
    let count = given.first().cloned().unwrap_or(Dim::ONE);
    let indices = c.reshape(c.x()?, vec![count.clone(), dims.len().into()])?;
    c.scatter(
        c.broadcast_to(c.reshape(c.arg(3)?, vec![])?, dims)?,
        indices,
        c.broadcast_to(c.arg(2)?, vec![count])?,
        None,
    )
}

/// The reduction that an op's name ends in.
pub fn reduction_named(c: &Cx) -> Reduction {
    let kinds =
        [("MAX", Reduction::Max), ("MIN", Reduction::Min), ("PROD", Reduction::Prod), ("MEAN", Reduction::Mean)];
    kinds.into_iter().find(|(name, _)| c.node.op.to_uppercase().contains(name)).map_or(Reduction::Sum, |(_, kind)| kind)
}

/// A negative id drops its slice.
pub fn unsorted_segments(c: &Cx) -> Result<ValueId> {
    let count = only(c.sizes_at(2)?)?;
    let ids = c.cast(c.arg(1)?, DType::I32)?;
    let ids = c.select(c.less(ids, 0.0)?, c.sizes(DType::I32, &[], vec![count.clone()])?, ids)?;
    c.narrow(c.segments(c.x()?, ids, &count + 1, reduction_named(c))?, 0, 0, count)
}

/// One more than the largest id.
pub fn segment_count(c: &Cx, ids: ValueId) -> Result<Dim> {
    let padded = c.pad(c.add(c.cast(ids, DType::I32)?, 1.0)?, vec![(Dim::ONE, Dim::ZERO)], PadMode::Constant, None)?;
    only(c.read_sizes(c.reduce(Reduction::Max, padded, &[0], false)?)?)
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
    let members = c.segments(c.filled(DType::I32, 1.0, c.dims(ids))?, ids, count, Reduction::Sum)?;
    c.select(c.lay_along(c.less(0.0, members)?, 0, c.rank(x))?, reduced, 0.0)
}

pub fn reverse_sequence(c: &Cx) -> Result<ValueId> {
    let axes = [c.axis(c.x()?, c.int("batch_dim", 0)?)?, c.axis(c.x()?, c.int("seq_dim", 0)?)?];
    c.reverse_sequence(c.x()?, c.arg(1)?, axes)
}

pub fn random(c: &Cx, dtype: DType) -> Result<ValueId> {
    c.cast(c.emit(Random { normal: c.node.op.to_uppercase().contains("NORMAL"), dims: c.sizes_at(0)? }, &[])?, dtype)
}

/// A shift by the type's width or more is one by a bit less.
pub fn shift(c: &Cx, to_left: bool) -> Result<ValueId> {
    let bits = c.clamp(c.cast(c.arg(1)?, DType::I32)?, 0.0, (8 * c.dtype(c.x()?).size() - 1) as f64)?;
    c.shift(c.x()?, bits, to_left)
}
