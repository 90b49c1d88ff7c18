//! Lowers StableHLO's elementwise ops: arithmetic, comparisons, bits and conversions.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::elementwise::{
    arithmetic, compare, compare_in_total_order, each, is_bool, odd_function, result_dtype, unary,
};

pub const RULES: &[(&str, Rule)] = &[
    ("stablehlo.add stablehlo.subtract stablehlo.multiply stablehlo.maximum stablehlo.minimum", arithmetic_by_name),
    ("stablehlo.and stablehlo.or stablehlo.xor", arithmetic_by_name),
    ("stablehlo.divide", |c| each(c, |[a, b]| divide(c, a, b))),
    ("stablehlo.remainder", |c| each(c, |[a, b]| remainder(c, a, b))),
    ("stablehlo.floor_divide", |c| each(c, |[a, b]| floor_divide(c, a, b))),
    ("stablehlo.floor_mod", |c| each(c, |[a, b]| c.sub(a, c.mul(floor_divide(c, a, b)?, b)?))),
    ("stablehlo.power", |c| each(c, |[a, b]| c.pow(a, b))),
    ("stablehlo.atan2", |c| each(c, |[y, x]| c.atan2(y, x))),
    ("stablehlo.clamp", |c| each(c, |[low, x, high]| c.clamp(x, low, high))),
    ("stablehlo.compare", comparison),
    ("stablehlo.select", |c| each(c, |[condition, a, b]| select(c, condition, a, b))),
    ("stablehlo.abs", |c| each(c, |[x]| c.magnitude(c.complex_parts(x)?))),
    ("stablehlo.negate", |c| unary(c, Unary::Neg)),
    ("stablehlo.sign", |c| unary(c, Unary::Sign)),
    ("stablehlo.sqrt", |c| unary(c, Unary::Sqrt)),
    ("stablehlo.rsqrt", |c| unary(c, Unary::Rsqrt)),
    ("stablehlo.exponential", |c| unary(c, Unary::Exp)),
    ("stablehlo.log", |c| unary(c, Unary::Log)),
    ("stablehlo.sine", |c| unary(c, Unary::Sin)),
    ("stablehlo.cosine", |c| unary(c, Unary::Cos)),
    ("stablehlo.tanh", |c| unary(c, Unary::Tanh)),
    ("stablehlo.logistic", |c| unary(c, Unary::Sigmoid)),
    ("stablehlo.floor", |c| unary(c, Unary::Floor)),
    ("stablehlo.ceil", |c| unary(c, Unary::Ceil)),
    ("stablehlo.round_nearest_even", |c| unary(c, Unary::Round)),
    ("stablehlo.round_nearest_afz", |c| odd_function(c, |magnitude| round_half_up(c, magnitude))),
    ("stablehlo.cbrt", |c| odd_function(c, |magnitude| c.precisely(magnitude, |x| c.pow(x, 1.0 / 3.0)))),
    ("stablehlo.tan chlo.tan", |c| each(c, |[x]| c.precisely(x, |x| c.tan(x)))),
    ("stablehlo.exponential_minus_one", |c| each(c, |[x]| c.precisely(x, |x| c.expm1(x)))),
    ("stablehlo.log_plus_one", |c| each(c, |[x]| c.precisely(x, |x| c.log1p(x)))),
    ("stablehlo.is_finite", |c| each(c, |[x]| c.less(c.unary(Unary::Abs, x)?, f64::INFINITY))),
    ("stablehlo.not", |c| each(c, |[x]| if is_bool(c, x) { c.unary(Unary::Not, x) } else { c.bitwise_not(x) })),
    ("stablehlo.shift_left", |c| each(c, |[x, bits]| shift(c, x, bits, true))),
    ("stablehlo.shift_right_arithmetic", |c| shift_right(c, Signedness::Signed)),
    ("stablehlo.shift_right_logical", |c| shift_right(c, Signedness::Unsigned)),
    ("stablehlo.popcnt", |c| count_bits(c, population_count)),
    ("stablehlo.count_leading_zeros", |c| count_bits(c, leading_zeros)),
    ("stablehlo.convert", |c| each(c, |[x]| convert(c, x, result_dtype(c)?))),
    ("stablehlo.uniform_quantize stablehlo.uniform_dequantize", |c| c.cast(c.x()?, result_dtype(c)?)),
    ("stablehlo.bitcast_convert", |c| c.bitcast(c.x()?, c.stored().dtype.unwrap_or(c.dtype(c.x()?)))),
    ("stablehlo.reduce_precision", |c| each(c, |[x]| reduce_precision(c, x))),
    ("stablehlo.complex", |c| c.complex((c.x()?, Some(c.arg(1)?)))),
    ("stablehlo.real", |c| c.complex_parts(c.x()?).map(|(real, _)| real)),
    ("stablehlo.imag", |c| c.both_parts(c.x()?).map(|[_, imaginary]| imaginary)),
    ("chlo.conj", |c| c.conjugate(c.x()?)),
];

fn arithmetic_by_name(c: &Cx) -> Result<ValueId> {
    each(c, |[a, b]| arithmetic(c, c.node.op.trim_start_matches("stablehlo."), a, b))
}

fn comparison(c: &Cx) -> Result<ValueId> {
    let compare = if c.text("compare_type", "")? == "TOTALORDER" { compare_in_total_order } else { compare };
    each(c, |[left, right]| compare(c, c.text("comparison_direction", "")?, left, right))
}

/// A condition that is the same constant everywhere picks one operand outright.
fn select(b: &Builder, condition: ValueId, if_true: ValueId, if_false: ValueId) -> Result<ValueId> {
    match b.splat(condition) {
        Some(constant) if b.dtype(if_true) == b.dtype(if_false) => Ok(if constant == 0.0 { if_false } else { if_true }),
        _ => b.select(condition, if_true, if_false),
    }
}

fn round_half_up(b: &Builder, x: ValueId) -> Result<ValueId> {
    let floor = b.unary(Unary::Floor, x)?;
    b.select(b.less(b.sub(x, floor)?, 0.5)?, floor, b.add(floor, 1.0)?)
}

/// XLA gives `fallback` where an integer is divided by zero, and JAX relies on that not failing.
fn unless_by_zero(
    b: &Builder,
    divisor: ValueId,
    fallback: ValueId,
    divide: impl Fn(ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let is_safe = b.known_sizes(divisor).is_some_and(|sizes| !sizes.contains(&Dim::ZERO));
    if is_safe || !b.dtype(divisor).is_integer() {
        return divide(divisor);
    }
    let is_zero = b.equal(divisor, 0.0)?;
    b.select(is_zero, fallback, divide(b.select(is_zero, 1.0, divisor)?)?)
}

/// An integer that is divided by zero gives all bits set.
fn divide(b: &Builder, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    if !b.dtype(dividend).is_integer() {
        return b.div(dividend, divisor);
    }
    let all_bits = b.constant(Tensor::from_ints(b.dtype(dividend), &[], vec![-1])?);
    unless_by_zero(b, divisor, all_bits, |divisor| b.div(dividend, divisor))
}

/// An integer that is divided by zero is its remainder.
fn remainder(b: &Builder, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    unless_by_zero(b, divisor, dividend, |divisor| b.remainder(dividend, divisor))
}

/// JAX rounds a size up as `-(-size // n)`, where every other rule has `(size + n - 1) // n`.
fn floor_divide(b: &Builder, dividend: ValueId, divisor: ValueId) -> Result<ValueId> {
    match (b.known_sizes(dividend).as_deref(), b.known_sizes(divisor).as_deref()) {
        (Some([size]), Some([Dim::Known(fixed_divisor @ 1..)])) if Dim::ZERO.at_least(size) => {
            b.sizes(b.dtype(dividend), &[], vec![(size * -1).div_ceil(*fixed_divisor) * -1])
        }
        _ => b.binary(Binary::FloorDiv, dividend, divisor),
    }
}

/// As in XLA, a float that is out of a small or an unsigned type's range gives the nearest integer.
fn convert(b: &Builder, x: ValueId, to: DType) -> Result<ValueId> {
    if matches!(to, DType::Other(_)) && to.complex_part().is_none() {
        unsupported!("{to} tensors are not supported");
    }
    let (lowest, highest) = to.range();
    let is_small = to.size() <= 2;
    let saturates = b.dtype(x).is_float() && to.is_integer() && (is_small || lowest == 0.0);
    if !saturates {
        return b.cast(x, to);
    }
    let wide = b.cast(x, if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
    b.cast(if is_small { b.clamp(wide, lowest, highest)? } else { b.max(wide, lowest)? }, to)
}

#[derive(Clone, Copy)]
enum Signedness {
    Signed,
    Unsigned,
}

/// The same bits, as integers of the same width that are signed or unsigned.
fn with_signedness(b: &Builder, x: ValueId, signedness: Signedness) -> Result<ValueId> {
    let stem = match signedness {
        Signedness::Signed => "int",
        Signedness::Unsigned => "uint",
    };
    match DType::from_name(&format!("{stem}{}", 8 * b.dtype(x).size())) {
        Some(to) if b.dtype(x).is_integer() => b.cast(x, to),
        _ => bail!("it needs integers"),
    }
}

/// A negative count shifts everything out.
fn shift(b: &Builder, x: ValueId, bits: ValueId, to_left: bool) -> Result<ValueId> {
    b.shift(x, b.select(b.less(bits, 0.0)?, 64.0, b.min(bits, 64.0)?)?, to_left)
}

/// An arithmetic shift is that of signed integers, and a logical one that of unsigned ones.
fn shift_right(c: &Cx, signedness: Signedness) -> Result<ValueId> {
    each(c, |[x, bits]| c.cast(shift(c, with_signedness(c, x, signedness)?, bits, false)?, c.dtype(x)))
}

/// Hands `count` signed integers with one more axis, and along that the value of each bit but the sign.
fn count_bits(c: &Cx, count: fn(&Builder, ValueId, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    each(c, |[x]| {
        let bits = 8 * c.dtype(x).size();
        let wide = if bits == 64 { DType::I64 } else { DType::I32 };
        let signed = c.unsqueeze(c.cast(with_signedness(c, x, Signedness::Signed)?, wide)?, &[-1])?;
        let powers = Tensor::from_ints(wide, &[bits - 1], (0..bits - 1).map(|bit| 1 << bit).collect())?;
        let counts = count(c, signed, c.constant(powers))?;
        c.cast(c.reshape(counts, c.dims(x))?, c.dtype(x))
    })
}

fn population_count(b: &Builder, x: ValueId, powers: ValueId) -> Result<ValueId> {
    let bits = b.binary(Binary::FloorMod, b.binary(Binary::FloorDiv, x, powers)?, 2.0)?;
    let without_sign = b.reduce(Reduction::Sum, bits, &[-1], true)?;
    let sign_bit = b.cast(b.less(x, 0.0)?, b.dtype(x))?;
    b.add(without_sign, sign_bit)
}

/// A negative number has none. Any other has its sign, and one for each power of two above it.
fn leading_zeros(b: &Builder, x: ValueId, powers: ValueId) -> Result<ValueId> {
    let powers_above = b.reduce(Reduction::Sum, b.cast(b.less(x, powers)?, b.dtype(x))?, &[-1], true)?;
    b.select(b.less(x, 0.0)?, 0.0, b.add(powers_above, 1.0)?)
}

const F32_EXPONENT_BITS: i64 = 8;
const F32_MANTISSA_BITS: i64 = 23;
const F64_EXPONENT_BITS: i64 = 11;
const F64_MANTISSA_BITS: i64 = 52;

/// Rounds as a float of fewer bits would: <https://openxla.org/stablehlo/spec#reduce_precision>.
fn reduce_precision(c: &Cx, x: ValueId) -> Result<ValueId> {
    let exponent_bits = c.required_int("exponent_bits")?;
    let mantissa_bits = c.required_int("mantissa_bits")?;
    ensure!(exponent_bits >= 1 && mantissa_bits >= 0 && c.dtype(x).is_float(), "it needs floats, and counts of bits");
    if c.dtype(x) == DType::F64 && exponent_bits >= F64_EXPONENT_BITS && mantissa_bits >= F64_MANTISSA_BITS {
        return Ok(x);
    }
    c.precisely(x, |x| {
        let mut magnitude = c.unary(Unary::Abs, x)?;
        if mantissa_bits < F32_MANTISSA_BITS || c.dtype(x) == DType::F64 {
            magnitude = round_mantissa(c, magnitude, mantissa_bits)?;
        }
        if exponent_bits < F32_EXPONENT_BITS {
            // What the exponent cannot hold becomes infinite or 0.
            let bias = (1 << (exponent_bits - 1)) - 1;
            magnitude = c.select(c.less(magnitude, 2f64.powi(bias + 1))?, magnitude, f64::INFINITY)?;
            magnitude = c.select(c.less(magnitude, 2f64.powi(1 - bias))?, 0.0, magnitude)?;
        }
        c.keeping_nan(x, c.select(c.less(x, 0.0)?, c.unary(Unary::Neg, magnitude)?, magnitude)?)
    })
}

/// Rounds the bits of a `float32`, as an integer, to a multiple of the last kept bit's value. Halves go to even.
fn round_mantissa(b: &Builder, magnitude: ValueId, kept_bits: i64) -> Result<ValueId> {
    let bits = b.bitcast(magnitude, DType::I32)?;
    let step = 2f64.powi((F32_MANTISSA_BITS - kept_bits).max(0) as i32);
    let is_odd = b.binary(Binary::FloorMod, b.binary(Binary::FloorDiv, bits, step)?, 2.0)?;
    let steps = b.binary(Binary::FloorDiv, b.add(b.add(bits, is_odd)?, step / 2.0 - 1.0)?, step)?;
    b.bitcast(b.mul(steps, step)?, DType::F32)
}
