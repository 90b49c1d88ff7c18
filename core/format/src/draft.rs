//! A file being written, in which weights are still recipes.

use bytes::Bytes;
use tensorlathe_ir::{Blob, Constant, Result, limits};

/// A weight of fewer bytes stays with the graph when the others go outside it. Runtimes read shapes and axes from there.
pub const SMALL: u64 = 1024;

#[derive(Default)]
pub struct Draft {
    /// Bytes, and then a constant's data. Each piece comes with its place in the file.
    pieces: Vec<(u64, Vec<u8>, Option<Constant>)>,
    size: u64,
}

impl From<Vec<u8>> for Draft {
    fn from(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, pieces: vec![(0, bytes, None)] }
    }
}

impl Draft {
    pub fn push(&mut self, bytes: Vec<u8>, constant: Option<Constant>) {
        let start = self.size;
        self.size += bytes.len() as u64 + constant.as_ref().map_or(0, Constant::byte_count);
        self.pieces.push((start, bytes, constant));
    }

    /// Appends a constant at a multiple of `alignment`, and gives its place.
    pub fn push_aligned(&mut self, constant: Constant, alignment: u64) -> u64 {
        let place = self.size.next_multiple_of(alignment);
        self.push(vec![0; (place - self.size) as usize], Some(constant));
        place
    }

    /// Overwrites some of the first piece's bytes.
    pub fn patch(&mut self, at: usize, bytes: &[u8]) {
        self.pieces[0].1[at..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn fits_in_memory(&self) -> bool {
        self.size <= limits::BYTES as u64
    }

    /// Evaluates the weights one at a time, and hands the file on in parts.
    pub fn stream(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>, progress: &dyn Fn(f32)) -> Result<()> {
        for (start, bytes, constant) in &self.pieces {
            progress(*start as f32 / self.size as f32);
            sink(bytes)?;
            constant.iter().try_for_each(|own| sink(own.tensor()?.bytes()))?;
        }
        progress(1.0);
        Ok(())
    }

    pub fn finish(&self, progress: &dyn Fn(f32)) -> Result<Bytes> {
        if !self.fits_in_memory() {
            let message = format!("the result would have {} bytes, past the limit of 2 GiB", self.size);
            return Err(tensorlathe_ir::Error::unsupported(message).with_kind(tensorlathe_ir::ErrorKind::Limit));
        }
        let mut file = Vec::with_capacity(self.size as usize);
        let mut append = |bytes: &[u8]| {
            file.extend_from_slice(bytes);
            Ok(())
        };
        self.stream(&mut append, progress)?;
        Ok(file.into())
    }
}

/// So a file that is too large to hold can still be read back.
impl Blob for Draft {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let first = self.pieces.partition_point(|own| own.0 <= offset).saturating_sub(1);
        let end = offset + length as u64;
        let mut found = Vec::with_capacity(length);
        let mut take = |start: u64, bytes: &[u8]| {
            let [from, to] = [offset, end].map(|own| own.saturating_sub(start).min(bytes.len() as u64) as usize);
            found.extend_from_slice(&bytes[from..to]);
        };
        for (start, bytes, constant) in self.pieces[first..].iter().take_while(|own| own.0 < end) {
            take(*start, bytes);
            let start = start + bytes.len() as u64;
            if let Some(constant) = constant.as_ref().filter(|_| start < end) {
                take(start, constant.tensor()?.bytes());
            }
        }
        Ok(found.into())
    }
}
