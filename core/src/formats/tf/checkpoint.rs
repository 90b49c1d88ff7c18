//! Reads a checkpoint: an index in LevelDB's table format, whose entries point into data shards.

use std::collections::HashMap;

use prost::Message;
use prost::encoding::decode_varint;

use super::attrs::{dtype_of, fixed_shape};
use super::proto;
use crate::Result;
use crate::files::File;
use crate::formats::damaged;
use crate::ir::{Constant, Tensor};

const FOOTER: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const LONGEST_KEY: usize = 1 << 16;

pub struct Checkpoint<'a> {
    entries: HashMap<Vec<u8>, Vec<u8>>,
    shards: i32,
    side_file: &'a dyn Fn(&str) -> Result<File>,
}

impl<'a> Checkpoint<'a> {
    pub fn open(side_file: &'a dyn Fn(&str) -> Result<File>) -> Result<Self> {
        let index = side_file("variables/variables.index")?;
        let entries =
            read_table(&index.read_all()?).ok_or_else(|| invalid!("{} is cut short or damaged", index.path))?;
        let header =
            proto::BundleHeader::decode(entries.get(&[][..]).map_or(&[][..], Vec::as_slice)).map_err(damaged)?;
        if header.endianness != 0 {
            unsupported!("big-endian checkpoints are not supported");
        }
        Ok(Self { entries, shards: header.num_shards, side_file })
    }

    /// The tensor under `key`, unless it is stored in slices.
    pub fn constant(&self, key: &[u8]) -> Result<Option<Constant>> {
        let Some(entry) = self.entries.get(key) else {
            bail!("the checkpoint lacks \"{}\"", String::from_utf8_lossy(key))
        };
        let entry = proto::BundleEntry::decode(entry.as_slice()).map_err(damaged)?;
        if !entry.slices.is_empty() {
            return Ok(None);
        }
        let (dtype, shape) = (dtype_of(entry.dtype), fixed_shape(entry.shape.as_ref())?);
        let shard = (self.side_file)(&format!("variables/variables.data-{:05}-of-{:05}", entry.shard_id, self.shards))?;
        let (offset, size) = (entry.offset as u64, entry.size as u64);
        shard.check_range(offset, size)?;
        Constant::stored(dtype, &shape.clone(), size, move || {
            Tensor::from_bytes(dtype, &shape, shard.read(offset, size)?)
        })
        .map(Some)
    }
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    usize::try_from(decode_varint(bytes).ok()?).ok()
}

fn read_table(file: &[u8]) -> Option<HashMap<Vec<u8>, Vec<u8>>> {
    let mut footer = file.last_chunk::<FOOTER>()?.strip_suffix(&MAGIC)?;
    let _metaindex = (number(&mut footer)?, number(&mut footer)?);
    let mut entries = HashMap::new();
    for (_, handle) in read_block(file, footer)? {
        entries.extend(read_block(file, &handle)?);
    }
    Some(entries)
}

/// The entries of the uncompressed block that `handle` locates. Each key shares a prefix with the one before.
fn read_block(file: &[u8], mut handle: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let (offset, size) = (number(&mut handle)?, number(&mut handle)?);
    let (block, [0, ..]) = file.get(offset..)?.split_at_checked(size)? else { return None };
    let (block, restarts) = block.split_last_chunk::<4>()?;
    let mut rest = &block[..block.len().checked_sub((u32::from_le_bytes(*restarts) as usize).checked_mul(4)?)?];
    let (mut entries, mut key) = (Vec::new(), Vec::new());
    while !rest.is_empty() && key.len() < LONGEST_KEY {
        let (shared, own, value) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        key.truncate(shared);
        key.extend(rest.split_off(..own)?);
        entries.push((key.clone(), rest.split_off(..value)?.to_vec()));
    }
    rest.is_empty().then_some(entries)
}
