//! MLIR as it is parsed, before any op has a meaning.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::scanner::Scanner;
use tensorlathe_format::source::{Attr, Attrs, Size, Stored, StoredQuantization};
use tensorlathe_ir::{Constant, DType, Encoding, Error, PackedIntegers, Result, Tensor, element_count};

/// The ops at the top of a text or of bytecode.
#[derive(Default)]
pub struct Parsed<'a> {
    pub ops: Vec<Op<'a>>,
    /// What the names of locations stand for.
    pub locations: HashMap<&'a str, &'a str>,
    pub text: Option<&'a str>,
}

#[derive(Clone, Debug, Default)]
pub struct Ty {
    pub stored: Stored,
    pub is_quantized: bool,
    pub coding: Option<Box<Coding>>,
    /// The type inside a resource or variant type.
    pub subtype: Option<Stored>,
    /// Those of a tuple.
    pub parts: Option<Vec<Ty>>,
}

/// What a quantized type's integers stand for.
#[derive(Clone, Debug)]
pub struct Coding {
    pub quantization: StoredQuantization,
    /// The least and the greatest integer, if the type gives them.
    pub range: Option<[i64; 2]>,
    pub expressed: DType,
}

#[derive(Debug, Default)]
pub struct Op<'a> {
    pub name: String,
    /// Values go by their names without `%`. The first of several results goes without `#0`.
    pub results: Vec<String>,
    pub operands: Vec<String>,
    pub attrs: Attrs,
    pub regions: Vec<Region<'a>>,
    /// The types of the first results, as far as the op's form gives them.
    pub types: Vec<Ty>,
    /// The text inside `loc(…)`.
    pub location: Cow<'a, str>,
    /// Where the op starts, in bytes: from the end of a text, or from the start of bytecode.
    pub place: usize,
}

#[derive(Debug)]
pub struct Argument<'a> {
    pub name: String,
    pub ty: Ty,
    pub location: Cow<'a, str>,
}

impl From<(String, Ty)> for Argument<'_> {
    fn from((name, ty): (String, Ty)) -> Self {
        Self { name, ty, location: "".into() }
    }
}

/// A region of one block.
#[derive(Debug, Default)]
pub struct Region<'a> {
    pub arguments: Vec<Argument<'a>>,
    pub ops: Vec<Op<'a>>,
}

impl Parsed<'_> {
    /// Prefixes an error with an op's place, unless it has that of an op inside.
    pub fn located(&self, op: &Op, error: Error) -> Error {
        match self.text {
            _ if ["line ", "offset "].iter().any(|start| error.to_string().starts_with(start)) => error,
            Some(text) => Scanner::at(text, op.place).located(error),
            None => error.within(format!("offset {}", op.place)),
        }
    }

    /// The node's name that a location holds. It may come with the op's kind, which ends in a colon.
    pub fn name_in<'l>(&'l self, location: &'l str, depth: usize) -> Option<&'l str> {
        let mut inner = location.trim_start_matches("fused[").trim_start_matches("callsite(");
        if let Some((name, rest)) = location.strip_prefix('"').and_then(|text| text.split_once('"')) {
            if !name.ends_with(':') {
                return name.split('@').next().filter(|name| !name.is_empty() && !rest.starts_with(':'));
            }
            inner = rest.strip_prefix('(')?;
        }
        inner.split([',', ' ']).take(3).filter(|_| depth < 4).find_map(|part| match part.trim_end_matches([']', ')']) {
            alias if alias.starts_with('#') => self.name_in(self.locations.get(&alias[1..])?, depth + 1),
            text => self.name_in(text, depth + 1).filter(|_| text.starts_with('"')),
        })
    }
}

impl Op<'_> {
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        entry(&self.attrs, name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.attr(name)?.as_text()
    }

    /// Whether this op or one inside it is of one of these dialects.
    pub fn has_dialect(&self, dialects: &[&str]) -> bool {
        self.name.split_once('.').is_some_and(|(own, _)| dialects.contains(&own))
            || self.regions.iter().flat_map(|region| &region.ops).any(|op| op.has_dialect(dialects))
    }
}

pub fn entry<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a Attr> {
    attrs.iter().find(|(own, _)| own == name).map(|(_, attr)| attr)
}

/// An entry of an attribute that is a dictionary.
pub fn field<'a>(attr: Option<&'a Attr>, name: &str) -> Option<&'a Attr> {
    if let Attr::Dict(attrs) = attr? { entry(attrs, name) } else { None }
}

/// A constant from all its elements, or from the one that fills it. Booleans may be packed into bits.
pub fn constant_of(ty: &Stored, bytes: Bytes) -> Result<Constant> {
    let fixed = |size: &Size| if let Size::Fixed(size) = size { usize::try_from(*size).ok() } else { None };
    let shape = ty.shape.as_ref().and_then(|sizes| sizes.iter().map(fixed).collect::<Option<Vec<_>>>());
    let (Some(dtype), Some(shape)) = (ty.dtype, shape) else { bail!("a constant needs fixed sizes") };
    if let Some(part) = dtype.complex_part() {
        if bytes.len() != 2 * part.size() {
            return Constant::from_bytes(dtype, &shape, bytes);
        }
        let pair = Constant::from_bytes(part, &[2], bytes)?;
        return Constant::complex(Constant::encoded(part, &[&shape[..], &[2]].concat(), RepeatedPair, vec![pair])?);
    }
    if !dtype.is_numeric() {
        return Constant::unreadable(dtype, &shape);
    }
    let count = element_count(dtype, &shape)?;
    let is_bool = dtype == DType::Bool;
    match bytes[..] {
        [all @ (0 | 255)] if is_bool => Constant::splat(Tensor::from_bytes(dtype, &[], vec![all & 1])?, &shape),
        _ if is_bool && bytes.len() == count.div_ceil(8) => {
            let packed = Constant::from_bytes(DType::U8, &[bytes.len()], bytes)?;
            Constant::encoded(dtype, &shape, PackedIntegers { bits: 1 }, vec![packed])
        }
        _ if bytes.len() == dtype.size() => Constant::splat(Tensor::from_bytes(dtype, &[], bytes)?, &shape),
        _ => Constant::from_bytes(dtype, &shape, bytes),
    }
}

/// One complex number for all. The one part holds its real and its imaginary part.
#[derive(PartialEq)]
struct RepeatedPair;

impl Encoding for RepeatedPair {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_bytes(dtype, shape, parts[0].bytes().repeat(element_count(dtype, shape)? / 2))
    }
}
