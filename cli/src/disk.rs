//! Reads models and data from disk, and remembers which files those were.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use tensorlathe_core::{Blob, Error, Files, Result};

use crate::console::warn;

/// A folder with more files than this is not a model's.
const MOST_FILES: usize = 100_000;
/// The parts of a SavedModel that TensorFlow may need, and that are not read here.
const UNREAD_PARTS: [&str; 2] = ["fingerprint.pb", "keras_metadata.pb"];

/// Each file that has been read from. Only the readers know which files of a folder make up a model, and an earlier
/// result that lies among them may well be replaced.
static INPUTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

struct OnDisk {
    path: PathBuf,
    size: u64,
}

pub fn failed(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::new(format!("{}: {error}", path.display()))
}

impl Blob for OnDisk {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        remember(&self.path);
        let mut bytes = vec![0; length];
        let read = File::open(&self.path)
            .and_then(|mut file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)));
        read.map(|()| bytes.into()).map_err(|error| failed(&self.path, error))
    }
}

/// Marks a file as an input, which no result may replace.
pub fn remember(path: &Path) {
    let mut inputs = INPUTS.lock().unwrap_or_else(PoisonError::into_inner);
    if inputs.insert(path.into()) && path.file_stem().is_some_and(|stem| stem == "saved_model") {
        inputs.extend(UNREAD_PARTS.map(|name| path.with_file_name(name)));
    }
}

pub fn is_input(path: &Path) -> bool {
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|input| are_one_file(input, path))
}

/// Whether two paths lead to one plain file, by links of either kind.
pub fn are_one_file(first: &Path, second: &Path) -> bool {
    // Comparing opens both, and opening a pipe would wait for its other end.
    first.is_file() && second.is_file() && same_file::is_same_file(first, second).unwrap_or(false)
}

/// All of a file, or of a pipe.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    remember(path);
    std::fs::read(path).map_err(|error| failed(path, error))
}

fn blob(path: &Path) -> Result<Arc<dyn Blob>> {
    let metadata = path.metadata().map_err(|error| failed(path, error))?;
    if !metadata.is_file() {
        return Err(failed(path, "this is neither a file nor a folder"));
    }
    Ok(Arc::new(OnDisk { path: path.to_path_buf(), size: metadata.len() }))
}

/// A model: a folder's files, or one file with a way to find those beside it.
pub fn model(path: &Path) -> Result<Files> {
    if path.is_dir() {
        // A link such as `latest` would make one model look like two.
        return folder(path, false);
    }
    let mut files = Files::default();
    files.add(&path.to_string_lossy(), blob(path)?);
    let folder = path.with_file_name("");
    files.find_side_files(move |side| blob(&folder.join(side)).ok());
    Ok(files)
}

/// Samples or inputs: a folder's files, one file, or what comes through a pipe.
pub fn data(path: &Path) -> Result<Files> {
    if path.is_dir() {
        return folder(path, true);
    }
    let mut files = Files::default();
    files.add(&path.to_string_lossy(), if path.is_file() { blob(path)? } else { Arc::new(Bytes::from(read(path)?)) });
    Ok(files)
}

fn folder(path: &Path, follows_links: bool) -> Result<Files> {
    let mut files = Files::default();
    let entries = walkdir::WalkDir::new(path).follow_links(follows_links).sort_by_file_name();
    for (count, entry) in entries.into_iter().enumerate() {
        if count > MOST_FILES {
            return Err(failed(path, format!("the folder is past the limit of {MOST_FILES} files")));
        }
        match entry {
            Ok(entry) if entry.path().is_file() => files.add(&entry.path().to_string_lossy(), blob(entry.path())?),
            Ok(_) => {}
            Err(error) => match error.path().filter(|place| place.is_symlink()) {
                Some(link) => warn(&format!("{}: skipped, since the link is broken or circular.", link.display())),
                None => return Err(failed(path, error)),
            },
        }
    }
    Ok(files)
}
