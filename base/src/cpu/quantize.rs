//! Quantizing and dequantizing.

use super::simd::clamp;
use crate::Result;
use crate::exec::{View, collapse};
use crate::ir::{DType, Tensor};
use crate::prim::Quantize;

const BLOCK: usize = 1024;

/// Maps each value with its scale and its zero point.
fn mapped<T: Copy, U>(values: &[T], x: &[Tensor], map: impl Fn(T, f32, i32) -> U) -> Result<Vec<U>> {
    let view = collapse(vec![View::broadcast(x[1].shape(), x[0].shape())]).remove(0);
    let (all_scales, all_zeros) = (x[1].cast(DType::F32)?, x[2].cast(DType::I32)?);
    let (mut scales, mut zeros, mut out) = ([0.0; BLOCK], [0; BLOCK], Vec::with_capacity(values.len()));
    for (start, values) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
        view.read(all_scales.words(), start, &mut scales[..values.len()]);
        view.read(all_zeros.words(), start, &mut zeros[..values.len()]);
        out.extend(values.iter().zip(scales.iter().zip(&zeros)).map(|(&x, (&scale, &zero))| map(x, scale, zero)));
    }
    Ok(out)
}

pub fn quantize(op: &Quantize, x: &[Tensor]) -> Result<Tensor> {
    let ((low, high), dtype) = (op.bounds(x[2].dtype()), x[2].dtype());
    let step = |x: f32, scale: f32, zero: i32| {
        clamp((x / scale).round_ties_even() + zero as f32, low as f32, high as f32) as i32
    };
    let floats = x[0].cast(DType::F32)?;
    match dtype.size() {
        1 => Tensor::from_words(dtype, floats.shape(), mapped(floats.words(), x, |x, s, z| step(x, s, z) as u8)?),
        _ => Tensor::new(floats.shape(), mapped(floats.words(), x, step)?)?.cast(dtype),
    }
}

pub fn dequantize(x: &[Tensor]) -> Result<Tensor> {
    let real = |q: i32, scale: f32, zero: i32| q.wrapping_sub(zero) as f32 * scale;
    let floats = match x[0].dtype() {
        DType::I8 => mapped(x[0].words(), x, |q: i8, scale, zero| real(q.into(), scale, zero)),
        DType::U8 => mapped(x[0].words(), x, |q: u8, scale, zero| real(q.into(), scale, zero)),
        _ => mapped(x[0].cast(DType::I32)?.words(), x, real),
    };
    Tensor::new(x[0].shape(), floats?)?.cast(x[1].dtype())
}
