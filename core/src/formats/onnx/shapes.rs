//! The result types of ONNX ops that cannot be run or converted.

use super::dtype_of;
use crate::Result;
use crate::ir::{DType, Type};
use crate::lower::{Cx, ShapeRule};

pub const RULES: &[(&str, ShapeRule)] = &[
    ("TensorScatter", |c| Ok(vec![c.ty(c.x()?)])),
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
    ("GridSample", |c| match (&c.dims(c.x()?)[..], &c.dims(c.arg(1)?)[..]) {
        ([batch, channels, ..], [_, space @ .., _]) => {
            Ok(vec![c.ty(c.x()?).with_dims([&[batch.clone(), channels.clone()], space].concat())])
        }
        _ => bail!("needs images and a grid"),
    }),
    ("LSTM GRU RNN", recurrent),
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

fn recurrent(c: &Cx) -> Result<Vec<Type>> {
    let (x, input, recurrence) = (c.ty(c.x()?), c.ty(c.arg(1)?), c.ty(c.arg(2)?));
    let ([first, second, features], [_, _, takes], [directions, rows, hidden]) =
        (&x.dims[..], &input.dims[..], &recurrence.dims[..])
    else {
        bail!("its input and weights must have 3 axes")
    };
    let gates = [("LSTM", 4), ("GRU", 3)].into_iter().find(|(op, _)| c.is(op)).map_or(1, |(_, gates)| gates);
    ensure!(!features.differs(takes), "its weights take {takes} features, not {features}");
    ensure!(!rows.differs(&(hidden * gates)), "its recurrence weights need {} rows, not {rows}", hidden * gates);
    let (sequence, state) = if c.flag("layout")? {
        ([first, second, directions, hidden], [first, directions, hidden])
    } else {
        ([first, directions, second, hidden], [directions, second, hidden])
    };
    Ok([&sequence[..], &state, &state].map(|dims| x.with_dims(dims.iter().copied().cloned().collect())).to_vec())
}
