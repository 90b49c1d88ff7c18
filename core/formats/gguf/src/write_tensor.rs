//! Writes the elements of one tensor, a run of rows at a time.

use tensorlathe_architectures::{Place, Weight};
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_weight_files::about;

use crate::write_header::ALIGNMENT;
use crate::write_mix::Storage;

/// Takes the next bytes of a file.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A tensor of a file that is to be written.
#[derive(Clone)]
pub struct PlannedTensor {
    pub name: String,
    /// There is none for a bias, or for a list of rotary divisors.
    pub place: Option<Place>,
    /// It may be replaced by one that is rounded already.
    pub weight: Weight,
    pub storage: Storage,
    /// The rows of a head, if those of its second half are to alternate with those of its first.
    pub(crate) interleaved_rows: Option<usize>,
}

impl PlannedTensor {
    pub fn bytes(&self) -> u64 {
        self.storage.bytes_of(self.weight.values.count())
    }

    pub fn padded_bytes(&self) -> u64 {
        self.bytes().next_multiple_of(ALIGNMENT)
    }

    /// Whether its weight has the file's type already.
    pub fn is_copied(&self) -> bool {
        Storage::of(&self.weight) == self.storage
    }

    /// Hands on its bytes, with their padding.
    #[inline(never)]
    pub fn write(&self, sink: Sink) -> Result<()> {
        let weight = &self.weight;
        let unit = self.interleaved_rows.unwrap_or(1);
        let row_bytes = self.storage.bytes_of(weight.columns() as u64);
        let mut put = |bytes: &[u8]| match self.interleaved_rows {
            Some(head_rows) => sink(&interleaved(bytes, row_bytes as usize, head_rows)),
            None => sink(bytes),
        };
        match (&weight.entry, self.storage) {
            (Some(entry), Storage::Blocks(_)) if self.is_copied() => {
                for rows in weight.run_ranges(unit) {
                    put(&entry.read(rows.start as u64 * row_bytes, rows.len() as u64 * row_bytes)?)?;
                }
            }
            _ => {
                for run in weight.runs(unit) {
                    put(self.stored(&run?).map_err(|error| about(&weight.name, error))?.bytes())?;
                }
            }
        }
        sink(&vec![0; (self.padded_bytes() - self.bytes()) as usize])
    }

    fn stored(&self, run: &Tensor) -> Result<Tensor> {
        match self.storage {
            Storage::Blocks(block_type) => {
                let bytes = block_type.round(run.cast(DType::F32)?.words(), self.weight.columns(), None)?;
                Tensor::new(&[bytes.len()], bytes)
            }
            Storage::Floats(DType::F16) if run.dtype() != DType::F16 => in_float16(run),
            Storage::Floats(dtype) => run.cast(dtype),
        }
    }
}

fn in_float16(run: &Tensor) -> Result<Tensor> {
    let halves = run.cast(DType::F16)?;
    if halves.has_infinite_halves() {
        let pairs = run.to_floats().into_iter().zip(halves.to_floats());
        let overflowed = pairs.filter(|(_, half)| half.is_infinite()).map(|(number, _)| number);
        if let Some(number) = overflowed.into_iter().find(|number| number.is_finite()) {
            unsupported!("it holds {number:e}, which is past the range of float16; choose bf16 or f32");
        }
    }
    Ok(halves)
}

/// transformers rotates the two halves of a head together, and llama.cpp's Llama each two neighbours.
fn interleaved(bytes: &[u8], row_bytes: usize, head_rows: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(bytes.len());
    for head in bytes.chunks(head_rows * row_bytes) {
        let (first_half, second_half) = head.split_at(head.len() / 2);
        for (first, second) in first_half.chunks(row_bytes).zip(second_half.chunks(row_bytes)) {
            reordered.extend_from_slice(first);
            reordered.extend_from_slice(second);
        }
    }
    reordered
}
