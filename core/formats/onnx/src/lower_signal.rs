//! Lowers ONNX's Fourier transforms, window functions and losses.

use std::f64::consts::TAU;

use tensorlathe_builder::{Complex, Fourier};
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId, element_count};

use crate::dtype_of;

pub const RULES: &[(&str, Rule)] = &[
    ("DFT", dft),
    ("STFT", stft),
    ("MelWeightMatrix", mel_weights),
    ("HannWindow", |c| cosine_window(c, &[0.5, -0.5])),
    ("BlackmanWindow", |c| cosine_window(c, &[0.42, -0.5, 0.08])),
    ("HammingWindow", |c| match c.opset() {
        ..29 => cosine_window(c, &[25.0 / 46.0, -21.0 / 46.0]),
        _ => cosine_window(c, &[c.float("alpha", 0.54)?, -c.float("beta", 0.46)?]),
    }),
    ("NegativeLogLikelihoodLoss", |c| likelihood_loss(c, c.x()?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("SoftmaxCrossEntropyLoss", |c| {
    // The largest score's share, 1, is left out of the sum, so that a small loss is not rounded to 0.
    let shifted = c.sub(c.x()?, c.reduce(Reduction::Max, c.x()?, &[1], true)?)?;
    let is_largest = c.equal(shifted, 0.0)?;
    let sum = |x| c.reduce(Reduction::Sum, x, &[1], true);
    let ties = c.sub(sum(c.cast(is_largest, c.dtype(shifted))?)?, 1.0)?;
    let others = c.add(sum(c.select(is_largest, 0.0, c.unary(Unary::Exp, shifted)?)?)?, ties)?;
    let logs = c.sub(shifted, c.log1p(others)?)?;
    Ok(vec![likelihood_loss(c, logs)?, logs])
})];

/// A triangle for each band, between bins that are evenly spaced in mels.
fn mel_weights(c: &Cx) -> Result<ValueId> {
    let numbers = (0..5).map(|position| only(c.floats_at(position)?)).collect::<Result<Vec<_>>>()?;
    let shape = [numbers[1] as usize / 2 + 1, numbers[0] as usize];
    let mel = |at: usize| (1.0 + numbers[at] / 700.0).log10();
    let edge = |band: usize| {
        let hertz = 700.0 * (10f64.powf(mel(3) + (mel(4) - mel(3)) * band as f64 / (numbers[0] + 2.0)) - 1.0);
        ((numbers[1] + 1.0) * hertz / numbers[2]).floor()
    };
    let weight = |at: usize| {
        let bin = (at / shape[1]) as f64;
        let [low, peak, high] = [0, 1, 2].map(|next| edge(at % shape[1] + next));
        let end = if bin < peak { low } else { high };
        if bin == peak {
            1.0
        } else if low < bin && bin < high {
            (bin - end) / (peak - end)
        } else {
            0.0
        }
    };
    let weights = (0..element_count(DType::F64, &shape)?).map(weight);
    c.cast(c.constant(Tensor::new(&shape, weights.collect())?), dtype_of(c.int("output_datatype", 1)?))
}

/// The last axis holds a real part, and may hold an imaginary one.
fn parts(c: &Cx, x: ValueId) -> Result<Complex> {
    let Some(count @ 1..=2) = c.dims(x).last().and_then(|size| size.known()) else {
        bail!("its last axis must have length 1 or 2")
    };
    let parts = c.unstack(x, -1, count as usize)?;
    Ok((parts[0], parts.get(1).copied()))
}

fn joined(c: &Cx, (real, imaginary): Complex) -> Result<ValueId> {
    c.stack(&[real].into_iter().chain(imaginary).collect::<Vec<_>>(), -1)
}

fn dft(c: &Cx) -> Result<ValueId> {
    let axis = if c.optional(2).is_some() { c.int_at(2)? } else { c.int("axis", if c.opset() < 20 { 1 } else { -2 })? };
    let axis = c.axis(c.x()?, axis)?;
    let signal = parts(c, c.x()?)?;
    let own = c.dims(signal.0).get(axis).cloned().ok_or_else(|| invalid!("it cannot transform the last axis"))?;
    let (kind, length) = match (c.flag("inverse")?, c.flag("onesided")?) {
        (false, false) => (Fourier::Forward, own),
        (false, true) => (Fourier::FromReal, own),
        (true, false) => (Fourier::Inverse, own),
        (true, true) => (Fourier::ToReal, (own - 1) * 2),
    };
    let length = if c.optional(1).is_some() { only(c.sizes_at(1)?)? } else { length };
    joined(c, c.fourier(signal, axis, &length, kind)?)
}

fn stft(c: &Cx) -> Result<ValueId> {
    let x = if c.rank(c.x()?) == 2 { c.unsqueeze(c.x()?, &[2])? } else { c.x()? };
    let step = only(c.sizes_at(1)?)?;
    let length = if c.optional(3).is_some() { only(c.sizes_at(3)?)? } else { only(c.dims(c.arg(2)?))? };
    let count = (&c.dims(x)[c.axis(x, 1)?] - &length) / &step + 1;
    let starts = c.mul(c.unsqueeze(c.iota(DType::I32, count)?, &[1])?, c.sizes(DType::I32, &[], vec![step])?)?;
    let frames = c.gather(x, c.add(starts, c.iota(DType::I32, length.clone())?)?, 1, 0)?;
    let frames = c.optional(2).map_or(Ok(frames), |window| c.mul(frames, c.unsqueeze(window, &[1])?))?;
    let kind = if c.int("onesided", 1)? != 0 { Fourier::FromReal } else { Fourier::Forward };
    joined(c, c.fourier(parts(c, frames)?, 2, &length, kind)?)
}

fn cosine_window(c: &Cx, weights: &[f64]) -> Result<ValueId> {
    let length = only(c.sizes_at(0)?)?;
    let turns =
        c.div(c.iota(DType::F32, length.clone())?, c.float_size(length - i64::from(c.int("periodic", 1)? == 0))?)?;
    let add = |sum, (at, &weight): (usize, &f64)| {
        c.add(sum, c.mul(c.unary(Unary::Cos, c.mul(turns, TAU * at as f64)?)?, weight)?)
    };
    let window = weights.iter().enumerate().skip(1).try_fold(c.scalar(DType::F32, weights[0])?, add)?;
    c.cast(window, dtype_of(c.int("output_datatype", 1)?))
}

fn likelihood_loss(c: &Cx, logs: ValueId) -> Result<ValueId> {
    let dtype = c.dtype(logs);
    let given = c.arg(1)?;
    let is_ignored = match c.attr("ignore_index") {
        Some(_) => c.equal(given, c.int("ignore_index", 0)? as f64)?,
        None => c.filled(DType::Bool, 0.0, c.dims(given))?,
    };
    let labels = c.select(is_ignored, 0.0, given)?;
    let last = c.rank(given);
    let picked = c.gather(c.move_axis(logs, 1, last)?, labels, last, last)?;
    let weights = c.optional(2).map_or_else(|| c.scalar(dtype, 1.0), |weights| c.gather(weights, labels, 0, 0))?;
    let losses = c.select(is_ignored, 0.0, c.unary(Unary::Neg, c.mul(picked, weights)?)?)?;
    let total = |x| c.reduce(Reduction::Sum, c.flatten(x)?, &[0], false);
    match c.text("reduction", "mean")? {
        "none" => Ok(losses),
        "sum" => total(losses),
        _ => c.precisely(losses, |losses| {
            c.div(total(losses)?, total(c.cast(c.select(is_ignored, 0.0, weights)?, c.dtype(losses))?)?)
        }),
    }
}
