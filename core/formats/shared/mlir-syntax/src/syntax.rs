//! MLIR as it is parsed, before any op has a meaning.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::scanner::Scanner;
use tensorlathe_format::source::{Attr, Attrs, Size, Stored, StoredQuantization};
use tensorlathe_ir::{
    Constant, DType, Encoding, Error, PackedIntegers, Packing, Result, Tensor, element_count, pack_codes,
};

/// The ops at the top of a text or of bytecode.
#[derive(Default)]
pub struct Parsed<'a> {
    pub ops: Vec<Op<'a>>,
    /// What the names of locations stand for.
    pub locations: HashMap<&'a str, &'a str>,
    /// What was parsed, unless that was bytecode.
    pub text: Option<&'a str>,
}

/// A type: of a tensor, of a scalar, or of a tuple.
#[derive(Clone, Debug, Default)]
pub struct Ty {
    pub stored: Stored,
    pub is_quantized: bool,
    pub coding: Option<Box<QuantizedType>>,
    /// The type inside a resource or variant type.
    pub subtype: Option<Stored>,
    /// The types of a tuple's elements.
    pub parts: Option<Vec<Ty>>,
}

/// What a quantized type's integers stand for.
#[derive(Clone, Debug)]
pub struct QuantizedType {
    pub quantization: StoredQuantization,
    /// The least and the greatest integer, if the type gives them.
    pub range: Option<[i64; 2]>,
    /// The type of the real numbers.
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

/// How deep in a location a name is looked for, and in how many of the parts at each depth.
const DEEPEST_NAME: usize = 4;
const MOST_LOCATION_PARTS: usize = 3;

impl Parsed<'_> {
    /// Prefixes an error with an op's place, unless it already has that of a nested op.
    pub fn located(&self, op: &Op, error: Error) -> Error {
        let message = error.to_string();
        if message.starts_with("line ") || message.starts_with("offset ") {
            return error;
        }
        match self.text {
            Some(text) => Scanner::at(text, op.place).located(error),
            None => error.within(format!("offset {}", op.place)),
        }
    }

    /// The node's name that a location holds, as in `"conv1"`, `"Conv2D:"("conv1")` or `fused[#loc1, #loc2]`.
    pub fn name_in<'l>(&'l self, location: &'l str, depth: usize) -> Option<&'l str> {
        let nested = match location.strip_prefix('"').and_then(|text| text.split_once('"')) {
            // What ends in a colon is the op's kind, and wraps the node's name.
            Some((kind, rest)) if kind.ends_with(':') => rest.strip_prefix('(')?,
            // This is a file's name, followed by a line and a column.
            Some((_, rest)) if rest.starts_with(':') => return None,
            Some((name, _)) => return name.split('@').next().filter(|name| !name.is_empty()),
            None => location.trim_start_matches("fused[").trim_start_matches("callsite("),
        };
        if depth >= DEEPEST_NAME {
            return None;
        }
        nested.split([',', ' ']).take(MOST_LOCATION_PARTS).find_map(|part| {
            let part = part.trim_end_matches([']', ')']);
            match part.strip_prefix('#') {
                Some(alias) => self.name_in(self.locations.get(alias)?, depth + 1),
                None if part.starts_with('"') => self.name_in(part, depth + 1),
                None => None,
            }
        })
    }
}

impl Op<'_> {
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        entry(&self.attrs, name)
    }

    /// An attribute that is a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.attr(name)?.as_text()
    }

    /// Whether this op or one inside it is of one of these dialects.
    pub fn has_dialect(&self, dialects: &[&str]) -> bool {
        self.name.split_once('.').is_some_and(|(dialect, _)| dialects.contains(&dialect))
            || self.regions.iter().flat_map(|region| &region.ops).any(|op| op.has_dialect(dialects))
    }
}

fn entry<'a>(attrs: &'a Attrs, name: &str) -> Option<&'a Attr> {
    attrs.iter().find(|(key, _)| key == name).map(|(_, attr)| attr)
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
    if let Some(packing) = Packing::of(dtype) {
        // Each element has a byte of its own, however few bits it has.
        let codes = constant_of(&Stored { dtype: Some(DType::U8), ..ty.clone() }, bytes)?;
        let length = packing.byte_count(codes.count()) as usize;
        let packed = Constant::encoded(DType::U8, &[length], JoinedCodes { bits: packing.bits() }, vec![codes])?;
        return Constant::of_packed(packing, &shape, packed);
    }
    if !dtype.is_numeric() {
        return Constant::unreadable(dtype, &shape);
    }
    let count = element_count(dtype, &shape)?;
    let is_bool = dtype == DType::Bool;
    match bytes[..] {
        [bits @ (0 | 255)] if is_bool => Constant::splat(Tensor::from_bytes(dtype, &[], vec![bits & 1])?, &shape),
        _ if is_bool && bytes.len() == count.div_ceil(8) => {
            let packed = Constant::from_bytes(DType::U8, &[bytes.len()], bytes)?;
            Constant::encoded(dtype, &shape, PackedIntegers { bits: 1 }, vec![packed])
        }
        _ if bytes.len() == dtype.size() => Constant::splat(Tensor::from_bytes(dtype, &[], bytes)?, &shape),
        _ => Constant::from_bytes(dtype, &shape, bytes),
    }
}

/// A tensor that is filled with one complex number. The encoding's only part is that number's two floats.
#[derive(PartialEq)]
struct RepeatedPair;

impl Encoding for RepeatedPair {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_bytes(dtype, shape, parts[0].bytes().repeat(element_count(dtype, shape)? / 2))
    }
}

/// The lowest `bits` of each byte of the one part, joined into whole bytes.
#[derive(PartialEq)]
struct JoinedCodes {
    bits: usize,
}

impl Encoding for JoinedCodes {
    fn decode(&self, parts: &[Tensor], _dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::new(shape, pack_codes(parts[0].bytes(), self.bits))
    }
}

/// MLIR's spelling of each type of narrow floats whose numbers are read, and its name here.
pub(crate) const NARROW_FLOATS: [(&str, &str); 6] = [
    ("f4E2M1FN", "float4_e2m1"),
    ("f8E4M3FN", "float8_e4m3fn"),
    ("f8E4M3FNUZ", "float8_e4m3fnuz"),
    ("f8E5M2", "float8_e5m2"),
    ("f8E5M2FNUZ", "float8_e5m2fnuz"),
    ("f8E8M0FNU", "float8_e8m0fnu"),
];

/// An element type as MLIR spells it: `f32`, `ui8`, `i1`.
pub(crate) fn dtype_name(dtype: DType) -> String {
    if let Some((spelling, _)) = NARROW_FLOATS.iter().find(|(_, name)| *name == dtype.name()) {
        return (*spelling).into();
    }
    match dtype {
        DType::Bool => "i1".into(),
        DType::COMPLEX64 => "complex<f32>".into(),
        DType::Other(name) => format!("!tf_type.{name}"),
        _ => dtype.name().replace("uint", "ui").replace("int", "i").replace("float", "f"),
    }
}
