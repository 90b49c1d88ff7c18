//! Decomposes the primitives that Core ML cannot take as they are.
//!
//! Core ML's ops have more forms than are written here. A form is used only if coremltools writes it for a PyTorch
//! program, since only then does anything outside confirm what it computes.

use tensorlathe_builder::update::signed;
use tensorlathe_format::plain_prims;
use tensorlathe_ir::prim::{
    Binary, CumSum, Gather, NonZero, Pad, PadMode, Prim, Reduce, Reduction, Scatter, Slice, SliceAxis, Suppress, Unary,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose};

use crate::target_limits::{IOS_WITHOUT_NEGATIVE_INDICES, is_short_integer};
use crate::{legalize_axes, legalize_functions, legalize_layers};

/// What stands for `op` in this version of iOS, or `None` if it can be raised as it is.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type, ios: u32) -> Result<Option<ValueId>> {
    if let Some(replacement) = in_held_types(r, op, operands, result)? {
        return Ok(Some(replacement));
    }
    if legalize_axes::has_too_many(r, op, operands, result) {
        return legalize_axes::on_five_axes(r, op, operands, result);
    }
    if let Some(function) = legalize_functions::recognize(r, op, operands, result)? {
        return Ok(Some(function));
    }
    let x = operands[0];
    let replacement = match op {
        Prim::Binary(Binary::BitAnd | Binary::BitOr | Binary::BitXor) => unsupported!("Core ML has no bitwise ops"),
        Prim::Binary(Binary::Div) if result.dtype.is_integer() => truncated_quotient(r, x, operands[1])?,
        Prim::Binary(Binary::FloorMod) => remainder(r, x, operands[1])?,
        Prim::Binary(Binary::PRelu) if !legalize_layers::is_native_prelu(r, x, operands[1], result) => {
            decompose::prelu(r, x, operands[1])?
        }
        Prim::Select(_) if is_widened_by_condition(r, operands, result) => {
            r.emit(op.clone(), &[x, r.broadcast_to(operands[1], result.dims.clone())?, operands[2]])?
        }
        Prim::Slice(slice) if slice.axes.iter().any(|range| range.step < 0) && !only_reverses(slice, &r.dims(x)) => {
            slice_then_reverse(r, slice, x)?
        }
        Prim::Pad(pad) if !is_native_pad(r, pad, operands) => match operands.get(1) {
            Some(&fill) => pad_by_joining(r, pad, x, fill)?,
            None => decompose::pad_by_copying(r, pad, x)?,
        },
        Prim::Gather(Gather { axis, wraps: true })
            if ios >= IOS_WITHOUT_NEGATIVE_INDICES || r.as_constant(operands[1]).is_some() =>
        {
            let indices = r.wrap_indices(signed(r, operands[1])?, &r.dims(x)[*axis])?;
            r.emit(Gather { axis: *axis, wraps: false }, &[x, indices])?
        }
        Prim::Reduce(Reduce { kind: Reduction::Mean, axes }) if result.dtype.is_integer() => {
            let count = Dim::product(&tensorlathe_ir::prim::permute(&r.dims(x), axes));
            let sum = r.emit(Reduce { kind: Reduction::Sum, axes: axes.clone() }, &[r.cast(x, DType::I32)?])?;
            r.cast(r.div(sum, r.sizes(DType::I32, &[], vec![count])?)?, result.dtype)?
        }
        Prim::CumSum(sum) if sum.exclusive || sum.reverse => plain_cumsum(r, sum, x)?,
        Prim::Scatter(Scatter { combine: Some(kind) }) if *kind != Reduction::Sum => {
            unsupported!("a scatter that neither replaces nor adds is not written for Core ML")
        }
        Prim::MatMul(_)
        | Prim::Conv(_)
        | Prim::ConvTranspose(_)
        | Prim::LayerNorm(_)
        | Prim::Pool(_)
        | Prim::Resize(_)
        | Prim::DepthToSpace(_) => return legalize_layers::legalize(r, op, operands, result),
        Prim::If(_)
        | Prim::While(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_)
        | Prim::Fourier(_)
        | Prim::Fused(_) => return Ok(None),
        #[allow(unreachable_patterns, reason = "the list names the layers above too")]
        plain_prims!() => return Ok(None),
    };
    Ok(Some(replacement))
}

/// Replaces an op for whose element type, or whose constants, Core ML's types would give something else.
fn in_held_types(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    // These do the same with the nearest `int32`, which a huge number becomes when it is written.
    let only_orders = matches!(op, Prim::Binary(Binary::Min | Binary::Max | Binary::Less | Binary::LessEqual));
    for constant in operands.iter().filter_map(|&operand| r.as_constant(operand)).filter(|_| !only_orders) {
        if matches!(constant.dtype(), DType::I64 | DType::U64 | DType::U32) && !fits_int32(&constant.tensor()?) {
            unsupported!("a constant of it lies outside int32, and Core ML has no wider integers");
        }
    }
    // A selection's first operand is its condition.
    let dtype = r.dtype(operands[usize::from(matches!(op, Prim::Select(_)))]);
    let wide = match op {
        Prim::Select(_) if dtype == DType::Bool => {
            let if_false = r.binary(Binary::And, r.unary(Unary::Not, operands[0])?, operands[2])?;
            return r.binary(Binary::Or, r.binary(Binary::And, operands[0], operands[1])?, if_false).map(Some);
        }
        // A table of bytes is then stored as quantized floats, and not as `int32`.
        Prim::Gather(_) if matches!(dtype, DType::I8 | DType::U8) => {
            let Some(table) = r.as_constant(operands[0]).filter(|table| !table.is_small()) else { return Ok(None) };
            let rows = r.emit(op.clone(), &[r.constant(table.cast(DType::F32)?), operands[1]])?;
            return r.cast(rows, dtype).map(Some);
        }
        Prim::Softmax(softmax) if softmax.log && dtype == DType::F16 => DType::F32,
        Prim::Pool(_) if !dtype.is_float() => DType::F32,
        Prim::Binary(Binary::Equal)
        | Prim::Gather(_)
        | Prim::GatherNd(_)
        | Prim::Scatter(_)
        | Prim::Reduce(_)
        | Prim::ArgReduce(_)
        | Prim::CumSum(_)
            if dtype == DType::Bool =>
        {
            DType::I32
        }
        // The cast back wraps around as these would have.
        Prim::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Pow | Binary::Div | Binary::FloorMod)
        | Prim::Unary(Unary::Neg | Unary::Abs)
        | Prim::Reduce(Reduce { kind: Reduction::Sum | Reduction::Prod, .. })
        | Prim::Scatter(Scatter { combine: Some(_) })
        | Prim::CumSum(_)
        | Prim::MatMul(_)
            if is_short_integer(dtype) =>
        {
            DType::I32
        }
        _ => return Ok(None),
    };
    decompose::widened(r, op, operands, dtype, wide, result.dtype).map(Some)
}

fn fits_int32(integers: &Tensor) -> bool {
    let (lowest, highest) = DType::I32.range();
    integers.to_floats().iter().all(|number| (lowest..=highest).contains(number))
}

/// Core ML only has the quotient that is rounded down.
fn truncated_quotient(r: &Rewriter, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    let magnitude = r.binary(Binary::FloorDiv, r.unary(Unary::Abs, dividend)?, r.unary(Unary::Abs, divisor)?)?;
    r.mul(magnitude, r.mul(r.unary(Unary::Sign, dividend)?, r.unary(Unary::Sign, divisor)?)?)
}

fn remainder(r: &Rewriter, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    let difference = r.sub(dividend, r.mul(r.binary(Binary::FloorDiv, dividend, divisor)?, divisor)?)?;
    let is_finite = |divisor: Tensor| divisor.to_floats().iter().all(|number| number.is_finite());
    let constant = r.as_constant(divisor).and_then(|constant| constant.small().cloned());
    if !r.dtype(divisor).is_float() || constant.is_some_and(is_finite) {
        return Ok(difference);
    }
    // No multiple of an infinite divisor is taken off, and it is added once if the signs differ.
    let is_finite = |x: ValueId| r.less(r.unary(Unary::Abs, x)?, f64::INFINITY);
    let is_beside_infinity =
        r.binary(Binary::And, is_finite(dividend)?, r.equal(r.unary(Unary::Abs, divisor)?, f64::INFINITY)?)?;
    let signs_differ = r.less(r.mul(dividend, r.unary(Unary::Sign, divisor)?)?, 0.0)?;
    r.select(is_beside_infinity, r.select(signs_differ, divisor, dividend)?, difference)
}

/// Core ML's `select` has the shape of its two choices, whatever that of its condition is.
fn is_widened_by_condition(r: &Rewriter, operands: &[ValueId], result: &Type) -> bool {
    let choices = r.dims(operands[1]).into_iter().zip(r.dims(operands[2]));
    choices.zip(&result.dims).any(|((first, second), size)| first.is(1) && second.is(1) && !size.is(1))
}

/// Whether a slice takes all of each axis, forward or backward.
pub fn only_reverses(slice: &Slice, dims: &[Dim]) -> bool {
    slice.axes.iter().zip(dims).all(|(range, length)| {
        *range == SliceAxis::whole(length) || *range == SliceAxis { start: length - 1, size: length.clone(), step: -1 }
    })
}

fn slice_then_reverse(r: &Rewriter, slice: &Slice, x: ValueId) -> Result<ValueId> {
    let forward = |range: &SliceAxis| match range.step {
        ..0 => SliceAxis { start: range.last(), size: range.size.clone(), step: -range.step },
        _ => range.clone(),
    };
    let backward_axes = Vec::from_iter((0..slice.axes.len()).filter(|&axis| slice.axes[axis].step < 0));
    r.reverse(r.slice(x, slice.axes.iter().map(forward).enumerate())?, &backward_axes)
}

/// Core ML pads only floats. It fills with a constant, and mirrors or repeats along the last two axes.
fn is_native_pad(r: &Rewriter, pad: &Pad, operands: &[ValueId]) -> bool {
    let dims = r.dims(operands[0]);
    let suits_copying = |(axis, (before, after)): (usize, &(Dim, Dim))| {
        let Some(most) = before.known().zip(after.known()).map(|(before, after)| before.max(after)) else {
            return false;
        };
        let fits = pad.mode == PadMode::Edge || !Dim::from(most).at_least(&dims[axis]);
        most == 0 || (axis + 2 >= dims.len() && dims.len() >= 3 && fits)
    };
    r.dtype(operands[0]).is_float()
        && match pad.mode {
            PadMode::Constant => r.splat(operands[1]).is_some(),
            PadMode::Reflect | PadMode::Edge => pad.pads.iter().enumerate().all(suits_copying),
            PadMode::Symmetric | PadMode::Wrap => false,
        }
}

fn pad_by_joining(r: &Rewriter, pad: &Pad, mut x: ValueId, fill: ValueId) -> Result<ValueId> {
    for (axis, (before, after)) in pad.pads.iter().enumerate() {
        let dims = r.dims(x);
        let margin = |length: &Dim| {
            r.broadcast_to(fill, [&dims[..axis], std::slice::from_ref(length), &dims[axis + 1..]].concat())
        };
        x = r.concat(&[margin(before)?, x, margin(after)?], axis as i64)?;
    }
    Ok(x)
}

/// A running sum from the start that includes each element.
fn plain_cumsum(r: &Rewriter, op: &CumSum, x: ValueId) -> Result<ValueId> {
    let in_order = |x: ValueId| if op.reverse { r.reverse(x, &[op.axis]) } else { Ok(x) };
    let mut terms = in_order(x)?;
    if op.exclusive {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); r.rank(x)];
        pads[op.axis].0 = Dim::ONE;
        terms = r.narrow(r.pad(terms, pads, PadMode::Constant, None)?, op.axis, 0, &r.dims(x)[op.axis])?;
    }
    in_order(r.emit(CumSum { axis: op.axis, exclusive: false, reverse: false }, &[terms])?)
}

/// Core ML's own op takes only constant thresholds, and other operands from iOS 17 on.
pub fn suppressed_in_a_loop(r: &Rewriter, op: &Suppress, operands: &[ValueId]) -> Result<ValueId> {
    let drops = |overlap: ValueId| r.less(operands[2], overlap);
    let without_decay = [operands[0], operands[1], operands[3], r.scalar(DType::F32, 0.0)?];
    let [padded, _, count] = r.suppress_softly(without_decay, &op.most, &drops)?;
    let is_kept = r.less(r.iota(DType::I32, op.most.clone())?, count)?;
    r.gather(padded, r.squeeze(r.emit(NonZero { count: op.count.clone() }, &[is_kept])?, &[1])?, 0, 0)
}
