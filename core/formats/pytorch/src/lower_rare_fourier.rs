//! Lowers ATen's Fourier transforms, and the ops that make complex tensors or take them apart.
//!
//! <https://docs.pytorch.org/docs/stable/fft.html>

use std::f64::consts::PI;

use tensorlathe_builder::{Complex, Fourier};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};

pub const RULES: &[(&str, Rule)] = &[
    ("fft_fft fft_fft2 fft_fftn", |c| fft(c, Fourier::Forward, false)),
    ("fft_ifft fft_ifft2 fft_ifftn", |c| fft(c, Fourier::Inverse, false)),
    ("fft_rfft fft_rfft2 fft_rfftn", |c| fft(c, Fourier::FromReal, false)),
    ("fft_irfft fft_irfft2 fft_irfftn", |c| fft(c, Fourier::ToReal, false)),
    ("fft_hfft fft_hfft2 fft_hfftn", |c| fft(c, Fourier::ToReal, true)),
    ("fft_ihfft fft_ihfft2 fft_ihfftn", |c| fft(c, Fourier::FromReal, true)),
    ("_fft_c2c", |c| core_fft(c, if c.get("forward").flag()? { Fourier::Forward } else { Fourier::Inverse })),
    ("_fft_r2c", |c| core_fft(c, if c.get("onesided").flag()? { Fourier::FromReal } else { Fourier::Forward })),
    ("_fft_c2r", |c| core_fft(c, Fourier::ToReal)),
    ("fft_fftshift", |c| shift(c, |length| length - length / 2)),
    ("fft_ifftshift", |c| shift(c, |length| length / 2)),
    ("fft_fftfreq fft_rfftfreq", frequencies),
    ("complex", |c| c.complex((c.tensor("real")?, Some(c.tensor("imag")?)))),
    ("polar", |c| {
        let part = |function| c.mul(c.tensor("abs")?, c.unary(function, c.tensor("angle")?)?);
        c.complex((part(Unary::Cos)?, Some(part(Unary::Sin)?)))
    }),
    ("real", |c| Ok(c.both_parts(c.x()?)?[0])),
    ("imag", |c| Ok(c.both_parts(c.x()?)?[1])),
    ("angle", angle),
    ("conj _conj _conj_copy conj_physical _conj_physical", |c| c.conjugate(c.x()?)),
    ("resolve_conj resolve_neg", |c| c.x()),
];

/// An axis, and the length of the transform along it.
type Extent = (usize, Dim);

fn is_inverse(kind: Fourier) -> bool {
    matches!(kind, Fourier::Inverse | Fourier::ToReal)
}

/// The input, with integers made floats.
fn signal(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    if c.is_complex(x) || c.dtype(x).is_float() { Ok(x) } else { c.cast(x, DType::F32) }
}

/// Transforms several axes, of which only the last may be halved. The plain sums are divided by their count of terms
/// to the `power`.
pub fn transform(c: &Cx, x: ValueId, extents: &[Extent], kind: Fourier, power: f64) -> Result<ValueId> {
    let Some(((last_axis, last_length), others)) = extents.split_last() else { return Ok(x) };
    ensure!(extents.iter().all(|(_, length)| !Dim::ZERO.at_least(length)), "a transform needs a positive length");
    let mut signal: Complex = c.complex_parts(x)?;
    if kind != Fourier::ToReal {
        signal = c.fourier(signal, *last_axis, last_length, kind)?;
    }
    for (axis, length) in others {
        let whole = if is_inverse(kind) { Fourier::Inverse } else { Fourier::Forward };
        signal = c.fourier(signal, *axis, length, whole)?;
    }
    if kind == Fourier::ToReal {
        signal = c.fourier(signal, *last_axis, last_length, kind)?;
    }
    let (real, imaginary) = signal;
    // The builder's inverse has already divided by the count.
    let exponent = if is_inverse(kind) { 1.0 - power } else { -power };
    let count = c.float_size(Dim::product(extents.iter().map(|(_, length)| length)))?;
    let factor = c.cast(c.pow(count, exponent)?, c.dtype(real))?;
    let scaled = |part: ValueId| if exponent == 0.0 { Ok(part) } else { c.mul(part, factor) };
    match imaginary {
        Some(imaginary) => c.complex((scaled(real)?, Some(scaled(imaginary)?))),
        None => scaled(real),
    }
}

/// The axes and lengths that one of `torch.fft`'s functions is given, or has by default.
fn extents(c: &Cx, kind: Fourier) -> Result<Vec<Extent>> {
    let x = c.x()?;
    let lengths = match c.get("n").optional(Argument::size)? {
        Some(length) => Some(vec![length]),
        None => c.get("s").optional(Argument::sizes)?,
    };
    let default_count = match c.node.op.chars().last() {
        Some('n') => lengths.as_ref().map_or(c.rank(x), Vec::len),
        Some('2') => 2,
        _ => 1,
    };
    let axes = c.get("dim").or((-(default_count as i64)..0).collect::<Vec<i64>>()).ints()?;
    ensure!(lengths.as_ref().is_none_or(|lengths| lengths.len() == axes.len()), "needs a length for each axis");
    let mut extents = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let axis = c.axis(x, axis)?;
        let own_length = c.dims(x).remove(axis);
        let is_halved = kind == Fourier::ToReal && index + 1 == axes.len();
        let default = if is_halved { (own_length - 1) * 2 } else { own_length };
        let given = lengths.as_ref().map(|lengths| lengths[index].clone()).filter(|length| !length.is(-1));
        extents.push((axis, given.unwrap_or(default)));
    }
    Ok(extents)
}

/// A Hermitian transform is the real one in the other direction, with the half spectrum conjugated.
fn fft(c: &Cx, kind: Fourier, is_hermitian: bool) -> Result<ValueId> {
    let is_backward = is_inverse(kind) != is_hermitian;
    let power = match c.get("norm").or("backward").text()? {
        "backward" => f64::from(is_backward),
        "forward" => f64::from(!is_backward),
        "ortho" => 0.5,
        other => bail!("{other} is not a normalization"),
    };
    let conjugated = |x, is_half: bool| if is_hermitian && is_half { c.conjugate(x) } else { Ok(x) };
    let x = conjugated(signal(c)?, kind == Fourier::ToReal)?;
    conjugated(transform(c, x, &extents(c, kind)?, kind, power)?, kind == Fourier::FromReal)
}

/// The `normalization` counts how often the result is divided by the root of the length.
fn core_fft(c: &Cx, kind: Fourier) -> Result<ValueId> {
    let mut extents = extents(c, Fourier::Forward)?;
    if let (Fourier::ToReal, Some((_, length))) = (kind, extents.last_mut()) {
        *length = c.get("last_dim_size").size()?;
    }
    transform(c, signal(c)?, &extents, kind, c.get("normalization").float()? / 2.0)
}

/// Rotates axes, so that each starts with the element at `new_start` of its length.
fn shift(c: &Cx, new_start: fn(&Dim) -> Dim) -> Result<ValueId> {
    let mut x = c.x()?;
    for axis in c.get("dim").or((0..c.rank(x) as i64).collect::<Vec<i64>>()).ints()? {
        let position = c.axis(x, axis)?;
        let length = c.dims(x).remove(position);
        let start = new_start(&length);
        x = c.concat(&[c.narrow(x, position, &start, &length - &start)?, c.narrow(x, position, 0, start)?], axis)?;
    }
    Ok(x)
}

/// The frequency of each bin. Those of the upper half of a whole spectrum are negative.
fn frequencies(c: &Cx) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    let dtype = if c.result_dtype()? == DType::F64 { DType::F64 } else { DType::F32 };
    let count = c.get("n").size()?;
    let length = c.cast(c.float_size(&count)?, dtype)?;
    let bins = if c.is("fft_rfftfreq") {
        c.iota(dtype, count / 2 + 1)?
    } else {
        let bins = c.iota(dtype, count)?;
        c.select(c.binary(Binary::LessEqual, length, c.mul(bins, 2.0)?)?, c.sub(bins, length)?, bins)?
    };
    c.div(bins, c.mul(length, c.get("d").or(1.0).float()?)?)
}

fn angle(c: &Cx) -> Result<ValueId> {
    match c.complex_parts(signal(c)?)? {
        (real, Some(imaginary)) => c.atan2(imaginary, real),
        (real, None) => c.keeping_nan(real, c.select(c.less(real, 0.0)?, c.scalar(c.dtype(real), PI)?, 0.0)?),
    }
}
