//! The fields of TensorFlow's messages by name, for reading their text and JSON forms.

pub enum Kind {
    Message(&'static str),
    Text,
    Bytes,
    Float,
    Double,
    Varint,
}

/// Each field's message, name, number and kind.
pub const FIELDS: &[(&str, &str, u32, Kind)] = include!(concat!(env!("OUT_DIR"), "/tensorflow_fields.rs"));
