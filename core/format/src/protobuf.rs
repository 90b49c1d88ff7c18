//! What the formats that are protobuf messages share. <https://protobuf.dev/programming-guides/encoding/>

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use tensorlathe_files::damage::{ADVICE, cut_short};
use tensorlathe_ir::{Error, Result};

/// The key and the length that come before the `length` bytes of a field.
pub fn field_head(field: u32, length: u64) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(length, &mut head);
    head
}

/// The error for a message that cannot be decoded.
pub fn damaged(error: prost::DecodeError) -> Error {
    invalid!("the file is damaged, or not a model; {ADVICE} ({error})")
}

/// Checks that the last top-level field of a message ends within the file. `format` is named if it does not.
pub fn check_complete(mut bytes: &[u8], format: &str) -> Result<()> {
    let size = bytes.len() as u64;
    let needs = |needed: u64| cut_short(&format!("the {format} file"), size, needed);
    while !bytes.is_empty() {
        let wire = match decode_key(&mut bytes) {
            Ok((_, wire @ (WireType::Varint | WireType::LengthDelimited))) => wire,
            Err(_) if bytes.is_empty() => return Err(needs(size + 1)),
            _ => break,
        };
        let number = decode_varint(&mut bytes).map_err(|_| needs(size + 1))?;
        if wire == WireType::LengthDelimited {
            let rest = usize::try_from(number).ok().and_then(|length| bytes.get(length..));
            bytes = rest.ok_or_else(|| needs((size - bytes.len() as u64).saturating_add(number)))?;
        }
    }
    Ok(())
}
