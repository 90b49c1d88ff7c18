//! The functions that a runtime lacks, as formulas in those that it has.

use std::f64::consts::FRAC_1_SQRT_2;

use tensorlathe_format::Profile;
use tensorlathe_ir::prim::{ArgReduce, Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Result, ValueId};
use tensorlathe_passes::{Rewriter, decompose};

use super::Subject;
use crate::target_profiles::has_kernel;

pub fn legalize(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, profile, is_final } = subject;
    let x = operands[0];
    let dtype = result.dtype;
    let lacks = |op: &str| !has_kernel(profile, op, dtype);
    if profile == Profile::EthosU
        && is_final
        && let Some(replacement) = without_stopping_vela(r, op, x)?
    {
        return Ok(Some(replacement));
    }
    if dtype != DType::F32 {
        return if profile.is_microcontroller() { on_integers(subject, op) } else { Ok(None) };
    }
    // An Ethos-U has a GELU on bytes. For TFLite Micro, such a one is a table by now.
    let is_on_npu = profile == Profile::EthosU && r.quantization_under(x).is_some_and(|bytes| bytes.bits() == 8);
    let has_float_gelu = is_final && !is_on_npu;
    Ok(Some(match op {
        Prim::Unary(Unary::Gelu) if has_float_gelu && lacks("GELU") => {
            r.mul(r.mul(x, 0.5)?, r.add(erf(r, r.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?)?
        }
        Prim::Unary(Unary::GeluTanh) if has_float_gelu && lacks("GELU") => decompose::gelu(r, x, true)?,
        Prim::Unary(Unary::Erf) => erf(r, x)?,
        Prim::Unary(Unary::Ceil) if lacks("CEIL") => {
            r.unary(Unary::Neg, r.unary(Unary::Floor, r.unary(Unary::Neg, x)?)?)?
        }
        Prim::Unary(Unary::Sign) if profile.is_microcontroller() => {
            r.sub(r.cast(r.less(0.0, x)?, dtype)?, r.cast(r.less(x, 0.0)?, dtype)?)?
        }
        Prim::Binary(Binary::Pow) if lacks("POW") && r.dims(x) == result.dims => return power(r, x, operands[1]),
        Prim::Softmax(softmax) if softmax.log && is_final && lacks("LOG_SOFTMAX") => {
            let shifted = r.sub(x, r.reduce(Reduction::Max, x, &[-1], true)?)?;
            let sum = r.reduce(Reduction::Sum, r.unary(Unary::Exp, shifted)?, &[-1], true)?;
            r.sub(shifted, r.unary(Unary::Log, sum)?)?
        }
        Prim::Select(_) if profile == Profile::GpuDelegate => return select_between_whole_tensors(subject, op),
        _ => return Ok(None),
    }))
}

/// Vela gives up on a file in which one of these two has more than 8 bits, though TFLite Micro could run it.
fn without_stopping_vela(r: &Rewriter, op: &Prim, x: ValueId) -> Result<Option<ValueId>> {
    if r.dtype(x) != DType::F32 || r.quantization_under(x).is_some_and(|bytes| bytes.bits() == 8) {
        return Ok(None);
    }
    Ok(Some(match op {
        Prim::Unary(Unary::HardSwish) => decompose::hard_swish(r, x)?,
        Prim::ArgReduce(search) if search.largest => {
            r.emit(ArgReduce { largest: false, ..search.clone() }, &[r.unary(Unary::Neg, x)?])?
        }
        _ => return Ok(None),
    }))
}

/// `tanh` of an odd polynomial, which was fitted to give a relative error below 1e-7. It needs no select.
fn erf(r: &Rewriter, x: ValueId) -> Result<ValueId> {
    /// From the highest power of x² down.
    const COEFFICIENTS: [f64; 7] = [
        1.418_932_64e-7,
        -5.669_019_81e-6,
        8.763_981_64e-5,
        -6.197_894_31e-4,
        -1.918_270_93e-4,
        0.102_769_055,
        1.128_379_27,
    ];
    /// Past this, the function is 1 in `float32`.
    const SATURATION: f64 = 4.0;
    let clamped = r.min(r.max(x, -SATURATION)?, SATURATION)?;
    let square = r.mul(clamped, clamped)?;
    let mut sum = r.add(r.mul(square, COEFFICIENTS[0])?, COEFFICIENTS[1])?;
    for &coefficient in &COEFFICIENTS[2..] {
        sum = r.add(r.mul(sum, square)?, coefficient)?;
    }
    r.unary(Unary::Tanh, r.mul(sum, clamped)?)
}

/// A power whose exponent is a constant: a small whole number, or half of one.
fn power(r: &Rewriter, base: ValueId, exponent: ValueId) -> Result<Option<ValueId>> {
    const MOST_FACTORS: f64 = 8.0;
    let is_simple = |exponent: &f64| (2.0 * exponent).fract() == 0.0 && (0.5..=MOST_FACTORS).contains(&exponent.abs());
    let Some(exponent) = r.splat(exponent).filter(is_simple) else { return Ok(None) };
    let mut factors = vec![base; exponent.abs() as usize];
    if exponent.fract() != 0.0 {
        factors.push(r.unary(Unary::Sqrt, base)?);
    }
    let product = r.combine(Binary::Mul, &factors)?;
    if exponent < 0.0 { r.div(1.0, product).map(Some) } else { Ok(Some(product)) }
}

/// The GPU delegate broadcasts neither choice of a select, and takes no matrices.
fn select_between_whole_tensors(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, .. } = subject;
    if result.rank() != 2 && operands[1..].iter().all(|&choice| r.dims(choice) == result.dims) {
        return Ok(None);
    }
    // A reshape between a comparison and its select would keep both from the GPU, so the comparison gets the axes.
    let rank = if result.rank() == 2 { 4 } else { result.rank() };
    let condition = match r.producer(operands[0]) {
        Some((comparison @ Prim::Binary(_), compared)) => {
            r.emit(comparison, &[r.with_rank(compared[0], rank)?, r.with_rank(compared[1], rank)?])?
        }
        _ => r.with_rank(operands[0], rank)?,
    };
    let whole = |choice: ValueId| r.with_rank(r.broadcast_to(choice, result.dims.clone())?, rank);
    let selected = r.emit(op.clone(), &[condition, whole(operands[1])?, whole(operands[2])?])?;
    r.reshape(selected, result.dims.clone()).map(Some)
}

/// What TFLite Micro has only for floats.
fn on_integers(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, .. } = subject;
    let x = operands[0];
    Ok(Some(match (op, result.dtype) {
        (Prim::Unary(Unary::Neg), DType::I32) => r.sub(0.0, x)?,
        (Prim::Cast(_), DType::Bool) if matches!(r.dtype(x), DType::F32 | DType::I32) => r.not_equal(x, 0.0)?,
        (Prim::Select(_), DType::I32) => {
            let is_first = r.cast(x, DType::I32)?;
            r.add(r.mul(is_first, operands[1])?, r.mul(r.sub(1.0, is_first)?, operands[2])?)?
        }
        _ => return Ok(None),
    }))
}
