//! Unpacks zip, tar and gzip files in memory.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use tar::EntryType;
use tensorlathe_ir::{Error, Result, limits};
use zip::result::ZipError;

use crate::zip_entries::without_prefix;
use crate::{File, Files, damage};

const TAR_BLOCK: u64 = 512;
const TAR_MAGIC_OFFSET: usize = 257;

/// Whether a file that starts with these bytes is an archive.
pub fn is_archive(head: &[u8]) -> bool {
    is_zip(head) || is_gzip(head) || is_tar(head)
}

/// A zip starts with an entry's header, or if it is empty with the end of its directory.
fn is_zip(head: &[u8]) -> bool {
    matches!(head, [b'P', b'K', 3 | 5, ..])
}

fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b")
}

fn is_tar(head: &[u8]) -> bool {
    let magic = head.get(TAR_MAGIC_OFFSET..).unwrap_or_default();
    magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0")
}

fn damaged(error: impl Display) -> Error {
    damage::damaged("the archive", &error)
}

fn too_large() -> Error {
    past_limit!("the archive unpacks past the limit of 3 GiB")
}

/// The files in a zip, a tar or a gzip file. The kind is told by the first bytes, not by the name.
pub fn unpacked(archive: &File) -> Result<Files> {
    let head = archive.read(0, archive.size().min(TAR_BLOCK))?;
    if is_tar(&head) {
        from_tar(&mut archive.reader(0))
    } else if is_gzip(&head) {
        from_gzip(archive)
    } else {
        from_zip(archive)
    }
}

/// Reads an entry that says it has `size` bytes, out of the `allowance` that the archive has left.
fn read_entry(entry: &mut dyn Read, size: u64, allowance: &mut u64) -> Result<Bytes> {
    *allowance = allowance.checked_sub(size).ok_or_else(too_large)?;
    let mut bytes = Vec::new();
    // Asking for one byte more takes the reader to the entry's end, where it compares checksums.
    entry.take(size + 1).read_to_end(&mut bytes).map_err(damaged)?;
    if bytes.len() as u64 != size {
        return Err(damaged(format!("a file of {size} bytes has {}", bytes.len())));
    }
    Ok(bytes.into())
}

fn from_zip(zip: &File) -> Result<Files> {
    let damaged = |error: ZipError| damage::damaged("the zip", &error);
    let in_memory = File::new(&zip.path, Arc::new(zip.read_all()?));
    let mut archive = zip::ZipArchive::with_config(without_prefix(), in_memory.reader(0)).map_err(damaged)?;
    let total = archive.decompressed_size().unwrap_or_default();
    ensure_limit!(total <= limits::UNZIPPED_BYTES.into(), "the zip unpacks to {total} bytes, past the limit of 3 GiB");
    let mut files = Files::default();
    let mut allowance = limits::UNZIPPED_BYTES;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let size = entry.size();
        let bytes = read_entry(&mut entry, size, &mut allowance)?;
        if entry.is_file() {
            files.add(&entry.name().map_err(damaged)?, Arc::new(bytes));
        }
    }
    Ok(files)
}

/// A gzip file holds a tar, or else one file that has its name without the extension.
fn from_gzip(gzip: &File) -> Result<Files> {
    let mut decoder = MultiGzDecoder::new(gzip.reader(0));
    let mut head = Vec::new();
    decoder.by_ref().take(TAR_BLOCK).read_to_end(&mut head).map_err(damaged)?;
    let mut stream = head.as_slice().chain(decoder).take(limits::UNZIPPED_BYTES);
    let files = if is_tar(&head) {
        from_gzipped_tar(&mut stream)
    } else {
        let mut bytes = Vec::new();
        let name = gzip.name().rsplit_once('.').map_or(gzip.name(), |(stem, _)| stem);
        stream.read_to_end(&mut bytes).map_err(damaged).map(|_| Files::from_bytes(name, bytes))
    };
    // A stream that reached the limit was cut there, which explains any other error.
    if stream.limit() == 0 { Err(too_large()) } else { files }
}

fn from_gzipped_tar(stream: &mut dyn Read) -> Result<Files> {
    let files = from_tar(stream)?;
    // The checksum comes after the tar's padding.
    io::copy(stream, &mut io::sink()).map_err(damaged)?;
    Ok(files)
}

/// A link gets the content of the file that it points to.
fn from_tar(stream: &mut dyn Read) -> Result<Files> {
    let mut allowance = limits::UNZIPPED_BYTES;
    let mut contents = HashMap::new();
    // Each file's path, with the path whose content it has.
    let mut members = Vec::new();
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let path = normalized(&String::from_utf8_lossy(&entry.path_bytes()));
        let link = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
        let target = match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let size = entry.size();
                contents.insert(path.clone(), read_entry(&mut entry, size, &mut allowance)?);
                path.clone()
            }
            EntryType::Link => normalized(&link),
            EntryType::Symlink => normalized(&format!("{path}/../{link}")),
            _ => continue,
        };
        members.push((path, target));
    }
    let mut files = Files::default();
    for (path, target) in members {
        // A link to what the archive lacks stays as an empty file, so that it is refused or skipped by name.
        files.add(&path, Arc::new(contents.get(&target).cloned().unwrap_or_default()));
    }
    Ok(files)
}

/// The path without its `.` and `..` parts.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    parts.join("/")
}
