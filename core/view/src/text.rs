//! Names and numbers as short texts, for boxes and lists.

use std::borrow::Cow;

use tensorlathe_ir::{DType, Tensor};

const LONGEST_TEXT: usize = 64;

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

/// Each element of a tensor, as text.
pub fn element_texts(tensor: &Tensor) -> Vec<String> {
    match tensor.dtype() {
        DType::F64 => tensor.to_floats().iter().map(|x| format!("{x:?}")).collect(),
        DType::U64 => tensor.to_ints().iter().map(|&bits| (bits as u64).to_string()).collect(),
        dtype if dtype.is_float() => tensor.to_floats().iter().map(|&x| format!("{:?}", x as f32)).collect(),
        _ => tensor.to_ints().iter().map(i64::to_string).collect(),
    }
}
