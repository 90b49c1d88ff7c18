//! A protobuf message as its list of fields, with no schema, so that none is lost. Large ones stay in their file.
//!
//! The layout is described at <https://protobuf.dev/programming-guides/encoding/>.

use bytes::Bytes;
use tensorlathe_files::damage::damaged;
use tensorlathe_ir::{Error, Result};

use crate::pieces::{Piece, PieceWriter, Pieces};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
const LONGEST_VARINT: u64 = 10;
/// A field of this many bytes, or more, is not read.
const LARGE: u64 = 16 << 10;
/// At least this many bytes are read at once.
const WINDOW: u64 = 32 << 10;

#[derive(Clone)]
pub enum Value {
    Number(u64),
    Fixed32([u8; 4]),
    Fixed64([u8; 8]),
    /// A text, bytes, packed numbers, or a message that has not been looked into.
    Delimited(Piece),
    Message(Message),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Bytes::copy_from_slice(text.as_bytes()).into()
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::Delimited(Piece::New(bytes))
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number as u64)
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Fixed32(number.to_le_bytes())
    }
}

impl From<Message> for Value {
    fn from(message: Message) -> Self {
        Self::Message(message)
    }
}

impl Value {
    fn message(&self) -> Result<Message> {
        match self {
            Self::Delimited(piece) => Message::parse(piece),
            Self::Message(message) => Ok(message.clone()),
            _ => Err(broken("a number stands in the place of a message")),
        }
    }

    fn text(&self) -> Result<String> {
        let Self::Delimited(piece) = self else { return Err(broken("a number stands in the place of a text")) };
        Ok(String::from_utf8_lossy(&piece.read()?).into_owned())
    }

    /// The wire type, the number that follows the key, if any, and how many bytes follow that.
    fn layout(&self) -> (u64, Option<u64>, u64) {
        let delimited = |length: u64| (DELIMITED, Some(length), length);
        match self {
            Self::Number(number) => (VARINT, Some(*number), 0),
            Self::Fixed32(_) => (FIXED_32, None, 4),
            Self::Fixed64(_) => (FIXED_64, None, 8),
            Self::Delimited(piece) => delimited(piece.length()),
            Self::Message(message) => delimited(message.length()),
        }
    }
}

fn broken(cause: &str) -> Error {
    damaged("the file", &cause)
}

/// The fields in the file's order, each with its number.
#[derive(Clone, Default)]
pub struct Message {
    fields: Vec<(u32, Value)>,
}

impl Message {
    pub fn parse(piece: &Piece) -> Result<Self> {
        let mut reader = Reader { piece, position: 0, window_start: 0, window: Bytes::new() };
        let mut fields = Vec::new();
        while reader.position < piece.length() {
            let key = reader.varint()?;
            let value = match key & 7 {
                VARINT => Value::Number(reader.varint()?),
                FIXED_32 => Value::Fixed32(reader.array()?),
                FIXED_64 => Value::Fixed64(reader.array()?),
                DELIMITED => Value::Delimited(reader.delimited()?),
                _ => return Err(broken("a field has an unknown wire type")),
            };
            fields.push((u32::try_from(key >> 3).map_err(|_| broken("a field's number is too large"))?, value));
        }
        Ok(Self { fields })
    }

    /// A message of one field.
    pub fn of(field: u32, value: Value) -> Self {
        Self { fields: vec![(field, value)] }
    }

    pub fn with(mut self, field: u32, value: Value) -> Self {
        self.push(field, value);
        self
    }

    pub fn all(&self, field: u32) -> impl Iterator<Item = &Value> {
        self.fields.iter().filter(move |(number, _)| *number == field).map(|(_, value)| value)
    }

    pub fn has(&self, field: u32) -> bool {
        self.all(field).next().is_some()
    }

    pub fn number(&self, field: u32) -> Option<i64> {
        if let Value::Number(number) = self.all(field).last()? { Some(*number as i64) } else { None }
    }

    /// A missing text is empty.
    pub fn text(&self, field: u32) -> Result<String> {
        self.all(field).last().map_or(Ok(String::new()), Value::text)
    }

    pub fn texts(&self, field: u32) -> Result<Vec<String>> {
        self.all(field).map(Value::text).collect()
    }

    /// A missing message is empty, and one that comes several times is the sum of its parts.
    pub fn message(&self, field: u32) -> Result<Self> {
        Ok(Self { fields: self.messages(field)?.into_iter().flat_map(|part| part.fields).collect() })
    }

    pub fn messages(&self, field: u32) -> Result<Vec<Self>> {
        self.all(field).map(Value::message).collect()
    }

    /// Replaces all of a field's values, where the first one was. A new field goes in the order of the numbers.
    pub fn set_all(&mut self, field: u32, values: Vec<Value>) {
        let first = self.fields.iter().position(|(number, _)| *number == field);
        let later = || self.fields.iter().position(|(number, _)| *number > field);
        let place = first.or_else(later).unwrap_or(self.fields.len());
        self.fields.retain(|(number, _)| *number != field);
        self.fields.splice(place..place, values.into_iter().map(|value| (field, value)));
    }

    pub fn set(&mut self, field: u32, value: Value) {
        self.set_all(field, vec![value]);
    }

    /// Leaves the field as it is, even missing, if it has that text already.
    pub fn set_text(&mut self, field: u32, text: &str) -> Result<()> {
        if self.text(field)? != text {
            self.set(field, text.into());
        }
        Ok(())
    }

    pub fn set_texts(&mut self, field: u32, texts: &[String]) {
        self.set_all(field, texts.iter().map(|text| text.as_str().into()).collect());
    }

    pub fn set_messages(&mut self, field: u32, messages: Vec<Self>) {
        self.set_all(field, messages.into_iter().map(Value::Message).collect());
    }

    pub fn remove(&mut self, field: u32) {
        self.set_all(field, vec![]);
    }

    /// Adds a value after those that the field has.
    pub fn push(&mut self, field: u32, value: Value) {
        match self.fields.iter().rposition(|(number, _)| *number == field) {
            Some(last) => self.fields.insert(last + 1, (field, value)),
            None => self.set(field, value),
        }
    }

    /// Lets `change` alter each message of a field.
    pub fn update(&mut self, field: u32, change: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        for (_, value) in self.fields.iter_mut().filter(|(number, _)| *number == field) {
            if let Value::Message(message) = value {
                change(message)?;
            } else {
                let mut message = value.message()?;
                change(&mut message)?;
                *value = message.into();
            }
        }
        Ok(())
    }

    /// The bytes that it takes in a file.
    pub fn length(&self) -> u64 {
        let varint_length = |number: u64| u64::from((number | 1).ilog2() / 7 + 1);
        let field_length = |(field, value): &(u32, Value)| {
            let (_, number, rest) = value.layout();
            varint_length(u64::from(*field) << 3) + number.map_or(0, varint_length) + rest
        };
        self.fields.iter().map(field_length).sum()
    }

    pub fn pieces(&self) -> Pieces {
        let mut writer = PieceWriter::default();
        self.write(&mut writer);
        writer.finish()
    }

    /// Whether two messages are written as the same bytes. This reads both whole.
    pub fn has_bytes_of(&self, other: &Self) -> Result<bool> {
        let read = |message: &Self| tensorlathe_ir::Blob::read_at(&message.pieces(), 0, message.length() as usize);
        Ok(self.length() == other.length() && read(self)? == read(other)?)
    }

    fn write(&self, writer: &mut PieceWriter) {
        for (field, value) in &self.fields {
            let (wire_type, number, _) = value.layout();
            write_varint(writer, u64::from(*field) << 3 | wire_type);
            if let Some(number) = number {
                write_varint(writer, number);
            }
            match value {
                Value::Number(_) => {}
                Value::Fixed32(bytes) => writer.push_bytes(bytes),
                Value::Fixed64(bytes) => writer.push_bytes(bytes),
                Value::Delimited(piece) => writer.push(piece),
                Value::Message(message) => message.write(writer),
            }
        }
    }
}

fn write_varint(writer: &mut PieceWriter, mut number: u64) {
    while number >= 0x80 {
        writer.push_bytes(&[number as u8 | 0x80]);
        number >>= 7;
    }
    writer.push_bytes(&[number as u8]);
}

/// Goes through a piece from its start.
struct Reader<'a> {
    piece: &'a Piece,
    position: u64,
    window_start: u64,
    /// The bytes that were read last.
    window: Bytes,
}

impl Reader<'_> {
    /// Passes over `length` bytes, and gives their offset.
    fn skip(&mut self, length: u64) -> Result<u64> {
        let start = self.position;
        let end = start.checked_add(length).filter(|&end| end <= self.piece.length());
        self.position = end.ok_or_else(|| broken("a field runs past its message"))?;
        Ok(start)
    }

    fn take(&mut self, length: u64) -> Result<&[u8]> {
        let start = self.skip(length)?;
        if self.position > self.window_start + self.window.len() as u64 {
            self.window_start = start;
            self.window = self.piece.slice(start, length.max(WINDOW).min(self.piece.length() - start)).read()?;
        }
        let taken = start.saturating_sub(self.window_start) as usize..(self.position - self.window_start) as usize;
        self.window.get(taken).ok_or_else(|| broken("it has become shorter"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N as u64)?);
        Ok(array)
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for place in 0..LONGEST_VARINT {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(broken("a number has no end"))
    }

    fn delimited(&mut self) -> Result<Piece> {
        let length = self.varint()?;
        if length >= LARGE || matches!(self.piece, Piece::New(_)) {
            let start = self.skip(length)?;
            return Ok(self.piece.slice(start, length));
        }
        // A slice would keep the whole window in memory.
        Ok(Piece::New(Bytes::copy_from_slice(self.take(length)?)))
    }
}
