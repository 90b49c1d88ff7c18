//! What is kept of a run of the first model, for the second to be compared with.

use tensorlathe_ir::{DType, Result, Tensor};

use super::replay::{Kind, Replay, Start, Step};
use super::tolerance::{self, is_half};
use crate::model::trace;

/// A sample has at most this many elements.
const SAMPLES: usize = 96;
/// Past this many bytes, only samples are kept. A browser's whole memory is 4 GiB.
const MOST_BYTES: usize = if usize::BITS > 32 { 1 << 30 } else { 256 << 20 };

/// Elements of a tensor, from places that depend only on how many it has.
pub struct Sample {
    /// How many elements the whole tensor has.
    pub count: usize,
    pub values: Vec<f64>,
    /// The magnitude that errors are measured against.
    pub scale: f64,
}

impl Sample {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let count = tensor.count();
        let values = if count <= SAMPLES {
            tensor.to_floats()
        } else {
            let mut rng = fastrand::Rng::with_seed(0);
            picked(tensor, (0..SAMPLES).map(|_| rng.u64(..count as u64) as usize).collect())?
        };
        Ok(Self { count, scale: tolerance::scale(&values), values })
    }
}

/// The elements at these positions.
pub fn picked(tensor: &Tensor, positions: Vec<usize>) -> Result<Vec<f64>> {
    if tensor.dtype() == DType::STRING {
        let fingerprints = tensor.to_floats();
        return Ok(positions.into_iter().map(|position| fingerprints[position]).collect());
    }
    let width = tensor.dtype().size();
    let mut bytes = Vec::with_capacity(positions.len() * width);
    for position in &positions {
        bytes.extend_from_slice(&tensor.bytes()[position * width..][..width]);
    }
    Ok(Tensor::from_bytes(tensor.dtype(), &[positions.len()], bytes)?.to_floats())
}

/// Whether values say nothing of what they came from: there are none, or all that are finite are one whole number.
pub fn is_silent(values: &[f64]) -> bool {
    let mut finite = values.iter().filter(|value| value.is_finite());
    finite.next().is_none_or(|first| first.fract() == 0.0 && finite.all(|value| value == first))
}

/// Whether two models could hardly share these values by chance, as they could a class or a saturated softmax.
pub fn is_telling(values: &[f64]) -> bool {
    let resolution = 1e-3 * tolerance::scale(values);
    // Three distinct levels are telling. Fewer are only if none is a whole number.
    let mut levels: Vec<f64> = vec![];
    for &value in values.iter().filter(|value| value.is_finite()) {
        if levels.iter().all(|level| (level - value).abs() > resolution) {
            levels.push(value);
        }
        if levels.len() > 2 {
            return true;
        }
    }
    !levels.is_empty() && levels.iter().all(|level| level.fract() != 0.0)
}

/// Noise that stands for rounding. What it changes much, rounding may have changed too.
pub struct Jitter {
    amplitude: f64,
    rng: fastrand::Rng,
}

impl Jitter {
    pub fn new(amplitude: f64, seed: u64) -> Self {
        Self { amplitude, rng: fastrand::Rng::with_seed(seed) }
    }

    /// Adds the noise to a step's result, if that is a float tensor which depends on the inputs.
    pub fn apply(&mut self, step: &Step, tensor: Tensor) -> Result<Tensor> {
        if !step.is_varying || !tensor.dtype().is_float() {
            return Ok(tensor);
        }
        let mut values = tensor.to_floats();
        for value in &mut values {
            // Counts and coordinates are exact, and must stay so.
            let is_exact = value.abs() < 65_536.0 && (*value * 16.0).fract() == 0.0;
            if !is_exact && value.abs() < f64::from(f32::MAX) / 2.0 {
                *value *= 1.0 + self.amplitude * (2.0 * self.rng.f64() - 1.0);
            }
        }
        Tensor::from_floats(tensor.dtype(), tensor.shape(), values.into_iter())
    }
}

/// What is kept of one step's result.
pub struct Record {
    pub sample: Sample,
    pub dtype: DType,
    /// The whole result, if it may be compared in full and there was room for it.
    pub tensor: Option<Tensor>,
}

/// A run of the first model, with what is kept of each step.
pub struct Recording {
    pub start: Start,
    pub replay: Replay,
    /// One for each step.
    pub records: Vec<Record>,
    /// Whether an output, or a 16-bit float on the way, is not finite.
    pub overflows: bool,
}

impl Recording {
    /// Runs from `start`, and adds the work that it does to `work`.
    pub fn new(start: Start, mut jitter: Option<Jitter>, work: &mut u64) -> Result<Self> {
        let mut records = Vec::new();
        let mut room = MOST_BYTES;
        let mut overflows = false;
        let mut record = |_: usize, step: &Step, tensor: Tensor| {
            let dtype = tensor.dtype();
            let is_kept =
                step.is_varying && dtype.is_float() && step.kind != Kind::Unary && tensor.bytes().len() <= room;
            if is_kept {
                room -= tensor.bytes().len();
            }
            overflows = overflows || (is_half(dtype) && !trace::is_finite(&tensor));
            records.push(Record { sample: Sample::of(&tensor)?, dtype, tensor: is_kept.then(|| tensor.clone()) });
            match &mut jitter {
                Some(jitter) => jitter.apply(step, tensor),
                None => Ok(tensor),
            }
        };
        let replay = start.run(&mut record, work)?;
        overflows |= replay.outputs.iter().any(|(_, tensor)| !trace::is_finite(tensor));
        Ok(Self { start, replay, records, overflows })
    }
}
