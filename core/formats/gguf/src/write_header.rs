//! The bytes of a file's header: its keys, and the list of its tensors.

use tensorlathe_weight_files::{Metadata, Value};

use crate::write_tensor::PlannedTensor;

const VERSION: u32 = 3;
/// Each tensor starts at a multiple of this.
pub const ALIGNMENT: u64 = 32;
/// The number of the type of texts.
pub const TEXT_TYPE: u32 = 8;

/// The header with its padding, for tensors that follow in this order.
pub fn header(metadata: &Metadata, tensors: &[PlannedTensor]) -> Vec<u8> {
    let mut bytes = b"GGUF".to_vec();
    bytes.extend(VERSION.to_le_bytes());
    put_count(&mut bytes, tensors.len());
    put_count(&mut bytes, metadata.0.len());
    for (key, value) in &metadata.0 {
        put_text(&mut bytes, key);
        bytes.extend(type_number(value).to_le_bytes());
        put_value(&mut bytes, value);
    }
    let mut offset = 0_u64;
    for tensor in tensors {
        let shape = tensor.weight.values.shape();
        put_text(&mut bytes, &tensor.name);
        bytes.extend((shape.len() as u32).to_le_bytes());
        for &size in shape.iter().rev() {
            put_count(&mut bytes, size);
        }
        bytes.extend(tensor.storage.number().to_le_bytes());
        bytes.extend(offset.to_le_bytes());
        offset += tensor.padded_bytes();
    }
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
    bytes
}

fn put_count(bytes: &mut Vec<u8>, count: usize) {
    bytes.extend_from_slice(&(count as u64).to_le_bytes());
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    put_count(bytes, text.len());
    bytes.extend_from_slice(text.as_bytes());
}

fn type_number(value: &Value) -> u32 {
    match value {
        Value::U8(_) => 0,
        Value::I8(_) => 1,
        Value::U16(_) => 2,
        Value::I16(_) => 3,
        Value::U32(_) => 4,
        Value::I32(_) => 5,
        Value::F32(_) => 6,
        Value::Bool(_) => 7,
        Value::Text(_) => TEXT_TYPE,
        Value::Array(..) => 9,
        Value::U64(_) => 10,
        Value::I64(_) => 11,
        Value::F64(_) => 12,
    }
}

fn put_value(bytes: &mut Vec<u8>, value: &Value) {
    match value {
        Value::U8(number) => bytes.push(*number),
        Value::I8(number) => bytes.push(*number as u8),
        Value::U16(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::I16(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::U32(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::I32(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::F32(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::U64(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::I64(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::F64(number) => bytes.extend_from_slice(&number.to_le_bytes()),
        Value::Bool(flag) => bytes.push(u8::from(*flag)),
        Value::Text(text) => put_text(bytes, text),
        Value::Array(item_type, items) => {
            bytes.extend_from_slice(&item_type.to_le_bytes());
            put_count(bytes, items.len());
            for item in items {
                put_value(bytes, item);
            }
        }
    }
}
