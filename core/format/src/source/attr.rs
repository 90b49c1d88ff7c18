//! Attributes of source nodes.

use std::fmt;

use tensorlathe_ir::{Constant, DType, list};

use super::{Node, Size};

/// The value of an attribute, in terms that fit every format.
#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Bool(bool),
    Int(i64),
    Float(f32),
    /// A number of Python's, which `Float` would round.
    Double(f64),
    Text(String),
    DType(DType),
    /// `None` is a shape of unknown rank.
    Shape(Option<Vec<Size>>),
    Tensor(Constant),
    List(Vec<Attr>),
    Dict(Attrs),
    /// In a format whose arguments all go by name: the input at `position`, which is a tensor or stands for a number.
    Operand {
        position: usize,
        is_number: bool,
    },
}

/// Attributes by name, in the file's order.
pub type Attrs = Vec<(String, Attr)>;

impl Attr {
    /// A text from bytes that need not be valid UTF-8.
    pub fn text(bytes: &[u8]) -> Self {
        Self::Text(String::from_utf8_lossy(bytes).into_owned())
    }

    /// An integer, or a boolean as 0 or 1.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(*n),
            Self::Bool(flag) => Some((*flag).into()),
            _ => None,
        }
    }

    /// A float, or an integer as one.
    pub fn as_float(&self) -> Option<f32> {
        match self {
            Self::Float(x) => Some(*x),
            Self::Double(x) => Some(*x as f32),
            _ => self.as_int().map(|n| n as f32),
        }
    }

    /// Whether this says nothing but which of the node's inputs an argument is.
    pub fn is_operands(&self) -> bool {
        match self {
            Self::List(items) => !items.is_empty() && items.iter().all(Self::is_operands),
            _ => matches!(self, Self::Operand { .. }),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_dtype(&self) -> Option<DType> {
        if let Self::DType(dtype) = self { Some(*dtype) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attr]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }
}

impl Node {
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        self.attrs.iter().find(|(key, _)| key == name).map(|(_, attr)| attr)
    }
}

macro_rules! conversions {
    ($($from:ty => $make:expr),*) => { $(impl From<$from> for Attr { fn from(value: $from) -> Self { $make(value) } })* };
}
conversions!(
    bool => Attr::Bool,
    i64 => Attr::Int,
    usize => |n| Attr::Int(n as i64),
    f32 => Attr::Float,
    DType => Attr::DType,
    &str => |text: &str| Attr::Text(text.to_string())
);

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Double(x) => write!(f, "{x:?}"),
            Self::Operand { position, .. } => write!(f, "input {position}"),
            Self::Text(text) => f.write_str(text),
            Self::DType(dtype) => write!(f, "{dtype}"),
            Self::Shape(Some(sizes)) => f.write_str(&list(sizes)),
            Self::Shape(None) => f.write_str("unknown rank"),
            Self::Tensor(constant) => write!(f, "{}", constant.ty()),
            Self::List(items) => f.write_str(&list(items)),
            Self::Dict(entries) => {
                let entries: Vec<String> = entries.iter().map(|(name, attr)| format!("{name}={attr}")).collect();
                f.write_str(&list(&entries))
            }
        }
    }
}
