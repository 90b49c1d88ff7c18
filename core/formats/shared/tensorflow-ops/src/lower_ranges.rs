//! Lowers TensorFlow's older quantization, in which integers travel with the least and the greatest float that they
//! stand for.
//!
//! <https://www.tensorflow.org/api_docs/python/tf/quantization/quantize> gives the formulas of the three modes.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Dequantize, Unary};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::common::linear::check_range;
use crate::lower::out_dtype;

pub const RULES: &[(&str, Rule)] = &[("Dequantize", dequantize)];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("QuantizeV2", quantize)];

/// The greatest `float32` that fits an `int32`.
const LARGEST_INT32: f64 = 2_147_483_520.0;

enum Mode {
    /// The lowest integer is the range's start.
    MinCombined,
    /// The same, but the start is rounded to a whole number of steps, so that 0 is exact.
    MinFirst,
    /// The integer 0 is the float 0.
    Scaled,
}

fn mode(c: &Cx) -> Result<Mode> {
    Ok(match c.text("mode", "MIN_COMBINED")? {
        "MIN_COMBINED" => Mode::MinCombined,
        "MIN_FIRST" => Mode::MinFirst,
        "SCALED" => Mode::Scaled,
        other => bail!("{other} is not a mode"),
    })
}

/// The lowest and the highest integer of a type. Only the scaled mode heeds `narrow_range`.
fn integer_range(c: &Cx, dtype: DType) -> Result<(f64, f64)> {
    ensure!(dtype.is_integer() && dtype.size() <= 4, "{dtype} is not a quantized type");
    let (lowest, highest) = dtype.range();
    let is_narrow = matches!(mode(c)?, Mode::Scaled) && c.flag("narrow_range")?;
    Ok((if is_narrow { lowest + 1.0 } else { lowest }, highest))
}

/// An end of the range, laid along the axis of the first input that it varies along, if any.
fn range_end(c: &Cx, position: usize) -> Result<ValueId> {
    let x = c.x()?;
    match c.int("axis", -1)? {
        -1 => c.with_rank(c.reshape(c.arg(position)?, vec![])?, c.rank(x)),
        axis => c.lay_along(c.arg(position)?, c.axis(x, axis)?, c.rank(x)),
    }
}

/// Rounds ties away from zero, where `Unary::Round` rounds them to even.
fn round_half_away(c: &Cx, x: ValueId) -> Result<ValueId> {
    let magnitude = c.unary(Unary::Abs, x)?;
    let whole = c.unary(Unary::Floor, magnitude)?;
    let rounded = c.select(c.less(c.sub(magnitude, whole)?, 0.5)?, whole, c.add(whole, 1.0)?)?;
    c.select(c.less(x, 0.0)?, c.unary(Unary::Neg, rounded)?, rounded)
}

fn dequantize(c: &Cx) -> Result<ValueId> {
    let integers = c.x()?;
    let (lowest, highest) = integer_range(c, c.dtype(integers))?;
    let start = range_end(c, 1)?;
    let end = range_end(c, 2)?;
    let scale = c.div(c.sub(end, start)?, highest - lowest)?;
    let floats = c.cast(integers, DType::F32)?;
    let result = match mode(c)? {
        Mode::MinCombined => c.add(c.mul(c.sub(floats, lowest)?, scale)?, start)?,
        Mode::MinFirst => {
            let is_range_empty = c.equal(scale, 0.0)?;
            let steps_to_start = round_half_away(c, c.div(start, c.select(is_range_empty, 1.0, scale)?)?)?;
            let zero_point = c.sub(lowest, steps_to_start)?;
            match stored_weight(c, scale, zero_point)? {
                Some(weight) => weight,
                None => {
                    let rounded_start = c.select(is_range_empty, start, c.mul(steps_to_start, scale)?)?;
                    c.add(c.mul(floats, scale)?, c.sub(rounded_start, c.mul(scale, lowest)?)?)?
                }
            }
        }
        Mode::Scaled => {
            let mut scale = c.div(end, highest)?;
            if lowest < 0.0 {
                scale = c.max(scale, c.div(start, lowest)?)?;
            }
            let zero_point = c.mul(scale, 0.0)?;
            match stored_weight(c, scale, zero_point)? {
                Some(weight) => weight,
                None => c.mul(floats, scale)?,
            }
        }
    };
    c.cast(result, out_dtype(c, "dtype", 0, DType::F32)?)
}

/// The first input as a weight that keeps its 8 bits in a result, if it is one and its zero point fits them too.
/// A matrix does not, since ONNX Runtime would then also round what it is multiplied with to 8 bits.
fn stored_weight(c: &Cx, scale: ValueId, zero_point: ValueId) -> Result<Option<ValueId>> {
    let integers = c.x()?;
    let dtype = c.dtype(integers);
    let (Some(_), Some(zero_points)) = (c.as_constant(integers), c.as_constant(zero_point)) else { return Ok(None) };
    let (lowest, highest) = dtype.range();
    let fits = zero_points.tensor()?.to_floats().iter().all(|zero_point| (lowest..=highest).contains(zero_point));
    let operands = [integers, scale, c.cast(zero_point, dtype)?];
    let has_stored_form = dtype.size() == 1 && c.rank(integers) != 2 && fits && c.quantization_of(&operands).is_some();
    if !has_stored_form {
        return Ok(None);
    }
    c.emit(Dequantize { bits: 8 }, &operands).map(Some)
}

/// Gives the integers, and the range as it was adjusted.
fn quantize(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let dtype = out_dtype(c, "T", 0, DType::U8)?;
    let (lowest, highest) = integer_range(c, dtype)?;
    let [mut start, mut end] = widened_range(c)?;
    let steps_per_unit = c.div_or_zero(c.scalar(DType::F32, highest - lowest)?, c.sub(end, start)?)?;
    let rounded = match mode(c)? {
        Mode::MinCombined => {
            let steps = c.mul(c.sub(c.clamp(x, start, end)?, start)?, steps_per_unit)?;
            round_half_away(c, c.add(steps, lowest)?)?
        }
        Mode::MinFirst => {
            let steps_to_start = round_half_away(c, c.mul(start, steps_per_unit)?)?;
            c.sub(round_half_away(c, c.mul(x, steps_per_unit)?)?, c.sub(steps_to_start, lowest)?)?
        }
        Mode::Scaled => {
            // Each end allows a scale, unless it lies at 0 or on the other side of it.
            let scale_for = |integer: f64, bound: ValueId| {
                c.select(c.less(0.0, c.mul(bound, integer)?)?, c.div(integer, bound)?, f64::from(f32::MAX))
            };
            let scale = c.min(scale_for(lowest, start)?, scale_for(highest, end)?)?;
            start = c.div(lowest, scale)?;
            end = c.div(highest, scale)?;
            let steps = c.mul(c.clamp(x, start, end)?, scale)?;
            match c.text("round_mode", "HALF_AWAY_FROM_ZERO")? {
                "HALF_TO_EVEN" => c.unary(Unary::Round, steps)?,
                _ => round_half_away(c, steps)?,
            }
        }
    };
    let integers = c.cast(c.clamp(rounded, lowest, highest.min(LARGEST_INT32))?, dtype)?;
    let dims = if c.int("axis", -1)? == -1 { vec![] } else { c.dims(c.arg(1)?) };
    Ok(vec![integers, c.reshape(start, dims.clone())?, c.reshape(end, dims)?])
}

/// The given range, widened so that it holds 0 and is not tiny.
fn widened_range(c: &Cx) -> Result<[ValueId; 2]> {
    let start = range_end(c, 1)?;
    let end = range_end(c, 2)?;
    check_range(c, start, end, |start, end| start <= end)?;
    let magnitude = c.max(c.max(c.unary(Unary::Abs, start)?, c.unary(Unary::Abs, end)?)?, 1.0)?;
    let least_width = c.mul(magnitude, c.float("ensure_minimum_range", 0.01)?)?;
    let start = c.min(start, 0.0)?;
    Ok([start, c.max(c.max(end, c.add(start, least_width)?)?, 0.0)?])
}
