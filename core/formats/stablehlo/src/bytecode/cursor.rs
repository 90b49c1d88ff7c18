//! The numbers, lists and sections that MLIR's bytecode is made of.

use std::ops::Range;

use tensorlathe_files::damage;
use tensorlathe_ir::{Error, Result};

/// The bit of a section's kind that says that an alignment and padding come before its contents.
const IS_ALIGNED: u8 = 0x80;

/// The part of a file that is still to be read.
#[derive(Clone, Default)]
pub struct Cursor<'a> {
    file: &'a [u8],
    pub range: Range<usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, range: 0..file.len() }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.file[self.range.clone()]
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damage::damaged("the bytecode", &format_args!("offset {}: {cause}", self.range.start))
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: u64) -> Result<Self> {
        if length > self.range.len() as u64 {
            return Err(self.damaged(format!("{length} bytes should follow, and {} do", self.range.len())));
        }
        let start = self.range.start;
        self.range.start += length as usize;
        Ok(Self { file: self.file, range: start..self.range.start })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest()[0])
    }

    /// A variable-length integer. The zeros at the low end of the first byte say how many more bytes follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra_bytes = first.trailing_zeros();
        let following = self.take(extra_bytes.into())?.rest();
        let high = following.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        Ok(if extra_bytes == 8 { high } else { (high << 8 | u64::from(first)) >> (extra_bytes + 1) })
    }

    /// A number in zigzag encoding, which has the sign in the lowest bit.
    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A number, and the flag that is packed into its lowest bit.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.number().map(|packed| (packed >> 1, packed & 1 == 1))
    }

    /// The bits of an integer or a float of this width.
    pub fn bits(&mut self, width: usize) -> Result<i64> {
        if width <= 8 { self.byte().map(i64::from) } else { self.signed() }
    }

    /// Each item must take at least a byte, so a wrong count ends with the data.
    pub fn repeat<T>(&mut self, count: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..count).map(|_| item(self)).collect()
    }

    /// A count, and that many items.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.number()?;
        self.repeat(count, item)
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// Looks up an index that the file gives. `what` names the table's entries in an error.
    pub fn entry<'t, T>(&self, table: &'t [T], index: u64, what: &str) -> Result<&'t T> {
        let entry = usize::try_from(index).ok().and_then(|index| table.get(index));
        entry.ok_or_else(|| self.damaged(format!("there is no {what} {index}")))
    }

    /// The entry of `table` whose index comes next.
    pub fn pick<'t, T>(&mut self, table: &'t [T], what: &str) -> Result<&'t T> {
        let index = self.number()?;
        self.entry(table, index, what)
    }

    /// A section's kind and its contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let kind = self.byte()?;
        let length = self.number()?;
        if kind & IS_ALIGNED != 0 {
            let alignment = self.number()?.max(1);
            self.take((alignment - self.range.start as u64 % alignment) % alignment)?;
        }
        Ok((kind & !IS_ALIGNED, self.take(length)?))
    }
}
