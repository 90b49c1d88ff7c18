//! Reads a tensor's bytes as another type's, in arithmetic that every target has.

use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::Builder;

/// The bits of a `float32`'s fraction, as a factor.
const FRACTION: f64 = 8_388_608.0;

impl Builder {
    /// A wider type takes the last axis, and a narrower one adds it. Bytes are little-endian. All NaNs are alike.
    pub fn bitcast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        let from = self.dtype(x);
        let is_known = |own: DType| own.is_integer() || own == DType::F32;
        match (from, to) {
            _ if from == to => Ok(x),
            _ if !is_known(from) || !is_known(to) => unsupported!("only integers and float32 are supported"),
            (DType::F32, _) => self.bitcast(self.bits_of(x)?, to),
            (_, DType::F32) => self.float_of(self.bitcast(x, DType::I32)?),
            _ if from.size() == to.size() => self.cast(x, to),
            _ => self.regroup(x, to),
        }
    }

    fn regroup(&self, x: ValueId, to: DType) -> Result<ValueId> {
        let from = self.dtype(x);
        let narrow = from.size().min(to.size());
        let wide = from.size().max(to.size());
        let parts = wide / narrow;
        let dtype = if wide == 8 { DType::I64 } else { DType::I32 };
        let weights = Tensor::from_ints(dtype, &[parts], (0..parts).map(|at| 1 << (8 * narrow * at)).collect())?;
        let x = self.cast(x, dtype)?;
        let weights = self.constant(weights);
        if from.size() == wide {
            return self.cast(self.binary(Binary::FloorDiv, self.unsqueeze(x, &[-1])?, weights)?, to);
        }
        ensure!(self.dims(x).last() == Some(&parts.into()), "its last axis must have length {parts}");
        // The last part keeps its sign, so that the sum cannot overflow.
        let span = 256f64.powi(narrow as i32);
        let is_last = self.equal(self.iota(DType::I32, parts.into())?, (parts - 1) as f64)?;
        let offset = self.mul(self.cast(is_last, dtype)?, span / 2.0)?;
        let digits = self.sub(self.binary(Binary::FloorMod, self.add(x, offset)?, span)?, offset)?;
        self.cast(self.reduce(Reduction::Sum, self.mul(digits, weights)?, &[-1], false)?, to)
    }

    /// The least magnitude that has each exponent, but for exponent 0, which shares the scale of exponent 1.
    fn scales(&self) -> Result<ValueId> {
        Ok(self.constant(Tensor::new(&[256], (0..256u32).map(|at| f32::from_bits(at.max(1) << 23)).collect())?))
    }

    fn float_of(&self, bits: ValueId) -> Result<ValueId> {
        let exponent = self.binary(Binary::FloorMod, self.binary(Binary::FloorDiv, bits, FRACTION)?, 256.0)?;
        let fraction = self.div(self.cast(self.binary(Binary::FloorMod, bits, FRACTION)?, DType::F32)?, FRACTION)?;
        let whole = self.add(fraction, self.cast(self.min(exponent, 1.0)?, DType::F32)?)?;
        let is_nan = self.binary(Binary::And, self.equal(exponent, 255.0)?, self.less(0.0, fraction)?)?;
        let size = self.select(is_nan, f64::NAN, self.mul(whole, self.gather(self.scales()?, exponent, 0, 0)?)?)?;
        self.select(self.less(bits, 0.0)?, self.unary(Unary::Neg, size)?, size)
    }

    fn bits_of(&self, x: ValueId) -> Result<ValueId> {
        let size = self.unary(Unary::Abs, x)?;
        let scales = self.scales()?;
        let mut exponent = self.filled(DType::I32, 0.0, self.dims(x))?;
        for step in (0..8).rev().map(|bit| f64::from(1 << bit)) {
            let higher = self.add(exponent, step)?;
            exponent = self.select(self.less(size, self.gather(scales, higher, 0, 0)?)?, exponent, higher)?;
        }
        let whole = self.div(size, self.gather(scales, exponent, 0, 0)?)?;
        let fraction = self.sub(whole, self.cast(self.min(exponent, 1.0)?, DType::F32)?)?;
        let special =
            self.select(self.equal(x, x)?, self.filled(DType::F32, 0.0, vec![Dim::ONE; self.rank(x)])?, 0.5)?;
        let fraction = self.mul(self.select(self.equal(exponent, 255.0)?, special, fraction)?, FRACTION)?;
        let bits = self.add(self.mul(exponent, FRACTION)?, self.cast(fraction, DType::I32)?)?;
        // The reciprocal tells the sign of a zero.
        let is_negative = self.less(self.select(self.equal(x, 0.0)?, self.div(1.0, x)?, x)?, 0.0)?;
        self.select(is_negative, self.add(bits, f64::from(i32::MIN))?, bits)
    }
}
