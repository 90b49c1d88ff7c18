//! The spellings of types, strings and constants, which all writers of MLIR text share.

use tensorlathe_ir::{Constant, DType, Dim, Packing, Result, Tensor, Type};

use crate::syntax::dtype_name;

/// Constants of more elements than this are written as hexadecimal bytes.
const MOST_LITERALS: usize = 16;

/// `encoding` gives what follows the element type, for the sizes that are not fixed.
pub fn type_text(ty: &Type, encoding: impl Fn(Vec<&Dim>) -> String) -> String {
    let sizes: String = ty.dims.iter().map(|dim| dim.known().map_or("?x".into(), |size| format!("{size}x"))).collect();
    let free: Vec<&Dim> = ty.dims.iter().filter(|dim| dim.known().is_none()).collect();
    format!("tensor<{sizes}{}{}>", dtype_name(ty.dtype), if free.is_empty() { String::new() } else { encoding(free) })
}

/// The left side of an op that has `count` results, and the name of each.
pub fn results(number: usize, count: usize) -> (String, Vec<String>) {
    match count {
        0 => (String::new(), vec![]),
        1 => (format!("%{number} = "), vec![format!("%{number}")]),
        _ => (format!("%{number}:{count} = "), (0..count).map(|index| format!("%{number}#{index}")).collect()),
    }
}

/// Result types, as they follow an arrow.
pub fn result_types(types: Vec<String>) -> String {
    if types.len() == 1 { types.concat() } else { format!("({})", types.join(", ")) }
}

/// The text of each item, with commas between them.
pub fn joined<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// A string literal. Quotes, backslashes and bytes outside printable ASCII are escaped in hexadecimal.
pub fn quoted(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).collect::<String>())
}

/// MLIR wants a point in every float.
pub fn float_text(x: f32) -> String {
    let text = format!("{x:?}");
    if text.contains('.') { text } else { text.replace('e', ".0e") }
}

/// A constant as an attribute, as in `dense<[1, 2]> : tensor<2xi32>`.
pub fn dense(constant: &Constant) -> Result<String> {
    let tensor = match Packing::of(constant.dtype()) {
        Some(packing) if packing.bits() == 8 => Tensor::from_bytes(DType::U8, constant.shape(), constant.bytes()?)?,
        _ if constant.dtype() == DType::STRING => unsupported!("strings cannot be written as text"),
        _ => constant.tensor()?,
    };
    let elements = if tensor.count() == 0 {
        String::new()
    } else if let Some(literals) = literals(&tensor) {
        nested(literals, tensor.shape())
    } else {
        format!("\"0x{}\"", hexadecimal(tensor.bytes()))
    };
    Ok(format!("dense<{elements}> : {}", type_text(&constant.ty(), |_| String::new())))
}

/// The text of each element, unless the tensor is to be written as bytes.
fn literals(tensor: &Tensor) -> Option<Vec<String>> {
    match tensor.dtype() {
        DType::Bool => Some(tensor.bytes().iter().map(|&byte| (byte != 0).to_string()).collect()),
        _ if tensor.count() > MOST_LITERALS => None,
        DType::F32 => tensor.words::<f32>().iter().map(|&x| x.is_finite().then(|| float_text(x))).collect(),
        DType::I32 | DType::I64 => Some(tensor.to_ints().iter().map(i64::to_string).collect()),
        _ => None,
    }
}

/// Puts a level of brackets around the elements for each axis.
fn nested(mut items: Vec<String>, shape: &[usize]) -> String {
    for &size in shape.iter().rev() {
        items = items.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    items.concat()
}

fn hexadecimal(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}
