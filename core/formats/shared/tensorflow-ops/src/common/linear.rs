//! Lowering rules for the diagonals, complex numbers and fake quantization that TensorFlow and TFLite define alike.

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

/// The diagonal that an op's input `k` names. A band of several is refused.
fn offset(c: &Cx, position: usize) -> Result<i64> {
    match c.optional(position).map(|_| c.ints_at(position)).transpose()?.as_deref() {
        None => Ok(0),
        Some(&[k]) => Ok(k),
        Some(&[low, high]) if low == high => Ok(low),
        Some(_) => unsupported!("a band of several diagonals is not supported"),
    }
}

fn with_diagonal(c: &Cx, matrix: ValueId, values: ValueId, k: i64) -> Result<ValueId> {
    let along = c.axis(matrix, if k < 0 { -1 } else { -2 })?;
    let values =
        c.unsqueeze(c.fit(values, c.axis(values, -1)?, &c.dims(matrix)[along])?, &[if k < 0 { -2 } else { -1 }])?;
    c.select(c.equal(c.diagonals(matrix)?, k as f64)?, values, matrix)
}

pub fn set_diagonal(c: &Cx) -> Result<ValueId> {
    with_diagonal(c, c.x()?, c.arg(1)?, offset(c, 2)?)
}

pub fn diagonal_matrix(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let k = offset(c, 1)?;
    let mut dims = c.dims(c.x()?);
    let length = dims.pop().ok_or_else(|| invalid!("needs vectors"))?;
    let given = |position| {
        Ok::<_, tensorlathe_ir::Error>(
            c.optional(position).map(|_| c.int_at(position)).transpose()?.filter(|&size| size >= 0),
        )
    };
    let least = [&length + (-k).max(0), &length + k.max(0)];
    dims.extend(match [given(2)?, given(3)?] {
        [None, None] => [length.clone() + k.saturating_abs(), length + k.saturating_abs()],
        sizes => [0, 1].map(|at| sizes[at].map_or(least[at].clone(), Dim::from)),
    });
    let fill = c.optional(4).map_or_else(|| c.scalar(c.dtype(x), 0.0), Ok)?;
    with_diagonal(c, c.broadcast_to(fill, dims)?, x, k)
}

pub fn diagonal(c: &Cx) -> Result<ValueId> {
    let k = offset(c, 1)?;
    let dims = c.dims(c.x()?);
    let [batch @ .., rows, columns] = &dims[..] else { bail!("needs matrices") };
    let length = (rows + k.min(0)).least(columns - k.max(0));
    let step = c.sizes(DType::I32, &[], vec![columns + 1])?;
    let start = c.sizes(DType::I32, &[], vec![if k < 0 { columns * k * -1 } else { k.into() }])?;
    let positions = c.add(c.mul(c.iota(DType::I32, length)?, step)?, start)?;
    c.gather(c.reshape(c.x()?, [batch, &[rows * columns]].concat())?, positions, batch.len(), 0)
}

pub fn part(c: &Cx, is_real: bool) -> Result<ValueId> {
    let (real, imaginary) = c.complex_parts(c.x()?)?;
    if is_real { Ok(real) } else { imaginary.map_or_else(|| c.filled(c.dtype(real), 0.0, c.dims(real)), Ok) }
}

/// A transform over the last `count` axes. A real one has the lengths as its second input.
pub fn fourier(c: &Cx, count: usize, kind: Fourier) -> Result<ValueId> {
    let mut signal = c.complex_parts(c.x()?)?;
    let first = c.axis(c.x()?, -(count as i64))?;
    let lengths = if c.optional(1).is_some() { c.sizes_at(1)? } else { c.dims(c.x()?).split_off(first) };
    ensure!(lengths.len() == count, "needs {count} lengths");
    let others = if matches!(kind, Fourier::Inverse | Fourier::ToReal) { Fourier::Inverse } else { Fourier::Forward };
    let mut steps: Vec<(usize, Fourier)> =
        (0..count).map(|at| (at, if at + 1 == count { kind } else { others })).collect();
    if kind == Fourier::FromReal {
        steps.reverse();
    }
    for (at, kind) in steps {
        signal = c.fourier(signal, first + at, &lengths[at], kind)?;
    }
    if kind == Fourier::ToReal { Ok(signal.0) } else { c.complex(signal) }
}

pub fn bucketize(c: &Cx) -> Result<ValueId> {
    let boundaries = c.floats("boundaries")?.unwrap_or_default();
    c.bucketize(c.x()?, c.constant(Tensor::new(&[boundaries.len()], boundaries)?))
}

/// Rounds to the steps of a quantized range, which is moved so that it holds zero exactly. The result stays float.
pub fn fake_quantize(c: &Cx) -> Result<ValueId> {
    let bound = |position, name, default| {
        c.optional(position).map_or_else(|| c.scalar(DType::F32, c.float(name, default)?), Ok)
    };
    let low = bound(1, "min", -6.0)?;
    let high = bound(2, "max", 6.0)?;
    let bits = c.int("num_bits", 8)?;
    ensure!((2..=16).contains(&bits), "cannot quantize to {bits} bits");
    check_range(c, low, high, |low, high| low < high || (low == 0.0 && high == 0.0))?;
    let is_narrow = c.flag("narrow_range")?;
    let last = f64::from((1 << bits) - 1);
    let first = f64::from(u8::from(is_narrow));
    let step = c.max(c.div(c.sub(high, low)?, last - first)?, f64::from(f32::MIN_POSITIVE))?;
    // The range is nudged so that it holds zero.
    let zero = c.unary(Unary::Floor, c.add(c.clamp(c.sub(first, c.div(low, step)?)?, first, last)?, 0.5)?)?;
    let zero = c.cast(c.sub(zero, (last + 1.0) / 2.0)?, if bits > 8 { DType::I16 } else { DType::I8 })?;
    c.rounded_by(c.x()?, [step, zero], bits as usize, is_narrow)
}

/// Refuses a range that is known, and is not finite or fails `is_usable`.
pub fn check_range(c: &Cx, low: ValueId, high: ValueId, is_usable: fn(f64, f64) -> bool) -> Result<()> {
    let (Some(lows), Some(highs)) = (c.as_constant(low), c.as_constant(high)) else { return Ok(()) };
    for (low, high) in lows.tensor()?.to_floats().into_iter().zip(highs.tensor()?.to_floats()) {
        ensure!((high - low).is_finite() && is_usable(low, high), "cannot quantize to the range from {low} to {high}");
    }
    Ok(())
}

/// Writes the second input over the first, at a start that is moved so that it fits.
pub fn update_slice(c: &Cx) -> Result<ValueId> {
    let starts = c.unstack(c.arg(2)?, 0, c.rank(c.x()?))?;
    tensorlathe_builder::update::update_at(c, c.x()?, c.arg(1)?, &starts)
}
