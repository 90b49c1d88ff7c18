//! Reads a checkpoint: an index in LevelDB's table format, whose entries point into data shards.

use std::collections::HashMap;
use std::ops::Range;

use prost::Message;
use prost::encoding::decode_varint;
use tensorlathe_files::checksum::masked_checksum;
use tensorlathe_format::SideFile;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor, element_count, list};
use tensorlathe_tensorflow_ops::attrs::{dtype_of, fixed_shape};
use tensorlathe_tensorflow_ops::proto;

const FOOTER: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const LONGEST_KEY: usize = 1 << 16;

/// A start and a length along each axis. `None` is the whole axis.
pub type Extents = Vec<Option<(usize, usize)>>;

pub struct Checkpoint<'a> {
    entries: HashMap<Vec<u8>, Vec<u8>>,
    prefix: &'a str,
    shards: i32,
    side_file: SideFile<'a>,
}

impl<'a> Checkpoint<'a> {
    pub fn open(prefix: &'a str, side_file: SideFile<'a>) -> Result<Self> {
        let index = side_file(&format!("{prefix}.index"))?;
        let entries =
            read_table(&index.read_all()?).ok_or_else(|| invalid!("{} is cut short or damaged", index.path))?;
        let header =
            proto::BundleHeader::decode(entries.get(&[][..]).map_or(&[][..], Vec::as_slice)).map_err(damaged)?;
        if header.endianness != 0 {
            unsupported!("big-endian checkpoints are not supported");
        }
        Ok(Self { entries, prefix, shards: header.num_shards, side_file })
    }

    fn entry(&self, key: &[u8]) -> Result<proto::BundleEntry> {
        let Some(entry) = self.entries.get(key) else {
            bail!("the checkpoint lacks \"{}\"", String::from_utf8_lossy(key))
        };
        proto::BundleEntry::decode(entry.as_slice()).map_err(damaged)
    }

    /// Its checksum is compared when its bytes are read, so that looking at a model reads no large weights.
    fn stored(&self, key: &[u8], entry: &proto::BundleEntry) -> Result<Constant> {
        // A complex tensor is stored as its pairs of floats.
        let complex_part = dtype_of(entry.dtype).complex_part();
        let dtype = complex_part.unwrap_or(dtype_of(entry.dtype));
        let mut shape = fixed_shape(entry.shape.as_ref())?;
        shape.extend(complex_part.map(|_| 2));
        let shard = (self.side_file)(&format!("{}.data-{:05}-of-{:05}", self.prefix, entry.shard_id, self.shards))?;
        let range = shard.range(entry.offset as u64, entry.size as u64)?;
        let unchecked = Constant::from_range(dtype, &shape, range)?;
        if !dtype.is_numeric() {
            return Ok(unchecked);
        }
        let key = String::from_utf8_lossy(key).into_owned();
        Constant::encoded(dtype, &shape, Checksummed { checksum: entry.crc32c, key, path: shard.path }, vec![unchecked])
    }

    /// The tensor under `key`, or a part of it. It may be stored whole, or in slices that are cut in any other way.
    pub fn constant(&self, key: &[u8], wanted: Option<Extents>) -> Result<Constant> {
        let entry = self.entry(key)?;
        let dtype = dtype_of(entry.dtype);
        let whole = fixed_shape(entry.shape.as_ref())?;
        let is_whole = entry.slices.is_empty() && wanted.is_none();
        if is_whole && dtype.complex_part().is_some() {
            return Constant::complex(self.stored(key, &entry)?);
        }
        if !dtype.is_numeric() {
            return Constant::unreadable(dtype, &whole);
        }
        if is_whole {
            return self.stored(key, &entry);
        }
        let wanted = ranges(&wanted.unwrap_or(vec![None; whole.len()]), &whole)?;
        let mut parts = Vec::new();
        for slice in &entry.slices {
            let extent = |extent: &proto::Extent| Some((extent.start as usize, extent.length? as usize));
            let extents: Extents = slice.extent.iter().map(extent).collect();
            parts.push((ranges(&extents, &whole)?, self.stored(key, &self.entry(&slice_key(key, &extents))?)?));
        }
        if parts.is_empty() {
            parts.push((ranges(&vec![None; whole.len()], &whole)?, self.stored(key, &entry)?));
        }
        let common = |own: &[Range<usize>]| {
            own.iter().zip(&wanted).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
        };
        let parts: Vec<(Vec<Range<usize>>, _, _)> =
            parts.into_iter().map(|(own, part)| (common(&own), own, part)).collect();
        let count =
            |ranges: &[Range<usize>]| ranges.iter().fold(1usize, |count, range| count.saturating_mul(range.len()));
        let is_sound = |(_, own, part): &(_, Vec<Range<usize>>, Constant)| {
            part.dtype() == dtype && own.iter().map(Range::len).eq(part.shape().iter().copied())
        };
        let covered = parts.iter().fold(0usize, |sum, (common, ..)| sum.saturating_add(count(common)));
        ensure!(
            parts.iter().all(is_sound) && covered == count(&wanted),
            "the checkpoint's slices do not make up the tensor"
        );
        let shape: Vec<usize> = wanted.iter().map(Range::len).collect();
        let overlapping = parts.into_iter().filter(|(common, ..)| count(common) > 0);
        let (slices, parts) = overlapping.map(|(common, stored, part)| (Slice { stored, common }, part)).unzip();
        Constant::encoded(dtype, &shape, Sliced { wanted, slices }, parts)
    }
}

/// The one part as it is, if its bytes have this checksum.
#[derive(PartialEq)]
struct Checksummed {
    checksum: u32,
    key: String,
    path: String,
}

impl Encoding for Checksummed {
    fn decode(&self, parts: &[Tensor], _dtype: DType, _shape: &[usize]) -> Result<Tensor> {
        let Self { checksum, key, path } = self;
        ensure!(
            masked_checksum(parts[0].bytes()) == *checksum,
            "{path} is damaged: the checksum of \"{key}\" is wrong"
        );
        Ok(parts[0].clone())
    }
}

/// The box `wanted` of a tensor that is stored in slices, each of which is a part.
#[derive(PartialEq)]
struct Sliced {
    wanted: Vec<Range<usize>>,
    slices: Vec<Slice>,
}

#[derive(PartialEq)]
struct Slice {
    /// The box that the slice holds.
    stored: Vec<Range<usize>>,
    /// What of that is wanted.
    common: Vec<Range<usize>>,
}

impl Encoding for Sliced {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = vec![0; element_count(dtype, shape)? * dtype.size()];
        for (slice, part) in self.slices.iter().zip(parts) {
            copy_box(&slice.common, (part.bytes(), &slice.stored), (&mut bytes, &self.wanted), dtype.size());
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }
}

fn ranges(extents: &Extents, whole: &[usize]) -> Result<Vec<Range<usize>>> {
    let range = |(extent, &size): (&Option<(usize, usize)>, &usize)| {
        let (start, length) = extent.unwrap_or((0, size));
        Some(start..start.checked_add(length).filter(|&end| end <= size)?)
    };
    let ranges: Option<Vec<_>> = extents.iter().zip(whole).map(range).collect();
    ranges
        .filter(|_| extents.len() == whole.len())
        .ok_or_else(|| invalid!("a slice lies outside the shape {}", list(whole)))
}

/// Copies the box `part` between two dense boxes of one tensor, whose elements have `size` bytes.
fn copy_box(part: &[Range<usize>], from: (&[u8], &[Range<usize>]), to: (&mut [u8], &[Range<usize>]), size: usize) {
    let (row, rows) = part.split_last().map_or((1, &[][..]), |(last, rest)| (last.len(), rest));
    for mut index in 0..rows.iter().map(Range::len).product() {
        let mut at: Vec<usize> = part.iter().map(|range| range.start).collect();
        for (at, range) in at.iter_mut().zip(rows).rev() {
            *at = *at + index % range.len();
            index = index / range.len();
        }
        let offset =
            |own: &[Range<usize>]| size * at.iter().zip(own).fold(0, |sum, (at, own)| sum * own.len() + at - own.start);
        to.0[offset(to.1)..][..row * size].copy_from_slice(&from.0[offset(from.1)..][..row * size]);
    }
}

/// The key of a slice: a zero, the tensor's name, its rank, and the extents, in an encoding that keeps their order.
fn slice_key(name: &[u8], extents: &Extents) -> Vec<u8> {
    let escaped =
        name.iter().flat_map(|&byte| [byte, !byte].into_iter().take(1 + usize::from(matches!(byte, 0 | 255))));
    let mut key: Vec<u8> = [0].into_iter().chain(escaped).chain([0, 1]).collect();
    key.extend(if extents.is_empty() { vec![0] } else { vec![1, extents.len() as u8] });
    for number in
        extents.iter().flat_map(|extent| extent.map_or([0, -1], |(start, length)| [start as i64, length as i64]))
    {
        // A number of n bytes starts with n bits that differ from its sign.
        let bits = 65 - (number ^ (number >> 63)).leading_zeros();
        let length = bits.div_ceil(7) as usize;
        let marked = i128::from(number) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&marked.to_be_bytes()[16 - length..]);
    }
    key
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
    let offset = number(&mut handle)?;
    let size = number(&mut handle)?;
    // A byte that says how it is compressed follows the block, and then the checksum of both.
    let (checked, after) = file.get(offset..)?.split_at_checked(size.checked_add(1)?)?;
    let block = checked.strip_suffix(&[0])?;
    let (block, restarts) = block.split_last_chunk::<4>()?;
    let mut rest = &block[..block.len().checked_sub((u32::from_le_bytes(*restarts) as usize).checked_mul(4)?)?];
    let mut entries = Vec::new();
    let mut key = Vec::new();
    while !rest.is_empty() && key.len() < LONGEST_KEY {
        let shared = number(&mut rest)?;
        let own = number(&mut rest)?;
        let value = number(&mut rest)?;
        key.truncate(shared);
        key.extend(rest.split_off(..own)?);
        entries.push((key.clone(), rest.split_off(..value)?.to_vec()));
    }
    (rest.is_empty() && after.starts_with(&masked_checksum(checked).to_le_bytes())).then_some(entries)
}
