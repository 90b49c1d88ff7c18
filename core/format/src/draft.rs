//! A file being written, in which weights are still recipes.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_ir::{Blob, Constant, Error, ErrorKind, Result, limits};

/// A weight of fewer bytes stays with the graph when the others go outside it. Runtimes read shapes and axes
/// from there.
pub const SMALLEST_EXTERNAL_BYTES: u64 = 1024;

/// The name of one of the files over which the weights are spread. The first is `data_file` itself.
pub fn data_chunk_name(data_file: &str, chunk: usize) -> String {
    if chunk == 0 { data_file.into() } else { format!("{data_file}_{chunk}") }
}

/// The layout of a file. Its size is known, though none of its weights has been computed.
#[derive(Default)]
pub struct Draft {
    pieces: Vec<Piece>,
    size: u64,
}

/// Some bytes, and then perhaps a constant's data.
struct Piece {
    /// The offset in the file of its first byte.
    start: u64,
    bytes: Vec<u8>,
    constant: Option<Constant>,
}

impl From<Vec<u8>> for Draft {
    fn from(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, pieces: vec![Piece { start: 0, bytes, constant: None }] }
    }
}

impl Draft {
    /// Appends `bytes`, and then the data of `constant`.
    pub fn push(&mut self, bytes: Vec<u8>, constant: Option<Constant>) {
        let start = self.size;
        self.size += bytes.len() as u64 + constant.as_ref().map_or(0, Constant::byte_count);
        self.pieces.push(Piece { start, bytes, constant });
    }

    /// Appends a constant at a multiple of `alignment`, and gives its offset.
    pub fn push_aligned(&mut self, constant: Constant, alignment: u64) -> u64 {
        let offset = self.size.next_multiple_of(alignment);
        self.push(vec![0; (offset - self.size) as usize], Some(constant));
        offset
    }

    /// Overwrites some of the first piece's bytes.
    pub fn patch(&mut self, offset: usize, bytes: &[u8]) {
        self.pieces[0].bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn fits_in_memory(&self) -> bool {
        self.size <= limits::BYTES as u64
    }

    /// Evaluates the weights one at a time, and hands the file on in parts.
    pub fn stream(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>, progress: &dyn Fn(f32)) -> Result<()> {
        for Piece { start, bytes, constant } in &self.pieces {
            progress(*start as f32 / self.size as f32);
            sink(bytes)?;
            if let Some(constant) = constant {
                sink(&constant.bytes()?)?;
            }
        }
        progress(1.0);
        Ok(())
    }

    /// Evaluates the weights, and gives the whole file.
    pub fn finish(&self, progress: &dyn Fn(f32)) -> Result<Bytes> {
        if !self.fits_in_memory() {
            let message = format!("the result would have {} bytes, past the limit of 2 GiB", self.size);
            return Err(Error::unsupported(message).with_kind(ErrorKind::Limit));
        }
        let mut file = Vec::with_capacity(self.size as usize);
        let mut append = |bytes: &[u8]| {
            file.extend_from_slice(bytes);
            Ok(())
        };
        self.stream(&mut append, progress)?;
        Ok(file.into())
    }

    /// A part of the file, with zeros for each constant that is not wanted.
    fn read_with(&self, offset: u64, length: usize, is_wanted: fn(&Constant) -> bool) -> Result<Bytes> {
        let first = self.pieces.partition_point(|piece| piece.start <= offset).saturating_sub(1);
        let end = (offset + length as u64).min(self.size).max(offset);
        let mut result = vec![0; (end - offset) as usize];
        let mut copy_overlap = |start: u64, bytes: &[u8]| {
            let index_of = |position: u64| position.saturating_sub(start).min(bytes.len() as u64) as usize;
            let overlap = &bytes[index_of(offset)..index_of(end)];
            result[start.saturating_sub(offset) as usize..][..overlap.len()].copy_from_slice(overlap);
        };
        for piece in self.pieces[first..].iter().take_while(|piece| piece.start < end) {
            copy_overlap(piece.start, &piece.bytes);
            let data_start = piece.start + piece.bytes.len() as u64;
            if let Some(constant) = piece.constant.as_ref().filter(|constant| data_start < end && is_wanted(constant)) {
                copy_overlap(data_start, &constant.bytes()?);
            }
        }
        Ok(result.into())
    }
}

/// A draft can be read in parts, so that a file that is too large to hold can still be read back.
impl Blob for Draft {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.read_with(offset, length, |_| true)
    }
}

/// A draft in which the weights read as zeros. It can be opened, to check its graph, with no weight computed.
pub struct Outline(pub Arc<Draft>);

impl Blob for Outline {
    fn size(&self) -> u64 {
        self.0.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.0.read_with(offset, length, |constant| constant.small().is_some())
    }
}
