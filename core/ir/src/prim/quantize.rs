//! Between floats and the integers that stand for them. The operands are the values, a scale and a zero point, all of
//! one rank. The last two have the same shape, and broadcast to the values'.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, is_float, same_dtype};
use super::{Prim, Primitive};
use crate::{DType, Dim, Result, Type};

/// `x / scale`, rounded with halves to even, plus the zero point, and clamped to `bits` bits of the zero point's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quantize {
    pub bits: usize,
}

/// `(q - zero point) * scale`, where `q` uses `bits` bits of its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dequantize {
    pub bits: usize,
}

impl Quantize {
    /// The least and the greatest result.
    pub fn bounds(&self, dtype: DType) -> (i64, i64) {
        let count = 1 << self.bits;
        let (lowest, _) = dtype.range();
        if lowest < 0.0 { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

/// Checks what both ops ask of their operands, and gives the values, the scale and the zero point.
fn checked_operands<'a>(operands: &[&'a Type], bits: usize) -> Result<[&'a Type; 3]> {
    let [x, scale, zero_point] = exactly(operands)?;
    is_float(scale)?;
    let dtype = zero_point.dtype;
    let fits_i32 = dtype.is_integer() && dtype.size() <= 4 && dtype != DType::U32;
    ensure!(fits_i32 && (2..=8 * dtype.size()).contains(&bits), "{zero_point} is no zero point of {bits} bits");
    let broadcasts = |(from, to): (&Dim, &Dim)| from.is(1) || !from.differs(to);
    let fits = scale.rank() == x.rank() && scale.dims.iter().zip(&x.dims).all(broadcasts);
    ensure!(fits && zero_point.dims == scale.dims, "the scale {scale} and the zero point {zero_point} do not fit {x}");
    Ok([x, scale, zero_point])
}

impl Primitive for Quantize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, scale, zero_point] = checked_operands(operands, self.bits)?;
        same_dtype(&[x, scale])?;
        Ok(vec![zero_point.with_dims(x.dims.clone())])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(self.clone().into())
    }
}

impl Primitive for Dequantize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [q, scale, zero_point] = checked_operands(operands, self.bits)?;
        same_dtype(&[q, zero_point])?;
        Ok(vec![scale.with_dims(q.dims.clone())])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(self.clone().into())
    }
}
