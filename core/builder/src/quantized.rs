//! Quantizing and dequantizing with scales and zero points.

use tensorlathe_ir::prim::{Dequantize, Prim, Quantize, Unary};
use tensorlathe_ir::{DType, Dim, Quantization, Result, StoredForm, Tensor, ValueId};

use crate::{Builder, floats_of, quantized_form};

/// Up to this many elements, a broadcast scale or zero point is written out as a constant.
const MOST_CHANNELS: u64 = 1 << 20;
/// The greatest `int32` is no `float32`. This is the greatest that is.
const GREATEST_I32_IN_F32: i64 = 0x7fff_ff80;

impl Builder {
    /// Emits a `Quantize` or a `Dequantize`, with the scale and the zero point as constants.
    fn with_quantization(&self, op: Prim, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        let [scale, zero_point] = quantization.tensors(self.rank(x))?.map(|tensor| self.constant(tensor));
        self.emit(op, &[x, scale, zero_point])
    }

    pub fn quantize(&self, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        self.with_quantization(Quantize { bits: quantization.bits() }.into(), x, quantization)
    }

    /// The floats that the integers `q` stand for. A constant keeps those integers as its stored form.
    pub fn dequantize(&self, q: ValueId, quantization: &Quantization) -> Result<ValueId> {
        ensure!(self.dtype(q) == quantization.dtype, "{} is not quantized as {}", self.ty(q), quantization.dtype);
        match self.as_constant(q) {
            Some(values) => {
                self.stored_form(StoredForm { values, quantization: Some(quantization.clone()), is_hybrid: false })
            }
            None => self.with_quantization(Dequantize { bits: quantization.bits() }.into(), q, quantization),
        }
    }

    /// The `float32` constant that a stored form stands for.
    pub fn stored_form(&self, stored_form: StoredForm) -> Result<ValueId> {
        Ok(self.constant(floats_of(stored_form)?))
    }

    /// Fake quantization: the nearest floats that `quantization` can hold.
    pub fn fake_quantize(&self, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        match self.as_constant(x) {
            Some(constant) => self.stored_form(quantized_form(&constant, quantization.clone())?),
            None => self.dequantize(self.quantize(x, quantization)?, quantization),
        }
    }

    /// Like [`Self::rounded`], for a scale and a zero point that may be computed. With `is_narrow`, the lowest step is
    /// not used.
    pub fn fake_quantize_by(
        &self,
        x: ValueId,
        [scale, zero_point]: [ValueId; 2],
        bits: usize,
        is_narrow: bool,
    ) -> Result<ValueId> {
        let scale = self.with_rank(scale, self.rank(x))?;
        let zero_point = self.with_rank(zero_point, self.rank(x))?;
        let round = |x| {
            let quantized = self.emit(Quantize { bits }, &[x, scale, zero_point])?;
            self.emit(Dequantize { bits }, &[quantized, scale, zero_point])
        };
        let rounded = round(x)?;
        if !is_narrow {
            return Ok(rounded);
        }
        let (lowest, _) = Quantize { bits }.bounds(self.dtype(zero_point));
        round(self.max(rounded, self.real(lowest + 1, scale, zero_point)?)?)
    }

    /// Broadcasts a scale or a zero point. One for each channel stays a constant, however many there are.
    pub fn spread(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        let ty = self.ty(x).with_dims(dims);
        if let Some(number) = self.splat(x)
            && let Some(shape) = ty.shape()
            && ty.count() <= Some(MOST_CHANNELS)
        {
            let values = std::iter::repeat_n(number, shape.iter().product());
            return Ok(self.constant(Tensor::from_floats(ty.dtype, &shape, values)?));
        }
        self.broadcast_to(x, ty.dims)
    }

    /// The float that an integer stands for.
    pub fn real(&self, q: i64, scale: ValueId, zero_point: ValueId) -> Result<ValueId> {
        self.mul(self.sub(q as f64, self.cast(zero_point, self.dtype(scale))?)?, scale)
    }

    /// The scale and zero point among the operands of a `Quantize` or a `Dequantize`, if they are constants.
    pub fn quantization_of(&self, operands: &[ValueId]) -> Option<Quantization> {
        Quantization::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// The one scale and zero point that all of a value's elements have, if it has just been dequantized.
    pub fn quantization_under(&self, x: ValueId) -> Option<Quantization> {
        let (Prim::Dequantize(op), operands) = self.producer(x)? else { return None };
        self.quantization_of(&operands)
            .filter(|quantization| quantization.is_single() && quantization.bits() == op.bits && op.bits <= 16)
    }

    /// A `Quantize` or a `Dequantize` in plain arithmetic.
    pub fn quantization_as_arithmetic(&self, op: &Prim, operands: &[ValueId]) -> Result<ValueId> {
        let x = operands[0];
        let scale = operands[1];
        let zero_point = operands[2];
        let float = if self.dtype(scale) == DType::F64 { DType::F64 } else { DType::F32 };
        let widened = |x| self.cast(x, float);
        let Prim::Quantize(op) = op else {
            let steps = self.sub(widened(x)?, widened(zero_point)?)?;
            return self.cast(self.mul(steps, widened(scale)?)?, self.dtype(scale));
        };
        let steps = self.unary(Unary::Round, self.div(widened(x)?, widened(scale)?)?)?;
        let levels = self.add(steps, widened(zero_point)?)?;
        let dtype = self.dtype(zero_point);
        let (lowest, highest) = op.bounds(dtype);
        self.cast(self.clamp(levels, lowest as f64, highest.min(GREATEST_I32_IN_F32) as f64)?, dtype)
    }
}
