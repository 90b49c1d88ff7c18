//! Quantizing and dequantizing.

use tensorlathe_ir::prim::{Dequantize, Quantize};
use tensorlathe_ir::{DType, Quantization, Result, Tensor};

use crate::simd::clamp;
use crate::{View, collapse};

const BLOCK: usize = 1024;

/// Maps each value with its scale and its zero point.
fn mapped<T: Copy, U>(values: &[T], x: &[Tensor], map: impl Fn(T, f32, i32) -> U) -> Result<Vec<U>> {
    let view = collapse(vec![View::broadcast(x[1].shape(), x[0].shape())]).remove(0);
    let all_scales = x[1].cast(DType::F32)?;
    let all_zeros = x[2].cast(DType::I32)?;
    let mut scales = [0.0; BLOCK];
    let mut zeros = [0; BLOCK];
    let mut out = Vec::with_capacity(values.len());
    for (start, values) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
        view.read(all_scales.words(), start, &mut scales[..values.len()]);
        view.read(all_zeros.words(), start, &mut zeros[..values.len()]);
        out.extend(values.iter().zip(scales.iter().zip(&zeros)).map(|(&x, (&scale, &zero))| map(x, scale, zero)));
    }
    Ok(out)
}

pub fn quantize(op: &Quantize, x: &[Tensor]) -> Result<Tensor> {
    let (low, high) = op.bounds(x[2].dtype());
    let dtype = x[2].dtype();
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

/// Rounds floats to the integers that stand for them.
pub fn quantize_tensor(floats: Tensor, quantization: &Quantization) -> Result<Tensor> {
    let dtype = quantization.dtype;
    if dtype.size() <= 2 {
        let [scales, zero_points] = quantization.tensors(floats.shape().len())?;
        return crate::eval(&Quantize { bits: quantization.bits() }.into(), &[floats, scales, zero_points]);
    }
    // A bias has 32 or 64 bits, more than `float32` arithmetic keeps.
    let (lowest, highest) = dtype.range();
    let round = |(x, (scale, zero_point)): (f64, (f64, f64))| ((x / scale).round() + zero_point).clamp(lowest, highest);
    let elements = floats.to_floats().into_iter().zip(for_each_element(quantization, floats.shape()));
    Tensor::from_floats(dtype, floats.shape(), elements.map(round))
}

/// The `float32` values that integers stand for.
pub fn dequantize_tensor(integers: Tensor, quantization: &Quantization) -> Result<Tensor> {
    if quantization.dtype.size() <= 2 {
        let [scales, zero_points] = quantization.tensors(integers.shape().len())?;
        return crate::eval(&Dequantize { bits: quantization.bits() }.into(), &[integers, scales, zero_points]);
    }
    let real = |(integer, (scale, zero_point)): (f64, (f64, f64))| (integer - zero_point) * scale;
    let elements = integers.to_floats().into_iter().zip(for_each_element(quantization, integers.shape()));
    Tensor::from_floats(DType::F32, integers.shape(), elements.map(real))
}

/// The scale and the zero point of each element in turn.
fn for_each_element(quantization: &Quantization, shape: &[usize]) -> impl Iterator<Item = (f64, f64)> {
    let run = shape.iter().skip(quantization.axis + 1).product::<usize>().max(1);
    let slices = quantization.scales.iter().zip(&quantization.zeros).cycle();
    slices.flat_map(move |(&scale, &zero_point)| std::iter::repeat_n((scale.into(), zero_point as f64), run))
}
