//! Where in a file a weight's bytes lie.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Result, interrupt, limits};

/// Bytes that can be read at any offset.
pub trait Blob: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> u64;
    /// Reads a range that lies within `size`.
    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes>;
}

impl Blob for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        Ok(self.slice(offset as usize..offset as usize + length))
    }
}

/// Some of a file's bytes.
///
/// Two ranges are equal if they are the same place in the same file, so comparing reads nothing.
#[derive(Clone)]
pub enum FileRange {
    /// A slice of a file that is in memory.
    Loaded(Bytes),
    /// A range that lies within `blob`, and is read each time that it is needed.
    Unloaded { blob: Arc<dyn Blob>, offset: u64, length: u64 },
}

impl FileRange {
    pub fn length(&self) -> u64 {
        match self {
            Self::Loaded(bytes) => bytes.len() as u64,
            Self::Unloaded { length, .. } => *length,
        }
    }

    /// Gives the bytes, from the file if they are not in memory.
    pub fn read(&self) -> Result<Bytes> {
        match self {
            Self::Loaded(bytes) => Ok(bytes.clone()),
            Self::Unloaded { blob, offset, length } => {
                interrupt::poll();
                let fits = *length <= limits::BYTES as u64;
                ensure_limit!(fits, "{length} bytes in one piece are past the limit of 2 GiB");
                blob.read_at(*offset, *length as usize)
            }
        }
    }

    /// An address that stands for the file, the offset from there, and the length.
    fn place(&self) -> (usize, u64, u64) {
        match self {
            Self::Loaded(bytes) => (bytes.as_ptr().addr(), 0, self.length()),
            Self::Unloaded { blob, offset, length } => (Arc::as_ptr(blob).addr(), *offset, *length),
        }
    }
}

impl PartialEq for FileRange {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl Hash for FileRange {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place().hash(state);
    }
}
