//! A file that is made of new bytes and of ranges of other files, none of which is read until it is needed.

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_ir::{Blob, Result};

/// How much of a range is read at a time.
const RUN_BYTES: u64 = 4 << 20;
/// New bytes are joined to their neighbours if they are fewer than this.
const MOST_COPIED_BYTES: usize = 1 << 16;

/// Takes the next bytes of a file.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

#[derive(Clone)]
pub enum Piece {
    New(Bytes),
    Kept { file: File, offset: u64, length: u64 },
}

impl Piece {
    pub fn whole(file: &File) -> Self {
        Self::Kept { file: file.clone(), offset: 0, length: file.size() }
    }

    /// Fails if the range goes past the end of the file.
    pub fn range(file: &File, offset: u64, length: u64) -> Result<Self> {
        file.check_range(offset, length)?;
        Ok(Self::Kept { file: file.clone(), offset, length })
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::New(bytes) => bytes.len() as u64,
            Self::Kept { length, .. } => *length,
        }
    }

    /// A part, which must lie within the piece.
    pub fn slice(&self, start: u64, length: u64) -> Self {
        match self {
            Self::New(bytes) => Self::New(bytes.slice(start as usize..(start + length) as usize)),
            Self::Kept { file, offset, .. } => Self::Kept { file: file.clone(), offset: offset + start, length },
        }
    }

    pub fn read(&self) -> Result<Bytes> {
        match self {
            Self::New(bytes) => Ok(bytes.clone()),
            Self::Kept { file, offset, length } => file.read(*offset, *length),
        }
    }

    /// Hands the bytes on, a few megabytes at a time.
    pub fn stream(&self, sink: Sink) -> Result<()> {
        let mut start = 0;
        while start < self.length() {
            let length = RUN_BYTES.min(self.length() - start);
            sink(&self.slice(start, length).read()?)?;
            start += length;
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Pieces {
    /// Each with its offset in the file.
    pieces: Vec<(u64, Piece)>,
    size: u64,
}

impl From<Piece> for Pieces {
    fn from(piece: Piece) -> Self {
        Self { size: piece.length(), pieces: vec![(0, piece)] }
    }
}

impl Pieces {
    pub fn iter(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().map(|(_, piece)| piece)
    }

    pub fn stream(&self, sink: Sink) -> Result<()> {
        self.iter().try_for_each(|piece| piece.stream(sink))
    }

    fn push(&mut self, piece: Piece) {
        let start = self.size;
        self.size += piece.length();
        if self.size > start {
            self.pieces.push((start, piece));
        }
    }
}

impl Blob for Pieces {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let end = offset + length as u64;
        let first = self.pieces.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
        let mut joined = Vec::new();
        for (start, piece) in self.pieces[first..].iter().take_while(|(start, _)| *start < end) {
            let skipped = offset.saturating_sub(*start);
            let overlap = piece.slice(skipped, piece.length().min(end - start) - skipped);
            if overlap.length() == length as u64 {
                return overlap.read();
            }
            joined.reserve_exact(length - joined.len());
            overlap.stream(&mut |bytes| {
                joined.extend_from_slice(bytes);
                Ok(())
            })?;
        }
        Ok(joined.into())
    }
}

/// Makes [`Pieces`] from front to back.
#[derive(Default)]
pub struct PieceWriter {
    done: Pieces,
    /// The new bytes that follow those.
    tail: Vec<u8>,
}

impl PieceWriter {
    pub fn size(&self) -> u64 {
        self.done.size + self.tail.len() as u64
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    /// Adds zeros up to an offset, which must not lie before the end.
    pub fn pad_to(&mut self, offset: u64) {
        self.tail.resize((offset - self.done.size) as usize, 0);
    }

    pub fn push(&mut self, piece: &Piece) {
        match piece {
            Piece::New(bytes) if bytes.len() < MOST_COPIED_BYTES => self.push_bytes(bytes),
            _ => {
                self.end_tail();
                self.done.push(piece.clone());
            }
        }
    }

    pub fn finish(mut self) -> Pieces {
        self.end_tail();
        self.done
    }

    fn end_tail(&mut self) {
        self.done.push(Piece::New(std::mem::take(&mut self.tail).into()));
    }
}
