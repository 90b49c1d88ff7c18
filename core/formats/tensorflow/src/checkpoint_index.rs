//! Reads a checkpoint's index, which is a table in LevelDB's format, and spells the keys of slices in it.
//!
//! The format is described at <https://github.com/google/leveldb/blob/main/doc/table_format.md>.

use std::collections::HashMap;

use prost::encoding::decode_varint;
use tensorlathe_files::checksum::masked_checksum;

const FOOTER_SIZE: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const LONGEST_KEY: usize = 1 << 16;
const UNCOMPRESSED: u8 = 0;

/// What a slice of a tensor covers of one axis.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    Part { start: usize, length: usize },
}

/// The table's values by key, or `None` if it is damaged.
pub fn read_table(file: &[u8]) -> Option<HashMap<Vec<u8>, Vec<u8>>> {
    // The footer locates two blocks. The first is not needed, and the second locates those that hold the entries.
    let mut footer = file.last_chunk::<FOOTER_SIZE>()?.strip_suffix(&MAGIC)?;
    let _metaindex_offset = read_varint(&mut footer)?;
    let _metaindex_size = read_varint(&mut footer)?;
    let mut entries = HashMap::new();
    for (_, handle) in read_block(file, footer)? {
        entries.extend(read_block(file, &handle)?);
    }
    Some(entries)
}

/// The entries of the uncompressed block that `handle` locates. Each key shares a prefix with the one before.
fn read_block(file: &[u8], mut handle: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let offset = read_varint(&mut handle)?;
    let size = read_varint(&mut handle)?;
    // A byte that says how it is compressed follows the block, and then the checksum of both.
    let (checked, trailer) = file.get(offset..)?.split_at_checked(size.checked_add(1)?)?;
    let block = checked.strip_suffix(&[UNCOMPRESSED])?;

    // The block ends with the offsets of its restart points and their count, 4 bytes each. They only serve searches.
    let (block, restart_count) = block.split_last_chunk::<4>()?;
    let restarts_size = (u32::from_le_bytes(*restart_count) as usize).checked_mul(4)?;
    let mut rest = &block[..block.len().checked_sub(restarts_size)?];

    let mut entries = Vec::new();
    let mut key = Vec::new();
    while !rest.is_empty() && key.len() < LONGEST_KEY {
        let prefix_length = read_varint(&mut rest)?;
        let suffix_length = read_varint(&mut rest)?;
        let value_length = read_varint(&mut rest)?;
        key.truncate(prefix_length);
        key.extend(rest.split_off(..suffix_length)?);
        entries.push((key.clone(), rest.split_off(..value_length)?.to_vec()));
    }
    let is_intact = rest.is_empty() && trailer.starts_with(&masked_checksum(checked).to_le_bytes());
    is_intact.then_some(entries)
}

fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    usize::try_from(decode_varint(bytes).ok()?).ok()
}

/// The key of a slice: a zero, the tensor's name, its rank, and the extents, in an encoding that keeps their order.
pub fn slice_key(name: &[u8], extents: &[Extent]) -> Vec<u8> {
    let mut key = vec![0];
    // The bytes 0 and 255 are escaped by their complements, and 0, 1 ends the name.
    for &byte in name {
        key.push(byte);
        if matches!(byte, 0 | 255) {
            key.push(!byte);
        }
    }
    key.extend([0, 1]);
    // The rank follows the number of its bytes.
    match extents.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for extent in extents {
        let (start, length) = match *extent {
            Extent::Whole => (0, -1),
            Extent::Part { start, length } => (start as i64, length as i64),
        };
        push_signed(&mut key, start);
        push_signed(&mut key, length);
    }
    key
}

/// A number of n bytes starts with n bits that differ from its sign.
fn push_signed(key: &mut Vec<u8>, number: i64) {
    let magnitude = if number < 0 { !number } else { number };
    let bits_with_sign = i64::BITS - magnitude.leading_zeros() + 1;
    let length = bits_with_sign.div_ceil(7) as usize;
    let marked = i128::from(number) ^ (((1 << length) - 1) << (7 * length));
    key.extend(&marked.to_be_bytes()[size_of::<i128>() - length..]);
}
