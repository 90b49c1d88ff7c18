//! Lowers OpenVINO's Fourier transforms. A complex tensor has a last axis for its real and imaginary parts.

use tensorlathe_builder::{Complex, Fourier, axis_of};
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::{PadMode, Reduction, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::settings::size_at;

pub const RULES: &[(&str, Rule)] =
    &[("DFT IDFT RDFT IRDFT", transform), ("STFT", short_time), ("ISTFT", inverse_short_time)];

fn from_pairs(c: &Cx, x: ValueId) -> Result<Complex> {
    let parts = c.unstack(x, -1, 2)?;
    Ok((parts[0], Some(parts[1])))
}

fn as_pairs(c: &Cx, (real, imaginary): Complex) -> Result<ValueId> {
    imaginary.map_or(Ok(real), |imaginary| c.stack(&[real, imaginary], -1))
}

/// Of a real signal's transform, only half is kept along the axis that is listed last.
fn transform(c: &Cx) -> Result<ValueId> {
    let mut signal = if c.is("RDFT") { (c.x()?, None) } else { from_pairs(c, c.x()?)? };
    let dims = c.dims(signal.0);
    let axes = c.ints_at(1)?;
    let lengths = if c.optional(2).is_some() { c.values_at(2)? } else { vec![Dim::from(-1); axes.len()] };
    ensure!(!axes.is_empty() && axes.len() == lengths.len(), "it needs axes, and a length for each");
    let mut steps = Vec::new();
    for (index, (&axis, length)) in axes.iter().zip(lengths).enumerate() {
        let axis = axis_of(axis, dims.len())?;
        let kind = match (c.node.op.as_str(), index + 1 == axes.len()) {
            ("RDFT", true) => Fourier::FromReal,
            ("IRDFT", true) => Fourier::ToReal,
            ("DFT" | "RDFT", _) => Fourier::Forward,
            _ => Fourier::Inverse,
        };
        let whole = if kind == Fourier::ToReal { (&dims[axis] - 1) * 2 } else { dims[axis].clone() };
        steps.push((axis, if length.is(-1) { whole } else { length }, kind));
    }
    if c.is("RDFT") {
        steps.reverse();
    }
    for (axis, length, kind) in steps {
        signal = c.fourier(signal, axis, &length, kind)?;
    }
    as_pairs(c, signal)
}

/// The window in the middle of a frame, the frame's length, and the step between frames.
fn framing(c: &Cx) -> Result<(ValueId, Dim, Dim)> {
    let window = c.arg(1)?;
    let length = size_at(c, 2)?;
    let step = size_at(c, 3)?;
    ensure!(!step.is(0) && !length.is(0), "its frames need a length and a step");
    let margin = &length - only(c.dims(window))?;
    Ok((c.pad(window, vec![(&margin / 2, margin.div_ceil(2))], PadMode::Constant, None)?, length, step))
}

fn short_time(c: &Cx) -> Result<ValueId> {
    let (window, length, step) = framing(c)?;
    let time = c.axis(c.x()?, -1)?;
    let frames = c.mul(c.frames(c.x()?, time, &length, &step)?, window)?;
    let spectra = as_pairs(c, c.fourier((frames, None), time + 1, &length, Fourier::FromReal)?)?;
    if c.flag("transpose_frames")? { c.move_axis(spectra, time, time + 1) } else { Ok(spectra) }
}

/// Adds the windowed frames up where they overlap, and divides by what the windows have added up to.
fn inverse_short_time(c: &Cx) -> Result<ValueId> {
    let (window, length, step) = framing(c)?;
    let spectra = c.x()?;
    // The frames and their frequencies come first from here on, and any batch last.
    let spectra = c.move_axis(c.move_axis(spectra, c.axis(spectra, -3)?, 0)?, c.axis(spectra, -2)?, 0)?;
    let (mut frames, _) = c.fourier(from_pairs(c, spectra)?, 1, &length, Fourier::ToReal)?;
    if c.flag("normalized")? {
        frames = c.mul(frames, c.cast(c.unary(Unary::Sqrt, c.float_size(&length)?)?, c.dtype(frames))?)?;
    }
    let count = c.dims(frames).remove(0);
    let total = (&count - 1) * &step + &length;
    let positions = c.frame_positions(count, &length, &step)?;
    let windows = c.lay_along(c.broadcast_to(window, c.dims(positions))?, 0, c.rank(frames))?;
    let overlapped = |x| c.segments(x, positions, total.clone(), Reduction::Sum);
    let signal = c.div_or_zero(overlapped(c.mul(frames, windows)?)?, overlapped(c.square(windows)?)?)?;

    let margin = if c.flag("center")? { &length / 2 } else { Dim::ZERO };
    let wanted = if c.optional(4).is_some() { size_at(c, 4)? } else { &total - &margin * 2 };
    let signal = c.fit(c.narrow(signal, 0, &margin, &total - &margin)?, 0, &wanted)?;
    c.move_axis(signal, 0, c.rank(signal) - 1)
}
