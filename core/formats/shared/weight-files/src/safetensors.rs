//! Reads safetensors files: <https://github.com/huggingface/safetensors#format>.

use serde_json::Value;
use tensorlathe_files::{Cursor, File, damage};
use tensorlathe_ir::Result;
use tensorlathe_pickle::ElementType;

use crate::{Entry, count_of, part};

pub const METADATA_KEY: &str = "__metadata__";
/// The format's own limit.
pub const MOST_HEADER_BYTES: u64 = 100_000_000;

/// Each element type's code, and PyTorch's name for it.
#[rustfmt::skip]
const TYPES: &[(&str, &str)] = &[
    ("F64", "float64"), ("F32", "float32"), ("F16", "float16"), ("BF16", "bfloat16"), ("C64", "complex64"),
    ("I64", "int64"), ("I32", "int32"), ("I16", "int16"), ("I8", "int8"), ("BOOL", "bool"),
    ("U64", "uint64"), ("U32", "uint32"), ("U16", "uint16"), ("U8", "uint8"),
    ("F8_E4M3", "float8_e4m3fn"), ("F8_E4M3FNUZ", "float8_e4m3fnuz"), ("F8_E8M0", "float8_e8m0fnu"),
    ("F8_E5M2", "float8_e5m2"), ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
];
/// The codes of the types that take less than a byte, with their bits. They are known by these codes.
const PACKED_TYPES: [(&str, u64); 3] = [("F4", 4), ("F6_E2M3", 6), ("F6_E3M2", 6)];

/// The code of an entry's type, if the format has that type.
pub fn code_of(dtype: &str) -> Option<&'static str> {
    let packed = PACKED_TYPES.iter().map(|&(code, _)| (code, code));
    TYPES.iter().copied().chain(packed).find(|(_, name)| *name == dtype).map(|(code, _)| code)
}

/// What a file lists.
#[derive(Default)]
pub struct Header {
    pub tensors: Vec<Entry>,
    pub metadata: Vec<(String, String)>,
}

pub fn read(file: &File) -> Result<Header> {
    let mut cursor = Cursor::new(file);
    let length = cursor.unsigned(8)?;
    let header = cursor.skip(length)?;
    ensure_limit!(length <= MOST_HEADER_BYTES, "its header has {length} bytes, past the limit of 100 MB");
    let header = serde_json::from_slice(&header.read_all()?).map_err(|error| damage::damaged("its header", &error))?;
    let Value::Object(header) = header else { return Err(damage::damaged("its header", &"it is no JSON object")) };

    let mut listed = Header::default();
    let mut ranges = vec![];
    for (name, description) in header {
        if name == METADATA_KEY {
            listed.metadata = texts_of(&description);
            continue;
        }
        let (entry, start) = tensor(name, &description, file, cursor.position)?;
        ranges.push((start, start + entry.bytes));
        listed.tensors.push(entry);
    }
    check_tiling(ranges, cursor.position, file.size())?;
    Ok(listed)
}

/// The fields of a JSON object, each as text.
pub fn texts_of(object: &Value) -> Vec<(String, String)> {
    let text_of = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text_of(value))).collect()
}

/// A tensor, and where in the file it starts.
fn tensor(name: String, description: &Value, file: &File, data_start: u64) -> Result<(Entry, u64)> {
    let numbers = |key: &str| description[key].as_array()?.iter().map(Value::as_u64).collect::<Option<Vec<u64>>>();
    let offsets = numbers("data_offsets").unwrap_or_default();
    let (Some(code), Some(shape), &[begin, end]) = (description["dtype"].as_str(), numbers("shape"), &offsets[..])
    else {
        return Err(damage::damaged("its header", &format_args!("\"{name}\" lacks its type, shape or offsets")));
    };
    let start = data_start.saturating_add(begin);
    let element = TYPES.iter().find(|(known, _)| *known == code).and_then(|(_, dtype)| ElementType::named(dtype));
    let entry = if let Some(element) = element {
        Entry::dense(name, element, shape, file, start)?
    } else if let Some(&(code, bits)) = PACKED_TYPES.iter().find(|(known, _)| *known == code) {
        let bytes = (count_of(&name, &shape)? * bits).div_ceil(8);
        Entry::of_blocks(name, code, None, shape, part(file, start, bytes)?)
    } else {
        unsupported!("tensor \"{name}\" has the type {code}, which is not known");
    };
    if end.checked_sub(begin) != Some(entry.bytes) {
        let cause = format!("the offsets of \"{}\" do not span the {} bytes of its shape", entry.name, entry.bytes);
        return Err(damage::damaged("its header", &cause));
    }
    Ok((entry, start))
}

/// The format demands that each byte after the header belongs to exactly one tensor.
fn check_tiling(mut ranges: Vec<(u64, u64)>, data_start: u64, size: u64) -> Result<()> {
    ranges.sort_unstable();
    let mut covered = data_start;
    for (start, end) in ranges.into_iter().chain([(size, size)]) {
        if start != covered {
            let cause = format!("at byte {covered}, tensors overlap or some bytes belong to none");
            return Err(damage::damaged("the file", &cause));
        }
        covered = end;
    }
    Ok(())
}
