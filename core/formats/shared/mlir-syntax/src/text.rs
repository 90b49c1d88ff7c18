//! The spellings of types, strings and constants.

use tensorlathe_ir::{Constant, DType, Dim, Result, Type};

/// Constants of more elements than this are written as hexadecimal bytes.
const MOST_SPELLED: usize = 16;

pub fn dtype_name(dtype: DType) -> String {
    match dtype {
        DType::Bool => "i1".into(),
        DType::COMPLEX64 => "complex<f32>".into(),
        DType::Other(name) => format!("!tf_type.{name}"),
        _ => dtype.name().replace("uint", "ui").replace("int", "i").replace("float", "f"),
    }
}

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
        _ => (format!("%{number}:{count} = "), (0..count).map(|at| format!("%{number}#{at}")).collect()),
    }
}

/// Result types, as they follow an arrow.
pub fn result_types(types: Vec<String>) -> String {
    if types.len() == 1 { types.concat() } else { format!("({})", types.join(", ")) }
}

pub fn joined<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

pub fn quoted(text: &str) -> String {
    let byte = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(byte).collect::<String>())
}

/// MLIR wants a point in every float.
pub fn float_text(x: f32) -> String {
    let text = format!("{x:?}");
    if text.contains('.') { text } else { text.replace('e', ".0e") }
}

pub fn dense(constant: &Constant) -> Result<String> {
    let tensor = constant.tensor()?;
    let spelled: Option<Vec<String>> = match tensor.dtype() {
        DType::Bool => Some(tensor.bytes().iter().map(|&byte| (byte != 0).to_string()).collect()),
        _ if tensor.count() > MOST_SPELLED => None,
        DType::F32 => tensor.words::<f32>().iter().map(|&x| x.is_finite().then(|| float_text(x))).collect(),
        DType::I32 | DType::I64 => Some(tensor.to_ints().iter().map(i64::to_string).collect()),
        _ => None,
    };
    let elements = match spelled {
        _ if tensor.count() == 0 => String::new(),
        Some(items) => {
            let nest = |items: Vec<String>, &size: &usize| {
                items.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect()
            };
            tensor.shape().iter().rev().fold(items, nest).concat()
        }
        None => {
            let digits = tensor
                .bytes()
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 15])
                .filter_map(|digit| char::from_digit(digit.into(), 16));
            format!("\"0x{}\"", digits.collect::<String>())
        }
    };
    Ok(format!("dense<{elements}> : {}", type_text(&constant.ty(), |_| String::new())))
}
