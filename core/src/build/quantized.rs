//! Quantizing and dequantizing on grids that are known.

use super::Builder;
use crate::Result;
use crate::ir::{Coded, DType, Dim, Grid, Tensor, ValueId};
use crate::prim::{Dequantize, Prim, Quantize, Unary};

const MOST_CHANNELS: u64 = 1 << 20;

impl Builder {
    fn with_grid(&self, op: Prim, x: ValueId, grid: &Grid) -> Result<ValueId> {
        let [scale, zero] = grid.tensors(self.rank(x))?.map(|own| self.constant(own));
        self.emit(op, &[x, scale, zero])
    }

    pub fn quantize(&self, x: ValueId, grid: &Grid) -> Result<ValueId> {
        self.with_grid(Quantize { bits: grid.bits() }.into(), x, grid)
    }

    pub fn dequantize(&self, q: ValueId, grid: &Grid) -> Result<ValueId> {
        ensure!(self.dtype(q) == grid.dtype, "{} is not quantized as {}", self.ty(q), grid.dtype);
        match self.as_constant(q) {
            Some(values) => self.coded(Coded { values, grid: Some(grid.clone()), is_hybrid: false }),
            None => self.with_grid(Dequantize { bits: grid.bits() }.into(), q, grid),
        }
    }

    pub fn coded(&self, coded: Coded) -> Result<ValueId> {
        Ok(self.constant(coded.into_constant()?))
    }

    /// The nearest floats that `grid` has.
    pub fn rounded(&self, x: ValueId, grid: &Grid) -> Result<ValueId> {
        match self.as_constant(x) {
            Some(constant) => self.coded(Coded::rounded(&constant, grid.clone())?),
            None => self.dequantize(self.quantize(x, grid)?, grid),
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
    pub fn grid_of(&self, operands: &[ValueId]) -> Option<Grid> {
        Grid::of(&self.as_constant(operands[1])?, &self.as_constant(operands[2])?)
    }

    /// The one grid that all of a value's elements lie on, if it has just been dequantized.
    pub fn grid_under(&self, x: ValueId) -> Option<Grid> {
        let (Prim::Dequantize(op), operands) = self.producer(x)? else { return None };
        self.grid_of(&operands).filter(|grid| grid.is_single() && grid.bits() == op.bits && op.bits <= 16)
    }

    /// A `Quantize` or a `Dequantize` in plain arithmetic.
    pub fn spelled_out(&self, op: &Prim, operands: &[ValueId]) -> Result<ValueId> {
        let (x, scale, dtype) = (operands[0], operands[1], self.dtype(operands[2]));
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
