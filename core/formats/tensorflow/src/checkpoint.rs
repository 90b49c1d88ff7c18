//! Reads a checkpoint: an index in LevelDB's table format, whose entries point into data shards.

use std::collections::HashMap;
use std::ops::Range;

use prost::Message;
use tensorlathe_files::File;
use tensorlathe_files::checksum::masked_checksum;
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::SideFile;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor, element_count, list};
use tensorlathe_tensorflow_ops::attrs::{dtype_of, fixed_shape};
use tensorlathe_tensorflow_ops::proto;

use crate::checkpoint_index::{Extent, read_table, slice_key};

/// A box within a tensor: a range along each axis.
type Bounds = Vec<Range<usize>>;

/// Where to find a checkpoint's files.
#[derive(Clone, Copy)]
pub struct CheckpointFiles<'a> {
    /// Their paths up to `.index` or `.data`.
    pub prefix: &'a str,
    pub side_file: SideFile<'a>,
}

pub struct Checkpoint<'a> {
    /// The serialized entry of each tensor and slice. The empty key has the header.
    entries: HashMap<Vec<u8>, Vec<u8>>,
    prefix: &'a str,
    shards: i32,
    /// Where the last tensor of each shard ends, by the shard's number.
    shard_sizes: HashMap<i32, u64>,
    side_file: SideFile<'a>,
}

impl<'a> Checkpoint<'a> {
    pub fn open(CheckpointFiles { prefix, side_file }: CheckpointFiles<'a>) -> Result<Self> {
        let index = side_file(&format!("{prefix}.index"))?;
        let entries = read_table(&index.read_all()?)
            .ok_or_else(|| invalid!("{} is cut short or damaged; {ADVICE}", index.path).about_file(&index.path))?;
        let header =
            proto::BundleHeader::decode(entries.get(&[][..]).map_or(&[][..], Vec::as_slice)).map_err(damaged)?;
        if header.endianness != 0 {
            unsupported!("big-endian checkpoints are not supported");
        }
        let mut shard_sizes = HashMap::new();
        for (_, entry) in entries.iter().filter(|(key, _)| !key.is_empty()) {
            let entry = proto::BundleEntry::decode(entry.as_slice()).map_err(damaged)?;
            let size: &mut u64 = shard_sizes.entry(entry.shard_id).or_default();
            *size = (entry.offset as u64).saturating_add(entry.size as u64).max(*size);
        }
        Ok(Self { entries, prefix, shards: header.num_shards, shard_sizes, side_file })
    }

    fn entry(&self, key: &[u8]) -> Result<proto::BundleEntry> {
        let Some(entry) = self.entries.get(key) else {
            bail!("the checkpoint lacks \"{}\"", String::from_utf8_lossy(key))
        };
        proto::BundleEntry::decode(entry.as_slice()).map_err(damaged)
    }

    /// The tensor that an entry locates in a shard.
    ///
    /// Its checksum is compared when its bytes are read, so that looking at a model reads no large weights.
    fn stored(&self, key: &[u8], entry: &proto::BundleEntry) -> Result<Constant> {
        // A complex tensor is stored as its pairs of floats.
        let complex_part = dtype_of(entry.dtype).complex_part();
        let dtype = complex_part.unwrap_or(dtype_of(entry.dtype));
        let mut shape = fixed_shape(entry.shape.as_ref())?;
        shape.extend(complex_part.map(|_| 2));
        let shard = self.shard(entry)?;
        let range = shard.range(entry.offset as u64, entry.size as u64)?;
        let unchecked = Constant::from_range(dtype, &shape, range)?;
        if !dtype.is_numeric() {
            return Ok(unchecked);
        }
        let key = String::from_utf8_lossy(key).into_owned();
        Constant::encoded(dtype, &shape, Checksummed { checksum: entry.crc32c, key, path: shard.path }, vec![unchecked])
    }

    /// The tensor under `key`, or a part of it. It may be stored whole, or in slices that are cut in any other way.
    pub fn constant(&self, key: &[u8], wanted: Option<Vec<Extent>>) -> Result<Constant> {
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
        let wanted = match wanted {
            Some(extents) => bounds_of(&extents, &whole)?,
            None => full_bounds(&whole),
        };
        assemble(dtype, wanted, self.slices(key, &entry, &whole)?)
    }

    /// The keys or the values of a table. No other strings are read, since a large one describes the saved objects.
    pub fn table_column(&self, key: &[u8]) -> Result<Constant> {
        let entry = self.entry(key)?;
        if dtype_of(entry.dtype) != DType::STRING {
            return self.constant(key, None);
        }
        let shape = fixed_shape(entry.shape.as_ref())?;
        let shard = self.shard(&entry)?;
        let bytes = shard.range(entry.offset as u64, entry.size as u64)?.read()?;
        let Some(strings) = stored_strings(&bytes, element_count(DType::STRING, &shape)?, entry.crc32c) else {
            bail!("the strings of \"{}\" in {} are damaged; {ADVICE}", String::from_utf8_lossy(key), shard.path)
        };
        Ok(Tensor::from_strings(&shape, &strings)?.into())
    }

    /// The file that holds an entry's data.
    fn shard(&self, entry: &proto::BundleEntry) -> Result<File> {
        let shard = (self.side_file)(&format!("{}.data-{:05}-of-{:05}", self.prefix, entry.shard_id, self.shards))?;
        shard.check_range(0, self.shard_sizes.get(&entry.shard_id).copied().unwrap_or(0))?;
        Ok(shard)
    }

    /// The slices that a tensor of the shape `whole` is stored in. One that is stored whole is its only slice.
    fn slices(&self, key: &[u8], entry: &proto::BundleEntry, whole: &[usize]) -> Result<Vec<(Bounds, Constant)>> {
        if entry.slices.is_empty() {
            return Ok(vec![(full_bounds(whole), self.stored(key, entry)?)]);
        }
        let mut slices = Vec::new();
        for slice in &entry.slices {
            let extents: Vec<Extent> = slice.extent.iter().map(extent_of).collect();
            let bounds = bounds_of(&extents, whole)?;
            let slice_entry = self.entry(&slice_key(key, &extents))?;
            slices.push((bounds, self.stored(key, &slice_entry)?));
        }
        Ok(slices)
    }
}

/// Strings are stored as a varint for each one's length, a checksum of those, and then their bytes. The `checksum` of
/// the whole takes each length as 32 bits.
fn stored_strings(mut bytes: &[u8], count: usize, checksum: u32) -> Option<Vec<&[u8]>> {
    let mut lengths = Vec::new();
    for _ in 0..count {
        lengths.push(u32::try_from(prost::decode_length_delimiter(&mut bytes).ok()?).ok()?);
    }
    let summed: Vec<u8> = lengths.iter().flat_map(|length| length.to_le_bytes()).chain(bytes.iter().copied()).collect();
    bytes = bytes.get(size_of::<u32>()..).filter(|_| masked_checksum(&summed) == checksum)?;
    lengths.into_iter().map(|length| bytes.split_off(..length as usize)).collect()
}

/// The box `wanted` of a tensor, from the slices that overlap it.
fn assemble(dtype: DType, wanted: Bounds, stored_slices: Vec<(Bounds, Constant)>) -> Result<Constant> {
    let mut slices = Vec::new();
    let mut parts = Vec::new();
    let mut covered: usize = 0;
    let mut all_fit = true;
    for (stored, part) in stored_slices {
        all_fit &= part.dtype() == dtype && stored.iter().map(Range::len).eq(part.shape().iter().copied());
        let common = intersection(&stored, &wanted);
        covered = covered.saturating_add(volume(&common));
        if volume(&common) > 0 {
            slices.push(Slice { stored, common });
            parts.push(part);
        }
    }
    ensure!(all_fit && covered == volume(&wanted), "the checkpoint's slices do not make up the tensor");
    let shape: Vec<usize> = wanted.iter().map(Range::len).collect();
    Constant::encoded(dtype, &shape, Sliced { wanted, slices }, parts)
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
            "{path} is damaged: the checksum of \"{key}\" is wrong; {ADVICE}"
        );
        Ok(parts[0].clone())
    }
}

/// The box `wanted` of a tensor that is stored in slices, each of which is a part.
#[derive(PartialEq)]
struct Sliced {
    wanted: Bounds,
    slices: Vec<Slice>,
}

#[derive(PartialEq)]
struct Slice {
    /// The box that the slice holds.
    stored: Bounds,
    /// What of that is wanted.
    common: Bounds,
}

impl Encoding for Sliced {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = vec![0; element_count(dtype, shape)? * dtype.size()];
        for (slice, part) in self.slices.iter().zip(parts) {
            slice.copy_common(part.bytes(), &mut bytes, &self.wanted, dtype.size());
        }
        Tensor::from_bytes(dtype, shape, bytes)
    }
}

impl Slice {
    /// Copies what is wanted of this slice, row by row, from its bytes into those of the box `wanted`.
    fn copy_common(&self, from: &[u8], to: &mut [u8], wanted: &[Range<usize>], element_size: usize) {
        let (row_length, outer_axes) = match self.common.split_last() {
            Some((last, outer_axes)) => (last.len(), outer_axes),
            None => (1, &[][..]),
        };
        let row_size = row_length * element_size;
        for row in 0..outer_axes.iter().map(Range::len).product() {
            let mut row_start: Vec<usize> = self.common.iter().map(|range| range.start).collect();
            let mut rest = row;
            for (coordinate, range) in row_start.iter_mut().zip(outer_axes).rev() {
                *coordinate += rest % range.len();
                rest /= range.len();
            }
            let source = &from[element_size * flat_position(&row_start, &self.stored)..][..row_size];
            to[element_size * flat_position(&row_start, wanted)..][..row_size].copy_from_slice(source);
        }
    }
}

/// Where a point of the tensor lies among the elements of a box, in row-major order.
fn flat_position(point: &[usize], bounds: &[Range<usize>]) -> usize {
    point.iter().zip(bounds).fold(0, |position, (coordinate, range)| position * range.len() + coordinate - range.start)
}

fn extent_of(stored: &proto::Extent) -> Extent {
    match stored.length {
        Some(length) => Extent::Part { start: stored.start as usize, length: length as usize },
        None => Extent::Whole,
    }
}

fn full_bounds(shape: &[usize]) -> Bounds {
    shape.iter().map(|&size| 0..size).collect()
}

/// The box that `extents` cover in a tensor of the shape `whole`.
fn bounds_of(extents: &[Extent], whole: &[usize]) -> Result<Bounds> {
    let range = |(extent, &size): (&Extent, &usize)| match *extent {
        Extent::Whole => Some(0..size),
        Extent::Part { start, length } => Some(start..start.checked_add(length).filter(|&end| end <= size)?),
    };
    match extents.iter().zip(whole).map(range).collect() {
        Some(bounds) if extents.len() == whole.len() => Ok(bounds),
        _ => bail!("a slice lies outside the shape {}", list(whole)),
    }
}

fn intersection(first: &[Range<usize>], second: &[Range<usize>]) -> Bounds {
    first.iter().zip(second).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
}

fn volume(bounds: &[Range<usize>]) -> usize {
    bounds.iter().fold(1, |count, range| count.saturating_mul(range.len()))
}
