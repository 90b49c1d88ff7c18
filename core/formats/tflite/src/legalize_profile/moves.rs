//! The ways of moving elements that a runtime lacks, as slices and concatenations, which all have.

use tensorlathe_format::Profile;
use tensorlathe_ir::prim::{Coordinates, Gather, Interpolation, Pad, PadMode, Prim, Resize, Slice, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};
use tensorlathe_passes::decompose;
use tensorlathe_tensorflow_ops::common::legalize::builtin_resize;

use super::Subject;
use super::axes::around_axis;
use crate::target_profiles::{has_kernel, most_joined};

/// More slices than this would cost more than the op that falls back.
const MOST_SLICES: usize = 64;
/// What is reversed is most often a sequence, for a layer that is unrolled and so has several ops for each step anyway.
const MOST_REVERSED_STEPS: usize = 512;
/// No axis is walked that is longer than this.
const MOST_POSITIONS: i64 = 4096;
/// A constant that is repeated grows the file, so it is done only up to this many elements.
const MOST_REPEATED_ELEMENTS: u64 = 1 << 16;

pub fn legalize(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, profile, is_final } = subject;
    let x = operands[0];
    match op {
        Prim::Concat(concat) if operands.len() > most_joined(profile) => subject.join(operands, concat.axis).map(Some),
        Prim::Broadcast(_) if profile == Profile::Micro => Ok(None),
        Prim::Broadcast(_) | Prim::Tile(_) => subject.repeat(op),
        Prim::Gather(gather) => subject.gather(gather),
        Prim::Slice(slice) => subject.slice_by_single_steps(slice),
        Prim::Pad(pad) if subject.lacks_mirroring(pad.mode) => decompose::pad_by_copying(r, pad, x).map(Some),
        // The quantizer must not take the filling, which may be an infinity, for part of a range.
        Prim::Pad(pad) if is_final && pad.mode == PadMode::Constant && !has_kernel(profile, "PADV2", result.dtype) => {
            subject.pad_by_joining(pad)
        }
        Prim::Resize(resize) if profile == Profile::Xnnpack => subject.repeat_pixels(resize),
        _ => Ok(None),
    }
}

/// The caller has made sure that all sizes are fixed.
fn fixed(size: &Dim) -> i64 {
    size.known().unwrap_or(0)
}

impl Subject<'_> {
    /// A concatenation, in groups that the runtime takes.
    fn join(&self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        let most = most_joined(self.profile);
        if parts.len() <= most {
            return self.r.concat(parts, axis as i64);
        }
        let groups = parts.chunks(most).map(|group| self.r.concat(group, axis as i64));
        self.join(&groups.collect::<Result<Vec<_>>>()?, axis)
    }

    /// A tile or a broadcast. Equal groups of copies are made once.
    fn repeat(&self, op: &Prim) -> Result<Option<ValueId>> {
        let mut x = self.operands[0];
        let is_constant = self.r.as_constant(x).is_some();
        let repeats: Vec<Dim> = self.result.dims.iter().zip(self.r.dims(x)).map(|(new, old)| new / &old).collect();
        if self.profile == Profile::GpuDelegate && !is_constant {
            let is_tile = matches!(op, Prim::Tile(_));
            return if is_tile { Ok(None) } else { self.r.emit(Tile { repeats }, &[x]).map(Some) };
        }
        let is_too_large = is_constant && self.result.count() > Some(MOST_REPEATED_ELEMENTS);
        if is_too_large || repeats.iter().any(|times| fixed(times) > MOST_POSITIONS) {
            return Ok(None);
        }
        for (axis, times) in repeats.iter().enumerate().rev() {
            x = self.join(&vec![x; fixed(times) as usize], axis)?;
        }
        Ok(Some(x))
    }

    /// A gather by constant indices. One slice is better than a gather anywhere.
    fn gather(&self, gather: &Gather) -> Result<Option<ValueId>> {
        let x = self.operands[0];
        let indices = self.r.as_constant(self.operands[1]).filter(|indices| indices.count() <= MOST_POSITIONS as u64);
        let Some(indices) = indices else { return Ok(None) };
        let length = fixed(&self.r.dims(x)[gather.axis]);
        let wrapped = |index: i64| if gather.wraps && index < 0 { index + length } else { index };
        let positions: Vec<i64> = indices.tensor()?.to_ints().into_iter().map(wrapped).collect();
        if !positions.iter().all(|position| (0..length).contains(position)) {
            return Ok(None);
        }
        let has_gather = self.profile != Profile::EthosU && has_kernel(self.profile, "GATHER", self.result.dtype);
        let taken = self.take(x, gather.axis, &positions, if has_gather { 1 } else { MOST_SLICES })?;
        taken.map(|taken| self.r.reshape(taken, self.result.dims.clone())).transpose()
    }

    /// The elements at `positions` along an axis, if they lie in at most `most_runs` runs.
    fn take(&self, x: ValueId, axis: usize, positions: &[i64], most_runs: usize) -> Result<Option<ValueId>> {
        let runs: Vec<&[i64]> = positions.chunk_by(|left, right| left + 1 == *right).collect();
        if runs.len() > most_runs {
            return Ok(None);
        }
        let parts = runs.iter().map(|run| self.narrow(x, axis, run[0], run.len() as i64));
        self.join(&parts.collect::<Result<Vec<_>>>()?, axis).map(Some)
    }

    /// A range of one axis. It is taken from where it was before a concatenation or a reversal, if it can be, so that
    /// the steps of unrolled layers meet directly.
    fn narrow(&self, x: ValueId, axis: usize, mut start: i64, size: i64) -> Result<ValueId> {
        let r = self.r;
        let from_the_start = start;
        match r.producer(x) {
            Some((Prim::Concat(concat), parts)) if concat.axis == axis => {
                for part in parts {
                    let length = fixed(&r.dims(part)[axis]);
                    if start >= 0 && start + size <= length {
                        return self.narrow(part, axis, start, size);
                    }
                    start -= length;
                }
            }
            Some((Prim::Slice(Slice { mut axes }), whole)) if size == 1 => {
                let range = &axes[axis];
                axes[axis] = SliceAxis { start: &range.start + start * range.step, size: Dim::ONE, step: 1 };
                return r.emit(Slice { axes }, &whole);
            }
            _ => {}
        }
        r.narrow(x, axis, from_the_start, size)
    }

    /// A slice with steps that the runtime does not take. Only TFLite Micro goes backward, and XNNPACK skips nothing.
    fn slice_by_single_steps(&self, slice: &Slice) -> Result<Option<ValueId>> {
        let is_lacking = |range: &SliceAxis| match self.profile {
            Profile::Micro => false,
            Profile::Xnnpack => range.step != 1,
            Profile::EthosU | Profile::GpuDelegate => range.step < 0,
        };
        if !slice.axes.iter().any(is_lacking) || slice.axes.iter().any(|range| range.start.known().is_none()) {
            return Ok(None);
        }
        let mut x = self.operands[0];
        for (axis, range) in slice.axes.iter().enumerate() {
            let sliced = if is_lacking(range) {
                self.step_along(x, axis, range)?
            } else {
                Some(self.r.slice(x, [(axis, range.clone())])?)
            };
            let Some(sliced) = sliced else { return Ok(None) };
            x = sliced;
        }
        Ok(Some(x))
    }

    fn step_along(&self, x: ValueId, axis: usize, range: &SliceAxis) -> Result<Option<ValueId>> {
        let r = self.r;
        let mut dims = r.dims(x);
        let start = fixed(&range.start);
        let size = fixed(&range.size);
        let step = range.step;
        // The elements are one column of a matrix whose rows are a step long, if that matrix fits into the axis.
        let column = (start + size * step - fixed(&dims[axis])).max(0);
        if step > 1 && size > 1 && column <= start {
            let covered = r.narrow(x, axis, start - column, size * step)?;
            dims[axis] = step.into();
            dims.insert(axis, size.into());
            let picked = r.narrow(around_axis(r, covered, &dims, axis + 1)?, 1, column, 1)?;
            dims.remove(axis + 1);
            return r.reshape(picked, dims).map(Some);
        }
        if size > MOST_POSITIONS {
            return Ok(None);
        }
        let positions: Vec<i64> = (0..size).map(|index| start + index * step).collect();
        if self.profile == Profile::GpuDelegate && positions.len() > MOST_SLICES {
            let indices = Tensor::from_ints(DType::I32, &[positions.len()], positions)?;
            return r.gather(x, r.constant(indices), axis, 0).map(Some);
        }
        self.take(x, axis, &positions, if step == -1 { MOST_REVERSED_STEPS } else { MOST_SLICES })
    }

    fn lacks_mirroring(&self, mode: PadMode) -> bool {
        matches!(
            (self.profile, mode),
            (Profile::Xnnpack, PadMode::Reflect | PadMode::Symmetric) | (Profile::GpuDelegate, PadMode::Symmetric)
        )
    }

    /// Padding with a constant other than 0.
    fn pad_by_joining(&self, pad: &Pad) -> Result<Option<ValueId>> {
        let r = self.r;
        let mut x = self.operands[0];
        let filling = r.splat(self.operands[1]).filter(|&filling| filling != 0.0 && self.result.dtype.is_float());
        let Some(filling) = filling else { return Ok(None) };
        for (axis, (before, after)) in
            pad.pads.iter().enumerate().filter(|(_, (before, after))| !(before + after).is(0))
        {
            let margin = |size: &Dim| {
                let mut dims = r.dims(x);
                dims[axis] = size.clone();
                r.filled(self.result.dtype, filling, dims)
            };
            x = r.concat(&[margin(before)?, x, margin(after)?], axis as i64)?;
        }
        Ok(Some(x))
    }

    /// A resize to the nearest pixel, by whole factors. A pixel's copies are joined along its channels, and a row's along
    /// its width.
    fn repeat_pixels(&self, resize: &Resize) -> Result<Option<ValueId>> {
        let mut x = self.operands[0];
        let mut dims = self.r.dims(x);
        let repeats_evenly = builtin_resize(resize, &dims).is_some_and(|builtin| {
            matches!(builtin.interpolation, Interpolation::Nearest(_))
                && builtin.coordinates != Coordinates::AlignCorners
        });
        if !repeats_evenly || self.result.dims.iter().zip(&dims).any(|(new, old)| fixed(new) % fixed(old) != 0) {
            return Ok(None);
        }
        for axis in [2, 1] {
            let size = &self.result.dims[axis];
            let copies = vec![x; (fixed(size) / fixed(&dims[axis])) as usize];
            dims[axis] = size.clone();
            x = self.r.reshape(self.join(&copies, axis + 1)?, dims.clone())?;
        }
        Ok(Some(x))
    }
}
