//! Lowering rules for ONNX's quantized ops.

use super::dtype_or;
use crate::ir::{DType, Dim, Type, ValueId};
use crate::lower::{Cx, MultiRule, Rule};
use crate::prim::{Binary, Dequantize, Quantize, Reduction, Unary};
use crate::{Error, Result};

pub const RULES: &[(&str, Rule)] = &[
    ("QuantizeLinear", |c| {
        // Only float8 types can do other than saturate.
        c.attr("saturate");
        let (x, scale) = (c.x()?, c.arg(1)?);
        let (precision, to) = (dtype_or(c, "precision", c.dtype(scale))?, dtype_or(c, "output_dtype", DType::U8)?);
        if let Some(shaped) = refused(c, c.optional(2).map_or(to, |zero| c.dtype(zero)), None) {
            return shaped;
        }
        let precision = if precision.is_float() { precision } else { DType::F32 };
        let [scale, zero] = parameters(c, c.cast(scale, precision)?, to)?;
        quantized(c, c.cast(x, precision)?, scale, zero)
    }),
    ("DequantizeLinear", |c| {
        let (q, scale) = (c.x()?, c.arg(1)?);
        let to = dtype_or(c, "output_dtype", c.dtype(scale))?;
        if let Some(shaped) = refused(c, c.dtype(q), Some(to)) {
            return shaped;
        }
        let [scale, zero] = parameters(c, c.cast(scale, to)?, c.dtype(q))?;
        c.emit(Dequantize { bits: bits_of(c, q)? }, &[q, scale, zero])
    }),
    ("MatMulInteger", |c| product(c, [0, 2], [1, 3])),
    ("ConvInteger", |c| convolved(c, [0, 2], [1, 3])),
    ("QLinearMatMul", |c| {
        let scale = c.mul(c.cast(for_rows(c, c.arg(1)?)?, DType::F32)?, c.cast(c.arg(4)?, DType::F32)?)?;
        requantized(c, product(c, [0, 2], [3, 5])?, scale, for_rows(c, c.arg(6)?)?, for_rows(c, c.arg(7)?)?)
    }),
    ("QLinearConv", |c| {
        let sums = convolved(c, [0, 2], [3, 5])?;
        let along_channels = |vector| c.lay_along(c.flatten(vector)?, 1, c.rank(sums));
        let biased = c.optional(8).map_or(Ok(sums), |bias| c.add(sums, along_channels(bias)?))?;
        requantized(c, biased, c.mul(c.arg(1)?, along_channels(c.arg(4)?)?)?, c.arg(6)?, c.arg(7)?)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("DynamicQuantizeLinear", |c| {
    let (x, axes) = (c.x()?, (0..c.rank(c.x()?) as i64).collect::<Vec<_>>());
    let end = |kind, op| c.binary(op, c.reduce(kind, x, &axes, false)?, 0.0);
    let (least, most) = (end(Reduction::Min, Binary::Min)?, end(Reduction::Max, Binary::Max)?);
    let scale = c.select(c.binary(Binary::Equal, least, most)?, 1.0, c.div(c.sub(most, least)?, 255.0)?)?;
    let zero = c.cast(c.unary(Unary::Round, c.clamp(c.sub(0.0, c.div(least, scale)?)?, 0.0, 255.0)?)?, DType::U8)?;
    Ok(vec![quantized(c, x, scale, zero)?, scale, zero])
})];

fn bits_of(c: &Cx, q: ValueId) -> Result<usize> {
    if !c.dtype(q).is_integer() {
        unsupported!("{} is not supported as a quantized type", c.dtype(q));
    }
    Ok(8 * c.dtype(q).size())
}

/// For a quantized type that is not supported, a result that still has its shape. Its type is that one by default.
fn refused(c: &Cx, dtype: DType, to: Option<DType>) -> Option<Result<ValueId>> {
    (!dtype.is_integer()).then(|| {
        c.defer(Error::unsupported(format!("{dtype} is not supported as a quantized type")));
        ["axis", "block_size"].into_iter().for_each(|name| _ = c.attr(name));
        Ok(c.opaque(Type::new(to.unwrap_or(dtype), c.dims(c.x()?))))
    })
}

fn quantized(c: &Cx, x: ValueId, scale: ValueId, zero: ValueId) -> Result<ValueId> {
    c.emit(Quantize { bits: bits_of(c, zero)? }, &[x, c.with_rank(scale, c.rank(x))?, c.with_rank(zero, c.rank(x))?])
}

/// The scale and the zero point, laid out for the first input. A block's are repeated for each of its elements.
fn parameters(c: &Cx, scale: ValueId, default: DType) -> Result<[ValueId; 2]> {
    let (x, axis, block) = (c.x()?, c.int("axis", 1)?, c.int("block_size", 0)?);
    let zero = c.optional(2).map_or_else(|| c.filled(default, 0.0, c.dims(scale)), Ok)?;
    let lay = |own: ValueId| match () {
        () if c.ty(own).count() == Some(1) => c.reshape(own, vec![Dim::ONE; c.rank(x)]),
        () if block <= 0 => c.lay_along(own, c.axis(x, axis)?, c.rank(x)),
        () => {
            let axis = c.axis(x, axis)?;
            c.gather(own, c.div(c.iota(DType::I32, c.dims(x).remove(axis))?, block as f64)?, axis, 0)
        }
    };
    Ok([lay(scale)?, lay(zero)?])
}

/// A vector of a matrix's parameters has one for each row.
fn for_rows(c: &Cx, own: ValueId) -> Result<ValueId> {
    match c.ty(own) {
        ty if ty.count() == Some(1) => c.reshape(own, vec![]),
        ty if ty.rank() == 1 => c.unsqueeze(own, &[1]),
        _ => Ok(own),
    }
}

/// An input less its zero point, as `int32`.
fn centred(c: &Cx, [values, zero]: [usize; 2], lay: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    bits_of(c, c.arg(values)?)?;
    let wide = c.cast(c.arg(values)?, DType::I32)?;
    c.optional(zero).map_or(Ok(wide), |zero| c.sub(wide, c.cast(lay(zero)?, DType::I32)?))
}

fn product(c: &Cx, a: [usize; 2], b: [usize; 2]) -> Result<ValueId> {
    c.matmul(centred(c, a, |zero| for_rows(c, zero))?, centred(c, b, Ok)?)
}

fn convolved(c: &Cx, x: [usize; 2], filter: [usize; 2]) -> Result<ValueId> {
    let filter = centred(c, filter, |zero| c.lay_along(c.flatten(zero)?, 0, c.rank(c.x()?)))?;
    super::lower_nn::conv(c, centred(c, x, Ok)?, filter, None)
}

fn requantized(c: &Cx, sums: ValueId, scale: ValueId, to_scale: ValueId, zero: ValueId) -> Result<ValueId> {
    let real = c.mul(c.cast(sums, DType::F32)?, c.div(scale, c.cast(to_scale, DType::F32)?)?)?;
    quantized(c, real, c.filled(DType::F32, 1.0, c.dims(zero))?, zero)
}
