//! Lowers Keras's spectrograms.

use std::f64::consts::{LN_10, TAU};

use tensorlathe_builder::Fourier;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Layout, PadMode, Padding, Reduction, Unary, Window};
use tensorlathe_ir::{Constant, DType, Dim, Encoding, Result, Tensor, ValueId, element_count, limits};

use crate::lower_convolutions::convolve;
use crate::lower_images::layout;
use crate::operands::{float_input, ignore, weights};

pub const RULES: &[(&str, Rule)] = &[("MelSpectrogram", mel_spectrogram), ("STFTSpectrogram", stft_spectrogram)];

/// `keras.config.epsilon()`.
const EPSILON: f64 = 1e-7;

fn length_setting(c: &Cx, name: &str, default: i64) -> Result<i64> {
    let length = c.int(name, default)?;
    ensure!((1..=limits::AXIS).contains(&length), "its setting {name} must be a length, not {length}");
    Ok(length)
}

/// See <https://keras.io/api/layers/preprocessing_layers/audio_preprocessing/mel_spectrogram/>
fn mel_spectrogram(c: &Cx) -> Result<ValueId> {
    let x = float_input(c)?;
    let time_axis = c.axis(x, -1)?;
    let fft_length = length_setting(c, "fft_length", 2048)?;
    let stride = length_setting(c, "sequence_stride", 512)?;

    let mut pads = vec![(Dim::ZERO, Dim::ZERO); time_axis + 1];
    pads[time_axis] = ((fft_length / 2).into(), (fft_length / 2).into());
    let padded = c.pad(x, pads, PadMode::Reflect, None)?;
    let frame_count = (&c.dims(padded)[time_axis] - fft_length) / stride + 1;
    let starts = c.unsqueeze(c.mul(c.iota(DType::I32, frame_count)?, stride as f64)?, &[1])?;
    let mut frames = c.gather(padded, c.add(starts, c.iota(DType::I32, fft_length.into())?)?, time_axis, 0)?;
    if let Some(taper) = taper(c, fft_length)? {
        frames = c.mul(frames, taper)?;
    }

    let (real, imaginary) = c.fourier((frames, None), time_axis + 1, &fft_length.into(), Fourier::FromReal)?;
    let mut energy = c.square(real)?;
    if let Some(imaginary) = imaginary {
        energy = c.add(energy, c.square(imaginary)?)?;
    }
    let exponent = c.float("mag_exp", 2.0)?;
    let strength = if exponent == 2.0 { energy } else { c.pow(energy, exponent / 2.0)? };
    let bands = c.matmul(strength, mel_filters(c, fft_length as usize / 2 + 1)?)?;
    c.move_axis(decibels(c, bands)?, time_axis + 1, time_axis)
}

/// The window as `tf.signal` makes it, centred in a frame. One of odd length is symmetric, and not periodic.
fn taper(c: &Cx, fft_length: i64) -> Result<Option<ValueId>> {
    let span = length_setting(c, "sequence_length", fft_length)?;
    ensure!(span <= fft_length, "its window is longer than its transform");
    let mean = match c.text("window", "")? {
        "" => return Ok(None),
        "hann" => 0.5,
        "hamming" => 0.54,
        other => unsupported!("the window {other} is not supported"),
    };
    let period = (span - span % 2) as f64;
    let margin = (fft_length - span) / 2;
    let weight = move |position: i64| match position - margin {
        offset if !(0..span).contains(&offset) => 0.0,
        _ if span == 1 => 1.0,
        offset => mean - (1.0 - mean) * (TAU * offset as f64 / period).cos(),
    };
    let shape = [fft_length as usize];
    element_count(DType::F32, &shape)?;
    Ok(Some(c.constant(Tensor::from_floats(DType::F32, &shape, (0..fft_length).map(weight))?)))
}

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// The matrix from frequencies to bands: triangles that are evenly spaced on HTK's mel scale.
#[derive(PartialEq)]
struct MelFilters {
    nyquist_hertz: f64,
    lowest_mel: f64,
    spacing_in_mels: f64,
}

impl Encoding for MelFilters {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let frequencies = shape[0];
        let bands = shape[1];
        let weight = |position: usize| match (position / bands, position % bands) {
            (0, _) => 0.0,
            (frequency, band) => {
                let hertz = self.nyquist_hertz * frequency as f64 / (frequencies - 1) as f64;
                // Band `b` peaks where this is `b + 1`.
                let place = (mel(hertz) - self.lowest_mel) / self.spacing_in_mels;
                (1.0 - (place - (band + 1) as f64).abs()).max(0.0)
            }
        };
        Tensor::from_floats(dtype, shape, (0..element_count(dtype, shape)?).map(weight))
    }
}

fn mel_filters(c: &Cx, frequencies: usize) -> Result<ValueId> {
    let bands = length_setting(c, "num_mel_bins", 128)? as usize;
    let nyquist_hertz = c.float("sampling_rate", 16000.0)? / 2.0;
    let lowest_mel = mel(c.float("min_freq", 20.0)?);
    let highest_mel = mel(c.float("max_freq", nyquist_hertz.floor() as f32)?);
    let spacing_in_mels = (highest_mel - lowest_mel) / (bands + 1) as f64;
    let filters = MelFilters { nyquist_hertz, lowest_mel, spacing_in_mels };
    Ok(c.constant(Constant::encoded(DType::F32, &[frequencies, bands], filters, vec![])?))
}

/// Keras cuts off what lies far below the loudest band of the whole batch.
fn decibels(c: &Cx, power: ValueId) -> Result<ValueId> {
    let min_power = c.float("min_power", 1e-10)?;
    let reference = c.float("ref_power", 1.0)?.abs().max(min_power);
    let top_db = c.float("top_db", 80.0)?;
    if c.int("power_to_db", 1)? == 0 {
        return Ok(power);
    }
    let levels = c.mul(c.unary(Unary::Log, c.max(power, min_power)?)?, 10.0 / LN_10)?;
    let levels = c.sub(levels, 10.0 * reference.log10())?;
    let loudest = c.reduce(Reduction::Max, levels, &(0..c.rank(levels) as i64).collect::<Vec<_>>(), true)?;
    c.max(levels, c.sub(loudest, top_db)?)
}

/// The transform is a convolution, whose kernels are weights and hold the window and the scaling.
fn stft_spectrogram(c: &Cx) -> Result<ValueId> {
    ignore(c, &["fft_length", "window", "periodic", "scaling"]);
    let x = float_input(c)?;
    ensure!(c.rank(x) == 3, "its input must have 3 axes");
    let is_channels_last = layout(c)? == Layout::ChannelsLast;
    let signals = if is_channels_last { c.move_axis(x, 2, 1)? } else { x };
    let dims = c.dims(signals);
    let rows = c.reshape(signals, vec![Dim::product(&dims[..2]), dims[2].clone(), Dim::ONE])?;

    let frame_length = length_setting(c, "frame_length", 256)?;
    let mut window = Window {
        layout: Layout::ChannelsLast,
        kernel: vec![frame_length],
        strides: vec![length_setting(c, "frame_step", frame_length / 2)?],
        dilations: vec![1],
        padding: Padding::Same,
    };
    if c.text("padding", "valid")? == "valid" {
        window.padding = window.no_padding();
    }
    let mode = c.text("mode", "log")?;
    let kernels = weights(c, if matches!(mode, "real" | "imag") { 1 } else { 2 })?;
    let parts = kernels.into_iter().map(|kernel| convolve(c, rows, window.clone(), kernel, None));
    let spectrum = spectrum(c, mode, &parts.collect::<Result<Vec<_>>>()?)?;

    // The axes are the batch, the channels, the frames and the frequencies.
    let spectra = c.reshape(spectrum, [&dims[..2], &c.dims(spectrum)[1..]].concat())?;
    let merge_with_next = |x: ValueId, first: usize| {
        let dims = c.dims(x);
        c.reshape(x, [&dims[..first], &[Dim::product(&dims[first..first + 2])], &dims[first + 2..]].concat())
    };
    match (c.flag("expand_dims")?, is_channels_last) {
        (true, true) => c.move_axis(spectra, 1, 3),
        (true, false) => Ok(spectra),
        (false, true) => merge_with_next(c.move_axis(spectra, 1, 2)?, 2),
        (false, false) => merge_with_next(c.move_axis(spectra, 2, 3)?, 1),
    }
}

/// What a mode makes of the real and the imaginary part, whose last axis is the frequency.
fn spectrum(c: &Cx, mode: &str, parts: &[ValueId]) -> Result<ValueId> {
    let &[real, imaginary] = parts else { return Ok(parts[0]) };
    let power = c.add(c.square(real)?, c.square(imaginary)?)?;
    let magnitude = c.unary(Unary::Sqrt, c.max(power, EPSILON)?)?;
    match mode {
        "angle" => c.atan2(imaginary, real),
        "stft" => c.concat(parts, -1),
        "psd" => {
            // Every frequency but the lowest and the highest also stands for its mirror image.
            let count = c.dims(power).remove(2);
            let frequency = c.iota(DType::F32, count.clone())?;
            let is_inner = c.min(c.min(frequency, c.sub(c.float_size(count - 1)?, frequency)?)?, 1.0)?;
            c.mul(power, c.add(is_inner, 1.0)?)
        }
        "magnitude" => Ok(magnitude),
        "log" => c.unary(Unary::Log, magnitude),
        other => unsupported!("the mode {other} is not supported"),
    }
}
