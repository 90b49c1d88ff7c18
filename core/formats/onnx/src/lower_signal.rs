//! Lowers ONNX's Fourier transforms, window functions and losses.

use tensorlathe_builder::{Complex, Fourier};
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Reduction, Unary};
use tensorlathe_ir::{DType, Result, Tensor, ValueId, element_count};

use crate::codes::dtype_of;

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

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("SoftmaxCrossEntropyLoss", cross_entropy_loss)];

/// A triangle for each band, between bins that are evenly spaced in mels.
///
/// <https://onnx.ai/onnx/operators/onnx__MelWeightMatrix.html>
fn mel_weights(c: &Cx) -> Result<ValueId> {
    let number = |position| only(c.floats_at(position)?);
    let band_count = number(0)?;
    let dft_length = number(1)?;
    let sample_rate = number(2)?;
    // Mels are a multiple of this logarithm. The factor cancels out.
    let to_mels = |hertz: f64| (1.0 + hertz / 700.0).log10();
    let lowest_mel = to_mels(number(3)?);
    let highest_mel = to_mels(number(4)?);
    let edge_bin = |edge: usize| {
        let mel = lowest_mel + (highest_mel - lowest_mel) * edge as f64 / (band_count + 2.0);
        let hertz = 700.0 * (10f64.powf(mel) - 1.0);
        ((dft_length + 1.0) * hertz / sample_rate).floor()
    };

    let bands = band_count as usize;
    let shape = [dft_length as usize / 2 + 1, bands];
    let weight = |index: usize| {
        let bin = (index / bands) as f64;
        let band = index % bands;
        triangle(bin, edge_bin(band), edge_bin(band + 1), edge_bin(band + 2))
    };
    let weights = (0..element_count(DType::F64, &shape)?).map(weight);
    c.cast(c.constant(Tensor::new(&shape, weights.collect())?), dtype_of(c.int("output_datatype", 1)?))
}

/// Rises from 0 at `low` to 1 at `peak`, and falls to 0 at `high`.
fn triangle(x: f64, low: f64, peak: f64, high: f64) -> f64 {
    if x == peak {
        1.0
    } else if low < x && x < high {
        let foot = if x < peak { low } else { high };
        (x - foot) / (peak - foot)
    } else {
        0.0
    }
}

/// The last axis holds a real part, and may hold an imaginary one.
fn split_complex(c: &Cx, x: ValueId) -> Result<Complex> {
    let Some(count @ 1..=2) = c.dims(x).last().and_then(|size| size.known()) else {
        bail!("its last axis must have length 1 or 2")
    };
    let parts = c.unstack(x, -1, count as usize)?;
    Ok((parts[0], parts.get(1).copied()))
}

/// Undoes [`split_complex`].
fn join_complex(c: &Cx, (real, imaginary): Complex) -> Result<ValueId> {
    let mut parts = vec![real];
    parts.extend(imaginary);
    c.stack(&parts, -1)
}

/// <https://onnx.ai/onnx/operators/onnx__DFT.html>
fn dft(c: &Cx) -> Result<ValueId> {
    let default_axis = if c.opset() < 20 { 1 } else { -2 };
    let axis = if c.optional(2).is_some() { c.int_at(2)? } else { c.int("axis", default_axis)? };
    let axis = c.axis(c.x()?, axis)?;
    let (real, imaginary) = split_complex(c, c.x()?)?;
    let Some(input_length) = c.dims(real).get(axis).cloned() else { bail!("it cannot transform the last axis") };
    let (kind, default_length) = match (c.flag("inverse")?, c.flag("onesided")?) {
        (false, false) => (Fourier::Forward, input_length),
        (false, true) => (Fourier::FromReal, input_length),
        (true, false) => (Fourier::Inverse, input_length),
        (true, true) => (Fourier::ToReal, (input_length - 1) * 2),
    };
    let length = if c.optional(1).is_some() { only(c.sizes_at(1)?)? } else { default_length };
    join_complex(c, c.fourier((real, imaginary), axis, &length, kind)?)
}

/// Gathers overlapping frames of the signal, weights them by the window if there is one, and transforms each.
fn stft(c: &Cx) -> Result<ValueId> {
    let x = if c.rank(c.x()?) == 2 { c.unsqueeze(c.x()?, &[2])? } else { c.x()? };
    let step = only(c.sizes_at(1)?)?;
    let frame_length = if c.optional(3).is_some() { only(c.sizes_at(3)?)? } else { only(c.dims(c.arg(2)?))? };
    let mut frames = c.frames(x, c.axis(x, 1)?, &frame_length, &step)?;
    if let Some(window) = c.optional(2) {
        frames = c.mul(frames, c.unsqueeze(window, &[1])?)?;
    }
    let kind = if c.int("onesided", 1)? != 0 { Fourier::FromReal } else { Fourier::Forward };
    join_complex(c, c.fourier(split_complex(c, frames)?, 2, &frame_length, kind)?)
}

/// A symmetric window's period is one less than its length.
fn cosine_window(c: &Cx, weights: &[f64]) -> Result<ValueId> {
    let length = only(c.sizes_at(0)?)?;
    let indices = c.iota(DType::F32, length.clone())?;
    let is_symmetric = c.int("periodic", 1)? == 0;
    let phases = c.div(indices, c.float_size(length - i64::from(is_symmetric))?)?;
    let window = c.sum_of_cosines(phases, weights)?;
    c.cast(window, dtype_of(c.int("output_datatype", 1)?))
}

/// The loss, and the logarithm of the softmax along axis 1.
fn cross_entropy_loss(c: &Cx) -> Result<Vec<ValueId>> {
    let scores = c.x()?;
    // The largest score's share, 1, is left out of the sum, so that a small loss is not rounded to 0.
    let shifted = c.sub(scores, c.reduce(Reduction::Max, scores, &[1], true)?)?;
    let is_largest = c.equal(shifted, 0.0)?;
    let sum = |x| c.reduce(Reduction::Sum, x, &[1], true);
    let ties = c.sub(sum(c.cast(is_largest, c.dtype(shifted))?)?, 1.0)?;
    let others = c.add(sum(c.select(is_largest, 0.0, c.unary(Unary::Exp, shifted)?)?)?, ties)?;
    let log_probabilities = c.sub(shifted, c.log1p(others)?)?;
    Ok(vec![likelihood_loss(c, log_probabilities)?, log_probabilities])
}

/// The classes lie along axis 1. A mean is weighted by the weights of the labels that are not ignored.
fn likelihood_loss(c: &Cx, log_probabilities: ValueId) -> Result<ValueId> {
    let dtype = c.dtype(log_probabilities);
    let targets = c.arg(1)?;
    let is_ignored = match c.attr("ignore_index") {
        Some(_) => c.equal(targets, c.int("ignore_index", 0)? as f64)?,
        None => c.filled(DType::Bool, 0.0, c.dims(targets))?,
    };
    let labels = c.select(is_ignored, 0.0, targets)?;
    let last_axis = c.rank(targets);
    let picked = c.gather(c.move_axis(log_probabilities, 1, last_axis)?, labels, last_axis, last_axis)?;
    let weights = match c.optional(2) {
        Some(class_weights) => c.gather(class_weights, labels, 0, 0)?,
        None => c.scalar(dtype, 1.0)?,
    };
    let losses = c.select(is_ignored, 0.0, c.unary(Unary::Neg, c.mul(picked, weights)?)?)?;
    let total = |x| c.reduce(Reduction::Sum, c.flatten(x)?, &[0], false);
    match c.text("reduction", "mean")? {
        "none" => Ok(losses),
        "sum" => total(losses),
        _ => c.precisely(losses, |losses| {
            let total_loss = total(losses)?;
            let counted_weights = c.cast(c.select(is_ignored, 0.0, weights)?, c.dtype(losses))?;
            c.div(total_loss, total(counted_weights)?)
        }),
    }
}
