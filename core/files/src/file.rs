//! One file, whose bytes are read only when they are asked for.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_ir::{Blob, FileRange, Result};

use crate::damage::cut_short;

const READ_BUFFER_BYTES: usize = 1 << 20;
const HEADER_BUFFER_BYTES: usize = 1 << 13;

/// A path, and a way to read the bytes there. Clones share those.
#[derive(Clone)]
pub struct File {
    /// Its parts are separated by `/` on every system.
    pub path: String,
    pub(crate) blob: Arc<dyn Blob>,
}

impl File {
    pub fn new(path: &str, blob: Arc<dyn Blob>) -> Self {
        Self { path: path.into(), blob }
    }

    pub fn size(&self) -> u64 {
        self.blob.size()
    }

    /// Fails if the range goes past the end of the file.
    pub fn check_range(&self, offset: u64, length: u64) -> Result<()> {
        let end = offset.saturating_add(length);
        if end > self.size() {
            return Err(cut_short(&self.path, self.size(), end).about_file(&self.path));
        }
        Ok(())
    }

    /// A range of the file, which is not read yet.
    pub fn range(&self, offset: u64, length: u64) -> Result<FileRange> {
        self.check_range(offset, length)?;
        Ok(FileRange::Unloaded { blob: self.blob.clone(), offset, length })
    }

    /// A range of the file, as a file with the same path.
    pub fn part(&self, offset: u64, length: u64) -> Result<Self> {
        self.check_range(offset, length)?;
        Ok(Self::new(&self.path, Arc::new(Part { whole: self.blob.clone(), offset, length })))
    }

    pub fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        self.range(offset, length)?.read()
    }

    pub fn read_all(&self) -> Result<Bytes> {
        self.read(0, self.size())
    }

    /// A stream of the bytes from `position` on.
    pub fn reader(&self, position: u64) -> BufReader<Reader> {
        BufReader::with_capacity(READ_BUFFER_BYTES, Reader { file: self.clone(), position })
    }

    /// The same for reading a few bytes here and there, since each seek throws the buffer away.
    pub fn header_reader(&self, position: u64) -> BufReader<Reader> {
        BufReader::with_capacity(HEADER_BUFFER_BYTES, Reader { file: self.clone(), position })
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The path without the name. It is empty, or ends in `/`.
    pub fn folder(&self) -> &str {
        &self.path[..self.path.len() - self.name().len()]
    }

    /// What follows the name's last dot, in lower case. It is empty if the name has no dot.
    pub fn extension(&self) -> String {
        self.name().rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
    }
}

/// Those of the files that lie in the fewest folders. Deeper ones are parts of a model, or earlier steps of its training.
pub fn outermost(mut files: Vec<&File>) -> Vec<&File> {
    let depth = |file: &&File| file.path.matches('/').count();
    let least_depth = files.iter().map(depth).min();
    files.retain(|file| Some(depth(file)) == least_depth);
    files
}

struct Part {
    whole: Arc<dyn Blob>,
    offset: u64,
    length: u64,
}

impl Blob for Part {
    fn size(&self) -> u64 {
        self.length
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.whole.read_at(self.offset + offset, length)
    }
}

/// A [`File`] as a seekable stream.
pub struct Reader {
    file: File,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.size().saturating_sub(self.position).min(buffer.len() as u64);
        let bytes = self.file.read(self.position.min(self.file.size()), length).map_err(io::Error::other)?;
        self.position += length;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.size().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
