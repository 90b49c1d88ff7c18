//! Quantizing and dequantizing on grids that are known.

use tensorlathe_ir::prim::{Dequantize, Prim, Quantize, Unary};
use tensorlathe_ir::{DType, Dim, Quantization, Result, StoredForm, Tensor, ValueId};

use crate::{Builder, floats_of, quantized_form};

const MOST_CHANNELS: u64 = 1 << 20;

impl Builder {
    fn with_quantization(&self, op: Prim, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        let [scale, zero] = quantization.tensors(self.rank(x))?.map(|own| self.constant(own));
        self.emit(op, &[x, scale, zero])
    }

    pub fn quantize(&self, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        self.with_quantization(Quantize { bits: quantization.bits() }.into(), x, quantization)
    }

    pub fn dequantize(&self, q: ValueId, quantization: &Quantization) -> Result<ValueId> {
        ensure!(self.dtype(q) == quantization.dtype, "{} is not quantized as {}", self.ty(q), quantization.dtype);
        match self.as_constant(q) {
            Some(values) => {
                self.stored_form(StoredForm { values, quantization: Some(quantization.clone()), is_hybrid: false })
            }
            None => self.with_quantization(Dequantize { bits: quantization.bits() }.into(), q, quantization),
        }
    }

    pub fn stored_form(&self, stored_form: StoredForm) -> Result<ValueId> {
        Ok(self.constant(floats_of(stored_form)?))
    }

    /// The nearest floats that `grid` has.
    pub fn rounded(&self, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
        match self.as_constant(x) {
            Some(constant) => self.stored_form(quantized_form(&constant, quantization.clone())?),
            None => self.dequantize(self.quantize(x, quantization)?, quantization),
        }
    }

    /// The same for a scale and a zero point that may be computed. With `is_narrow`, the lowest step is not used.
    pub fn rounded_by(&self, x: ValueId, [scale, zero]: [ValueId; 2], bits: usize, is_narrow: bool) -> Result<ValueId> {
        let [scale, zero] = [self.with_rank(scale, self.rank(x))?, self.with_rank(zero, self.rank(x))?];
        let round =
            |x| self.emit(Dequantize { bits }, &[self.emit(Quantize { bits }, &[x, scale, zero])?, scale, zero]);
        if !is_narrow {
            return round(x);
        }
        let lowest = Quantize { bits }.bounds(self.dtype(zero)).0 + 1;
        round(self.max(round(x)?, self.real(lowest, scale, zero)?)?)
    }

    /// Broadcasts a scale or a zero point. One for each channel stays a constant, however many there are.
    pub fn spread(&self, x: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
        let ty = self.ty(x).with_dims(dims);
        match (self.splat(x), ty.shape().filter(|_| ty.count() <= Some(MOST_CHANNELS))) {
            (Some(own), Some(shape)) => {
                let values = std::iter::repeat_n(own, shape.iter().product());
                Ok(self.constant(Tensor::from_floats(ty.dtype, &shape, values)?))
            }
            _ => self.broadcast_to(x, ty.dims),
        }
    }

    /// The float that an integer stands for.
    pub fn real(&self, q: i64, scale: ValueId, zero: ValueId) -> Result<ValueId> {
        self.mul(self.sub(q as f64, self.cast(zero, self.dtype(scale))?)?, scale)
    }

    /// The grid of the operands of a `Quantize` or a `Dequantize`.
    pub fn quantization_of(&self, operands: &[ValueId]) -> Option<Quantization> {
        Quantization::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// The one grid that all of a value's elements lie on, if it has just been dequantized.
    pub fn quantization_under(&self, x: ValueId) -> Option<Quantization> {
        let (Prim::Dequantize(op), operands) = self.producer(x)? else { return None };
        self.quantization_of(&operands)
            .filter(|quantization| quantization.is_single() && quantization.bits() == op.bits && op.bits <= 16)
    }

    /// A `Quantize` or a `Dequantize` in plain arithmetic.
    pub fn spelled_out(&self, op: &Prim, operands: &[ValueId]) -> Result<ValueId> {
        let x = operands[0];
        let scale = operands[1];
        let dtype = self.dtype(operands[2]);
        let wide = |x| self.cast(x, if self.dtype(scale) == DType::F64 { DType::F64 } else { DType::F32 });
        let Prim::Quantize(op) = op else {
            return self.cast(self.mul(self.sub(wide(x)?, wide(operands[2])?)?, wide(scale)?)?, self.dtype(scale));
        };
        let steps = self.add(self.unary(Unary::Round, self.div(wide(x)?, wide(scale)?)?)?, wide(operands[2])?)?;
        // The greatest `int32` is no `float32`.
        let (low, high) = op.bounds(dtype);
        self.cast(self.clamp(steps, low as f64, high.min(0x7fff_ff80) as f64)?, dtype)
    }
}
