//! Reads FlatBuffers tables by slot number, checking every offset. The `flatbuffers` crate reads safely only through
//! code generated from a whole schema, and our readers need only a few fields of each.
//!
//! The layout is described at <https://flatbuffers.dev/internals/>.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_files::damage::{cut_short, damaged};
use tensorlathe_ir::{Result, limits};

/// The size of an offset, and of the length that starts a vector or a string.
const WORD: usize = 4;
/// A vtable starts with its size and its table's, in 16 bits each. An entry of 16 bits follows for each slot.
const VTABLE_HEADER: usize = 4;
/// How many times its size may be copied out of a file.
const ALLOWANCE_FACTOR: usize = 8;
/// How much of a file that is not in memory is read at a time. Tables lie between the weights, so this is little.
const PAGE: usize = 8 << 10;

/// The bytes of a whole file.
pub struct Buffer<'a> {
    store: Store<'a>,
    length: usize,
    /// Bytes that may still be copied out. Tables can share a vector, so a small file could otherwise be endless.
    allowance: Cell<usize>,
    furthest_read: Cell<usize>,
}

enum Store<'a> {
    Memory(&'a [u8]),
    /// With the pages that have been read, by their numbers.
    Paged(&'a File, RefCell<HashMap<usize, Bytes>>),
}

/// Where a table and its vtable lie, and how many slots that has.
pub struct Extent {
    pub table: Range<usize>,
    pub vtable: Range<usize>,
    pub slots: usize,
}

/// A table in a [`Buffer`]. A slot is the number of a field, counted from 0 in the order of the schema.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a Buffer<'a>,
    position: usize,
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::over(Store::Memory(bytes), bytes.len())
    }

    /// Reads only the parts of a file that are asked for. A flatbuffer lies within the first 2 GiB.
    pub fn paged(file: &'a File) -> Self {
        Self::over(Store::Paged(file, RefCell::default()), file.size().min(limits::BYTES as u64) as usize)
    }

    fn over(store: Store<'a>, length: usize) -> Self {
        Self {
            store,
            length,
            allowance: Cell::new(length.saturating_mul(ALLOWANCE_FACTOR)),
            furthest_read: Cell::new(0),
        }
    }

    /// Where the last of the ranges that have been asked for ends.
    pub fn furthest_read(&self) -> usize {
        self.furthest_read.get()
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table_at(0)
    }

    /// The `length` bytes from `start` on, if the file has them.
    pub fn range(&self, start: usize, length: usize) -> Result<Range<usize>> {
        match start.checked_add(length) {
            Some(end) if end <= self.length => {
                self.furthest_read.set(self.furthest_read.get().max(end));
                Ok(start..end)
            }
            _ => Err(cut_short("the file", self.length as u64, (start as u64).saturating_add(length as u64))),
        }
    }

    pub fn bytes(&self, start: usize, length: usize) -> Result<Cow<'a, [u8]>> {
        let range = self.range(start, length)?;
        match &self.store {
            Store::Memory(bytes) => Ok(Cow::Borrowed(&bytes[range])),
            Store::Paged(file, pages) => read_pages(file, &mut pages.borrow_mut(), range).map(Cow::Owned),
        }
    }

    /// The bytes of a vector, which count against the allowance.
    pub fn copy(&self, range: &Range<usize>) -> Result<Vec<u8>> {
        self.charge(range)?;
        Ok(self.bytes(range.start, range.len())?.into_owned())
    }

    fn read<T: Pod>(&self, position: usize) -> Result<T> {
        Ok(bytemuck::pod_read_unaligned(&self.bytes(position, size_of::<T>())?))
    }

    /// Follows the offset that is stored at `position`, and counts from there.
    fn table_at(&'a self, position: usize) -> Result<Table<'a>> {
        let offset = self.read::<u32>(position)? as usize;
        Ok(Table { buffer: self, position: self.range(position, offset)?.end })
    }

    /// Takes bytes that are about to be copied from the allowance.
    fn charge(&self, range: &Range<usize>) -> Result<()> {
        let left = self.allowance.get().checked_sub(range.len());
        self.allowance.set(left.ok_or_else(|| damaged("the file", &"its tables overlap"))?);
        Ok(())
    }
}

#[inline(never)]
fn read_pages(file: &File, pages: &mut HashMap<usize, Bytes>, mut range: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(range.len());
    while !range.is_empty() {
        let page_start = (range.start - range.start % PAGE) as u64;
        let page = match pages.entry(range.start / PAGE) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(file.read(page_start, (file.size() - page_start).min(PAGE as u64))?),
        };
        let rest = &page[range.start % PAGE..];
        let length = rest.len().min(range.len());
        bytes.extend_from_slice(&rest[..length]);
        range.start += length;
    }
    Ok(bytes)
}

impl<'a> Table<'a> {
    fn vtable(&self) -> Result<usize> {
        let vtable = self.position as i64 - i64::from(self.buffer.read::<i32>(self.position)?);
        usize::try_from(vtable).map_err(|_| damaged("the file", &"it points before its start"))
    }

    pub fn extent(&self) -> Result<Extent> {
        let vtable = self.vtable()?;
        let [vtable_size, size] = self.buffer.read::<[u16; 2]>(vtable)?.map(usize::from);
        let slots = vtable_size.saturating_sub(VTABLE_HEADER) / size_of::<u16>();
        Ok(Extent { table: self.position..self.position + size, vtable: vtable..vtable + vtable_size, slots })
    }

    /// The position of a field, unless the table leaves it out.
    pub fn field(&self, slot: usize) -> Result<Option<usize>> {
        let vtable = self.vtable()?;
        let entry = VTABLE_HEADER + size_of::<u16>() * slot;
        if entry >= self.buffer.read::<u16>(vtable)?.into() {
            return Ok(None);
        }
        let offset = usize::from(self.buffer.read::<u16>(vtable + entry)?);
        Ok((offset != 0).then_some(self.position + offset))
    }

    pub fn scalar<T: Pod>(&self, slot: usize, default: T) -> Result<T> {
        self.field(slot)?.map_or(Ok(default), |position| self.buffer.read(position))
    }

    pub fn table(&self, slot: usize) -> Result<Option<Table<'a>>> {
        self.field(slot)?.map(|position| self.buffer.table_at(position)).transpose()
    }

    /// Where a vector's elements lie in the file. A missing vector is empty.
    pub fn vector_range(&self, slot: usize, element_size: usize) -> Result<Range<usize>> {
        let Some(vector) = self.table(slot)? else { return Ok(0..0) };
        let length = (self.buffer.read::<u32>(vector.position)? as usize).saturating_mul(element_size);
        self.buffer.range(vector.position + WORD, length)
    }

    pub fn vector<T: Pod>(&self, slot: usize) -> Result<Vec<T>> {
        let range = self.vector_range(slot, size_of::<T>())?;
        self.buffer.charge(&range)?;
        Ok(bytemuck::pod_collect_to_vec(&self.buffer.bytes(range.start, range.len())?[..]))
    }

    pub fn text(&self, slot: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.vector::<u8>(slot)?).into_owned())
    }

    pub fn texts(&self, slot: usize) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for string in self.tables(slot)? {
            let length = self.buffer.read::<u32>(string.position)? as usize;
            let range = self.buffer.range(string.position + WORD, length)?;
            texts.push(String::from_utf8_lossy(&self.buffer.copy(&range)?).into_owned());
        }
        Ok(texts)
    }

    pub fn tables(&self, slot: usize) -> Result<Vec<Table<'a>>> {
        let range = self.vector_range(slot, WORD)?;
        self.buffer.charge(&range)?;
        range.step_by(WORD).map(|position| self.buffer.table_at(position)).collect()
    }
}
