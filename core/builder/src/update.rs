//! Overwrites a part of a tensor, at a start that may be computed and is clamped so that the part fits.

use tensorlathe_ir::prim::{Binary, CacheWrite, Prim, Scatter};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::Builder;

/// Indices in a signed type that holds them.
pub fn signed(b: &Builder, indices: ValueId) -> Result<ValueId> {
    ensure!(b.dtype(indices).is_integer(), "needs integer indices, not {}", b.ty(indices));
    let (_, highest) = b.dtype(indices).range();
    b.cast(indices, if highest > i32::MAX.into() { DType::I64 } else { DType::I32 })
}

/// The nearest `int32` indices from 0 to `most`.
pub fn clamped(b: &Builder, indices: ValueId, most: &Dim) -> Result<ValueId> {
    let indices = signed(b, indices)?;
    b.cast(b.clamp(indices, 0.0, b.sizes(b.dtype(indices), &[], vec![most.clone()])?)?, DType::I32)
}

/// How far from the start of an axis a slice of `size` can begin.
pub fn slack(length: &Dim, size: &Dim) -> Result<Dim> {
    ensure!(!size.at_least(length + 1), "a slice of {size} does not fit into {length}");
    Ok(length - size)
}

/// `x`, with `update` written over it from `starts`, which has a scalar for each axis.
pub fn update_at(b: &Builder, x: ValueId, mut update: ValueId, starts: &[ValueId]) -> Result<ValueId> {
    let lengths = b.dims(x);
    let sizes = b.dims(update);
    ensure!(
        starts.len() == lengths.len() && sizes.len() == lengths.len(),
        "it needs an update of its rank, and a start for each axis"
    );
    let partial_axes: Vec<usize> = (0..sizes.len()).filter(|&axis| lengths[axis] != sizes[axis]).collect();
    if let Some(written) = written_into_cache(b, x, update, starts, &partial_axes)? {
        return Ok(written);
    }
    let mut masks = vec![];
    for &axis in &partial_axes {
        let size = &sizes[axis];
        let slack = slack(&lengths[axis], &sizes[axis])?;
        let start = clamped(b, b.reshape(starts[axis], vec![])?, &slack)?;
        if size.is(0) {
            return Ok(x);
        }
        // With one known start, the update is joined to what lies before and after it.
        if partial_axes.len() == 1
            && let Some(start) = b.known_size(start)
        {
            let before = b.narrow(x, axis, 0, &start)?;
            let after = b.narrow(x, axis, &start + size, slack - &start)?;
            return b.concat(&[before, update, after], axis as i64);
        }
        // Otherwise the update is stretched to the whole axis, and a mask says where it applies.
        let positions = b.iota(DType::I32, lengths[axis].clone())?;
        let mut is_covered = b.equal(positions, start)?;
        if !size.is(1) {
            let offsets = b.sub(positions, start)?;
            let sources = clamped(b, offsets, &(size - 1))?;
            update = b.gather(update, sources, axis, 0)?;
            is_covered = b.equal(offsets, sources)?;
        }
        masks.push(b.lay_along(is_covered, axis, sizes.len())?);
    }
    if masks.is_empty() { Ok(update) } else { b.select(b.combine(Binary::And, &masks)?, update, x) }
}

/// Whether `x` may be a cache that is carried from run to run: floats that are an input, or were written into one.
/// A loop's lists are not, and the pass that takes them out of the loop needs their writes to be selections.
fn may_be_cache(b: &Builder, x: ValueId) -> bool {
    let is_write = |op: Prim| matches!(op, Prim::CacheWrite(_) | Prim::Scatter(Scatter { combine: None }));
    matches!(b.dtype(x), DType::F32 | DType::F16 | DType::BF16)
        && b.producer(b.before_reshape(x)).is_none_or(|(op, _)| is_write(op))
}

/// The update as an op that a run can do where `x` lies, if that may be a cache and a start is computed.
fn written_into_cache(
    b: &Builder,
    x: ValueId,
    update: ValueId,
    starts: &[ValueId],
    partial_axes: &[usize],
) -> Result<Option<ValueId>> {
    let lengths = b.dims(x);
    let sizes = b.dims(update);
    let is_computed = |&axis: &usize| b.known_size(starts[axis]).is_none();
    if !may_be_cache(b, x) || !partial_axes.iter().any(is_computed) || sizes.iter().any(|size| size.is(0)) {
        return Ok(None);
    }
    let start_along = |axis: usize| clamped(b, b.reshape(starts[axis], vec![])?, &slack(&lengths[axis], &sizes[axis])?);
    match *partial_axes {
        // The primitive takes the first axis for a batch.
        [0] => {
            let operands = [b.unsqueeze(x, &[0])?, b.unsqueeze(update, &[0])?, b.flatten(start_along(0)?)?];
            b.reshape(b.emit(CacheWrite { axis: 1, grows_to: None }, &operands)?, lengths.clone()).map(Some)
        }
        [axis] => b.emit(CacheWrite { axis, grows_to: None }, &[x, update, b.flatten(start_along(axis)?)?]).map(Some),
        // Up to the last axis, there would be more indices than elements.
        [.., last] if last + 1 < sizes.len() => {
            let mut coordinates = Vec::new();
            for (axis, size) in sizes[..=last].iter().enumerate() {
                let mut positions = b.positions_along(size, axis, last + 1)?;
                if partial_axes.contains(&axis) {
                    positions = b.add(positions, start_along(axis)?)?;
                }
                coordinates.push(b.broadcast_to(positions, sizes[..=last].to_vec())?);
            }
            b.scatter(x, b.stack(&coordinates, -1)?, update, None).map(Some)
        }
        _ => Ok(None),
    }
}
