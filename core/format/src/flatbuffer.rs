//! Reads FlatBuffers tables by slot number, checking every offset. The `flatbuffers` crate reads safely only through
//! code generated from a whole schema, and our readers need only a few fields of each.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;
use tensorlathe_ir::{Error, Result};

pub struct Buffer<'a> {
    bytes: &'a [u8],
    /// Bytes that may still be copied out. Tables can share a vector, so a small file could otherwise be endless.
    allowance: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a Buffer<'a>,
    at: usize,
}

fn cut_short() -> Error {
    Error::new("the file is cut short or damaged: it points past its end")
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(8)) }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        Ok(Table { buffer: self, at: self.follow(0)? })
    }

    pub fn range(&self, at: usize, length: usize) -> Result<Range<usize>> {
        at.checked_add(length).filter(|&end| end <= self.bytes.len()).map(|end| at..end).ok_or_else(cut_short)
    }

    fn read<T: Pod>(&self, at: usize) -> Result<T> {
        Ok(bytemuck::pod_read_unaligned(&self.bytes[self.range(at, size_of::<T>())?]))
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(self.range(at, self.read::<u32>(at)? as usize)?.end)
    }

    fn charge(&self, range: &Range<usize>) -> Result<()> {
        let left = self.allowance.get().checked_sub(range.len());
        self.allowance.set(left.ok_or_else(|| Error::new("the file is damaged: its tables overlap"))?);
        Ok(())
    }
}

impl<'a> Table<'a> {
    fn field(&self, slot: usize) -> Result<Option<usize>> {
        let vtable = self.at as i64 - i64::from(self.buffer.read::<i32>(self.at)?);
        let vtable = usize::try_from(vtable).map_err(|_| cut_short())?;
        let entry = 4 + 2 * slot;
        if entry >= self.buffer.read::<u16>(vtable)?.into() {
            return Ok(None);
        }
        let offset = usize::from(self.buffer.read::<u16>(vtable + entry)?);
        Ok((offset != 0).then_some(self.at + offset))
    }

    pub fn scalar<T: Pod>(&self, slot: usize, default: T) -> Result<T> {
        self.field(slot)?.map_or(Ok(default), |at| self.buffer.read(at))
    }

    pub fn table(&self, slot: usize) -> Result<Option<Table<'a>>> {
        self.field(slot)?.map(|at| Ok(Table { buffer: self.buffer, at: self.buffer.follow(at)? })).transpose()
    }

    /// Where a vector's elements lie in the file. A missing vector is empty.
    pub fn vector_range(&self, slot: usize, element_size: usize) -> Result<Range<usize>> {
        let Some(vector) = self.table(slot)? else { return Ok(0..0) };
        let length = (self.buffer.read::<u32>(vector.at)? as usize).saturating_mul(element_size);
        self.buffer.range(vector.at + 4, length)
    }

    pub fn vector<T: Pod>(&self, slot: usize) -> Result<Vec<T>> {
        let range = self.vector_range(slot, size_of::<T>())?;
        self.buffer.charge(&range)?;
        Ok(bytemuck::pod_collect_to_vec(&self.buffer.bytes[range]))
    }

    pub fn text(&self, slot: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.vector::<u8>(slot)?).into_owned())
    }

    pub fn texts(&self, slot: usize) -> Result<Vec<String>> {
        let text = |own: Table| {
            let range = self.buffer.range(own.at + 4, self.buffer.read::<u32>(own.at)? as usize)?;
            self.buffer.charge(&range).map(|()| String::from_utf8_lossy(&self.buffer.bytes[range]).into_owned())
        };
        self.tables(slot)?.into_iter().map(text).collect()
    }

    pub fn tables(&self, slot: usize) -> Result<Vec<Table<'a>>> {
        let range = self.vector_range(slot, 4)?;
        self.buffer.charge(&range)?;
        range.step_by(4).map(|at| Ok(Table { buffer: self.buffer, at: self.buffer.follow(at)? })).collect()
    }
}
