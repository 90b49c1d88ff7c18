//! Reads a zip's entries where they lie, for formats whose files are zips of any size.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::DeflateDecoder;
use tensorlathe_ir::{Blob, Error, Result};
use zip::read::{ArchiveOffset, Config};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::checksum::zip_checksum;
use crate::{File, Files, damage};

/// Deflate cannot shrink data by more than this factor.
const MOST_DEFLATE_RATIO: u64 = 1032;

struct Entry {
    name: String,
    /// The entry's bytes as the zip holds them.
    packed: File,
    is_deflated: bool,
    size: u64,
    checksum: u32,
}

/// For a zip that starts where its file does.
///
/// The zip crate would otherwise look for bytes before it. It can then mistake the Zip64 records that PyTorch always
/// writes for such, or find the directory of another zip within one that is cut short.
pub(crate) fn without_prefix() -> Config {
    Config { archive_offset: ArchiveOffset::Known(0) }
}

/// The entries of a zip. None is read until it is asked for, and its checksum is compared when it is read whole.
#[inline(never)]
pub fn zip_in_place(zip: &File) -> Result<Files> {
    let damaged = |error: ZipError| damage::damaged("the zip", &error);
    let mut archive = ZipArchive::with_config(without_prefix(), zip.header_reader(0)).map_err(damaged)?;
    // Programs differ in which of the two they would take.
    ensure!(!archive.has_duplicate_names(), "the zip is damaged: two of its entries have one name");
    let mut files = Files::default();
    for index in 0..archive.len() {
        let header = archive.by_index_raw(index).map_err(damaged)?;
        if !header.is_file() {
            continue;
        }
        let name = header.name().map_err(damaged)?.to_string();
        let is_deflated = header.compression() == CompressionMethod::Deflated;
        if header.encrypted() || !(is_deflated || header.compression() == CompressionMethod::Stored) {
            unsupported!("{name} is encrypted, or compressed by another method than deflate");
        }
        let packed = zip.part(header.data_start().unwrap_or_default(), header.compressed_size())?;
        let size = header.size();
        let can_be_so_large =
            if is_deflated { size / MOST_DEFLATE_RATIO <= packed.size() } else { size == packed.size() };
        ensure!(can_be_so_large, "the zip is damaged: {name} claims {size} bytes, and has {}", packed.size());
        files.add(&name, Arc::new(Entry { name: name.clone(), packed, is_deflated, size, checksum: header.crc32() }));
    }
    Ok(files)
}

impl Entry {
    fn damaged(&self, cause: &dyn std::fmt::Display) -> Error {
        damage::damaged(&format!("{} in {}", self.name, self.packed.path), cause).about_file(&self.packed.path)
    }

    /// Nothing is kept between reads, so each starts at the entry's beginning.
    #[inline(never)]
    fn inflate(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut decoder = DeflateDecoder::new(self.packed.header_reader(0));
        io::copy(&mut decoder.by_ref().take(offset), &mut io::sink())?;
        let mut bytes = Vec::new();
        decoder.take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl Blob for Entry {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let bytes = if self.is_deflated {
            self.inflate(offset, length).map_err(|error| self.damaged(&error))?
        } else {
            self.packed.read(offset, length as u64)?
        };
        // PyTorch writes 0 when it is told to save the time of computing checksums.
        let can_be_checked = length as u64 == self.size && self.checksum != 0;
        if can_be_checked && zip_checksum(&bytes) != self.checksum {
            return Err(self.damaged(&"its checksum is wrong"));
        }
        Ok(bytes)
    }
}
