//! Reads a header of unknown length field by field, and steps over the data in it.

use std::io::{BufRead, BufReader, Read};

use tensorlathe_ir::{Error, Result};

use crate::{File, Reader, damage};

/// A pickle may hold a whole array as one text.
const MOST_TEXT_BYTES: u64 = 1 << 28;
const MOST_LINE_BYTES: u64 = 1 << 24;

/// A position in a file. Going past its end is an error that says the file is cut short.
pub struct Cursor {
    pub file: File,
    reader: BufReader<Reader>,
    pub position: u64,
}

impl Cursor {
    pub fn new(file: &File) -> Self {
        Self { file: file.clone(), reader: file.header_reader(0), position: 0 }
    }

    fn advance(&mut self, length: u64) -> Result<()> {
        let end = self.position.saturating_add(length);
        if end > self.file.size() {
            return Err(damage::cut_short("the file", self.file.size(), end));
        }
        self.position = end;
        Ok(())
    }

    /// A little-endian integer of at most 8 bytes.
    pub fn unsigned(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.advance(width as u64)?;
        self.reader.read_exact(&mut bytes[..width]).map_err(Error::new)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Bytes that come after their length, which takes `width` bytes.
    pub fn counted(&mut self, width: usize) -> Result<Vec<u8>> {
        let length = self.unsigned(width)?;
        self.advance(length)?;
        ensure_limit!(length <= MOST_TEXT_BYTES, "a text of {length} bytes is past the limit of 256 MiB");
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes).map_err(Error::new)?;
        Ok(bytes)
    }

    /// The next `length` bytes, which are not read.
    pub fn skip(&mut self, length: u64) -> Result<File> {
        let start = self.position;
        self.advance(length)?;
        self.reader.seek_relative(length as i64).map_err(Error::new)?;
        self.file.part(start, length)
    }

    /// The text up to the next newline.
    pub fn line(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.position +=
            self.reader.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut bytes).map_err(Error::new)? as u64;
        if bytes.pop() != Some(b'\n') {
            return Err(damage::damaged("the file", &"a line has no end"));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
