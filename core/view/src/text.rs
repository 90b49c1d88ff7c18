//! Names and numbers as short texts, for boxes and lists.

use std::borrow::Cow;

use tensorlathe_ir::{DType, Tensor};

const LONGEST_TEXT: usize = 64;
const LONGEST_STRING: usize = 200;
/// A size with a longer text is cut short in a short type.
const LONGEST_SIZE: usize = 10;

/// As much of a text as a box shows.
pub fn shortened(text: &str) -> Cow<'_, str> {
    clipped(text, LONGEST_TEXT)
}

/// At most `most` characters of a text, on one line. An ellipsis stands for the rest.
pub fn clipped(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most && !text.contains(char::is_control) {
        return text.into();
    }
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut kept: String = characters.by_ref().take(most).collect();
    if characters.next().is_some() {
        kept.push('…');
    }
    kept.into()
}

/// The short form of a type's text: `1×8×8×3` for `float32[1,8,8,3]`, and `int8 batch×10` for `int8[batch,10]`.
pub fn short_type(text: &str) -> String {
    let Some((dtype, sizes)) =
        text.strip_suffix(']').and_then(|text| text.split_once('[')).filter(|_| !text.ends_with("[…]"))
    else {
        return shortened(text).into();
    };
    let mut short = if dtype == "float32" { String::new() } else { format!("{dtype} ") };
    // An expression has commas only within parentheses.
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    for size in sizes.split(is_separator) {
        let is_name = size.chars().all(|character| character.is_alphanumeric() || "_.".contains(character));
        let is_long = size.len() > LONGEST_SIZE && !size.bytes().all(|byte| byte.is_ascii_digit());
        match size {
            "" => short.push_str("scalar"),
            _ if is_long && is_name => short.push_str(&clipped(size, LONGEST_SIZE - 2)),
            _ if is_long => short.push('…'),
            _ if is_name || size == "?" => short.push_str(size),
            _ => short.push_str(&format!("({size})")),
        }
        short.push('×');
    }
    short.pop();
    shortened(&short).into()
}

/// Each element of a tensor, as text.
pub fn element_texts(tensor: &Tensor) -> Vec<String> {
    if let Some(strings) = tensor.strings() {
        let quoted = |string| format!("\"{}\"", clipped(&String::from_utf8_lossy(string), LONGEST_STRING));
        return strings.into_iter().map(quoted).collect();
    }
    match tensor.dtype() {
        DType::F64 => tensor.to_floats().iter().map(|x| format!("{x:?}")).collect(),
        DType::U64 => tensor.to_ints().iter().map(|&bits| (bits as u64).to_string()).collect(),
        dtype if dtype.is_float() => tensor.to_floats().iter().map(|&x| format!("{:?}", x as f32)).collect(),
        _ => tensor.to_ints().iter().map(i64::to_string).collect(),
    }
}
