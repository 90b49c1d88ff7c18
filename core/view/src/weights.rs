//! A weight's statistics, histogram and values, and NumPy's file format.

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{DType, Result, Tensor, list};

use crate::{Listing, View};

const BINS: usize = 48;
/// Elements are widened this many at a time.
const CHUNK: usize = 1 << 16;
pub const VALUES_SHOWN: usize = 64;

/// All figures but `not_finite` are of the finite elements, as the file stores them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub least: f64,
    pub most: f64,
    pub mean: f64,
    pub deviation: f64,
    pub zeros: usize,
    pub not_finite: usize,
    /// Counts in equal steps from `least` to `most`.
    pub histogram: Vec<usize>,
}

pub(crate) fn texts(tensor: &Tensor) -> Vec<String> {
    match tensor.dtype() {
        DType::F64 => tensor.to_floats().iter().map(|x| format!("{x:?}")).collect(),
        DType::U64 => tensor.to_ints().iter().map(|&n| (n as u64).to_string()).collect(),
        dtype if dtype.is_float() => tensor.to_floats().iter().map(|&x| format!("{:?}", x as f32)).collect(),
        _ => tensor.to_ints().iter().map(i64::to_string).collect(),
    }
}

fn part(tensor: &Tensor, start: usize, most: usize) -> Result<Tensor> {
    let start = start.min(tensor.count());
    let size = tensor.dtype().size();
    let count = most.min(tensor.count() - start);
    Tensor::from_bytes(tensor.dtype(), &[count], tensor.shared_bytes().slice(start * size..(start + count) * size))
}

pub(crate) fn numbers(tensor: &Tensor) -> impl Iterator<Item = f64> {
    (0..tensor.count()).step_by(CHUNK).flat_map(|start| part(tensor, start, CHUNK)).flat_map(|part| part.to_floats())
}

impl Weight {
    pub fn of(tensor: &Tensor) -> Self {
        let finite = || numbers(tensor).filter(|x| x.is_finite());
        let (count, sum, least, most) = finite().fold((0, 0.0, f64::MAX, f64::MIN), |(count, sum, least, most), x| {
            (count + 1, sum + x, x.min(least), x.max(most))
        });
        let mut histogram = vec![0; BINS];
        let mut zeros = 0;
        let mut squares = 0.0;
        let mean = sum / count as f64;
        for x in finite() {
            histogram[(((x - least) / (most - least) * BINS as f64) as usize).min(BINS - 1)] += 1;
            zeros = zeros + usize::from(x == 0.0);
            squares = squares + (x - mean) * (x - mean);
        }
        let weight =
            Self { least, most, mean, deviation: (squares / count as f64).sqrt(), zeros, not_finite: 0, histogram };
        Self { not_finite: tensor.count() - count, ..if count > 0 { weight } else { Self::default() } }
    }
}

impl View {
    /// The elements of the weight that `Operand::weight` numbers.
    pub fn weight(&self, flow: usize) -> Result<Tensor> {
        let constant = self.outline.flows.get(flow).and_then(|_| self.outline.constant(flow));
        constant.ok_or_else(|| invalid!("this is not a weight"))?.tensor()
    }

    /// A run of a weight's elements, each with its index.
    pub fn values(tensor: &Tensor, start: usize) -> Result<Listing<(String, String)>> {
        let index = |mut at: usize| {
            let mut places: Vec<usize> = tensor.shape().iter().rev().map(|size| (at % size, at /= size).0).collect();
            places.reverse();
            list(&places)
        };
        let entries = (start..).zip(texts(&part(tensor, start, VALUES_SHOWN)?)).map(|(at, text)| (index(at), text));
        Ok(Listing { entries: entries.collect(), start, total: tensor.count() })
    }
}

pub fn npy_name(tensor: &str) -> String {
    format!("{}.npy", tensor.replace(|c: char| !c.is_alphanumeric() && c != '.', "_"))
}

/// The tensor as an `.npy` file. NumPy has no bfloat16, so that is widened.
pub fn npy(tensor: &Tensor) -> Result<Vec<u8>> {
    let tensor = tensor.cast(if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() })?;
    let kind = &tensor.dtype().name()[..1];
    let size = tensor.dtype().size();
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({shape})}}");
    let header = format!("{fields:width$}\n", width = (fields.len() + 11).next_multiple_of(64) - 11);
    Ok([b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), tensor.bytes()].concat())
}
