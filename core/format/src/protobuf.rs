//! What the formats that are protobuf messages share. <https://protobuf.dev/programming-guides/encoding/>

use prost::encoding::{DecodeContext, WireType, decode_key, encode_key, encode_varint, skip_field};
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
    invalid!("the file is damaged, or not a model ({error})")
}

/// Checks that the last top-level field of a message ends within the file. `format` is named if it does not.
pub fn check_complete(mut bytes: &[u8], format: &str) -> Result<()> {
    let size = bytes.len();
    while !bytes.is_empty() {
        let Ok((tag, wire @ (WireType::Varint | WireType::LengthDelimited))) = decode_key(&mut bytes) else { break };
        let is_whole = skip_field(wire, tag, &mut bytes, DecodeContext::default()).is_ok();
        ensure!(is_whole, "the file is cut short: it starts as {format}, but ends within a field after {size} bytes");
    }
    Ok(())
}
