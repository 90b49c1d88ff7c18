//! Shapes and types as a file or a user gives them, which may be only partly known.

use std::fmt;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{DType, Dim, Result, Type};

/// One size in a shape that a file or a user gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Fixed(u64),
    /// A free dimension's name, or an expression in such names.
    Named(String),
    Unknown,
}

impl Size {
    /// A size where negative numbers mean "unknown".
    #[doc(hidden)]
    pub fn of_number(size: i64) -> Self {
        u64::try_from(size).map_or(Self::Unknown, Self::Fixed)
    }

    /// A size that is fixed, or named if it follows from the inputs' sizes alone.
    #[doc(hidden)]
    pub fn of_dim(dim: &Dim) -> Self {
        match dim.known() {
            Some(size) => Self::of_number(size),
            None if dim.symbols().iter().all(|symbol| symbol.is_input()) => Self::Named(dim.to_string()),
            None => Self::Unknown,
        }
    }

    /// Reads a shape such as `1,224,224,3` or `[batch, ?, 3]`.
    pub fn parse_shape(text: &str) -> Result<Vec<Size>> {
        let text = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
        let text = text.trim().trim_end_matches(',');
        if text.is_empty() {
            return Ok(vec![]);
        }
        text.split(',').map(|word| Self::parse(word.trim())).collect()
    }

    fn parse(word: &str) -> Result<Self> {
        if matches!(word, "?" | "-1" | "None") {
            return Ok(Self::Unknown);
        }
        let is_name = word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name {
            return Ok(Self::Named(word.to_string()));
        }
        word.parse().map(Self::Fixed).map_err(|_| bad_option!("\"{word}\" is neither a size nor a name"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// What a file says of a value's type. It may be missing or wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Size>>,
}

impl Stored {
    /// Whether this is a variable's handle or a list: a scalar that stands for other tensors.
    pub fn is_handle(&self) -> bool {
        matches!(self.dtype, Some(DType::RESOURCE | DType::VARIANT))
    }
}

impl From<&Type> for Stored {
    fn from(ty: &Type) -> Self {
        Self { dtype: Some(ty.dtype), shape: Some(ty.dims.iter().map(Size::of_dim).collect()) }
    }
}
