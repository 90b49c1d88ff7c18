//! WAV files as an input, and sound as a WAV file.

use std::f64::consts::PI;
use std::io::{Cursor, Read};
use std::ops::Range;

use base64::Engine;
use tensorlathe_files::File;
use tensorlathe_ir::{DType, Error, Result, Tensor, Type, element_count};

use crate::inputs::shaped;
use crate::samples::Decoder;

/// A program that writes to a pipe cannot go back to fill in the length. It leaves 0, or a number at least this large.
const LEAST_PLACEHOLDER: u32 = 0x7fff_0000;
const RIFF_HEADER: usize = 12;
/// A chunk starts with an id and its length, of four bytes each.
const CHUNK_HEADER: usize = 8;
/// Where the `fmt ` chunk says how many bytes a frame has: a sample of each channel.
const FRAME_BYTES_FIELD: Range<usize> = 12..14;
/// A header holds the bytes of a second in 32 bits, and each sample that is written has two.
const HIGHEST_WRITTEN_RATE: u32 = u32::MAX / 2;

/// How many of the sinc's zero crossings the resampling filter spans, to each side.
const ZERO_CROSSINGS: usize = 48;
/// The filter is tabulated at this many points between two of them.
const POINTS_PER_CROSSING: usize = 512;
/// The cutoff as a share of the lower Nyquist frequency, which puts the whole transition band below that.
const ROLLOFF: f64 = 0.94;

/// A sound as an input of type `ty`, and its rate in hertz.
///
/// It is the channels' mean, from -1 to 1, or for `int16` in that type's range. It is cut or padded to a fixed length.
#[inline(never)]
pub fn tensor(file: &File, ty: &Type, decoder: &Decoder) -> Result<(Tensor, u32)> {
    let note = |remark: String| decoder.notes.add(&file.path, &remark);
    let long_axes: Vec<i64> = ty.dims.iter().filter_map(|size| size.known()).filter(|&size| size > 1).collect();
    ensure!(long_axes.len() <= 1, "the input is {ty}, and sound needs one with a single long axis");
    let fixed_length = long_axes.first().map(|&size| size as usize);

    let (mut samples, stored_rate) =
        mono(&file.read_all()?).map_err(|error| invalid!("the sound cannot be read: {error}"))?;
    match decoder.sample_rate {
        None => note(format!("left at {stored_rate} Hz, since no sample rate is given")),
        Some(0) => bail!("the sample rate must be above 0"),
        Some(rate) if rate != stored_rate => samples = resampled(&samples, stored_rate, rate)?,
        Some(_) => {}
    }
    if let Some(length) = fixed_length
        && length != samples.len()
    {
        let change = if length < samples.len() { "cut" } else { "padded with silence" };
        note(format!("{change} to the input's {length} samples"));
        samples.resize(element_count(DType::F32, &[length])?, 0.0);
    }

    let mut flat = Tensor::new(&[samples.len()], samples)?;
    if ty.dtype == DType::I16 {
        let steps = flat.to_floats().into_iter().map(|sample| (sample * 32768.0).round().clamp(-32768.0, 32767.0));
        flat = Tensor::from_floats(DType::I16, flat.shape(), steps)?;
    }
    Ok((shaped(flat, ty)?, decoder.sample_rate.unwrap_or(stored_rate)))
}

/// Samples from -1 to 1 as a WAV file in a URL, which a page can play as it is.
#[inline(never)]
pub fn data_url(samples: &[f64], sample_rate: u32) -> Result<String> {
    ensure!((1..=HIGHEST_WRITTEN_RATE).contains(&sample_rate), "no sound can be played at {sample_rate} Hz");
    let spec =
        hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int };
    let mut wav = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut wav, spec).map_err(Error::new)?;
    for sample in samples {
        // The cast clamps what is too loud.
        writer.write_sample((sample * 32768.0).round() as i16).map_err(Error::new)?;
    }
    writer.finalize().map_err(Error::new)?;
    Ok(format!("data:audio/wav;base64,{}", base64::engine::general_purpose::STANDARD.encode(wav.into_inner())))
}

/// The channels' mean, and the rate.
fn mono(wav: &[u8]) -> Result<(Vec<f32>, u32)> {
    let (format, data) = format_and_data(wav)?;
    // The decoder trusts the lengths, and does not know that chunks are padded, so it gets a header with neither fault.
    let length_of = |chunk: &[u8]| (chunk.len() as u32).to_le_bytes();
    let header = [&wav[..RIFF_HEADER], b"fmt ", &length_of(format), format, b"data", &length_of(data)].concat();
    let reader = hound::WavReader::new(header.as_slice().chain(data)).map_err(Error::new)?;
    let spec = reader.spec();
    ensure!(spec.sample_rate > 0 && !data.is_empty(), "it holds no samples");
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let interleaved: hound::Result<Vec<f32>> = match spec.sample_format {
        hound::SampleFormat::Float => reader.into_samples().collect(),
        hound::SampleFormat::Int => reader.into_samples::<i32>().map(|step| Ok(step? as f32 / full_scale)).collect(),
    };
    let interleaved = interleaved.map_err(Error::new)?;
    let mean = |frame: &[f32]| frame.iter().sum::<f32>() / f32::from(spec.channels);
    Ok((interleaved.chunks(spec.channels.into()).map(mean).collect(), spec.sample_rate))
}

/// The bodies of the `fmt ` and `data` chunks.
fn format_and_data(wav: &[u8]) -> Result<(&[u8], &[u8])> {
    ensure!(wav.starts_with(b"RIFF"), "it is not a WAV file");
    let mut rest = wav.get(RIFF_HEADER..).unwrap_or_default();
    let mut format: &[u8] = &[];
    while let Some((header, body)) = rest.split_first_chunk::<CHUNK_HEADER>() {
        let (id, length) = header.split_at(4);
        let length: u32 = bytemuck::pod_read_unaligned(length);
        if id == b"data" && (length == 0 || length >= LEAST_PLACEHOLDER) {
            // A last byte may be the padding, and a recording may be stopped within a frame.
            let frame_bytes = format.get(FRAME_BYTES_FIELD).map_or(1, bytemuck::pod_read_unaligned::<u16>).max(1);
            let whole_frames = &body[..body.len() - body.len() % usize::from(frame_bytes)];
            return Ok((format, whole_frames));
        }
        let Some((chunk, after)) = body.split_at_checked(length as usize) else { break };
        match id {
            b"data" => return Ok((format, chunk)),
            b"fmt " => format = chunk,
            _ => {}
        }
        // A chunk of odd length is followed by a byte of padding.
        rest = after.get(chunk.len() % 2..).unwrap_or_default();
    }
    bail!("the file is cut short")
}

/// Band-limited interpolation with a Blackman-windowed sinc: <https://ccrma.stanford.edu/~jos/resample/>.
fn resampled(samples: &[f32], from_rate: u32, to_rate: u32) -> Result<Vec<f32>> {
    let length = (samples.len() as u64 * u64::from(to_rate)).div_ceil(from_rate.into());
    let length = element_count(DType::F64, &[usize::try_from(length).unwrap_or(usize::MAX)])?;
    let step = f64::from(from_rate) / f64::from(to_rate);
    // In zero crossings for each stored sample, which is also the gain that keeps the level.
    let bandwidth = ROLLOFF / step.max(1.0);
    let reach = ZERO_CROSSINGS as f64 / bandwidth;
    let filter: Vec<f64> = (0..ZERO_CROSSINGS * POINTS_PER_CROSSING + 2).map(filter_at).collect();
    let sample = |index: usize| {
        let centre = index as f64 * step;
        let first = (centre - reach).ceil().max(0.0) as usize;
        let last = ((centre + reach) as usize).min(samples.len() - 1);
        let term = |source: usize| {
            let position = (source as f64 - centre).abs() * bandwidth * POINTS_PER_CROSSING as f64;
            f64::from(samples[source]) * interpolated(&filter, position)
        };
        (bandwidth * (first..=last).map(term).sum::<f64>()) as f32
    };
    Ok((0..length).map(sample).collect())
}

/// A table's value at a position between two of its points.
fn interpolated(table: &[f64], position: f64) -> f64 {
    let point = position as usize;
    table[point] + (position - point as f64) * (table[point + 1] - table[point])
}

/// The windowed sinc, this many of the table's points from its centre.
fn filter_at(point: usize) -> f64 {
    let angle = PI * point as f64 / POINTS_PER_CROSSING as f64;
    let window_angle = angle / ZERO_CROSSINGS as f64;
    let window = 0.42 + 0.5 * libm::cos(window_angle) + 0.08 * libm::cos(2.0 * window_angle);
    if point == 0 { 1.0 } else { window * libm::sin(angle) / angle }
}
