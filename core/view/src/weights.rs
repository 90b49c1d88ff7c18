//! A weight's statistics, histogram and values, and NumPy's file format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{DType, Result, Tensor, element_count, list};

use crate::text::element_texts;
use crate::{Listing, View};

const BINS: usize = 48;
/// Elements are widened this many at a time.
const CHUNK: usize = 1 << 16;
/// How many elements `View::values` gives at a time.
pub const VALUES_SHOWN: usize = 64;

/// The magic string of an `.npy` file, and the version 1.0.
const NPY_SIGNATURE: &[u8] = b"\x93NUMPY\x01\x00";
/// The elements of an `.npy` file start at a multiple of this many bytes.
const NPY_ALIGNMENT: usize = 64;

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
    /// Strings have no figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_strings: bool,
}

/// At most `most` of a tensor's elements from `start` on, which share its bytes.
fn part(tensor: &Tensor, start: usize, most: usize) -> Result<Tensor> {
    let start = start.min(tensor.count());
    let size = tensor.dtype().size();
    let count = most.min(tensor.count() - start);
    if let Some(strings) = tensor.strings() {
        return Tensor::from_strings(&[count], &strings[start..start + count]);
    }
    Tensor::from_bytes(tensor.dtype(), &[count], tensor.shared_bytes().slice(start * size..(start + count) * size))
}

/// A tensor's elements, without a widened copy of the whole.
#[inline(never)]
pub(crate) fn numbers(tensor: &Tensor) -> impl Iterator<Item = f64> {
    (0..tensor.count()).step_by(CHUNK).flat_map(|start| part(tensor, start, CHUNK)).flat_map(|part| part.to_floats())
}

impl Weight {
    #[inline(never)]
    pub fn of(tensor: &Tensor) -> Self {
        if tensor.dtype() == DType::STRING {
            return Self { is_of_strings: true, ..Self::default() };
        }
        let finite = || numbers(tensor).filter(|x| x.is_finite());
        let mut count = 0;
        let mut sum = 0.0;
        let mut least = f64::MAX;
        let mut most = f64::MIN;
        for x in finite() {
            count += 1;
            sum += x;
            least = x.min(least);
            most = x.max(most);
        }
        let not_finite = tensor.count() - count;
        if count == 0 {
            return Self { not_finite, ..Self::default() };
        }

        let mean = sum / count as f64;
        let mut histogram = vec![0; BINS];
        let mut zeros = 0;
        let mut squares = 0.0;
        for x in finite() {
            let bin = ((x - least) / (most - least) * BINS as f64) as usize;
            histogram[bin.min(BINS - 1)] += 1;
            zeros += usize::from(x == 0.0);
            squares += (x - mean) * (x - mean);
        }
        let deviation = (squares / count as f64).sqrt();
        Self { least, most, mean, deviation, zeros, not_finite, histogram, is_of_strings: false }
    }
}

impl View {
    /// The elements of the weight that `Operand::weight` numbers.
    #[inline(never)]
    pub fn weight(&self, flow: usize) -> Result<Tensor> {
        let constant = self.outline.flows.get(flow).and_then(|_| self.outline.constant(flow));
        let constant = constant.ok_or_else(|| invalid!("this is not a weight"))?;
        match self.outline.first_use_of(flow) {
            Some(weight) => weight.numbers(constant)?.tensor(),
            None => constant.tensor(),
        }
    }

    /// A run of a weight's elements, each after its index.
    #[inline(never)]
    pub fn values(tensor: &Tensor, start: usize) -> Result<Listing<(String, String)>> {
        let texts = element_texts(&part(tensor, start, VALUES_SHOWN)?);
        let entries = (start..).zip(texts).map(|(offset, text)| (list(&index_at(offset, tensor.shape())), text));
        Ok(Listing { entries: entries.collect(), start, total: tensor.count() })
    }
}

/// The index of the element at an offset in row-major order.
fn index_at(mut offset: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        index[axis] = offset % shape[axis];
        offset /= shape[axis];
    }
    index
}

/// A file name for the tensor of this name.
#[inline(never)]
pub fn npy_name(tensor: &str) -> String {
    format!("{}.npy", tensor.replace(|c: char| !c.is_alphanumeric() && c != '.', "_"))
}

/// The tensor as an `.npy` file. NumPy has no bfloat16, so that is widened.
#[inline(never)]
pub fn npy(tensor: &Tensor) -> Result<Vec<u8>> {
    let tensor = tensor.cast(if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() })?;
    let (descriptor, elements) = match tensor.strings() {
        Some(strings) => padded_strings(&strings)?,
        None => (format!("{}{}", &tensor.dtype().name()[..1], tensor.dtype().size()), Cow::Borrowed(tensor.bytes())),
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '<{descriptor}', 'fortran_order': False, 'shape': ({shape})}}");
    // The signature and the header's length come before the fields, and a newline after their padding.
    let framing = NPY_SIGNATURE.len() + size_of::<u16>() + 1;
    let width = (fields.len() + framing).next_multiple_of(NPY_ALIGNMENT) - framing;
    let header = format!("{fields:width$}\n");
    let header_length = (header.len() as u16).to_le_bytes();
    Ok([NPY_SIGNATURE, &header_length, header.as_bytes(), &elements].concat())
}

/// NumPy's type for strings, and their bytes. Each is padded to the longest, as code points if all are UTF-8.
fn padded_strings(strings: &[&[u8]]) -> Result<(String, Cow<'static, [u8]>)> {
    let texts: Option<Vec<&str>> = strings.iter().map(|string| str::from_utf8(string).ok()).collect();
    let code_points = |text: &&str| text.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
    let (kind, character_bytes, elements): (char, usize, Vec<Vec<u8>>) = match texts {
        Some(texts) => ('U', size_of::<char>(), texts.iter().map(code_points).collect()),
        None => ('S', 1, strings.iter().map(|string| string.to_vec()).collect()),
    };
    let width = elements.iter().map(Vec::len).fold(character_bytes, usize::max);
    let mut bytes = vec![0; element_count(DType::U8, &[elements.len(), width])?];
    for (room, element) in bytes.chunks_mut(width).zip(&elements) {
        room[..element.len()].copy_from_slice(element);
    }
    Ok((format!("{kind}{}", width / character_bytes), bytes.into()))
}
