//! Quantizing and dequantizing.

use tensorlathe_ir::prim::{Dequantize, Quantize};
use tensorlathe_ir::{DType, Quantization, Result, Tensor};

use crate::simd::clamp;
use crate::{View, collapse};

/// How many scales and zero points are broadcast at a time.
const BLOCK: usize = 1024;

/// Maps each value with its scale and its zero point.
fn mapped<T: Copy, U>(values: &[T], operands: &[Tensor], map: impl Fn(T, f32, i32) -> U) -> Result<Vec<U>> {
    let view = collapse(vec![View::broadcast(operands[1].shape(), operands[0].shape())]).remove(0);
    let scales = operands[1].cast(DType::F32)?;
    let zero_points = operands[2].cast(DType::I32)?;
    let mut block_scales = [0.0; BLOCK];
    let mut block_zero_points = [0; BLOCK];
    let mut out = Vec::with_capacity(values.len());
    for (start, values) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
        view.read(scales.words(), start, &mut block_scales[..values.len()]);
        view.read(zero_points.words(), start, &mut block_zero_points[..values.len()]);
        let parameters = block_scales.iter().zip(&block_zero_points);
        out.extend(values.iter().zip(parameters).map(|(&x, (&scale, &zero_point))| map(x, scale, zero_point)));
    }
    Ok(out)
}

/// The operands are the floats, the scale and the zero point.
pub fn quantize(op: &Quantize, operands: &[Tensor]) -> Result<Tensor> {
    let dtype = operands[2].dtype();
    let (low, high) = op.bounds(dtype);
    let round = |x: f32, scale: f32, zero_point: i32| {
        clamp((x / scale).round_ties_even() + zero_point as f32, low as f32, high as f32) as i32
    };
    let floats = operands[0].cast(DType::F32)?;
    if dtype.size() == 1 {
        let bytes = mapped(floats.words(), operands, |x, scale, zero_point| round(x, scale, zero_point) as u8)?;
        return Tensor::from_words(dtype, floats.shape(), bytes);
    }
    Tensor::new(floats.shape(), mapped(floats.words(), operands, round)?)?.cast(dtype)
}

/// The operands are the integers, the scale and the zero point.
pub fn dequantize(operands: &[Tensor]) -> Result<Tensor> {
    let integers = &operands[0];
    let real = |q: i32, scale: f32, zero_point: i32| q.wrapping_sub(zero_point) as f32 * scale;
    let floats = match integers.dtype() {
        DType::I8 => mapped(integers.words(), operands, |q: i8, scale, zero_point| real(q.into(), scale, zero_point)),
        DType::U8 => mapped(integers.words(), operands, |q: u8, scale, zero_point| real(q.into(), scale, zero_point)),
        _ => mapped(integers.cast(DType::I32)?.words(), operands, real),
    };
    Tensor::new(integers.shape(), floats?)?.cast(operands[1].dtype())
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
    let slices = quantization.scales.iter().zip(&quantization.zero_points).cycle();
    slices.flat_map(move |(&scale, &zero_point)| std::iter::repeat_n((scale.into(), zero_point as f64), run))
}
