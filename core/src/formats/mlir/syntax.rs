//! MLIR text as it is parsed, before any op has a meaning.

use crate::source::{Attr, Attrs, Stored};

#[derive(Clone, Debug, Default)]
pub struct Ty {
    pub stored: Stored,
    pub is_quantized: bool,
    /// The type inside a resource or variant type.
    pub subtype: Option<Stored>,
}

#[derive(Debug, Default)]
pub struct Op<'a> {
    pub name: String,
    /// Values go by their names without `%`. The first of several results goes without `#0`.
    pub results: Vec<String>,
    pub operands: Vec<&'a str>,
    pub attrs: Attrs,
    pub regions: Vec<Region<'a>>,
    /// The types of the first results, as far as the op's form gives them.
    pub types: Vec<Ty>,
    /// The text inside `loc(…)`.
    pub location: &'a str,
    /// Where the op starts, in bytes from the end of the text.
    pub distance: usize,
}

/// A region of one block.
#[derive(Debug, Default)]
pub struct Region<'a> {
    pub arguments: Vec<(&'a str, Ty)>,
    pub ops: Vec<Op<'a>>,
}

impl Op<'_> {
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        entry(&self.attrs, name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.attr(name)?.as_text()
    }
}

pub fn entry<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a Attr> {
    attrs.iter().find(|(own, _)| own == name).map(|(_, attr)| attr)
}

/// An entry of an attribute that is a dictionary.
pub fn field<'a>(attr: Option<&'a Attr>, name: &str) -> Option<&'a Attr> {
    if let Attr::Dict(attrs) = attr? { entry(attrs, name) } else { None }
}
