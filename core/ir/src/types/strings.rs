//! Tensors of strings.
//!
//! Their bytes are the number of strings, where each starts and where the last ends, all as 32-bit integers, and then
//! the strings themselves. TFLite stores them so, and so they cross to Python and to JavaScript.

use bytes::Bytes;

use crate::{DType, Result, Tensor, element_count, limits, list};

const WORD: usize = size_of::<u32>();

/// The number at a place in the header, which must lie within `bytes`.
fn word(bytes: &[u8], place: usize) -> usize {
    let word = bytes[place * WORD..].first_chunk().copied().unwrap_or_default();
    u32::from_le_bytes(word) as usize
}

fn encoded(strings: &[&[u8]]) -> Result<Bytes> {
    let header = (strings.len() as u64 + 2) * WORD as u64;
    let length = header + strings.iter().map(|string| string.len() as u64).sum::<u64>();
    ensure_limit!(length <= limits::BYTES as u64, "{} strings are past the limit of 2 GiB", strings.len());
    let mut bytes = Vec::with_capacity(length as usize);
    bytes.extend((strings.len() as u32).to_le_bytes());
    let mut offset = header as u32;
    bytes.extend(offset.to_le_bytes());
    for string in strings {
        offset += string.len() as u32;
        bytes.extend(offset.to_le_bytes());
    }
    for string in strings {
        bytes.extend_from_slice(string);
    }
    Ok(bytes.into())
}

/// Checks that `bytes` hold the strings of a tensor of `shape`, and drops whatever follows them.
#[inline(never)]
pub(super) fn checked(shape: &[usize], bytes: Bytes) -> Result<Bytes> {
    let count = element_count(DType::STRING, shape)?;
    if count == 0 {
        return encoded(&[]);
    }
    let has_header = bytes.len() / WORD >= count + 2 && word(&bytes, 0) == count;
    let is_sound = has_header
        && word(&bytes, 1) == (count + 2) * WORD
        && (1..count + 2).map(|place| word(&bytes, place)).chain([bytes.len()]).is_sorted();
    ensure!(is_sound, "its {} bytes are not the strings of string{}", bytes.len(), list(shape));
    Ok(bytes.slice(..word(&bytes, count + 1)))
}

/// A hash that a `float64` holds exactly, by FNV-1a.
fn fingerprint(string: &[u8]) -> i64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    (string.iter().fold(0xcbf2_9ce4_8422_2325, step) % (1 << 52)) as i64
}

impl Tensor {
    /// A tensor of `shape` that holds `strings`, which need not be UTF-8.
    pub fn from_strings<S: AsRef<[u8]>>(shape: &[usize], strings: &[S]) -> Result<Self> {
        let strings: Vec<&[u8]> = strings.iter().map(AsRef::as_ref).collect();
        let count = element_count(DType::STRING, shape)?;
        ensure!(strings.len() == count, "string{} needs {count} strings but has {}", list(shape), strings.len());
        Self::from_bytes(DType::STRING, shape, encoded(&strings)?)
    }

    /// The elements, if they are strings.
    pub fn strings(&self) -> Option<Vec<&[u8]>> {
        (self.dtype() == DType::STRING).then(|| (0..self.count()).map(|position| self.string_at(position)).collect())
    }

    /// One element of a tensor of strings, by its position in row-major order.
    #[doc(hidden)]
    pub fn string_at(&self, position: usize) -> &[u8] {
        let bytes = self.bytes();
        &bytes[word(bytes, position + 1)..word(bytes, position + 2)]
    }

    /// A number for each string, by which whatever compares numbers can tell strings apart.
    #[inline(never)]
    pub(super) fn fingerprints(&self) -> Vec<i64> {
        self.strings().unwrap_or_default().into_iter().map(fingerprint).collect()
    }
}
