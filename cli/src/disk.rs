//! Reads models and data from disk, and remembers which files those were.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use tensorlathe_core::{Blob, Error, ErrorKind, Files, Result};

/// A folder with more files than this is not a model's.
const MOST_FILES: usize = 100_000;
/// The parts of a SavedModel that TensorFlow may need, and that are not read here.
const UNREAD_PARTS: [&str; 2] = ["fingerprint.pb", "keras_metadata.pb"];
const CHANGED: &str = "the file has changed since it was opened; open it again";

/// Puts a side file in place before it is sought, given its path from the model's folder.
pub type Supplier = Arc<dyn Fn(&str) + Send + Sync>;
/// Takes a warning about a file that is skipped.
type Warn<'a> = &'a dyn Fn(&str);

/// A file's size and time of change, which show whether it has been written to since.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self { size: metadata.len(), modified: metadata.modified().ok() }
    }
}

/// The files that have been read from, which no result may replace. Only the readers know which files of a folder make
/// up a model, and an earlier result that lies among them may well be replaced.
#[derive(Clone, Default)]
pub struct Disk {
    /// By absolute path, since a script may change its folder while a model is open.
    inputs: Arc<Mutex<BTreeMap<PathBuf, Stamp>>>,
    /// The record of a model that was opened earlier. It may still grow, since weights are read when they are needed.
    earlier: Option<Box<Disk>>,
}

/// Whether the walk of a folder enters the folders that symbolic links lead to.
#[derive(PartialEq)]
enum Links {
    Follow,
    Ignore,
}

/// A file that is read in pieces, as they are needed.
struct DiskFile {
    /// The path as the user gave it, for messages.
    path: PathBuf,
    absolute: PathBuf,
    stamp: Stamp,
    disk: Disk,
}

/// In lower case, and without the dot.
pub(crate) fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// An error about the file at `path`.
pub fn failed(path: &Path, error: impl Display) -> Error {
    Error::new(error).in_file(&path.to_string_lossy())
}

impl DiskFile {
    fn read_unchanged(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut file = File::open(&self.absolute)?;
        // Another model's bytes at the same offsets would pass for weights.
        if Stamp::from(file.metadata()?) != self.stamp {
            return Err(io::Error::other(CHANGED));
        }
        let mut bytes = vec![0; length];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl Blob for DiskFile {
    fn size(&self) -> u64 {
        self.stamp.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.disk.remember(&self.absolute);
        self.read_unchanged(offset, length).map_err(|error| failed(&self.path, error))
    }
}

/// Whether two paths lead to one plain file, by links of either kind.
pub fn are_one_file(first: &Path, second: &Path) -> bool {
    // Comparing opens both, and opening a pipe would wait for its other end.
    first.is_file() && second.is_file() && same_file::is_same_file(first, second).unwrap_or(false)
}

impl Disk {
    /// A record for later work. It protects this one's files too, but adds none to them.
    pub fn for_later_work(&self) -> Self {
        Self { inputs: Arc::default(), earlier: Some(Box::new(self.clone())) }
    }

    fn inputs(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Stamp>> {
        self.inputs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks a file as an input.
    pub fn remember(&self, path: &Path) {
        let Ok(path) = std::path::absolute(path) else { return };
        let mut inputs = self.inputs();
        if inputs.contains_key(&path) {
            return;
        }
        let mut files = Vec::new();
        if path.file_stem().is_some_and(|stem| stem == "saved_model") {
            files.extend(UNREAD_PARTS.map(|name| path.with_file_name(name)));
        }
        files.push(path);
        for file in files {
            if let Ok(metadata) = file.metadata() {
                inputs.insert(file, metadata.into());
            }
        }
    }

    pub(crate) fn is_input(&self, path: &Path) -> bool {
        self.inputs().keys().any(|input| are_one_file(input, path))
            || self.earlier.as_ref().is_some_and(|earlier| earlier.is_input(path))
    }

    /// The inputs, without those of an earlier model. It fails if one of them has changed since it was read.
    pub fn unchanged_inputs(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (path, stamp) in self.inputs().iter() {
            let metadata = path.metadata().map_err(|error| failed(path, error))?;
            if Stamp::from(metadata) != *stamp {
                return Err(failed(path, CHANGED));
            }
            paths.push(path.clone());
        }
        Ok(paths)
    }

    /// Reads a text file, and marks it as an input.
    pub(crate) fn text(&self, path: &Path) -> Result<String> {
        self.remember(path);
        std::fs::read_to_string(path).map_err(|error| failed(path, error))
    }

    fn blob(&self, path: &Path, absolute: &Path) -> Result<Arc<dyn Blob>> {
        let metadata = absolute.metadata().map_err(|error| failed(path, error))?;
        if !metadata.is_file() {
            return Err(failed(path, "this is neither a file nor a folder"));
        }
        Ok(Arc::new(DiskFile {
            path: path.into(),
            absolute: absolute.into(),
            stamp: metadata.into(),
            disk: self.clone(),
        }))
    }

    fn add_file(&self, files: &mut Files, path: &Path) -> Result<()> {
        files.add(&path.to_string_lossy(), self.blob(path, &absolute(path)?)?);
        Ok(())
    }

    /// A model: a folder's files, or one file with a way to find those beside it.
    pub fn model(&self, path: &Path, supplier: Option<Supplier>, warn: Warn) -> Result<Files> {
        if path.is_dir() {
            // A link such as `latest` would make one model look like two.
            return self.folder(path, Links::Ignore, warn);
        }
        let mut files = Files::default();
        self.add_file(&mut files, path)?;
        let folder = path.with_file_name("");
        let absolute_folder = absolute(path)?.with_file_name("");
        let disk = self.clone();
        files.find_side_files(move |side_path| {
            if let Some(supply) = &supplier {
                supply(side_path);
            }
            disk.blob(&folder.join(side_path), &absolute_folder.join(side_path)).ok()
        });
        Ok(files)
    }

    /// Samples or inputs: a folder's files, one file, or what comes through a pipe.
    pub(crate) fn data(&self, path: &Path, warn: Warn) -> Result<Files> {
        if path.is_dir() {
            return self.folder(path, Links::Follow, warn);
        }
        if !path.is_file() {
            let piped = std::fs::read(path).map_err(|error| failed(path, error))?;
            return Ok(Files::from_bytes(&path.to_string_lossy(), piped));
        }
        let mut files = Files::default();
        self.add_file(&mut files, path)?;
        Ok(files)
    }

    fn folder(&self, path: &Path, links: Links, warn: Warn) -> Result<Files> {
        let mut files = Files::default();
        let entries = walkdir::WalkDir::new(path).follow_links(links == Links::Follow).sort_by_file_name();
        for (count, entry) in entries.into_iter().enumerate() {
            if count > MOST_FILES {
                let cause = format!("the folder is past the limit of {MOST_FILES} files");
                return Err(failed(path, cause).with_kind(ErrorKind::Limit));
            }
            match entry {
                Ok(entry) if entry.path().is_file() => self.add_file(&mut files, entry.path())?,
                Ok(_) => {}
                Err(error) => match error.path().filter(|unreadable| unreadable.is_symlink()) {
                    Some(link) => warn(&format!("{}: skipped, since the link is broken or circular.", link.display())),
                    None => return Err(failed(path, error)),
                },
            }
        }
        Ok(files)
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| failed(path, error))
}
