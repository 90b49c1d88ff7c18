//! Reads element types, shapes and attributes, all of which the file holds as text.

use tensorlathe_format::source::{Attr, Attrs, Size, Stored};
use tensorlathe_ir::{DType, Result};

use crate::xml::Element;

pub const NORMAL_FLOAT: DType = DType::Other("nf4");

/// A type has one spelling in attributes, and another in ports.
const ELEMENT_TYPES: &[(&str, DType)] = &[
    ("f32 fp32", DType::F32),
    ("f16 fp16", DType::F16),
    ("bf16", DType::BF16),
    ("f64 fp64", DType::F64),
    ("i8", DType::I8),
    ("i16", DType::I16),
    ("i32", DType::I32),
    ("i64", DType::I64),
    ("u8", DType::U8),
    ("u16", DType::U16),
    ("u32", DType::U32),
    ("u64", DType::U64),
    ("boolean bool", DType::Bool),
    ("i4", DType::Other("int4")),
    ("u4", DType::Other("uint4")),
    ("u2", DType::Other("uint2")),
    ("nf4", NORMAL_FLOAT),
    ("f8e4m3", DType::Other("float8_e4m3fn")),
    ("f8e5m2", DType::Other("float8_e5m2")),
    ("f8e8m0", DType::Other("float8_e8m0")),
    ("f4e2m1", DType::Other("float4_e2m1")),
    ("u1 bin", DType::Other("uint1")),
    ("u3", DType::Other("uint3")),
    ("u6", DType::Other("uint6")),
    ("string", DType::Other("string")),
];

pub fn element_type(spelling: &str) -> Option<DType> {
    let is_spelled = |spellings: &str| spellings.split(' ').any(|known| known.eq_ignore_ascii_case(spelling));
    ELEMENT_TYPES.iter().find(|(spellings, _)| is_spelled(spellings)).map(|&(_, dtype)| dtype)
}

/// A free size is `?`, `-1`, or a range such as `1..8`.
fn size(text: &str) -> Result<Size> {
    let text = text.trim_ascii();
    if text == "?" || text.contains("..") {
        return Ok(Size::Unknown);
    }
    text.parse().map(Size::of_number).map_err(|_| invalid!("\"{text}\" is not a size"))
}

/// A shape such as `1,?,8`. Three dots stand for any rank.
pub fn shape(text: &str) -> Result<Option<Vec<Size>>> {
    match text.trim_matches(['[', ']', ' ']) {
        "..." => Ok(None),
        "" => Ok(Some(vec![])),
        sizes => sizes.split(',').map(size).collect::<Result<_>>().map(Some),
    }
}

/// What a port says of its tensor.
pub fn port_type(port: &Element) -> Result<Stored> {
    let sizes = port.children.iter().filter(|child| child.name == "dim").map(|dim| size(&dim.text));
    Ok(Stored { dtype: port.get("precision").and_then(element_type), shape: Some(sizes.collect::<Result<_>>()?) })
}

/// The attributes of a layer's `<data>`. The file does not say their types, so those are told from how they look.
pub fn attributes(data: &Element) -> Attrs {
    data.attributes.iter().map(|(name, text)| (name.clone(), attribute(name, text))).collect()
}

fn attribute(name: &str, text: &str) -> Attr {
    if matches!(name, "variable_id" | "variable_shape" | "equation") {
        return text.into();
    }
    if let Some(dtype) = element_type(text) {
        return dtype.into();
    }
    let items = text.split(',').map(str::trim_ascii).filter(|item| !item.is_empty());
    match items.map(number).collect::<Option<Vec<Attr>>>() {
        Some(mut numbers) if numbers.len() == 1 => numbers.remove(0),
        Some(numbers) => Attr::List(numbers),
        None if text.eq_ignore_ascii_case("true") => true.into(),
        None if text.eq_ignore_ascii_case("false") => false.into(),
        None => text.into(),
    }
}

fn number(text: &str) -> Option<Attr> {
    if let Ok(integer) = text.parse() {
        return Some(Attr::Int(integer));
    }
    let double: f64 = text.parse().ok()?;
    // Most were a `float`, which is shown without the digits that widening has added.
    Some(if f64::from(double as f32) == double { Attr::Float(double as f32) } else { Attr::Double(double) })
}
