//! A model's metadata as a tree, which is read whole so that parts of it can be changed, and is then written anew.

use std::collections::BTreeMap;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};
use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_ir::Result;

use crate::metadata_schema::union;

/// A table's fields, by slot.
#[derive(Clone, Default)]
pub struct Record(BTreeMap<usize, Field>);

#[derive(Clone)]
pub enum Field {
    Byte(u8),
    /// An integer or a float of 32 bits.
    Word(u32),
    Words(Vec<u32>),
    Bytes(Vec<u8>),
    Text(String),
    Texts(Vec<String>),
    Table(Record),
    Tables(Vec<Record>),
}

/// How a slot is stored. A table's layout lists those of its slots, in order.
#[derive(Clone, Copy)]
enum Layout {
    Byte,
    Word,
    Words,
    Bytes,
    Text,
    Texts,
    Table(&'static [Layout]),
    Tables(&'static [Layout]),
    /// The table of a union, whose kind is in the slot before it. Kinds count from 1.
    OneOf(&'static [&'static [Layout]]),
}

const MODEL: &[Layout] = {
    use Layout::{Byte, Bytes, OneOf, Table, Tables, Text, Texts, Word, Words};
    const FILES: Layout = Tables(&[Text, Text, Byte, Text, Text]);
    const PAIR: &[Layout] = &[Word, Word];
    const CONTENT: &[Layout] = &[Byte, OneOf(&[&[], &[Byte, Table(PAIR)], &[Words, Byte, Byte], PAIR]), Table(PAIR)];
    const PROCESS_UNITS: Layout =
        Tables(&[Byte, OneOf(&[&[Words, Words], &[Byte, Word], &[Word], &[FILES], &[FILES, FILES], &[Text, FILES]])]);
    const PORTS: Layout = Tables(&[Text, Text, Texts, Table(CONTENT), PROCESS_UNITS, Table(&[Words, Words]), FILES]);
    const GROUPS: Layout = Tables(&[Text, Texts]);
    const CUSTOM: Layout = Tables(&[Text, Bytes]);
    const SUBGRAPHS: Layout =
        Tables(&[Text, Text, PORTS, PORTS, FILES, PROCESS_UNITS, PROCESS_UNITS, GROUPS, GROUPS, CUSTOM]);
    &[Text, Text, Text, SUBGRAPHS, Text, Text, FILES, Text]
};

impl Field {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn floats(numbers: &[f32]) -> Self {
        Self::Words(numbers.iter().map(|number| number.to_bits()).collect())
    }
}

impl Record {
    pub fn of(fields: Vec<(usize, Field)>) -> Self {
        Self(fields.into_iter().collect())
    }

    /// A table that starts with a union.
    pub fn of_union(kind: u8, fields: Vec<(usize, Field)>) -> Self {
        Self::of(vec![(union::KIND, Field::Byte(kind)), (union::TABLE, Field::Table(Self::of(fields)))])
    }

    /// Reads the root of a buffer of metadata.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read(Buffer::new(bytes).root()?, MODEL)
    }

    fn read(table: Table, layouts: &[Layout]) -> Result<Self> {
        let mut record = Self::default();
        for (slot, &layout) in layouts.iter().enumerate() {
            let field = match layout {
                Layout::Byte => Field::Byte(table.scalar(slot, 0)?),
                Layout::Word => Field::Word(table.scalar(slot, 0)?),
                // All the other kinds of field are offsets, as a table is.
                _ if table.table(slot)?.is_none() => continue,
                Layout::Words => Field::Words(table.vector(slot)?),
                Layout::Bytes => Field::Bytes(table.vector(slot)?),
                Layout::Text => Field::Text(table.text(slot)?),
                Layout::Texts => Field::Texts(table.texts(slot)?),
                Layout::Tables(inner) => {
                    let items = table.tables(slot)?.into_iter().map(|item| Self::read(item, inner));
                    Field::Tables(items.collect::<Result<_>>()?)
                }
                Layout::Table(inner) => Self::read_inner(table, slot, inner)?,
                Layout::OneOf(kinds) => {
                    let kind = record.byte(slot - 1);
                    let inner = usize::from(kind).checked_sub(1).and_then(|index| kinds.get(index));
                    Self::read_inner(table, slot, inner.ok_or_else(|| invalid!("it has a table of the kind {kind}"))?)?
                }
            };
            record.set(slot, field);
        }
        Ok(record)
    }

    fn read_inner(table: Table, slot: usize, layouts: &[Layout]) -> Result<Field> {
        let inner = table.table(slot)?.map(|inner| Self::read(inner, layouts)).transpose()?;
        Ok(Field::Table(inner.unwrap_or_default()))
    }

    pub fn has(&self, slot: usize) -> bool {
        self.0.contains_key(&slot)
    }

    pub fn set(&mut self, slot: usize, field: Field) {
        self.0.insert(slot, field);
    }

    pub fn remove(&mut self, slot: usize) {
        self.0.remove(&slot);
    }

    pub fn byte(&self, slot: usize) -> u8 {
        if let Some(Field::Byte(byte)) = self.0.get(&slot) { *byte } else { 0 }
    }

    pub fn text(&self, slot: usize) -> &str {
        if let Some(Field::Text(text)) = self.0.get(&slot) { text } else { "" }
    }

    /// Takes a vector of tables out, for [`Record::set`] to put back once it is changed.
    pub fn take_tables(&mut self, slot: usize) -> Vec<Self> {
        if let Some(Field::Tables(tables)) = self.0.remove(&slot) { tables } else { vec![] }
    }

    /// The buffer whose root this is.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut builder = FlatBufferBuilder::new();
        let root = self.write(&mut builder);
        builder.finish(root, Some("M001"));
        builder.finished_data().to_vec()
    }

    fn write(&self, builder: &mut FlatBufferBuilder) -> WIPOffset<UnionWIPOffset> {
        let offsets: Vec<_> = self.0.values().map(|field| field.write_outside(builder)).collect();
        let table = builder.start_table();
        for ((&slot, field), offset) in self.0.iter().zip(offsets) {
            let slot = field_index_to_field_offset(slot as u16);
            match (field, offset) {
                (_, Some(offset)) => builder.push_slot_always(slot, offset),
                (&Field::Byte(byte), None) => builder.push_slot(slot, byte, 0),
                (&Field::Word(word), None) => builder.push_slot(slot, word, 0),
                (_, None) => {}
            }
        }
        builder.end_table(table).as_union_value()
    }
}

impl Field {
    /// Writes what does not lie inside its table, and gives the place of that.
    fn write_outside(&self, builder: &mut FlatBufferBuilder) -> Option<WIPOffset<UnionWIPOffset>> {
        let items: Vec<_> = match self {
            Self::Byte(_) | Self::Word(_) => return None,
            Self::Words(words) => return Some(builder.create_vector(words).as_union_value()),
            Self::Bytes(bytes) => return Some(aligned_vector(builder, bytes)),
            Self::Text(text) => return Some(builder.create_string(text).as_union_value()),
            Self::Table(record) => return Some(record.write(builder)),
            Self::Texts(texts) => texts.iter().map(|text| builder.create_string(text).as_union_value()).collect(),
            Self::Tables(records) => records.iter().map(|record| record.write(builder)).collect(),
        };
        Some(builder.create_vector(&items).as_union_value())
    }
}

/// The builder aligns a vector as its elements are. So the bytes go in as words of 64 bits, the widest that the
/// flatbuffer inside them can hold, and then get their true length.
fn aligned_vector(builder: &mut FlatBufferBuilder, bytes: &[u8]) -> WIPOffset<UnionWIPOffset> {
    let words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
    builder.start_vector::<u64>(words.len());
    for &word in words.iter().rev() {
        builder.push(word);
    }
    builder.end_vector::<u64>(bytes.len()).as_union_value()
}
