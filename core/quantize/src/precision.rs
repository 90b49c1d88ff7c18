//! The precisions that weights are stored in, and the size that a mix of them must fit.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

/// How a weight is stored. The coarser is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Float32,
    /// This is also said of weights that keep the narrow floats of their source.
    Float16,
    Int8,
    Int4,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Int8 => "int8",
            Self::Int4 => "int4",
        }
    }
}

/// A number of bytes. In options and in JSON it may be a text with a unit, such as `20MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ByteSize(pub u64);

const UNITS: [(&str, u64); 7] = [
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
    ("B", 1),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
];

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = if number == text { "B" } else { &text[number.len()..] };
        let unit_bytes = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|&(_, bytes)| bytes);
        let bytes = number.trim().parse::<f64>().ok().zip(unit_bytes).map(|(count, unit)| count * unit as f64);
        // A decimal fraction may come out a hair below the bytes that it stands for.
        match bytes.map(|bytes| (bytes + 1e-3).floor()) {
            Some(bytes) if (1.0..1e15).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(format!("\"{text}\" is not a size, such as 20MB, 1.5GB, 512KiB or a number of bytes")),
        }
    }
}

/// The size exactly, in the largest decimal unit that takes at most three decimals.
impl fmt::Display for ByteSize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suits = |&(_, unit): &(&str, u64)| self.0 >= unit && self.0.is_multiple_of(unit.div_ceil(1000));
        let (name, unit) = UNITS.into_iter().find(suits).unwrap_or(("B", 1));
        write!(formatter, "{}{name}", self.0 as f64 / unit as f64)
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}
