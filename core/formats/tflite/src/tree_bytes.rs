//! Lays tables out as a FlatBuffer, from front to back, with the large vectors after all tables and still unread.

use std::cmp::Reverse;
use std::collections::HashMap;

use tensorlathe_files::File;
use tensorlathe_ir::{Result, limits};
use tensorlathe_tree::{Piece, PieceWriter};

use crate::tree_table::{LARGE, Table, Value, Vector, WORD};

const IDENTIFIER: &[u8] = b"TFL3";
/// The schema wants a buffer's data at a multiple of the first. Some runtimes map large ones at one of the second.
const BYTES_ALIGNMENT: usize = 16;
const LARGE_ALIGNMENT: u64 = 64;

/// `source` is the file that foreign values lie in. If there are any, all of it is kept behind the new tables.
pub fn write(model: &Table, source: &File) -> Result<PieceWriter> {
    let mut writer = Writer { bytes: [&[0; WORD], IDENTIFIER].concat(), vtables: HashMap::new(), late: vec![] };
    let root = writer.table(model)?;
    writer.point(0, root as u64);
    writer.finish(source)
}

struct Writer<'a> {
    bytes: Vec<u8>,
    vtables: HashMap<Vec<u16>, usize>,
    /// What goes behind the tables, each with the position of the field that leads to it.
    late: Vec<(usize, &'a Value)>,
}

/// The bytes that a field takes in its table.
fn size_of_field(value: &Value) -> usize {
    match value {
        Value::Scalar { size, .. } | Value::Doubtful { size, .. } => *size,
        Value::Outside(_) => size_of::<u64>(),
        _ => WORD,
    }
}

impl<'a> Writer<'a> {
    /// Pads so that a multiple of `alignment` lies `lead` bytes further on, and gives the position.
    fn align(&mut self, lead: usize, alignment: usize) -> usize {
        self.bytes.resize((self.bytes.len() + lead).next_multiple_of(alignment) - lead, 0);
        self.bytes.len()
    }

    fn put(&mut self, position: usize, bits: u64, size: usize) {
        self.bytes[position..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    fn point(&mut self, field: usize, target: u64) {
        self.put(field, target - field as u64, WORD);
    }

    /// Adds a first word and `length` zeros, which start at a multiple of `alignment`. It gives the word's position.
    fn start(&mut self, word: usize, length: usize, alignment: usize) -> usize {
        let position = self.align(WORD, alignment.max(WORD));
        self.bytes.resize(position + WORD + length, 0);
        self.put(position, word as u64, WORD);
        position
    }

    fn table(&mut self, table: &'a Table) -> Result<usize> {
        let mut fields: Vec<(usize, &Value)> =
            table.fields.iter().enumerate().filter_map(|(slot, value)| Some((slot, value.as_ref()?))).collect();
        let slot_count = fields.last().map_or(0, |(slot, _)| slot + 1);
        // From the largest down, each field is aligned without padding.
        fields.sort_by_key(|(_, value)| Reverse(size_of_field(value)));
        let mut vtable = vec![0_u16; 2 + slot_count];
        let mut size = WORD;
        for &(slot, value) in &fields {
            vtable[2 + slot] = size as u16;
            size += size_of_field(value);
        }
        vtable[0] = size_of_val(&vtable[..]) as u16;
        vtable[1] = size as u16;
        let vtable_position = match self.vtables.get(&vtable) {
            Some(&position) => position,
            None => {
                let position = self.align(0, size_of::<u16>());
                self.bytes.extend(vtable.iter().flat_map(|entry| entry.to_le_bytes()));
                self.vtables.insert(vtable.clone(), position);
                position
            }
        };
        let position = self.start(0, size - WORD, fields.first().map_or(WORD, |(_, value)| size_of_field(value)));
        self.put(position, (position - vtable_position) as u64, WORD);
        for (slot, value) in fields {
            self.field(position + usize::from(vtable[2 + slot]), value)?;
        }
        Ok(position)
    }

    fn field(&mut self, position: usize, value: &'a Value) -> Result<()> {
        match value {
            Value::Scalar { bits, size } | Value::Doubtful { bits, size, .. } => self.put(position, *bits, *size),
            Value::Vector(Vector { data, element_size, is_text, .. })
                if *element_size > 1 || *is_text || data.length() < LARGE =>
            {
                let bytes = data.read()?;
                let alignment = if *element_size == 1 && !is_text { BYTES_ALIGNMENT } else { *element_size };
                let start = self.start(bytes.len() / element_size, bytes.len() + usize::from(*is_text), alignment);
                self.bytes[start + WORD..][..bytes.len()].copy_from_slice(&bytes);
                self.point(position, start as u64);
            }
            Value::Table(table) => {
                let start = self.table(table)?;
                self.point(position, start as u64);
            }
            Value::Tables(tables) => {
                let start = self.start(tables.len(), tables.len() * WORD, WORD);
                self.point(position, start as u64);
                for (index, table) in tables.iter().enumerate() {
                    let element = self.table(table)?;
                    self.point(start + WORD * (index + 1), element as u64);
                }
            }
            Value::Vector(_) | Value::Outside(_) | Value::Foreign(_) => self.late.push((position, value)),
        }
        Ok(())
    }

    fn finish(mut self, source: &File) -> Result<PieceWriter> {
        let mut late = std::mem::take(&mut self.late);
        late.sort_by_key(|(_, value)| matches!(value, Value::Outside(_)));
        // Each has its offset, its data, and whether its length comes before that.
        let mut placed: Vec<(u64, Piece, bool)> = Vec::new();
        let mut end = self.bytes.len() as u64;
        let mut place = |data: Piece, has_length: bool| {
            let start = (end + WORD as u64).next_multiple_of(LARGE_ALIGNMENT);
            end = start + data.length();
            placed.push((start, data, has_length));
            start..end
        };
        let has_foreign = late.iter().any(|(_, value)| matches!(value, Value::Foreign(_)));
        let kept = has_foreign.then(|| place(Piece::whole(source), false));
        let mut inner_end = kept.as_ref().map_or(0, |kept| kept.end);
        for (field, value) in late {
            match (value, &kept) {
                (Value::Foreign(position) | Value::Vector(Vector { position: Some(position), .. }), Some(kept)) => {
                    self.point(field, kept.start + *position as u64);
                }
                (Value::Vector(vector), _) => {
                    let range = place(vector.data.clone(), true);
                    self.point(field, range.start - WORD as u64);
                    inner_end = range.end;
                }
                (Value::Outside(data), _) => self.put(field, place(data.clone(), false).start, size_of::<u64>()),
                _ => {}
            }
        }
        ensure_limit!(
            inner_end < limits::BYTES as u64,
            "the tables would have {inner_end} bytes, past the limit of 2 GiB"
        );
        let mut file = PieceWriter::default();
        file.push(&Piece::New(self.bytes.into()));
        for (start, data, has_length) in placed {
            file.pad_to(start - WORD as u64);
            file.push_bytes(&if has_length { data.length() as u32 } else { 0 }.to_le_bytes());
            file.push(&data);
        }
        Ok(file)
    }
}
