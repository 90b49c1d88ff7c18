//! The typed keys and values at the start of a GGUF file.

use std::fmt;

use tensorlathe_files::{Cursor, damage};
use tensorlathe_ir::{Result, limits};

/// Ten times what the largest vocabularies take, with their scores and merges.
const MOST_ITEMS: u64 = 10_000_000;
const SHOWN_ITEMS: usize = 16;

/// A value of the metadata. llama.cpp insists on each key's very type.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    /// The number of the items' type, and the items.
    Array(u32, Vec<Value>),
    U64(u64),
    I64(i64),
    F64(f64),
}

/// Keys and values, in the file's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(pub Vec<(String, Value)>);

impl Metadata {
    pub(crate) fn read(cursor: &mut Cursor, key_count: u64) -> Result<Self> {
        let mut items_left = MOST_ITEMS;
        let mut entries = vec![];
        for _ in 0..key_count {
            let key = read_text(cursor)?;
            let type_number = cursor.unsigned(4)? as u32;
            entries.push((key, Value::read(cursor, type_number, 0, &mut items_left)?));
        }
        Ok(Self(entries))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Each value as it is shown, with only the first items of a long array.
    pub fn texts(&self) -> Vec<(String, String)> {
        self.0.iter().map(|(key, value)| (key.clone(), value.to_string())).collect()
    }
}

pub(crate) fn read_text(cursor: &mut Cursor) -> Result<String> {
    Ok(String::from_utf8_lossy(&cursor.counted(8)?).into_owned())
}

impl Value {
    fn read(cursor: &mut Cursor, type_number: u32, depth: usize, items_left: &mut u64) -> Result<Self> {
        Ok(match type_number {
            0 => Self::U8(cursor.unsigned(1)? as u8),
            1 => Self::I8(cursor.unsigned(1)? as i8),
            2 => Self::U16(cursor.unsigned(2)? as u16),
            3 => Self::I16(cursor.unsigned(2)? as i16),
            4 => Self::U32(cursor.unsigned(4)? as u32),
            5 => Self::I32(cursor.unsigned(4)? as i32),
            6 => Self::F32(f32::from_bits(cursor.unsigned(4)? as u32)),
            7 => Self::Bool(cursor.unsigned(1)? != 0),
            8 => Self::Text(read_text(cursor)?),
            9 => Self::read_array(cursor, depth, items_left)?,
            10 => Self::U64(cursor.unsigned(8)?),
            11 => Self::I64(cursor.unsigned(8)? as i64),
            12 => Self::F64(f64::from_bits(cursor.unsigned(8)?)),
            _ => return Err(damage::damaged("its header", &format_args!("{type_number} is no type of a value"))),
        })
    }

    fn read_array(cursor: &mut Cursor, depth: usize, items_left: &mut u64) -> Result<Self> {
        ensure_limit!(depth < limits::NESTING, "its arrays nest past the limit of {}", limits::NESTING);
        let type_number = cursor.unsigned(4)? as u32;
        let count = cursor.unsigned(8)?;
        ensure_limit!(count <= *items_left, "its arrays are past the limit of {MOST_ITEMS} items");
        *items_left -= count;
        let items = (0..count).map(|_| Self::read(cursor, type_number, depth + 1, items_left));
        Ok(Self::Array(type_number, items.collect::<Result<_>>()?))
    }

    /// An integer of any width.
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::I8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U64(number) => number.try_into().ok(),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }

    /// A float, or an integer as one.
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(_, items) = self { Some(items) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32(number) => write!(f, "{number:?}"),
            Self::F64(number) => write!(f, "{number:?}"),
            Self::U64(number) => write!(f, "{number}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Text(text) => f.write_str(text),
            Self::Array(_, items) => write_items(f, items),
            integer => write!(f, "{}", integer.as_int().unwrap_or_default()),
        }
    }
}

fn write_items(f: &mut fmt::Formatter<'_>, items: &[Value]) -> fmt::Result {
    let text_of = |item: &Value| match item.as_text() {
        Some(text) => serde_json::Value::from(text).to_string(),
        None => item.to_string(),
    };
    let mut texts: Vec<String> = items.iter().take(SHOWN_ITEMS).map(text_of).collect();
    if items.len() > SHOWN_ITEMS {
        texts.push(format!("… ({} in all)", items.len()));
    }
    write!(f, "[{}]", texts.join(", "))
}
