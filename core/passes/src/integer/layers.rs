//! Poolings, reductions, softmax, normalisation and resizing on bytes.

use tensorlathe_ir::prim::{
    Arithmetic, Binary, Float, Integer, IntegerAverage, Interpolation, Pooling, Prim, Reduce, Reduction, Unary,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use super::bytes::{Context, Target};
use crate::quantized::accumulators::sum_overflows;
use crate::rewriting::Matcher;

/// `op` on the floats `x`, as bytes of `target`.
pub fn of_bytes(context: &Context, op: Prim, x: ValueId, target: Target) -> Result<Option<ValueId>> {
    let r = context.r;
    let is_fixed_point = context.arithmetic == Arithmetic::FixedPoint;
    if let Prim::Softmax(softmax) = &op {
        return if is_fixed_point { fixed_point_softmax(context, softmax.log, x, target) } else { Ok(None) };
    }
    let Some(input) = context.bytes_behind(x) else { return Ok(None) };
    let terms = match &op {
        Prim::Resize(resize) => {
            let is_litert_kernel = is_fixed_point && resize.interpolation == Interpolation::Linear;
            let is_plain = r.rank(x) == 4 && target.is_like(&input) && !target.is_clamped;
            return if is_litert_kernel && is_plain {
                context.emit(Integer::Resize(op), &[input.value])
            } else {
                Ok(None)
            };
        }
        Prim::Pool(pool) if pool.kind != Pooling::Max && (!is_fixed_point || target.is_like(&input)) => {
            pool.window.kernel.iter().map(|&size| Dim::from(size)).collect()
        }
        Prim::Reduce(Reduce { kind: Reduction::Mean | Reduction::Sum, axes }) => {
            let dims = r.dims(x);
            axes.iter().map(|&axis| dims[axis].clone()).collect::<Vec<Dim>>()
        }
        Prim::Reduce(Reduce { kind: Reduction::Prod, .. }) if is_fixed_point => vec![],
        _ => return Ok(None),
    };
    let is_product = matches!(op, Prim::Reduce(Reduce { kind: Reduction::Prod, .. }));
    if sum_overflows(&Dim::product(&terms), input.dtype) || !(input.affine.scale / target.scale).is_normal() {
        return Ok(None);
    }
    let average = IntegerAverage {
        op,
        input_scale: Float(input.affine.scale),
        input_zero_point: input.affine.zero_point,
        output_scale: Float(target.scale),
        output: target.range,
        arithmetic: if is_fixed_point { Arithmetic::FixedPoint } else { Arithmetic::Float },
    };
    context.emit(if is_product { Integer::ReduceProd(average) } else { Integer::Average(average) }, &[input.value])
}

/// LiteRT's L2 normalisation, if `norm` is the length of each row of `x`, with the floor that it is lowered with.
pub fn l2_normalized(context: &Context, x: ValueId, norm: ValueId, target: Target) -> Result<Option<ValueId>> {
    let r = context.r;
    let normed = || {
        let (root, _) = r.match_binary(norm, Binary::Max)?;
        let (squares, axes) = r.match_reduction(r.match_unary(root, Unary::Sqrt)?, Reduction::Sum)?;
        r.match_square(squares).filter(|_| axes == [r.rank(x) - 1])
    };
    if context.arithmetic != Arithmetic::FixedPoint || normed() != Some(x) {
        return Ok(None);
    }
    let Some(input) = context.bytes_behind(x) else { return Ok(None) };
    let is_fixed_result = target.scale == 1.0 / 128.0 && target.range.zero_point == target.range.low + 128;
    if !is_fixed_result || target.is_clamped || target.range.dtype != input.dtype {
        return Ok(None);
    }
    context.emit(Integer::L2Normalize { zero_point: input.affine.zero_point }, &[input.value])
}

/// LiteRT's kernel, which has a fixed scale and zero point for its result.
fn fixed_point_softmax(context: &Context, log: bool, x: ValueId, target: Target) -> Result<Option<ValueId>> {
    let (logits, factor) = match context.r.producer(x) {
        Some((Prim::Binary(Binary::Mul), factors)) if let Some(factor) = context.scalar(factors[1]) => {
            (factors[0], factor)
        }
        _ => (x, 1.0),
    };
    let Some(input) = context.bytes_behind(logits) else { return Ok(None) };
    let (scale, zero_point) = if log { (1.0 / 16.0, target.range.high) } else { (1.0 / 256.0, target.range.low) };
    let is_fixed_result = (target.scale / scale - 1.0).abs() < 1e-3 && target.range.zero_point == zero_point;
    let is_usable_scale = (1e-7..1e7).contains(&(input.affine.scale * factor));
    if !is_fixed_result || !is_usable_scale || target.is_clamped || target.range.dtype != input.dtype {
        return Ok(None);
    }
    context.emit(Integer::Softmax { scale: Float(input.affine.scale), factor: Float(factor), log }, &[input.value])
}

/// Dynamic quantization takes both the least and the greatest element of a tensor, which one op finds at once.
pub fn range(context: &Context, reduce: &Reduce, x: ValueId) -> Result<Option<ValueId>> {
    let r = context.r;
    let Some(end) = [Reduction::Min, Reduction::Max].iter().position(|&kind| kind == reduce.kind) else {
        return Ok(None);
    };
    let is_of_all = r.dims(x).iter().enumerate().all(|(axis, size)| size.is(1) || reduce.axes.contains(&axis));
    if !is_of_all || r.dtype(x) != DType::F32 {
        return Ok(None);
    }
    Ok(context.emit_all(Integer::Range, &[x])?.map(|ends| ends[end]))
}
