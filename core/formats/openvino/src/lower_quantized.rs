//! Lowers the ops with which OpenVINO holds compressed weights and quantized activations.
//!
//! A compressed weight is a narrow constant, a `Convert`, and arithmetic, which folding knows as an encoded weight.

use tensorlathe_builder::{Builder, constant_of};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::{Graph, Node};
use tensorlathe_ir::prim::{Binary, Cast, Interpolation, Pool, Pooling, Prim, Resize, Unary};
use tensorlathe_ir::{Constant, DType, Quantization, Result, StoredForm, Tensor, ValueId};

use crate::settings::check_broadcast;

pub const RULES: &[(&str, Rule)] = &[
    ("Convert", convert),
    ("Subtract", |c| decoding_step(c, Binary::Sub)),
    ("Multiply", |c| decoding_step(c, Binary::Mul)),
    ("FakeQuantize", fake_quantize),
    ("FakeConvert", fake_convert),
];

/// How far from a whole step the zero of a range may lie, through the rounding of `float32`.
const ROUNDING_NUDGE: f64 = 1e-3;
/// The same for a range that has been rounded to `float16`. OpenVINO's integer kernels move the zero too.
const HALF_NUDGE: f64 = 0.1;
/// No rule takes more primitives than this to move elements.
const MOST_MOVES: usize = 3;

fn convert(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dtype = c.dtype_attr("destination_type", DType::F32)?;
    match c.as_constant(x) {
        Some(halves) if dtype == DType::F32 && halves.dtype() == DType::F16 && halves.is_encoded() => {
            Ok(c.constant(widened(&halves)?))
        }
        // Folding forgets how a small constant came about, so this one is marked as quantized, with a scale of 1.
        Some(bytes) if dtype == DType::F32 && bytes.is_small() && matches!(bytes.dtype(), DType::I8 | DType::U8) => {
            c.dequantize(x, &Quantization::single(bytes.dtype(), 1.0, 0))
        }
        _ => c.cast(x, dtype),
    }
}

/// Gives a small quantized weight its zero points or its scales. The depthwise filters of a quantized model are that
/// small, and would otherwise leave their convolutions in floats.
fn decoding_step(c: &Cx, op: Binary) -> Result<ValueId> {
    check_broadcast(c)?;
    let result = c.apply_binary(op)?;
    let operand = c.with_rank(c.arg(1)?, c.rank(result))?;
    let (Some(weights), Some(operand)) = (c.as_constant(c.x()?), c.as_constant(operand)) else { return Ok(result) };
    let Some(StoredForm { values, quantization: Some(before), .. }) = weights.stored_form() else { return Ok(result) };
    let is_unscaled = before.scales.iter().all(|&scale| scale == 1.0) && weights.ty() == c.ty(result);
    let Some(numbers) = operand.small().filter(|_| is_unscaled && weights.is_small()) else { return Ok(result) };
    let (scales, zero_points) = match op {
        Binary::Sub if before.zero_points == [0] => (vec![1.0; numbers.count()], numbers.to_floats()),
        Binary::Mul if before.is_single() || operand.shape()[before.axis] == before.scales.len() => {
            let zero_points = before.zero_points.iter().cycle().take(numbers.count());
            (numbers.to_floats(), zero_points.map(|&zero_point| zero_point as f64).collect())
        }
        _ => return Ok(result),
    };
    let scales = Tensor::from_floats(DType::F32, operand.shape(), scales.into_iter())?;
    let integers = Tensor::from_floats(before.dtype, operand.shape(), zero_points.iter().copied())?;
    let are_integers = integers.to_floats() == zero_points;
    match Quantization::of(&scales.into(), &integers.into()).filter(|_| are_integers) {
        Some(after) => c.dequantize(c.constant(values.clone()), &after),
        None => Ok(result),
    }
}

/// NNCF spells a weight's decoding in `float16`. The runtime does it in `float32`, and so do the encodings.
fn widened(constant: &Constant) -> Result<Constant> {
    match constant.recipe() {
        Some((op @ (Prim::Binary(Binary::Sub | Binary::Mul) | Prim::Reshape(_)), operands)) => {
            constant_of(op, operands.iter().map(widened).collect::<Result<_>>()?)
        }
        Some((Prim::Cast(_), [narrow])) if narrow.dtype() == DType::F32 => Ok(narrow.clone()),
        Some((Prim::Cast(_), [narrow])) => constant_of(Cast { to: DType::F32 }, vec![narrow.clone()]),
        _ => constant_of(Cast { to: DType::F32 }, vec![constant.clone()]),
    }
}

/// Rounds to the nearest of `levels` evenly spaced numbers in one range, and gives that one of another range.
fn fake_quantize(c: &Cx) -> Result<ValueId> {
    check_broadcast(c)?;
    let levels = c.required_int("levels")?;
    ensure!(levels >= 2, "it needs 2 levels or more, not {levels}");
    let x = c.x()?;
    let [low, high, output_low, output_high] = [c.arg(1)?, c.arg(2)?, c.arg(3)?, c.arg(4)?];
    if let Some(input) = Grid::of(c, low, high, levels)?
        && let Some(output) = Grid::of(c, output_low, output_high, levels)?
    {
        if input.nudge.max(output.nudge) > ROUNDING_NUDGE {
            c.warn("its range is moved by up to a tenth of a step, so that zero is one of its levels");
        }
        // With 255 levels, the lowest integer is not used.
        let x = if levels == 255 { c.max(x, low)? } else { x };
        if input.quantization == output.quantization {
            return c.fake_quantize(x, &input.quantization);
        }
        return c.dequantize(c.quantize(x, &input.quantization)?, &output.quantization);
    }
    let steps = (levels - 1) as f64;
    let level = c.unary(Unary::Round, c.mul(c.div(c.sub(x, low)?, c.sub(high, low)?)?, steps)?)?;
    let inside = c.add(c.mul(c.div(level, steps)?, c.sub(output_high, output_low)?)?, output_low)?;
    let is_below = c.binary(Binary::LessEqual, x, c.min(low, high)?)?;
    c.select(is_below, output_low, c.select(c.less(c.max(low, high)?, x)?, output_high, inside)?)
}

/// NNCF puts no `FakeQuantize` after an op that only moves or picks levels. This adds one that changes no number, so
/// that the op, and those after it, can run on integers.
pub fn keep_quantized(b: &Builder, _: &Graph, _: &Node, results: &mut [ValueId]) -> Result<()> {
    for result in results {
        if b.quantization_under(*result).is_none()
            && let Some(quantization) = levels_of(b, *result, MOST_MOVES)
        {
            *result = b.fake_quantize(*result, &quantization)?;
        }
    }
    Ok(())
}

/// The quantization whose levels all elements of `x` are, looking back through at most so many `moves`.
fn levels_of(b: &Builder, x: ValueId, moves: usize) -> Option<Quantization> {
    let before = |operand: ValueId| levels_of(b, operand, moves.checked_sub(1)?);
    let (op, operands) = b.producer(x)?;
    match op {
        Prim::Dequantize(_) => b.quantization_under(x),
        Prim::Reshape(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::DepthToSpace(_) => before(operands[0]),
        Prim::Pool(Pool { kind: Pooling::Max, .. }) => before(operands[0]),
        Prim::Resize(Resize { interpolation: Interpolation::Nearest(_), .. }) => before(operands[0]),
        Prim::Concat(_) => {
            let first = b.quantization_under(operands[0])?;
            operands.iter().all(|&part| b.quantization_under(part).as_ref() == Some(&first)).then_some(first)
        }
        _ => None,
    }
}

/// The levels of a range as bytes with a scale and a zero point.
struct Grid {
    quantization: Quantization,
    /// The largest share of a step by which a zero point has been rounded.
    nudge: f64,
}

impl Grid {
    /// There is none unless the range is constant, varies along one axis at most, and has zero among its levels.
    fn of(c: &Cx, low: ValueId, high: ValueId, levels: i64) -> Result<Option<Self>> {
        let x = c.x()?;
        if !matches!(levels, 255 | 256) {
            return Ok(None);
        }
        let width = c.with_rank(c.sub(high, low)?, c.rank(x))?;
        let low = c.broadcast_to(low, c.dims(width))?;
        let (Some(widths), Some(lows)) = (c.as_constant(width), c.as_constant(low)) else { return Ok(None) };
        let varying: Vec<usize> = (0..c.rank(width)).filter(|&axis| widths.shape()[axis] != 1).collect();
        let fits_input =
            c.rank(width) == c.rank(x) && varying.iter().all(|&axis| c.dims(x)[axis] == c.dims(width)[axis]);
        if c.dtype(x) != DType::F32 || varying.len() > 1 || !fits_input || widths.count() == 0 {
            return Ok(None);
        }
        let steps = (levels - 1) as f64;
        let axis = varying.first().copied().unwrap_or(0);
        let mut quantization = Quantization { dtype: DType::I8, scales: vec![], zero_points: vec![], axis };
        let mut nudge: f64 = 0.0;
        let mut is_of_halves = true;
        for (width, low) in widths.tensor()?.to_floats().into_iter().zip(lows.tensor()?.to_floats()) {
            let scale = (width / steps) as f32;
            let exact_level = -low / width * steps;
            let level = exact_level.round();
            if !(scale.is_normal() && scale > 0.0 && (0.0..=steps).contains(&level)) {
                return Ok(None);
            }
            is_of_halves &= fits_a_half(low) && fits_a_half(low + width);
            nudge = nudge.max((exact_level - level).abs());
            quantization.scales.push(scale);
            quantization.zero_points.push(i64::from(i8::MAX) - (steps - level) as i64);
        }
        Ok((nudge <= if is_of_halves { HALF_NUDGE } else { ROUNDING_NUDGE }).then_some(Self { quantization, nudge }))
    }
}

/// Whether a number needs no more of a `float32`'s bits of mantissa than `float16` has.
fn fits_a_half(number: f64) -> bool {
    (number as f32).to_bits().trailing_zeros() >= 13
}

/// Rounds to the nearest 8-bit float, after scaling and shifting, and undoes those.
fn fake_convert(c: &Cx) -> Result<ValueId> {
    let (mantissa_bits, least_exponent, largest) = match c.dtype_attr("destination_type", DType::F32)?.name() {
        "float8_e4m3fn" => (3.0, -6.0, 448.0),
        "float8_e5m2" => (2.0, -14.0, 57344.0),
        other => bail!("it cannot round to {other}"),
    };
    c.precisely(c.x()?, |x| {
        let scale = c.cast(c.arg(1)?, c.dtype(x))?;
        let shift = c.optional(2).map_or_else(|| c.scalar(c.dtype(x), 0.0), |shift| c.cast(shift, c.dtype(x)))?;
        let scaled = c.clamp(c.sub(c.mul(x, scale)?, shift)?, -largest, largest)?;
        let magnitude = c.max(c.unary(Unary::Abs, scaled)?, f64::exp2(least_exponent))?;
        let exponent = c.unary(Unary::Floor, c.mul(c.unary(Unary::Log, magnitude)?, std::f64::consts::LOG2_E)?)?;
        let step = c.pow(2.0, c.sub(c.max(exponent, least_exponent)?, mantissa_bits)?)?;
        let rounded = c.mul(c.unary(Unary::Round, c.div(scaled, step)?)?, step)?;
        c.div(c.add(rounded, shift)?, scale)
    })
}
