//! The unknowns of size expressions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Bounds;
use crate::limits;

/// A named unknown. Symbols are ordered by name, and in text a symbol is its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Symbol {
    name: Arc<str>,
    kind: Kind,
}

/// Where a symbol gets its value, which also says what its range is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    /// A free dimension of an input.
    Input,
    /// A size that is learnt while running.
    Size,
    /// An integer of either sign that is learnt while running.
    Value,
}

impl Symbol {
    /// A free dimension of an input. It may be 0. The name is made an identifier that starts with a letter.
    pub fn input(name: &str) -> Self {
        let clean: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let starts_well = clean.starts_with(|c: char| c.is_ascii_alphabetic());
        let name = if starts_well { clean } else { format!("d{clean}") };
        Self { name: name.into(), kind: Kind::Input }
    }

    /// A size that is learnt while running. It is at least 0.
    pub fn size(number: usize) -> Self {
        Self { name: format!("_s{number}").into(), kind: Kind::Size }
    }

    /// An integer of either sign that is learnt while running.
    pub fn value(number: usize) -> Self {
        Self { name: format!("_v{number}").into(), kind: Kind::Value }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_input(&self) -> bool {
        self.kind == Kind::Input
    }

    /// Whether `value` lies in the symbol's range.
    pub fn admits(&self, value: i64) -> bool {
        let (least, greatest) = self.bounds();
        (least..=greatest).contains(&value.into())
    }

    pub(super) fn bounds(&self) -> Bounds {
        match self.kind {
            Kind::Input | Kind::Size => (0, limits::AXIS.into()),
            Kind::Value => (i64::MIN.into(), i64::MAX.into()),
        }
    }
}

/// Reads a symbol from text, where only its spelling tells its kind.
impl From<String> for Symbol {
    fn from(name: String) -> Self {
        let kind = match name.as_bytes() {
            [b'_', b'v', ..] => Kind::Value,
            [b'_', ..] => Kind::Size,
            _ => Kind::Input,
        };
        Self { name: name.into(), kind }
    }
}

impl From<Symbol> for String {
    fn from(symbol: Symbol) -> Self {
        symbol.name().into()
    }
}
