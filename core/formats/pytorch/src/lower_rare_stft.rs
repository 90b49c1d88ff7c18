//! Lowers the short-time Fourier transform, its inverse, and window functions.
//!
//! <https://docs.pytorch.org/docs/stable/generated/torch.stft.html>

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{PadMode, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_rare_fourier::transform;

pub const RULES: &[(&str, Rule)] = &[
    ("stft", stft),
    ("istft", inverse_stft),
    ("hann_window", |c| cosine_window(c, &[0.5, -0.5])),
    ("blackman_window", |c| cosine_window(c, &[0.42, -0.5, 0.08])),
    ("hamming_window", |c| cosine_window(c, &[c.get("alpha").or(0.54).float()?, -c.get("beta").or(0.46).float()?])),
    ("bartlett_window", |c| window_of(c, &|phases| c.sub(1.0, c.unary(Unary::Abs, c.sub(c.mul(phases, 2.0)?, 1.0)?)?))),
];

fn cosine_window(c: &Cx, weights: &[f64]) -> Result<ValueId> {
    window_of(c, &|phases| c.sum_of_cosines(phases, weights))
}

/// A window whose `shape` is a function of phases from 0 to 1. A window of one element is 1.
fn window_of(c: &Cx, shape: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    c.ignore(&["dtype"]);
    let dtype = if c.result_dtype()? == DType::F64 { DType::F64 } else { DType::F32 };
    let length = c.get("window_length").size()?;
    let period = &length - i64::from(!c.get("periodic").or(true).flag()?);
    let phases = c.div(c.iota(dtype, length.clone())?, c.cast(c.float_size(period.greatest(1))?, dtype)?)?;
    c.select(c.sizes(DType::Bool, &[], vec![length.is_equal(1)])?, 1.0, shape(phases)?)
}

/// How a signal is cut into frames.
struct Framing {
    length: Dim,
    step: Dim,
    /// It is as long as a frame. A shorter one lies in the middle.
    window: ValueId,
}

impl Framing {
    fn of(c: &Cx, dtype: DType) -> Result<Self> {
        let length = c.get("n_fft").int()?;
        let step = c.get("hop_length").or(length / 4).int()?;
        let width = c.get("win_length").or(length).int()?;
        ensure!(step > 0 && (1..=length).contains(&width), "needs a positive hop, and a window that fits its frames");
        let window = match c.optional_tensor("window")? {
            Some(window) if c.is_complex(window) => window,
            Some(window) => c.cast(window, dtype)?,
            None => c.filled(dtype, 1.0, vec![width.into()])?,
        };
        let before = (length - width) / 2;
        let pads = vec![(before.into(), (length - width - before).into())];
        Ok(Self { length: length.into(), step: step.into(), window: c.pad(window, pads, PadMode::Constant, None)? })
    }
}

/// `torch.stft` pads the signal itself. Only the overload `center` does that in the op.
fn centred(c: &Cx, x: ValueId, frame_length: &Dim) -> Result<ValueId> {
    let mode = match c.get("pad_mode").or("reflect").text()? {
        _ if !c.get("center").or(c.overload() == "center").flag()? => return Ok(x),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Edge,
        "constant" => PadMode::Constant,
        other => unsupported!("padding by {other} is not supported"),
    };
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.axis(x, -1)?];
    pads.push((frame_length / 2, frame_length / 2));
    c.pad(x, pads, mode, None)
}

/// Gives `[batch, frequencies, frames]`, where the batch may be missing.
fn stft(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, -1)?;
    let Framing { length, step, window } = Framing::of(c, c.dtype(x))?;
    let frames = c.frames(centred(c, x, &length)?, axis, &length, &step)?;
    let frames = c.mul(if c.is_complex(window) { c.cast(frames, c.dtype(window))? } else { frames }, window)?;
    let is_real = !c.is_complex(frames);
    let kind = if c.get("onesided").or(is_real).flag()? { Fourier::FromReal } else { Fourier::Forward };
    let power = if c.get("normalized").flag()? { 0.5 } else { 0.0 };
    let spectra = c.move_axis(transform(c, frames, &[(axis + 1, length)], kind, power)?, axis + 1, axis)?;
    if c.get("return_complex").or(!is_real).flag()? { Ok(spectra) } else { c.stack(&c.both_parts(spectra)?, -1) }
}

/// Adds the windowed frames where they overlap, and divides by the squares of the windows there.
fn inverse_stft(c: &Cx) -> Result<ValueId> {
    // A real signal follows from the first half of its spectrum, whether or not the other is given.
    c.ignore(&["onesided"]);
    if c.get("return_complex").flag()? {
        unsupported!("complex signals are not supported");
    }
    let spectra = c.with_rank(c.x()?, 3)?;
    let Framing { length, step, window } = Framing::of(c, c.result_dtype()?)?;
    let power = if c.get("normalized").flag()? { 0.5 } else { 1.0 };
    let frames = transform(c, c.transpose(spectra, &[2, 1, 0])?, &[(1, length.clone())], Fourier::ToReal, power)?;
    let frame_count = c.dims(frames).remove(0);
    let total = (&frame_count - 1) * &step + &length;
    let start = if c.get("center").or(true).flag()? { &length / 2 } else { Dim::ZERO };
    let size = if c.get("length").is_given() { c.get("length").size()? } else { &total - &start * 2 };

    let positions = c.frame_positions(frame_count.clone(), &length, &step)?;
    let overlapped = |frames: ValueId| {
        let sums = c.segments(frames, positions, total.clone(), Reduction::Sum)?;
        c.narrow(sums, 0, &start, size.least(&total - &start))
    };
    let window = c.unsqueeze(window, &[1])?;
    let envelope = overlapped(c.broadcast_to(c.square(window)?, vec![frame_count, length, Dim::ONE])?)?;
    let samples = c.fit(c.div(overlapped(c.mul(frames, window)?)?, envelope)?, 0, &size)?;
    if c.rank(c.x()?) == 2 { c.flatten(samples) } else { c.transpose(samples, &[1, 0]) }
}
