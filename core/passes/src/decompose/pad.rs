//! Padding that repeats, mirrors or wraps a tensor's elements, as gathers and slices.
//!
//! <https://onnx.ai/onnx/operators/onnx__Pad.html>

use tensorlathe_builder::Builder;
use tensorlathe_cpu::pad_sources;
use tensorlathe_ir::prim::{Binary, Pad, PadMode};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, element_count};

/// One end of an axis.
#[derive(Clone, Copy)]
enum Side {
    Start,
    End,
}

impl Side {
    fn opposite(self) -> Self {
        match self {
            Self::Start => Self::End,
            Self::End => Self::Start,
        }
    }
}

/// Padding by any mode but constant: a gather where the sizes are fixed, and slices of the edges elsewhere.
pub fn pad_by_copying(b: &Builder, op: &Pad, mut x: ValueId) -> Result<ValueId> {
    for (axis, (before, after)) in op.pads.iter().enumerate() {
        if (before + after).is(0) {
            continue;
        }
        let length = b.dims(x).swap_remove(axis);
        x = if let (Some(before), Some(length), Some(after)) = (before.known(), length.known(), after.known()) {
            b.gather(x, b.constant(fixed_sources(op.mode, before, length, after)?), axis, 0)?
        } else if op.mode == PadMode::Wrap && !(length.at_least(before) && length.at_least(after)) {
            // The padding may go round more than once.
            b.gather(x, wrapped_sources(b, before, &length, after)?, axis, 0)?
        } else {
            let start = margin(b, x, axis, op.mode, Side::Start, before)?;
            let end = margin(b, x, axis, op.mode, Side::End, after)?;
            b.concat(&[start, x, end], axis as i64)?
        };
    }
    Ok(x)
}

/// For each position along a padded axis, the position that it is copied from.
fn fixed_sources(mode: PadMode, before: i64, length: i64, after: i64) -> Result<Tensor> {
    let padded_length = element_count(DType::I64, &[(before + length + after) as usize])?;
    let sources = pad_sources(mode, before as usize, length as usize, padded_length).into_iter().flatten();
    Tensor::new(&[padded_length], sources.map(|source| source as i32).collect())
}

/// The same for wrapping, computed by the graph.
fn wrapped_sources(b: &Builder, before: &Dim, length: &Dim, after: &Dim) -> Result<ValueId> {
    let scalar = |size: Dim| b.sizes(DType::I32, &[], vec![size]);
    let positions = b.sub(b.iota(DType::I32, before + length + after)?, scalar(before.clone())?)?;
    b.binary(Binary::FloorMod, positions, scalar(length.greatest(1))?)
}

/// The `size` slices that `mode` adds to one side of an axis.
fn margin(b: &Builder, x: ValueId, axis: usize, mode: PadMode, side: Side, size: &Dim) -> Result<ValueId> {
    let mut dims = b.dims(x);
    let length = std::mem::replace(&mut dims[axis], size.clone());
    // Reflection does not repeat the outermost slice.
    let skipped = i64::from(mode == PadMode::Reflect);
    let edge = |side: Side, size: &Dim| match side {
        Side::Start => b.narrow(x, axis, Dim::from(skipped), size),
        Side::End => b.narrow(x, axis, &length - size - skipped, size),
    };
    match mode {
        PadMode::Edge => b.broadcast_to(edge(side, &Dim::ONE)?, dims),
        PadMode::Wrap => edge(side.opposite(), size),
        _ => b.reverse(edge(side, size)?, &[axis]),
    }
}
