//! Reads a tensor's bytes as another type's, in arithmetic that every target has.

use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::Builder;

const FRACTION_BITS: u32 = 23;
/// Multiplying by this shifts an integer past the bits of a `float32`'s fraction.
const FRACTION_SPAN: f64 = (1 << FRACTION_BITS) as f64;
const EXPONENT_BITS: u32 = 8;
const EXPONENTS: u32 = 1 << EXPONENT_BITS;
/// The exponent of the infinities and of NaN.
const NON_FINITE_EXPONENT: f64 = (EXPONENTS - 1) as f64;

impl Builder {
    /// A wider type takes the last axis, and a narrower one adds it. Bytes are little-endian. All NaNs are alike.
    pub fn bitcast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        let from = self.dtype(x);
        let is_supported = |dtype: DType| dtype.is_integer() || dtype == DType::F32;
        match (from, to) {
            _ if from == to => Ok(x),
            _ if !is_supported(from) || !is_supported(to) => unsupported!("only integers and float32 are supported"),
            (DType::F32, _) => self.bitcast(self.bits_of(x)?, to),
            (_, DType::F32) => self.float_of(self.bitcast(x, DType::I32)?),
            _ if from.size() == to.size() => self.cast(x, to),
            _ => self.regroup(x, to),
        }
    }

    /// Splits integers into narrower ones, or joins them into wider ones. The narrow ones are the digits of the wide.
    fn regroup(&self, x: ValueId, to: DType) -> Result<ValueId> {
        let from = self.dtype(x);
        let narrow_bytes = from.size().min(to.size());
        let wide_bytes = from.size().max(to.size());
        let parts = wide_bytes / narrow_bytes;
        let dtype = if wide_bytes == 8 { DType::I64 } else { DType::I32 };
        let place_values =
            Tensor::from_ints(dtype, &[parts], (0..parts).map(|part| 1 << (8 * narrow_bytes * part)).collect())?;
        let x = self.cast(x, dtype)?;
        let place_values = self.constant(place_values);
        if from.size() == wide_bytes {
            return self.cast(self.binary(Binary::FloorDiv, self.unsqueeze(x, &[-1])?, place_values)?, to);
        }
        ensure!(self.dims(x).last() == Some(&parts.into()), "its last axis must have length {parts}");
        // The last part keeps its sign, so that the sum cannot overflow.
        let span = 256f64.powi(narrow_bytes as i32);
        let is_last = self.equal(self.iota(DType::I32, parts.into())?, (parts - 1) as f64)?;
        let offset = self.mul(self.cast(is_last, dtype)?, span / 2.0)?;
        let digits = self.sub(self.binary(Binary::FloorMod, self.add(x, offset)?, span)?, offset)?;
        self.cast(self.reduce(Reduction::Sum, self.mul(digits, place_values)?, &[-1], false)?, to)
    }

    /// The least magnitude that has each exponent, but for exponent 0, which shares the scale of exponent 1.
    fn scales(&self) -> Result<ValueId> {
        let scales = (0..EXPONENTS).map(|exponent| f32::from_bits(exponent.max(1) << FRACTION_BITS)).collect();
        Ok(self.constant(Tensor::new(&[EXPONENTS as usize], scales)?))
    }

    /// The significand's bit before the point, as a float: 0 for subnormal numbers, and 1 for all others.
    fn leading_bit(&self, exponent: ValueId) -> Result<ValueId> {
        self.cast(self.min(exponent, 1.0)?, DType::F32)
    }

    /// The `float32` that has the bits of an `int32`.
    fn float_of(&self, bits: ValueId) -> Result<ValueId> {
        let sign_and_exponent = self.binary(Binary::FloorDiv, bits, FRACTION_SPAN)?;
        let exponent = self.binary(Binary::FloorMod, sign_and_exponent, f64::from(EXPONENTS))?;
        let fraction_bits = self.binary(Binary::FloorMod, bits, FRACTION_SPAN)?;
        let fraction = self.div(self.cast(fraction_bits, DType::F32)?, FRACTION_SPAN)?;
        let significand = self.add(fraction, self.leading_bit(exponent)?)?;
        let is_nan = self.binary(Binary::And, self.equal(exponent, NON_FINITE_EXPONENT)?, self.less(0.0, fraction)?)?;
        let scale = self.gather(self.scales()?, exponent, 0, 0)?;
        let magnitude = self.select(is_nan, f64::NAN, self.mul(significand, scale)?)?;
        self.select(self.less(bits, 0.0)?, self.unary(Unary::Neg, magnitude)?, magnitude)
    }

    /// The `int32` that has the bits of a `float32`.
    fn bits_of(&self, x: ValueId) -> Result<ValueId> {
        let magnitude = self.unary(Unary::Abs, x)?;
        let scales = self.scales()?;
        // A binary search finds the exponent, from its highest bit down.
        let mut exponent = self.filled(DType::I32, 0.0, self.dims(x))?;
        for bit in (0..EXPONENT_BITS).rev() {
            let higher = self.add(exponent, f64::from(1 << bit))?;
            let is_too_high = self.less(magnitude, self.gather(scales, higher, 0, 0)?)?;
            exponent = self.select(is_too_high, exponent, higher)?;
        }
        let significand = self.div(magnitude, self.gather(scales, exponent, 0, 0)?)?;
        let finite_fraction = self.sub(significand, self.leading_bit(exponent)?)?;
        // An infinity has the fraction 0, and a quiet NaN a half.
        let is_number = self.equal(x, x)?;
        let non_finite_fraction =
            self.select(is_number, self.filled(DType::F32, 0.0, vec![Dim::ONE; self.rank(x)])?, 0.5)?;
        let fraction = self.select(self.equal(exponent, NON_FINITE_EXPONENT)?, non_finite_fraction, finite_fraction)?;
        let fraction_bits = self.mul(fraction, FRACTION_SPAN)?;
        let bits = self.add(self.mul(exponent, FRACTION_SPAN)?, self.cast(fraction_bits, DType::I32)?)?;
        // The reciprocal tells the sign of a zero.
        let is_negative = self.less(self.select(self.equal(x, 0.0)?, self.div(1.0, x)?, x)?, 0.0)?;
        self.select(is_negative, self.add(bits, f64::from(i32::MIN))?, bits)
    }
}
