//! Products of bytes that give floats: those of dynamic quantization, of hybrid weights, and of layers whose results
//! are left as floats.

use tensorlathe_ir::prim::{Activation, Arithmetic, Binary, Dequantize, Fused, Integer, IntegerProduct, Prim};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use super::bytes::{Context, is_byte};
use super::products::{Weights, activation_of, by_channel};
use crate::quantized::accumulators::LARGEST_SUM;

/// The positions of these among the operands of an integer product.
const MULTIPLIERS: usize = 3;
const BIAS: usize = 4;

pub fn rule(context: &Context, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let r = context.r;
    match op {
        _ if op.is_product() && r.dtype(operands[0]) == DType::F32 => product(context, op, operands),
        Prim::Cast(cast) if cast.to == DType::F32 && r.dtype(operands[0]) == DType::I32 => {
            cast_product(context, operands[0])
        }
        Prim::Binary(op @ (Binary::Mul | Binary::Add)) => match fold(context, *op, operands[0], operands[1])? {
            None => fold(context, *op, operands[1], operands[0]),
            folded => Ok(folded),
        },
        _ => Ok(None),
    }
}

/// `MatMulInteger` and `ConvInteger` are products of `int32` casts of bytes that are dequantized with a scale of 1.
fn cast_product(context: &Context, sums: ValueId) -> Result<Option<ValueId>> {
    let r = context.r;
    let Some((op, operands)) = r.sole_producer(sums).filter(|(op, _)| op.is_product()) else { return Ok(None) };
    let before_cast = |integers: ValueId| match r.producer(integers)? {
        (Prim::Const(constant), _) => constant.stored_form().map(|_| integers),
        (Prim::Cast(_), floats) => match r.producer(floats[0])? {
            (Prim::Dequantize(_), operands) if r.splat(operands[1]) == Some(1.0) => Some(floats[0]),
            _ => None,
        },
        _ => None,
    };
    let Some(operands) = operands.into_iter().map(before_cast).collect::<Option<Vec<_>>>() else { return Ok(None) };
    context.count_for(sums);
    product(context, &op, &operands)
}

fn product(context: &Context, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let r = context.r;
    let weights = Weights::of(context, op, operands[1]).filter(|weights| weights.largest_sum <= LARGEST_SUM);
    let Some(weights) = weights else { return Ok(None) };
    let channels = weights.scales.len();
    let mut multipliers = r.constant(Tensor::new(&[channels], weights.scales.clone())?);
    let (x, zero_point) = match r.producer(operands[0]) {
        Some((Prim::Dequantize(Dequantize { bits: 8 }), stored))
            if r.dtype(operands[0]) == DType::F32
                && is_byte(r.dtype(stored[0]))
                && r.ty(stored[1]).count() == Some(1) =>
        {
            if r.splat(stored[1]) != Some(1.0) {
                multipliers = r.mul(multipliers, r.reshape(stored[1], vec![Dim::ONE])?)?;
            }
            (stored[0], stored[2])
        }
        _ if weights.is_hybrid
            && context.arithmetic == Arithmetic::FloatAway
            && has_hybrid_kernel(context, op, operands) =>
        {
            (operands[0], r.scalar(DType::U8, 0.0)?)
        }
        _ => return Ok(None),
    };
    let bias = match operands.get(2) {
        Some(&bias) => bias,
        None => r.constant(Tensor::new(&[1], vec![0.0f32])?),
    };
    let product = IntegerProduct { op: op.clone(), weight_zero_points: weights.zero_points, to_bytes: None };
    context.emit(Integer::Product(product), &[x, weights.value, zero_point, multipliers, bias])
}

/// A depthwise convolution does too little with each float to gain from rounding it.
fn has_hybrid_kernel(context: &Context, op: &Prim, operands: &[ValueId]) -> bool {
    let is_dense = match op {
        Prim::MatMul(_) => context.r.rank(operands[1]) == 2,
        Prim::Conv(conv) => conv.groups == 1,
        _ => false,
    };
    is_dense && context.r.dtype(operands[0]) == DType::F32
}

/// Makes a factor or a term for each channel part of the product that gives `y`, if that has no bias yet.
fn fold(context: &Context, op: Binary, y: ValueId, numbers: ValueId) -> Result<Option<ValueId>> {
    let r = context.r;
    let Some((Prim::Fused(Fused::Integer(integer)), mut operands)) = r.sole_producer(y) else { return Ok(None) };
    let Integer::Product(IntegerProduct { op: float_op, to_bytes: None, .. }) = &*integer else { return Ok(None) };
    if activation_of(float_op) != Activation::None || context.scalar(operands[BIAS]) != Some(0.0) {
        return Ok(None);
    }
    let channels = r.dims(y).pop();
    let fits =
        |numbers: &ValueId| r.dims(*numbers).pop().is_some_and(|length| length.is(1) || Some(length) == channels);
    let Some(numbers) = by_channel(context, numbers)?.filter(fits) else { return Ok(None) };
    context.count_for(y);
    if op == Binary::Add {
        operands[BIAS] = numbers;
    } else if are_ones(context, operands[MULTIPLIERS])? {
        operands[MULTIPLIERS] = numbers;
    } else {
        operands[MULTIPLIERS] = r.mul(operands[MULTIPLIERS], numbers)?;
    }
    context.emit(*integer, &operands)
}

fn are_ones(context: &Context, multipliers: ValueId) -> Result<bool> {
    let Some(constant) = context.r.as_constant(multipliers) else { return Ok(false) };
    Ok(constant.tensor()?.words::<f32>().iter().all(|&multiplier| multiplier == 1.0))
}
