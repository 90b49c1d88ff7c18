//! Lowers the elementwise ops.
//!
//! StableHLO broadcasts nothing by itself, so a module is full of broadcasts. These rules compute on what was
//! broadcast, and broadcast their result. That leaves the graph that any other format would give.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, list};

pub const RULES: &[(&str, Rule)] = &[
    ("stablehlo.add stablehlo.subtract stablehlo.multiply stablehlo.maximum stablehlo.minimum", named),
    ("stablehlo.and stablehlo.or stablehlo.xor", named),
    ("stablehlo.divide", |c| each(c, |[a, b]| divide(c, a, b))),
    ("stablehlo.remainder", |c| each(c, |[a, b]| unless_by_zero(c, b, a, |b| c.remainder(a, b)))),
    ("stablehlo.floor_divide", |c| each(c, |[a, b]| floor_divide(c, a, b))),
    ("stablehlo.floor_mod", |c| each(c, |[a, b]| c.sub(a, c.mul(floor_divide(c, a, b)?, b)?))),
    ("stablehlo.power", |c| each(c, |[a, b]| c.pow(a, b))),
    ("stablehlo.atan2", |c| each(c, |[y, x]| c.atan2(y, x))),
    ("stablehlo.clamp", |c| each(c, |[low, x, high]| c.clamp(x, low, high))),
    ("stablehlo.compare", |c| {
        let is_total = c.text("compare_type", "")? == "TOTALORDER";
        each(c, |[a, b]| compare(c, c.text("comparison_direction", "")?, is_total, a, b))
    }),
    ("stablehlo.select", |c| {
        each(c, |[holds, a, b]| match c.splat(holds).filter(|_| c.ty(a).dtype == c.ty(b).dtype) {
            Some(known) => Ok(if known == 0.0 { b } else { a }),
            None => c.select(holds, a, b),
        })
    }),
    ("stablehlo.abs", |c| each(c, |[x]| c.magnitude(c.complex_parts(x)?))),
    ("stablehlo.negate", |c| plain(c, Unary::Neg)),
    ("stablehlo.sign", |c| plain(c, Unary::Sign)),
    ("stablehlo.sqrt", |c| plain(c, Unary::Sqrt)),
    ("stablehlo.rsqrt", |c| plain(c, Unary::Rsqrt)),
    ("stablehlo.exponential", |c| plain(c, Unary::Exp)),
    ("stablehlo.log", |c| plain(c, Unary::Log)),
    ("stablehlo.sine", |c| plain(c, Unary::Sin)),
    ("stablehlo.cosine", |c| plain(c, Unary::Cos)),
    ("stablehlo.tanh", |c| plain(c, Unary::Tanh)),
    ("stablehlo.logistic", |c| plain(c, Unary::Sigmoid)),
    ("stablehlo.floor", |c| plain(c, Unary::Floor)),
    ("stablehlo.ceil", |c| plain(c, Unary::Ceil)),
    ("stablehlo.round_nearest_even", |c| plain(c, Unary::Round)),
    ("stablehlo.round_nearest_afz", |c| {
        by_size(c, |size| {
            let whole = c.unary(Unary::Floor, size)?;
            c.select(c.less(c.sub(size, whole)?, 0.5)?, whole, c.add(whole, 1.0)?)
        })
    }),
    ("stablehlo.cbrt", |c| by_size(c, |size| c.precisely(size, |size| c.pow(size, 1.0 / 3.0)))),
    ("stablehlo.tan chlo.tan", |c| each(c, |[x]| c.precisely(x, |x| c.tan(x)))),
    ("stablehlo.exponential_minus_one", |c| each(c, |[x]| c.precisely(x, |x| c.expm1(x)))),
    ("stablehlo.log_plus_one", |c| each(c, |[x]| c.precisely(x, |x| c.log1p(x)))),
    ("stablehlo.is_finite", |c| each(c, |[x]| c.less(c.unary(Unary::Abs, x)?, f64::INFINITY))),
    ("stablehlo.not", |c| each(c, |[x]| if is_bool(c, x) { c.unary(Unary::Not, x) } else { c.bitwise_not(x) })),
    ("stablehlo.shift_left", |c| each(c, |[x, bits]| shift(c, x, bits, true))),
    ("stablehlo.shift_right_arithmetic", |c| shift_right(c, "int")),
    ("stablehlo.shift_right_logical", |c| shift_right(c, "uint")),
    ("stablehlo.popcnt", |c| {
        by_bits(c, |x, powers| {
            let low = c.binary(Binary::FloorMod, c.binary(Binary::FloorDiv, x, powers)?, 2.0)?;
            c.add(c.reduce(Reduction::Sum, low, &[-1], true)?, c.cast(c.less(x, 0.0)?, c.dtype(x))?)
        })
    }),
    ("stablehlo.count_leading_zeros", |c| {
        by_bits(c, |x, powers| {
            let below = c.reduce(Reduction::Sum, c.cast(c.less(x, powers)?, c.dtype(x))?, &[-1], true)?;
            c.select(c.less(x, 0.0)?, 0.0, c.add(below, 1.0)?)
        })
    }),
    ("stablehlo.convert", |c| each(c, |[x]| convert(c, x, result_dtype(c)?))),
    ("stablehlo.uniform_quantize stablehlo.uniform_dequantize", |c| c.cast(c.x()?, result_dtype(c)?)),
    ("stablehlo.bitcast_convert", |c| c.bitcast(c.x()?, c.stored().dtype.unwrap_or(c.dtype(c.x()?)))),
    ("stablehlo.reduce_precision", |c| each(c, |[x]| reduce_precision(c, x))),
    ("stablehlo.complex", |c| c.complex((c.x()?, Some(c.arg(1)?)))),
    ("stablehlo.real", |c| Ok(c.complex_parts(c.x()?)?.0)),
    ("stablehlo.imag", |c| Ok(c.both_parts(c.x()?)?[1])),
    ("chlo.conj", |c| c.conjugate(c.x()?)),
];

/// The element type that the op computes its result in.
pub fn result_dtype(c: &Cx) -> Result<DType> {
    let stored = c.stored().dtype.ok_or_else(|| invalid!("its result has no type"))?;
    Ok(if c.gives_quantized() { DType::F32 } else { stored })
}

/// The least tensor that broadcasts to `x`, as far as that is plain to see.
pub fn narrowed(b: &Builder, mut x: ValueId) -> Result<ValueId> {
    match b.producer(x) {
        Some((Prim::Broadcast(_), inner)) => return Ok(inner[0]),
        Some((Prim::Const(ref own), _)) if let Some(element) = own.splat_element() => {
            return b.with_rank(b.constant(element.clone()), b.rank(x));
        }
        Some((Prim::Const(own), _)) if own.small().is_some() && own.count() > 1 && own.stored_form().is_none() => {
            for axis in (0..b.rank(x)).filter(|&axis| own.shape()[axis] > 1) {
                let first = b.narrow(x, axis, 0, 1)?;
                x = if b.broadcast_to(first, b.dims(x))? == x { first } else { x };
            }
        }
        _ => {}
    }
    Ok(x)
}

/// Inside a region, which is lowered on whole tensors, its scalars broadcast.
pub fn each<const N: usize>(c: &Cx, compute: impl Fn([ValueId; N]) -> Result<ValueId>) -> Result<ValueId> {
    let args = c.args();
    let narrow = args.iter().map(|&x| narrowed(c, x)).collect::<Result<Vec<_>>>()?;
    let result = compute(narrow.try_into().map_err(|_| invalid!("it takes {N} operands, not {}", args.len()))?)?;
    let result = c.with_rank(result, args.iter().map(|&x| c.rank(x)).max().unwrap_or(0))?;
    let mut dims = c.dims(result);
    for whole in args.iter().map(|&x| c.dims(x)).filter(|own| !own.is_empty()) {
        let clash = || invalid!("{} and {} differ", list(&whole), list(&c.dims(args[0])));
        ensure!(whole.len() == dims.len(), "{}", clash());
        for (own, size) in dims.iter_mut().zip(&whole).filter(|(_, size)| !size.is(1)) {
            *own = if own.is(1) { size.clone() } else { own.meet(size).map(|_| own.clone()).ok_or_else(clash)? };
        }
    }
    c.broadcast_to(result, dims)
}

pub fn plain(c: &Cx, op: Unary) -> Result<ValueId> {
    each(c, |[x]| c.unary(op, x))
}

/// An odd function, from what it does to sizes.
pub fn by_size(c: &Cx, compute: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| c.mul(c.unary(Unary::Sign, x)?, compute(c.unary(Unary::Abs, x)?)?))
}

fn is_bool(b: &Builder, x: ValueId) -> bool {
    b.dtype(x) == DType::Bool
}

fn named(c: &Cx) -> Result<ValueId> {
    each(c, |[a, b]| arithmetic(c, c.node.op.trim_start_matches("stablehlo."), a, b))
}

pub fn arithmetic(c: &Builder, name: &str, a: ValueId, b: ValueId) -> Result<ValueId> {
    let op = match (name, is_bool(c, a)) {
        ("add" | "maximum" | "or", true) => Binary::Or,
        ("multiply" | "minimum" | "and", true) => Binary::And,
        ("xor", true) => return c.not_equal(a, b),
        ("add", _) => Binary::Add,
        ("subtract", _) => Binary::Sub,
        ("multiply", _) => Binary::Mul,
        ("maximum", _) => Binary::Max,
        ("minimum", _) => Binary::Min,
        ("and", _) => Binary::BitAnd,
        ("or", _) => Binary::BitOr,
        ("xor", _) => Binary::BitXor,
        ("replace", _) => return Ok(b),
        _ => unsupported!("it cannot apply {name}"),
    };
    c.binary(op, a, b)
}

/// XLA gives `fallback` where an integer is divided by zero, and JAX relies on that not failing.
fn unless_by_zero(
    c: &Builder,
    divisor: ValueId,
    fallback: ValueId,
    divide: impl Fn(ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let is_safe = c.known_sizes(divisor).is_some_and(|sizes| !sizes.contains(&Dim::ZERO));
    if is_safe || !c.dtype(divisor).is_integer() {
        return divide(divisor);
    }
    let is_zero = c.equal(divisor, 0.0)?;
    c.select(is_zero, fallback, divide(c.select(is_zero, 1.0, divisor)?)?)
}

fn divide(c: &Builder, a: ValueId, b: ValueId) -> Result<ValueId> {
    if !c.dtype(a).is_integer() {
        return c.div(a, b);
    }
    let ones = c.constant(Tensor::from_ints(c.dtype(a), &[], vec![-1])?);
    unless_by_zero(c, b, ones, |b| c.div(a, b))
}

/// JAX rounds a size up as `-(-size // n)`, where every other rule has `(size + n - 1) // n`.
fn floor_divide(c: &Builder, a: ValueId, b: ValueId) -> Result<ValueId> {
    match (c.known_sizes(a).as_deref(), c.known_sizes(b).as_deref()) {
        (Some([size]), Some([Dim::Known(by @ 1..)])) if Dim::ZERO.at_least(size) => {
            c.sizes(c.dtype(a), &[], vec![(size * -1).div_ceil(*by) * -1])
        }
        _ => c.binary(Binary::FloorDiv, a, b),
    }
}

pub fn compare(c: &Builder, direction: &str, is_total: bool, a: ValueId, b: ValueId) -> Result<ValueId> {
    let not = |x| c.unary(Unary::Not, x);
    let either = |x, y| c.binary(Binary::Or, x, y);
    let number = |x| if is_bool(c, x) { c.cast(x, DType::I32) } else { Ok(x) };
    // In the total order, -0 comes before 0, and NaN last.
    let precedes = |a, b| {
        let by_sign = c.less(c.unary(Unary::Sign, c.div(1.0, a)?)?, c.unary(Unary::Sign, c.div(1.0, b)?)?)?;
        let by_nan = c.binary(Binary::And, c.equal(a, a)?, c.not_equal(b, b)?)?;
        either(either(c.less(a, b)?, c.binary(Binary::And, c.equal(a, b)?, by_sign)?)?, by_nan)
    };
    match (direction, is_total && c.dtype(a).is_float()) {
        ("GT", _) => compare(c, "LT", is_total, b, a),
        ("GE", _) => compare(c, "LE", is_total, b, a),
        ("NE", _) => not(compare(c, "EQ", is_total, a, b)?),
        ("EQ", false) => c.equal(a, b),
        ("LT", false) => c.less(number(a)?, number(b)?),
        ("LE", false) => c.binary(Binary::LessEqual, number(a)?, number(b)?),
        ("EQ", true) => not(either(precedes(a, b)?, precedes(b, a)?)?),
        ("LT", true) => precedes(a, b),
        ("LE", true) => not(precedes(b, a)?),
        _ => bail!("\"{direction}\" is no comparison"),
    }
}

/// As in XLA, a float that is out of a small or an unsigned type's range gives the nearest integer.
fn convert(c: &Builder, x: ValueId, to: DType) -> Result<ValueId> {
    let (low, high) = to.range();
    match to {
        DType::Other(_) if to.complex_part().is_none() => unsupported!("{to} tensors are not supported"),
        _ if c.dtype(x).is_float() && to.is_integer() && (to.size() <= 2 || low == 0.0) => {
            let wide = c.cast(x, if c.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
            c.cast(if to.size() <= 2 { c.clamp(wide, low, high)? } else { c.max(wide, low)? }, to)
        }
        _ => c.cast(x, to),
    }
}

/// The same bits in the integer type whose name starts with `kind`.
fn retyped(c: &Builder, x: ValueId, kind: &str) -> Result<ValueId> {
    let to = DType::from_name(&format!("{kind}{}", 8 * c.dtype(x).size())).filter(|_| c.dtype(x).is_integer());
    c.cast(x, to.ok_or_else(|| invalid!("it needs integers"))?)
}

/// A negative count shifts everything out.
fn shift(c: &Builder, x: ValueId, bits: ValueId, to_left: bool) -> Result<ValueId> {
    c.shift(x, c.select(c.less(bits, 0.0)?, 64.0, c.min(bits, 64.0)?)?, to_left)
}

fn shift_right(c: &Cx, kind: &str) -> Result<ValueId> {
    each(c, |[x, bits]| c.cast(shift(c, retyped(c, x, kind)?, bits, false)?, c.dtype(x)))
}

/// Hands `count` signed integers with one more axis, and along that the value of each bit but the sign.
fn by_bits(c: &Cx, count: impl Fn(ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| {
        let bits = 8 * c.dtype(x).size();
        let wide = if c.dtype(x).size() == 8 { DType::I64 } else { DType::I32 };
        let signed = c.unsqueeze(c.cast(retyped(c, x, "int")?, wide)?, &[-1])?;
        let powers = Tensor::from_ints(wide, &[bits - 1], (0..bits - 1).map(|bit| 1 << bit).collect())?;
        c.cast(c.reshape(count(signed, c.constant(powers))?, c.dims(x))?, c.dtype(x))
    })
}

/// Rounds to fewer bits of fraction, with halves to even. What the exponent cannot hold becomes 0 or infinite.
fn reduce_precision(c: &Cx, x: ValueId) -> Result<ValueId> {
    let exponent = c.required_int("exponent_bits")?;
    let fraction = c.required_int("mantissa_bits")?;
    ensure!(exponent >= 1 && fraction >= 0 && c.dtype(x).is_float(), "it needs floats, and counts of bits");
    if c.dtype(x) == DType::F64 && exponent >= 11 && fraction >= 52 {
        return Ok(x);
    }
    c.precisely(x, |x| {
        let mut size = c.unary(Unary::Abs, x)?;
        if fraction < 23 || c.dtype(x) == DType::F64 {
            let bits = c.bitcast(size, DType::I32)?;
            let step = 2f64.powi(23 - fraction.min(23) as i32);
            let is_odd = c.binary(Binary::FloorMod, c.binary(Binary::FloorDiv, bits, step)?, 2.0)?;
            let steps = c.binary(Binary::FloorDiv, c.add(c.add(bits, is_odd)?, step / 2.0 - 1.0)?, step)?;
            size = c.bitcast(c.mul(steps, step)?, DType::F32)?;
        }
        if exponent < 8 {
            let bias = (1 << (exponent - 1)) - 1;
            size = c.select(c.less(size, 2f64.powi(bias + 1))?, size, f64::INFINITY)?;
            size = c.select(c.less(size, 2f64.powi(1 - bias))?, 0.0, size)?;
        }
        c.keeping_nan(x, c.select(c.less(x, 0.0)?, c.unary(Unary::Neg, size)?, size)?)
    })
}
