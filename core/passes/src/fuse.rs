//! Fuses padding before a convolution, and per-channel arithmetic and activations after a convolution or matmul.
//! Batch normalisation is lowered to such arithmetic, so it fuses here too.

use std::ops::Range;

use tensorlathe_ir::prim::{Activation, Binary, Conv, PadMode, Padding, Prim};
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use crate::{Rewriter, rewrite, trained};

/// A larger bias is there to cancel a sum of its size, or to round it. Rounding it anew would show in the result.
pub const LARGEST_BIAS: f64 = 256.0;
/// With such a factor, large weights are not computed only to look at their range.
const ORDINARY_FACTORS: Range<f64> = 1e-6..1e6;
/// These are far from where `float32` overflows or loses digits.
const ORDINARY_WEIGHTS: Range<f64> = 1e-25..1e25;

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match (&node.op, operands) {
        (Prim::Conv(conv), _) => padding(r, conv, operands),
        (Prim::Unary(op), &[x]) => Activation::of(*op).map_or(Ok(None), |activation| activate(r, activation, x)),
        (Prim::Binary(op), &[a, b]) if op.commutes() && r.as_constant(a).is_some() => per_channel(r, *op, b, a),
        (Prim::Binary(op), &[a, b]) => per_channel(r, *op, a, b),
        _ => Ok(None),
    })
}

fn padding(r: &Rewriter, conv: &Conv, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let (Some((Prim::Pad(pad), inner)), Padding::Explicit(own)) = (r.producer(operands[0]), &conv.window.padding)
    else {
        return Ok(None);
    };
    let spatial = conv.window.layout.spatial_axes(pad.pads.len());
    let amounts: Option<Vec<(i64, i64)>> =
        pad.pads.iter().map(|(before, after)| before.known().zip(after.known())).collect();
    let is_spatial =
        |amounts: &Vec<_>| amounts.iter().enumerate().all(|(axis, &pair)| spatial.contains(&axis) || pair == (0, 0));
    let is_zeros = pad.mode == PadMode::Constant && r.splat(inner[1]) == Some(0.0);
    let Some(amounts) = amounts.filter(|amounts| is_zeros && is_spatial(amounts)) else { return Ok(None) };
    let mut conv = conv.clone();
    conv.window.padding =
        Padding::Explicit(own.iter().zip(&amounts[spatial]).map(|(a, b)| (a.0 + b.0, a.1 + b.1)).collect());
    r.emit(conv, &[&inner[..1], &operands[1..]].concat()).map(Some)
}

fn activate(r: &Rewriter, activation: Activation, x: ValueId) -> Result<Option<ValueId>> {
    let Some((mut op, operands)) = r.sole_producer(x) else { return Ok(None) };
    let own = match &mut op {
        Prim::Conv(conv) => &mut conv.activation,
        Prim::MatMul(matmul) if r.rank(operands[1]) == 2 => &mut matmul.activation,
        _ => return Ok(None),
    };
    if *own != Activation::Relu6 {
        *own = activation;
    }
    r.emit(op, &operands).map(Some)
}

fn per_channel(r: &Rewriter, op: Binary, x: ValueId, constant: ValueId) -> Result<Option<ValueId>> {
    let (Some((linear, mut operands)), Some(values)) = (r.sole_producer(x), r.as_constant(constant)) else {
        return Ok(None);
    };
    let dims = r.dims(x);
    let axis = match &linear {
        Prim::Conv(conv) if conv.activation == Activation::None => conv.window.layout.channel_axis(dims.len()),
        Prim::ConvTranspose(conv) => conv.window.layout.channel_axis(dims.len()),
        Prim::MatMul(matmul) if matmul.activation == Activation::None && r.rank(operands[1]) == 2 => dims.len() - 1,
        _ => return Ok(None),
    };
    let fits = |(at, &size): (usize, &usize)| size == 1 || (at == axis && dims[axis] == size.into());
    let has_weights = operands[1..].iter().all(|&weights| r.as_constant(weights).is_some());
    if !(has_weights && values.dtype().is_float() && values.shape().iter().enumerate().all(fits)) {
        return Ok(None);
    }
    let vector = r.reshape(constant, vec![Dim::from(values.shape()[axis])])?;
    let bias = operands.get(2).copied();
    match (op, bias) {
        (Binary::Add | Binary::Sub, None) => {
            let bias = r.broadcast_to(r.binary(op, 0.0, vector)?, vec![dims[axis].clone()])?;
            if r.as_constant(bias).is_none() {
                return Ok(None);
            }
            operands.push(bias);
            return r.emit(linear, &operands).map(Some);
        }
        // Each new weight would be rounded to three digits or fewer, and errors that the model does not have add up.
        _ if values.dtype().size() < 4 => return Ok(None),
        (Binary::Mul | Binary::Div, _) => {
            let Some(weights) = scaled_weights(r, op, operands[1], vector)? else { return Ok(None) };
            operands[1] = weights;
        }
        (Binary::Add | Binary::Sub, _) => {}
        _ => return Ok(None),
    }
    if let Some(bias) = bias {
        operands[2] = r.binary(op, bias, vector)?;
        if largest(r, bias)? > LARGEST_BIAS || largest(r, operands[2])? > LARGEST_BIAS {
            return Ok(None);
        }
    }
    r.emit(linear, &operands).map(Some)
}

/// The weights with a factor or divisor for each channel in them, if they stay in their type's range.
fn scaled_weights(r: &Rewriter, op: Binary, weights: ValueId, vector: ValueId) -> Result<Option<ValueId>> {
    let Some(constant) = r.as_constant(weights) else { return Ok(None) };
    if constant.stored_form().is_some() {
        return trained::scaled_weights(r, op, weights, vector);
    }
    let factor = largest(r, r.binary(op, 1.0, vector)?)?;
    // An infinite factor inside the sum would meet zeros there and make NaN.
    if factor.is_infinite() {
        return Ok(None);
    }
    let scaled = r.binary(op, weights, vector)?;
    let is_spared = !constant.is_small() && ORDINARY_FACTORS.contains(&factor);
    Ok((is_spared || ORDINARY_WEIGHTS.contains(&largest(r, scaled)?)).then_some(scaled))
}

/// The largest magnitude in a constant. NaN counts as infinite, and so does a value that is not constant.
pub fn largest(r: &Rewriter, value: ValueId) -> Result<f64> {
    let Some(constant) = r.as_constant(value) else { return Ok(f64::INFINITY) };
    let magnitudes =
        constant.tensor()?.to_floats().into_iter().map(|x| if x.is_nan() { f64::INFINITY } else { x.abs() });
    Ok(magnitudes.fold(0.0, f64::max))
}
