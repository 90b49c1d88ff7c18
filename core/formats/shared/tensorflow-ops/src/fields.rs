//! The fields of TensorFlow's messages by name, for reading their text and JSON forms.

/// How a field's values are encoded.
pub enum Kind {
    /// A message, by its name in [`FIELDS`].
    Message(&'static str),
    Text,
    Bytes,
    Float,
    Double,
    /// An integer, a boolean or an enum.
    Varint,
}

/// Each field's message, name, number and kind. `build.rs` generates the table.
pub const FIELDS: &[(&str, &str, u32, Kind)] = include!(concat!(env!("OUT_DIR"), "/tensorflow_fields.rs"));
