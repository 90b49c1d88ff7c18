//! The result types of ONNX ops that cannot be run or converted.

use super::dtype_of;
use crate::Result;
use crate::ir::{DType, Type};
use crate::lower::{Cx, ShapeRule};

pub const RULES: &[(&str, ShapeRule)] = &[
    ("QuantizeLinear", |c| {
        like_input(c, dtype_or(c, "output_dtype", c.optional(2).map_or(DType::U8, |zero| c.dtype(zero)))?)
    }),
    ("DequantizeLinear", |c| like_input(c, dtype_or(c, "output_dtype", c.dtype(c.arg(1)?))?)),
    ("DynamicQuantizeLinear", |c| {
        Ok([like_input(c, DType::U8)?, vec![Type::new(DType::F32, vec![]), Type::new(DType::U8, vec![])]].concat())
    }),
    ("MatMulInteger", |c| product(c, 1, DType::I32)),
    ("QLinearMatMul", |c| product(c, 3, c.dtype(c.arg(7)?))),
    ("ConvInteger", |c| convolved(c, 1, DType::I32)),
    ("QLinearConv", |c| convolved(c, 3, c.dtype(c.arg(7)?))),
];

pub fn dtype_or(c: &Cx, name: &str, default: DType) -> Result<DType> {
    Ok(Some(c.int(name, 0)?).filter(|&code| code != 0).map_or(default, dtype_of))
}

fn like_input(c: &Cx, dtype: DType) -> Result<Vec<Type>> {
    Ok(vec![Type::new(dtype, c.dims(c.x()?))])
}

fn product(c: &Cx, weights: usize, dtype: DType) -> Result<Vec<Type>> {
    Ok(vec![Type::new(dtype, c.dims(c.matmul(c.float_like(c.x()?), c.float_like(c.arg(weights)?))?))])
}

fn convolved(c: &Cx, weights: usize, dtype: DType) -> Result<Vec<Type>> {
    let result = super::lower_nn::conv(c, c.float_like(c.x()?), c.float_like(c.arg(weights)?), None)?;
    Ok(vec![Type::new(dtype, c.dims(result))])
}
