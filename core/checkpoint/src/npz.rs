//! Reads the headers of an .npz file's arrays: <https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html>.
//!
//! `core/data` reads such a file as the inputs of a run. Here arrays of any type are listed, and stay in the file.

use std::sync::Arc;

use tensorlathe_files::{Cursor, File, Files, damage};
use tensorlathe_ir::{Result, list};
use tensorlathe_pickle::{ElementType, Saved, StoredTensor};
use tensorlathe_weight_files::{count_of, part};

use crate::{Checkpoint, Entry, Kind, pickle};

/// `\x93NUMPY`, as a little-endian number.
const MAGIC: u64 = 0x5950_4d55_4e93;
/// NumPy's own limit is lower, unless it is told to trust the file.
const MOST_HEADER_BYTES: u64 = 1 << 20;
/// A longer array of text is only described.
const MOST_TEXT_BYTES: u64 = 1 << 16;

struct Header {
    /// As in `<f4`. That of a structured array is a list of its fields.
    description: String,
    is_fortran: bool,
    shape: Vec<u64>,
    data_start: u64,
}

pub fn read(entries: &Files) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::new(Kind::Npz);
    for entry in entries.all() {
        match entry.path.strip_suffix(".npy") {
            Some(name) => add_array(&mut checkpoint, name, entry).map_err(|error| error.within(&entry.path))?,
            None => checkpoint.metadata.push((entry.path.clone(), format!("a file of {} bytes", entry.size()))),
        }
    }
    Ok(checkpoint)
}

fn add_array(checkpoint: &mut Checkpoint, name: &str, entry: &File) -> Result<()> {
    let Header { description, is_fortran, shape, data_start } = header(entry)?;
    let count = count_of(name, &shape)?;
    let data = part(entry, data_start, entry.size() - data_start)?;
    if let Some(element) = ElementType::of_numpy(&description) {
        // Reading the header with the elements lets the zip compare its checksum.
        let checked = File::new(&entry.path, Arc::new(WholeEntry { entry: entry.clone(), data_start }));
        let stored = StoredTensor::dense(checked, element, shape, is_fortran);
        checkpoint.tensors.push(Entry::of_elements(name.into(), stored)?);
    } else if description.contains("|O") {
        let loaded = File::new(&entry.path, Arc::new(entry.read_all()?.slice(data_start as usize..)));
        pickle::add_contents(checkpoint, name, &Saved::read(&loaded)?)?;
    } else if description.starts_with("<U") && count == 1 && data.size() <= MOST_TEXT_BYTES {
        checkpoint.metadata.push((name.into(), utf32_text(&data.read_all()?)));
    } else {
        checkpoint.metadata.push((name.into(), format!("an array of {description} with the shape {}", list(&shape))));
    }
    Ok(())
}

/// An array's elements. When all of them are asked for, the whole entry is read.
struct WholeEntry {
    entry: File,
    data_start: u64,
}

impl tensorlathe_ir::Blob for WholeEntry {
    fn size(&self) -> u64 {
        self.entry.size() - self.data_start
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<bytes::Bytes> {
        if length as u64 == self.size() {
            return Ok(self.entry.read_all()?.slice(self.data_start as usize..));
        }
        self.entry.read(self.data_start + offset, length as u64)
    }
}

fn utf32_text(bytes: &[u8]) -> String {
    let letters = bytes.as_chunks().0.iter().filter_map(|&code| char::from_u32(u32::from_le_bytes(code)));
    letters.take_while(|&letter| letter != '\0').collect()
}

fn header(entry: &File) -> Result<Header> {
    let damaged = || damage::damaged("the array", &"its header is not NumPy's");
    let mut cursor = Cursor::new(entry);
    if cursor.unsigned(6)? != MAGIC {
        return Err(damaged());
    }
    let major_version = cursor.unsigned(2)? & 0xff;
    let length = cursor.unsigned(if major_version == 1 { 2 } else { 4 })?;
    ensure_limit!(length <= MOST_HEADER_BYTES, "its header has {length} bytes, past the limit of 1 MiB");
    let text = String::from_utf8_lossy(&cursor.skip(length)?.read_all()?).into_owned();
    parse_header(&text, cursor.position).ok_or_else(damaged)
}

/// Takes apart a text such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
fn parse_header(text: &str, data_start: u64) -> Option<Header> {
    let after = |key: &str| Some(text.rsplit_once(key)?.1.trim_start());
    let description = after("'descr':")?;
    let description = match description.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'')?.0,
        None => &description[..=description.rfind(']')?],
    };
    let (sizes, _) = after("'shape':")?.strip_prefix('(')?.split_once(')')?;
    // Python 2 wrote an L after a long integer.
    let sizes = sizes.split(',').map(|size| size.trim().trim_end_matches('L')).filter(|size| !size.is_empty());
    Some(Header {
        description: description.into(),
        is_fortran: after("'fortran_order':")?.starts_with("True"),
        shape: sizes.map(|size| size.parse().ok()).collect::<Option<_>>()?,
        data_start,
    })
}
