//! Spells a `PRelu` on an image out, in ops that ONNX Runtime keeps in its blocked layout of channels.
//!
//! Its own kernel is slow, and needs the plain layout. In palm detection, it took half of a run.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Result, Tensor, Type};

/// On fewer elements, four more ops cost about what they save.
const FEWEST_ELEMENTS: u64 = 4096;

/// `relu(-x) * -slopes + relu(x)`, if `x` is a large image of floats with a constant slope for each channel. One of the
/// two terms is always 0, so the sum is exact.
pub fn spelled_out(e: &Emitter, x: ValueId, slopes: ValueId, ty: &Type) -> Result<Option<ValueId>> {
    let Some(constant) = e.as_constant(slopes).filter(|slopes| !slopes.is_quantized()) else { return Ok(None) };
    let &[1, channels, 1, 1] = constant.shape() else { return Ok(None) };
    let is_large = ty.with_dims(ty.dims[1..].to_vec()).count().is_none_or(|count| count >= FEWEST_ELEMENTS);
    let is_quantized = e.producer(x).is_some_and(|producer| producer.op == "DequantizeLinear");
    if ty.dtype != DType::F32 || channels < 2 || !is_large || is_quantized {
        return Ok(None);
    }
    if !constant.tensor()?.words::<f32>().iter().all(|slope| slope.is_finite()) {
        return Ok(None);
    }
    let node = |name: &str, inputs: &[ValueId]| e.node(name, inputs, &[], ty);
    // A `Neg` would leave the blocked layout, whereas a factor for each channel becomes a depthwise convolution.
    let minus_ones = e.constant(Tensor::new(constant.shape(), vec![-1.0_f32; channels])?);
    let below_zero = node("Relu", &[node("Mul", &[x, minus_ones])]);
    let sloped = node("Mul", &[below_zero, e.emit(Unary::Neg, &[slopes])?]);
    Ok(Some(node("Add", &[sloped, node("Relu", &[x])])))
}
