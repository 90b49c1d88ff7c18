//! Lowering rules for ONNX's quantized ops, and ONNX Runtime's. Each is its float op between dequantizing and quantizing.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Dequantize, Quantize, Reduction, Unary};
use tensorlathe_ir::{Constant, DType, Dim, Error, PackedIntegers, Result, Type, ValueId};

use crate::dtype_or;
use crate::lower_nn::{average_pool, conv};

pub const RULES: &[(&str, Rule)] = &[
    ("QuantizeLinear com.microsoft.QuantizeLinear", |c| {
        let x = c.x()?;
        let scale = c.arg(1)?;
        let precision = dtype_or(c, "precision", c.dtype(scale))?;
        let to = dtype_or(c, "output_dtype", DType::U8)?;
        let to = c.optional(2).map_or(to, |zero| c.dtype(zero));
        let (dtype, bits) =
            c.optional(2).map(|zero| unpacked(c, zero)).map_or((to, 8 * to.size()), |own| (c.dtype(own.0), own.1));
        if let Some(shaped) = refused(c, dtype, None) {
            return shaped;
        }
        let precision = if precision.is_float() { precision } else { DType::F32 };
        let [scale, zero] = parameters(c, c.cast(scale, precision)?, dtype)?;
        c.emit(Quantize { bits }, &[c.cast(x, precision)?, scale, zero])
    }),
    ("DequantizeLinear com.microsoft.DequantizeLinear", |c| {
        let (q, _) = unpacked(c, c.x()?);
        let scale = c.arg(1)?;
        let to = dtype_or(c, "output_dtype", c.dtype(scale))?;
        if let Some(shaped) = refused(c, c.dtype(q), Some(to)) {
            return shaped;
        }
        let [scale, zero] = parameters(c, c.cast(scale, to)?, c.dtype(q))?;
        c.emit(Dequantize { bits: bits_of(c, q)? }, &[q, scale, zero])
    }),
    ("MatMulInteger", |c| c.matmul(centred(c, [0, 2], Along::Rows)?, centred(c, [1, 3], Along::Last)?)),
    ("ConvInteger", |c| conv(c, centred(c, [0, 2], Along::Last)?, centred(c, [1, 3], Along::First)?, None)),
    ("QLinearMatMul", |c| {
        rounded(c, c.matmul(real(c, [0, 1, 2], Along::Rows)?, real(c, [3, 4, 5], Along::Last)?)?, 6, Along::Rows)
    }),
    ("QLinearConv", |c| {
        let x = real(c, [0, 1, 2], Along::Last)?;
        let filter = real(c, [3, 4, 5], Along::First)?;
        rounded(c, conv(c, x, filter, bias(c, 8, [1, 4])?)?, 6, Along::Last)
    }),
    ("com.microsoft.QGemm", |c| {
        let weights = real(c, [3, 4, 5], if c.flag("transB")? { Along::First } else { Along::Last })?;
        let product = c.matmul_transposed((input(c, 0)?, c.flag("transA")?), (weights, c.flag("transB")?))?;
        let sum = bias(c, 6, [1, 4])?.map_or(Ok(product), |own| c.add(product, own))?;
        let alpha = c.float("alpha", 1.0)?;
        let scaled = if alpha == 1.0 { sum } else { c.mul(sum, alpha)? };
        c.optional(7).map_or(Ok(scaled), |_| rounded(c, scaled, 7, Along::Last))
    }),
    ("com.microsoft.QLinearAdd", |c| rounded(c, c.add(input(c, 0)?, input(c, 3)?)?, 6, Along::Last)),
    ("com.microsoft.QLinearMul", |c| rounded(c, c.mul(input(c, 0)?, input(c, 3)?)?, 6, Along::Last)),
    ("com.microsoft.QLinearSigmoid", |c| of_one(c, |x| c.unary(Unary::Sigmoid, x))),
    ("com.microsoft.QLinearLeakyRelu", |c| of_one(c, |x| c.leaky_relu(x, c.float("alpha", 0.01)? as f32))),
    ("com.microsoft.QLinearSoftmax", |c| {
        of_one(c, |x| {
            let axis = c.axis(x, c.int("axis", -1)?)?;
            if c.int("opset", 13)? >= 13 {
                return c.softmax(x, axis as i64, false);
            }
            let rows = c.reshape(x, [&c.dims(x)[..axis], &[Dim::product(&c.dims(x)[axis..])]].concat())?;
            c.reshape(c.softmax(rows, -1, false)?, c.dims(x))
        })
    }),
    ("com.microsoft.QLinearGlobalAveragePool", |c| {
        pooled(c, |c| c.reduce(Reduction::Mean, c.x()?, &(2..c.rank(c.x()?) as i64).collect::<Vec<_>>(), true))
    }),
    ("com.microsoft.QLinearAveragePool", |c| pooled(c, average_pool)),
    ("com.microsoft.QLinearConcat", |c| {
        let parts = (2..c.node.inputs.len()).step_by(3).map(|first| input(c, first)).collect::<Result<Vec<_>>>()?;
        rounded(c, c.concat(&parts, c.required_int("axis")?)?, 0, Along::Last)
    }),
    ("com.microsoft.QLinearWhere", |c| rounded(c, c.select(c.x()?, input(c, 1)?, input(c, 4)?)?, 7, Along::Last)),
    ("com.microsoft.MatMulIntegerToFloat", |c| {
        plus(c, c.matmul(real(c, [0, 2, 4], Along::Rows)?, real(c, [1, 3, 5], Along::Last)?)?, 6)
    }),
    ("com.microsoft.DynamicQuantizeMatMul", |c| {
        let [q, scale, zero] = dynamic(c)?;
        let x = c.emit(Dequantize { bits: 8 }, &[q, c.with_rank(scale, c.rank(q))?, c.with_rank(zero, c.rank(q))?])?;
        plus(c, c.matmul(x, real(c, [1, 2, 3], Along::Last)?)?, 4)
    }),
    ("com.microsoft.MatMulNBits", in_blocks),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("DynamicQuantizeLinear", |c| Ok(dynamic(c)?.into()))];

fn dynamic(c: &Cx) -> Result<[ValueId; 3]> {
    let x = c.x()?;
    let axes = (0..c.rank(c.x()?) as i64).collect::<Vec<_>>();
    let end = |kind, op| c.binary(op, c.reduce(kind, x, &axes, false)?, 0.0);
    let least = end(Reduction::Min, Binary::Min)?;
    let most = end(Reduction::Max, Binary::Max)?;
    let scale = c.select(c.binary(Binary::Equal, least, most)?, 1.0, c.div(c.sub(most, least)?, 255.0)?)?;
    let zero = c.cast(c.unary(Unary::Round, c.clamp(c.sub(0.0, c.div(least, scale)?)?, 0.0, 255.0)?)?, DType::U8)?;
    Ok([quantized(c, x, scale, zero)?, scale, zero])
}

/// A 4-bit constant as bytes, or any other value as it is, with the bits that it has.
fn unpacked(c: &Cx, q: ValueId) -> (ValueId, usize) {
    let values = c
        .as_constant(q)
        .filter(|own| !own.dtype().is_numeric())
        .and_then(|own| Some(own.stored_form()?.values.clone()));
    values.map_or((q, 8 * c.dtype(q).size()), |own| (c.constant(own), 4))
}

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
    let x = c.x()?;
    let axis = c.int("axis", 1)?;
    let block = c.int("block_size", 0)?;
    let zero =
        c.optional(2).map_or_else(|| c.spread(c.scalar(default, 0.0)?, c.dims(scale)), |own| Ok(unpacked(c, own).0))?;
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

/// The axis that a vector of scales or zero points runs along.
#[derive(Clone, Copy)]
enum Along {
    First,
    Rows,
    Last,
}

fn laid(c: &Cx, own: ValueId, along: Along, rank: usize) -> Result<ValueId> {
    match along {
        _ if c.ty(own).count() == Some(1) => c.reshape(own, vec![Dim::ONE; rank]),
        Along::First if c.rank(own) == 1 => c.lay_along(own, 0, rank),
        Along::Rows if c.rank(own) == 1 => c.with_rank(c.unsqueeze(own, &[1])?, rank),
        _ => c.with_rank(own, rank),
    }
}

fn dequantized(c: &Cx, q: ValueId, scale: ValueId, zero: Option<ValueId>, along: Along) -> Result<ValueId> {
    let zero = laid(c, zero.map_or_else(|| c.scalar(c.dtype(q), 0.0), Ok)?, along, c.rank(q))?;
    let scale = laid(c, c.cast(scale, DType::F32)?, along, c.rank(q))?;
    let dims = if c.ty(zero).count() == Some(1) { c.dims(scale) } else { c.dims(zero) };
    c.emit(Dequantize { bits: bits_of(c, q)? }, &[q, c.spread(scale, dims.clone())?, c.spread(zero, dims)?])
}

/// The floats of an input, given the positions of it, its scale and its zero point.
fn real(c: &Cx, [values, scale, zero]: [usize; 3], along: Along) -> Result<ValueId> {
    dequantized(c, c.arg(values)?, c.arg(scale)?, c.optional(zero), along)
}

fn input(c: &Cx, first: usize) -> Result<ValueId> {
    real(c, [first, first + 1, first + 2], Along::Last)
}

/// An input less its zero point, as `int32`.
fn centred(c: &Cx, [values, zero]: [usize; 2], along: Along) -> Result<ValueId> {
    c.cast(dequantized(c, c.arg(values)?, c.scalar(DType::F32, 1.0)?, c.optional(zero), along)?, DType::I32)
}

/// A bias, whose scale is the product of two others.
fn bias(c: &Cx, position: usize, [a, b]: [usize; 2]) -> Result<Option<ValueId>> {
    let scale = c.mul(c.flatten(c.arg(a)?)?, c.arg(b)?)?;
    c.optional(position).map(|own| dequantized(c, own, scale, None, Along::Last)).transpose()
}

fn plus(c: &Cx, x: ValueId, position: usize) -> Result<ValueId> {
    c.optional(position).map_or(Ok(x), |own| c.add(x, own))
}

/// Quantizes a result. Its zero point follows its scale, or else is 0 in the first input's type.
fn rounded(c: &Cx, x: ValueId, scale: usize, along: Along) -> Result<ValueId> {
    let zero = c.optional(scale + 1).map_or_else(|| c.scalar(c.dtype(c.x()?), 0.0), Ok)?;
    quantized(c, x, laid(c, c.cast(c.arg(scale)?, DType::F32)?, along, c.rank(x))?, laid(c, zero, along, c.rank(x))?)
}

fn of_one(c: &Cx, op: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    rounded(c, op(input(c, 0)?)?, 3, Along::Last)
}

fn pooled(c: &Cx, rule: Rule) -> Result<ValueId> {
    of_one(c, |x| {
        let axis = c.axis(x, if c.flag("channels_last")? { -1 } else { 1 })?;
        c.move_axis(c.with_inputs(&[c.move_axis(x, axis, 1)?], rule)?, 1, axis)
    })
}

/// A product with weights of a few bits, which have a scale for each block of each column.
fn in_blocks(c: &Cx) -> Result<ValueId> {
    let depth = c.required_int("K")?;
    let columns = c.required_int("N")?;
    let bits = c.int("bits", 4)?;
    let block = c.required_int("block_size")?;
    let _ = c.attr("accuracy_level");
    if ![2, 4, 8].contains(&bits) || c.optional(4).is_some() {
        unsupported!("only weights of 2, 4 and 8 bits, in their own order, are supported");
    }
    ensure!(block > 0 && depth > 0 && columns > 0, "its sizes must be above 0");
    let blocks = (depth - 1) / block + 1;
    let dtype = c.dtype(c.x()?);
    let rows = |x: ValueId| c.reshape_inferring(x, vec![columns.into(), (-1).into()]);
    let fields = |packed: ValueId| {
        let Some(bytes) = c.as_constant(packed).filter(|own| own.dtype() == DType::U8) else {
            unsupported!("its weights and zero points must be constant bytes")
        };
        let shape = [bytes.count() as usize * 8 / bits as usize];
        let unpacked = Constant::encoded(DType::U8, &shape, PackedIntegers { bits: bits as usize }, vec![bytes])?;
        c.cast(rows(c.constant(unpacked))?, dtype)
    };
    let by_block = |x: ValueId| c.unsqueeze(c.narrow(x, 1, 0, blocks)?, &[2]);
    let zeros = match c.optional(3) {
        Some(own) => by_block(if c.dtype(own) == DType::U8 { fields(own)? } else { rows(own)? })?,
        None => c.scalar(dtype, f64::from(1 << (bits - 1)))?,
    };
    let steps = c.reshape(fields(c.arg(1)?)?, vec![columns.into(), blocks.into(), block.into()])?;
    let weights = c.narrow(rows(c.mul(c.sub(steps, zeros)?, by_block(rows(c.arg(2)?)?)?)?)?, 1, 0, depth)?;
    plus(c, c.matmul(c.x()?, c.transpose(weights, &[1, 0])?)?, 5)
}
