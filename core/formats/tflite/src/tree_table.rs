//! A FlatBuffers table with all its fields, which can be changed. Large vectors of bytes stay in their file.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_format::flatbuffer::{self, Buffer};
use tensorlathe_ir::Result;
use tensorlathe_tree::Piece;

use crate::tree_layout::{self, Layout, MODEL, Slot};

/// The size of an offset, and of the length that starts a vector.
pub const WORD: usize = 4;
/// A vector of this many bytes, or more, is not read.
pub const LARGE: u64 = 1 << 10;
/// Far more slots than any table of the schema has.
const MOST_SLOTS: usize = 256;

#[derive(Clone)]
pub enum Value {
    Scalar {
        bits: u64,
        size: usize,
    },
    Vector(Vector),
    Table(Table),
    Tables(Vec<Table>),
    /// Data that follows the flatbuffer.
    Outside(Piece),
    /// A field of a later schema, which is a number unless it leads to `target`, where nothing that we know lies.
    Doubtful {
        bits: u64,
        size: usize,
        target: usize,
    },
    /// Something of a later schema, by its position in the source. It cannot be copied without all that lies around it.
    Foreign(usize),
}

#[derive(Clone)]
pub struct Vector {
    pub data: Piece,
    pub element_size: usize,
    pub is_text: bool,
    /// Where it starts in the first of the tree's files, if it is from there.
    pub position: Option<usize>,
}

/// The fields by slot.
#[derive(Clone, Default)]
pub struct Table {
    pub fields: Vec<Option<Value>>,
}

impl Table {
    pub fn get(&self, slot: usize) -> Option<&Value> {
        self.fields.get(slot)?.as_ref()
    }

    pub fn set(&mut self, slot: usize, value: Option<Value>) {
        self.fields.resize(self.fields.len().max(slot + 1), None);
        self.fields[slot] = value;
    }

    /// A scalar's bits, or 0 if it is missing.
    pub fn bits(&self, slot: usize) -> u64 {
        if let Some(Value::Scalar { bits, .. }) = self.get(slot) { *bits } else { 0 }
    }

    /// For a field whose default is 0. It stays missing if it was, and is to be 0.
    pub fn set_index(&mut self, slot: usize, index: usize) {
        if self.bits(slot) != index as u64 {
            self.set_scalar(slot, index as u64, WORD);
        }
    }

    pub fn set_scalar(&mut self, slot: usize, bits: u64, size: usize) {
        self.set(slot, Some(Value::Scalar { bits, size }));
    }

    /// The elements of a vector that has been read. A missing one is empty.
    pub fn vector<T: Pod>(&self, slot: usize) -> Vec<T> {
        match self.get(slot) {
            Some(Value::Vector(Vector { data: Piece::New(bytes), .. })) => bytemuck::pod_collect_to_vec(bytes),
            _ => vec![],
        }
    }

    pub fn set_bytes(&mut self, slot: usize, bytes: Bytes, element_size: usize) {
        let vector = Vector { data: Piece::New(bytes), element_size, is_text: false, position: None };
        self.set(slot, Some(Value::Vector(vector)));
    }

    /// A missing vector stays so if it is to be empty.
    pub fn set_vector<T: Pod>(&mut self, slot: usize, elements: &[T]) {
        if self.get(slot).is_some() || !elements.is_empty() {
            self.set_bytes(slot, Bytes::copy_from_slice(bytemuck::cast_slice(elements)), size_of::<T>());
        }
    }

    pub fn text(&self, slot: usize) -> String {
        String::from_utf8_lossy(&self.vector::<u8>(slot)).into_owned()
    }

    pub fn set_text(&mut self, slot: usize, text: &str) {
        if self.text(slot) != text {
            let data = Piece::New(Bytes::copy_from_slice(text.as_bytes()));
            self.set(slot, Some(Value::Vector(Vector { data, element_size: 1, is_text: true, position: None })));
        }
    }

    pub fn table(&self, slot: usize) -> Option<&Self> {
        if let Value::Table(table) = self.get(slot)? { Some(table) } else { None }
    }

    pub fn table_mut(&mut self, slot: usize) -> Option<&mut Self> {
        if let Value::Table(table) = self.fields.get_mut(slot)?.as_mut()? { Some(table) } else { None }
    }

    pub fn tables(&self, slot: usize) -> &[Self] {
        if let Some(Value::Tables(tables)) = self.get(slot) { tables } else { &[] }
    }

    pub fn tables_mut(&mut self, slot: usize) -> &mut [Self] {
        if let Some(Some(Value::Tables(tables))) = self.fields.get_mut(slot) { tables } else { &mut [] }
    }

    /// Leaves an empty vector in their place.
    pub fn take_tables(&mut self, slot: usize) -> Vec<Self> {
        if let Some(Some(Value::Tables(tables))) = self.fields.get_mut(slot) { std::mem::take(tables) } else { vec![] }
    }

    /// A missing vector stays so if it is to be empty.
    pub fn set_tables(&mut self, slot: usize, tables: Vec<Self>) {
        if self.get(slot).is_some() || !tables.is_empty() {
            self.set(slot, Some(Value::Tables(tables)));
        }
    }
}

/// Reads the model's table, and all that it leads to. `is_first` tells that the file is not one that is being joined,
/// and `zip` is where the files that follow the model lie.
pub fn read_model(buffer: &Buffer, file: &File, is_first: bool, zip: Range<usize>) -> Result<Table> {
    let mut reader = Reader { buffer, file, is_first, known: vec![zip] };
    let mut model = reader.table(buffer.root()?, MODEL)?;
    reader.known.sort_by_key(|range| range.start);
    // Each range now reaches as far as any before it does, so that the last one to start before a byte decides.
    let mut end = 0;
    for range in &mut reader.known {
        end = end.max(range.end);
        range.end = end;
    }
    reader.settle_doubts(&mut model)?;
    Ok(model)
}

struct Reader<'a> {
    buffer: &'a Buffer<'a>,
    file: &'a File,
    is_first: bool,
    /// The bytes of each table and vector that has been read.
    known: Vec<Range<usize>>,
}

impl Reader<'_> {
    fn bits(&self, position: usize, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.buffer.bytes(position, size)?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn table(&mut self, stored: flatbuffer::Table, layout: Layout) -> Result<Table> {
        let extent = stored.extent()?;
        ensure_limit!(extent.slots <= MOST_SLOTS, "a table is past the limit of {MOST_SLOTS} fields");
        let positions = (0..extent.slots).map(|slot| stored.field(slot)).collect::<Result<Vec<_>>>()?;
        let mut table = Table::default();
        for (slot, &position) in positions.iter().enumerate() {
            let value = match (position, layout.as_bytes().get(slot)) {
                (None, _) => None,
                (Some(position), Some(&letter)) => self.field(stored, slot, position, tree_layout::slot(letter))?,
                (Some(position), None) => {
                    let next = positions.iter().flatten().copied().filter(|&other| other > position).min();
                    Some(self.unknown_field(position, next.unwrap_or(extent.table.end))?)
                }
            };
            table.fields.push(value);
        }
        self.known.extend([extent.vtable, extent.table]);
        Ok(table)
    }

    fn field(&mut self, stored: flatbuffer::Table, slot: usize, position: usize, kind: Slot) -> Result<Option<Value>> {
        Ok(Some(match kind {
            Slot::Scalar(size) => Value::Scalar { bits: self.bits(position, size)?, size },
            Slot::Vector(element_size) => self.vector(stored, slot, element_size, false)?,
            Slot::Text => self.vector(stored, slot, 1, true)?,
            Slot::Table(layout) => {
                let Some(inner) = stored.table(slot)? else { return Ok(None) };
                Value::Table(self.table(inner, layout)?)
            }
            Slot::Tables(layout) => {
                let range = stored.vector_range(slot, WORD)?;
                self.known.push(range.start - WORD..range.end);
                Value::Tables(
                    stored.tables(slot)?.into_iter().map(|inner| self.table(inner, layout)).collect::<Result<_>>()?,
                )
            }
            Slot::Union(members) => {
                let Some(member) = usize::from(stored.scalar(slot - 1, 0_u8)?).checked_sub(1) else { return Ok(None) };
                match members.split(',').nth(member) {
                    Some(layout) => return self.field(stored, slot, position, Slot::Table(layout)),
                    None => self.foreign(self.buffer.range(position, self.bits(position, WORD)? as usize)?.end)?,
                }
            }
            // An offset of 1 stands for none.
            Slot::Outside => match self.bits(position, 8)? {
                bits @ 0..=1 => Value::Scalar { bits, size: 8 },
                offset => {
                    let length = stored.scalar(slot + 1, 0_u64)?;
                    let clamped = |position: u64| usize::try_from(position).unwrap_or(usize::MAX);
                    self.known.push(clamped(offset)..clamped(offset.saturating_add(length)));
                    Value::Outside(Piece::range(self.file, offset, length)?)
                }
            },
        }))
    }

    fn vector(&mut self, stored: flatbuffer::Table, slot: usize, element_size: usize, is_text: bool) -> Result<Value> {
        let range = stored.vector_range(slot, element_size)?;
        let data = if element_size == 1 && !is_text && range.len() as u64 >= LARGE {
            Piece::range(self.file, range.start as u64, range.len() as u64)?
        } else {
            Piece::New(self.buffer.copy(&range)?.into())
        };
        let start = range.start - WORD;
        self.known.push(start..range.end + usize::from(is_text));
        Ok(Value::Vector(Vector { data, element_size, is_text, position: self.is_first.then_some(start) }))
    }

    /// A field that reaches at most to `end`. Each lies at a multiple of its size, and padding is zeros.
    fn unknown_field(&self, position: usize, end: usize) -> Result<Value> {
        let fits = |size: &usize| position.is_multiple_of(*size) && position + size <= end;
        let size = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        let bits = self.bits(position, size)?;
        let target = usize::try_from(bits).ok().and_then(|offset| position.checked_add(offset));
        Ok(match target.filter(|target| size >= WORD && bits > 0 && target.is_multiple_of(WORD)) {
            // A table or a vector starts with a word that is not zero, unless it is empty.
            Some(target) if self.bits(target, WORD).is_ok_and(|word| word != 0) => {
                Value::Doubtful { bits, size, target }
            }
            _ => Value::Scalar { bits, size },
        })
    }

    fn foreign(&self, position: usize) -> Result<Value> {
        if !self.is_first {
            unsupported!("it has tables of a later schema, and so can only be the first of two models that are joined");
        }
        Ok(Value::Foreign(position))
    }

    fn settle_doubts(&self, table: &mut Table) -> Result<()> {
        for value in table.fields.iter_mut().flatten() {
            match value {
                Value::Table(inner) => self.settle_doubts(inner)?,
                Value::Tables(tables) => tables.iter_mut().try_for_each(|inner| self.settle_doubts(inner))?,
                &mut Value::Doubtful { bits, size, target } => {
                    let earlier = self.known.partition_point(|range| range.start <= target);
                    let is_known = self.known[..earlier].last().is_some_and(|range| target < range.end);
                    *value = if is_known { Value::Scalar { bits, size } } else { self.foreign(target)? };
                }
                _ => {}
            }
        }
        Ok(())
    }
}
