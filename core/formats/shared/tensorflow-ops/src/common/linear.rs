//! Lowering rules for the diagonals, complex numbers and fake quantization that TensorFlow and TFLite define alike.

use tensorlathe_builder::Fourier;
use tensorlathe_builder::update::update_at;
use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

/// The diagonal that an op's input `k` names: 0 is the main one, and positive ones lie above it. A band is refused.
fn diagonal_offset(c: &Cx, position: usize) -> Result<i64> {
    if c.optional(position).is_none() {
        return Ok(0);
    }
    match c.ints_at(position)?[..] {
        [offset] => Ok(offset),
        [low, high] if low == high => Ok(low),
        _ => unsupported!("a band of several diagonals is not supported"),
    }
}

/// `matrix` with `values` on the diagonal `offset`.
fn with_diagonal(c: &Cx, matrix: ValueId, values: ValueId, offset: i64) -> Result<ValueId> {
    // Below the main diagonal, value `i` is in column `i`. On it and above it, value `i` is in row `i`.
    let (indexed_axis, broadcast_axis) = if offset < 0 { (-1, -2) } else { (-2, -1) };
    let length = c.dims(matrix).remove(c.axis(matrix, indexed_axis)?);
    let values = c.unsqueeze(c.fit(values, c.axis(values, -1)?, &length)?, &[broadcast_axis])?;
    c.select(c.equal(c.diagonals(matrix)?, offset as f64)?, values, matrix)
}

pub fn set_diagonal(c: &Cx) -> Result<ValueId> {
    with_diagonal(c, c.x()?, c.arg(1)?, diagonal_offset(c, 2)?)
}

/// Matrices that have the first input on a diagonal. The later inputs give the offset, the rows, the columns and the
/// fill.
pub fn diagonal_matrix(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let offset = diagonal_offset(c, 1)?;
    let mut dims = c.dims(x);
    let Some(length) = dims.pop() else { bail!("needs vectors") };
    match (given_size(c, 2)?, given_size(c, 3)?) {
        // Without either size, the matrices are square. Otherwise a missing size is the least that fits.
        (None, None) => dims.extend(vec![length + offset.saturating_abs(); 2]),
        (rows, columns) => {
            dims.push(rows.unwrap_or(&length + (-offset).max(0)));
            dims.push(columns.unwrap_or(&length + offset.max(0)));
        }
    }
    let fill = match c.optional(4) {
        Some(fill) => fill,
        None => c.scalar(c.dtype(x), 0.0)?,
    };
    with_diagonal(c, c.broadcast_to(fill, dims)?, x, offset)
}

/// The size in an input, unless that is left out or negative.
fn given_size(c: &Cx, position: usize) -> Result<Option<Dim>> {
    if c.optional(position).is_none() {
        return Ok(None);
    }
    let size = c.int_at(position)?;
    Ok((size >= 0).then(|| size.into()))
}

/// One diagonal of each matrix.
pub fn diagonal(c: &Cx) -> Result<ValueId> {
    let offset = diagonal_offset(c, 1)?;
    let dims = c.dims(c.x()?);
    let [batch @ .., rows, columns] = &dims[..] else { bail!("needs matrices") };
    let length = (rows + offset.min(0)).least(columns - offset.max(0));
    // In a flattened matrix, a diagonal's elements are one more than a row apart.
    let step = c.sizes(DType::I32, &[], vec![columns + 1])?;
    let start = c.sizes(DType::I32, &[], vec![if offset < 0 { columns * offset * -1 } else { offset.into() }])?;
    let positions = c.add(c.mul(c.iota(DType::I32, length)?, step)?, start)?;
    let flattened = c.reshape(c.x()?, [batch, &[rows * columns]].concat())?;
    c.gather(flattened, positions, batch.len(), 0)
}

/// The real or the imaginary part of the first input, which need not be complex.
pub fn part(c: &Cx, is_real: bool) -> Result<ValueId> {
    let (real, imaginary) = c.complex_parts(c.x()?)?;
    if is_real {
        return Ok(real);
    }
    match imaginary {
        Some(imaginary) => Ok(imaginary),
        None => c.filled(c.dtype(real), 0.0, c.dims(real)),
    }
}

/// A transform over the last `count` axes. A real one has the lengths as its second input.
pub fn fourier(c: &Cx, count: usize, kind: Fourier) -> Result<ValueId> {
    let x = c.x()?;
    let mut signal = c.complex_parts(x)?;
    let first_axis = c.axis(x, -(count as i64))?;
    let lengths = if c.optional(1).is_some() { c.sizes_at(1)? } else { c.dims(x).split_off(first_axis) };
    ensure!(lengths.len() == count, "needs {count} lengths");
    // Only the last axis has a real transform. It comes first if it takes real numbers, and last if it gives them.
    let complex_kind =
        if matches!(kind, Fourier::Inverse | Fourier::ToReal) { Fourier::Inverse } else { Fourier::Forward };
    let mut order: Vec<usize> = (0..count).collect();
    if kind == Fourier::FromReal {
        order.reverse();
    }
    for index in order {
        let axis_kind = if index + 1 == count { kind } else { complex_kind };
        signal = c.fourier(signal, first_axis + index, &lengths[index], axis_kind)?;
    }
    let (real, _) = signal;
    if kind == Fourier::ToReal { Ok(real) } else { c.complex(signal) }
}

pub fn bucketize(c: &Cx) -> Result<ValueId> {
    let boundaries = c.floats("boundaries")?.unwrap_or_default();
    c.bucketize(c.x()?, c.constant(Tensor::new(&[boundaries.len()], boundaries)?))
}

/// Rounds to the steps of a quantized range, which is moved so that it holds zero exactly. The result stays float.
///
/// See <https://www.tensorflow.org/api_docs/python/tf/raw_ops/FakeQuantWithMinMaxArgs>.
pub fn fake_quantize(c: &Cx) -> Result<ValueId> {
    let bound = |position, attr, default| match c.optional(position) {
        Some(bound) => Ok(bound),
        None => c.scalar(DType::F32, c.float(attr, default)?),
    };
    let low = bound(1, "min", -6.0)?;
    let high = bound(2, "max", 6.0)?;
    let bits = c.int("num_bits", 8)?;
    ensure!((2..=16).contains(&bits), "cannot quantize to {bits} bits");
    check_range(c, low, high, |low, high| low < high || (low == 0.0 && high == 0.0))?;

    let is_narrow = c.flag("narrow_range")?;
    let lowest = if is_narrow { 1.0 } else { 0.0 };
    let highest = f64::from((1 << bits) - 1);
    let scale = c.max(c.div(c.sub(high, low)?, highest - lowest)?, f64::from(f32::MIN_POSITIVE))?;
    // Rounding the zero point nudges the range so that it holds zero.
    let exact_zero_point = c.clamp(c.sub(lowest, c.div(low, scale)?)?, lowest, highest)?;
    let unsigned_zero_point = c.unary(Unary::Floor, c.add(exact_zero_point, 0.5)?)?;
    let signed_dtype = if bits > 8 { DType::I16 } else { DType::I8 };
    let zero_point = c.cast(c.sub(unsigned_zero_point, (highest + 1.0) / 2.0)?, signed_dtype)?;
    c.fake_quantize_by(c.x()?, [scale, zero_point], bits as usize, is_narrow)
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
    update_at(c, c.x()?, c.arg(1)?, &starts)
}
