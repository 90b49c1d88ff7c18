//! Between floats and the integers that stand for them. The operands are the values, a scale and a zero point, all of
//! one rank. The last two have the same shape, and broadcast to the values'.

use serde::{Deserialize, Serialize};

use super::{Prim, Primitive, exactly, is_float, same_dtype};
use crate::{DType, Result, Type};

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
        if dtype.range().0 < 0.0 { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

fn parameters<'a>(operands: &[&'a Type], bits: usize) -> Result<[&'a Type; 3]> {
    let all @ [x, scale, zero] = exactly(operands)?;
    is_float(scale)?;
    let is_narrow = zero.dtype.is_integer() && zero.dtype.size() <= 4 && zero.dtype != DType::U32;
    ensure!(is_narrow && (2..=8 * zero.dtype.size()).contains(&bits), "{zero} is no zero point of {bits} bits");
    let fits = scale.rank() == x.rank() && scale.dims.iter().zip(&x.dims).all(|(own, n)| own.is(1) || !own.differs(n));
    ensure!(fits && zero.dims == scale.dims, "the scale {scale} and the zero point {zero} do not fit {x}");
    Ok(all)
}

impl Primitive for Quantize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, scale, zero] = parameters(operands, self.bits)?;
        same_dtype(&[x, scale])?;
        Ok(vec![zero.with_dims(x.dims.clone())])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(self.clone().into())
    }
}

impl Primitive for Dequantize {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [q, scale, zero] = parameters(operands, self.bits)?;
        same_dtype(&[q, zero])?;
        Ok(vec![scale.with_dims(q.dims.clone())])
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        Some(self.clone().into())
    }
}
