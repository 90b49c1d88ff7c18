//! Reads an ONNX file without its large weights, which are left where they lie until something needs them.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tensorlathe_files::File;
use tensorlathe_format::protobuf::field_head;

use crate::codes::{GRAPH_FIELD, INITIALIZER_FIELD, RAW_DATA_FIELD};
use crate::proto;

/// The key of the external-data entry that marks a tensor whose data lies in the model's own file.
pub const IN_THIS_FILE: &str = "in this file";
/// The fields that lead from a model to a weight's data: its graph, an initializer, the raw data.
const PATH: [u32; 3] = [GRAPH_FIELD, INITIALIZER_FIELD, RAW_DATA_FIELD];
/// A field of fewer bytes is copied as it is.
const LARGE: u64 = 16 << 10;
/// At least this many bytes are read at once.
const WINDOW: u64 = 64 << 10;
/// A key and a length are at most this long.
const LONGEST_HEAD: u64 = 20;

struct Skimmer<'a> {
    file: &'a File,
    /// The offset in the file of the `window`.
    start: u64,
    /// The bytes that were read last.
    window: Bytes,
}

/// The model with each large weight as external data, or `None` if the file is not whole and plain.
pub fn skim(file: &File) -> Option<Bytes> {
    Skimmer { file, start: 0, window: Bytes::new() }.message(0..file.size(), &PATH).map(Bytes::from)
}

impl Skimmer<'_> {
    fn read(&mut self, Range { start, end }: Range<u64>) -> Option<&[u8]> {
        if start < self.start || end > self.start + self.window.len() as u64 {
            self.start = start;
            let length = (end - start).max(WINDOW).min(self.file.size() - start);
            self.window = self.file.read(start, length).ok()?;
        }
        self.window.get((start - self.start) as usize..(end - self.start) as usize)
    }

    /// Copies the message in a range of the file, with a reference in place of each large field at the end of `path`.
    fn message(&mut self, Range { start: mut position, end }: Range<u64>, path: &[u32]) -> Option<Vec<u8>> {
        let mut kept = Vec::new();
        while position < end {
            let head_end = end.min(position + LONGEST_HEAD);
            let mut head = self.read(position..head_end)?;
            let (field, wire) = decode_key(&mut head).ok()?;
            let length = match wire {
                WireType::Varint => decode_varint(&mut head).map(|_| 0).ok()?,
                WireType::LengthDelimited => decode_varint(&mut head).ok()?,
                WireType::ThirtyTwoBit => 4,
                _ => return None,
            };
            let offset = head_end - head.len() as u64;
            let next = offset.checked_add(length).filter(|&next| next <= end)?;
            if field != path[0] || length < LARGE {
                kept.extend(self.read(position..next)?);
            } else if path.len() == 1 {
                kept.extend(data_reference(offset, length));
            } else {
                let inner = self.message(offset..next, &path[1..])?;
                kept.extend(field_head(field, inner.len() as u64));
                kept.extend(inner);
            }
            position = next;
        }
        Some(kept)
    }
}

/// The fields of a tensor that say where its data lies.
fn data_reference(offset: u64, length: u64) -> Vec<u8> {
    let entry = |(key, number): (&str, u64)| proto::Entry { key: Some(key.into()), value: Some(number.to_string()) };
    let external_data = [(IN_THIS_FILE, 1), ("offset", offset), ("length", length)].map(entry).into();
    proto::Tensor { external_data, ..Default::default() }.encode_to_vec()
}
