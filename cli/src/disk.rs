//! Reads models and data from disk, and remembers which files those were.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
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
/// Hears of what is skipped.
type Warn<'a> = &'a dyn Fn(&str);

/// What shows that a file has been written to.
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
    /// That of a model which was opened earlier. Its weights are read when they are needed.
    earlier: Option<Box<Disk>>,
}

struct OnDisk {
    /// As the user gave it.
    path: PathBuf,
    absolute: PathBuf,
    stamp: Stamp,
    disk: Disk,
}

pub fn failed(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::new(error).in_file(&path.to_string_lossy())
}

impl Blob for OnDisk {
    fn size(&self) -> u64 {
        self.stamp.size
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.disk.remember(&self.absolute);
        let read = || {
            let mut file = File::open(&self.absolute)?;
            // Another model's bytes at the same offsets would pass for weights.
            if Stamp::from(file.metadata()?) != self.stamp {
                return Err(std::io::Error::other(CHANGED));
            }
            let mut bytes = vec![0; length];
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes).map(|()| bytes.into())
        };
        read().map_err(|error| failed(&self.path, error))
    }
}

/// Whether two paths lead to one plain file, by links of either kind.
pub fn are_one_file(first: &Path, second: &Path) -> bool {
    // Comparing opens both, and opening a pipe would wait for its other end.
    first.is_file() && second.is_file() && same_file::is_same_file(first, second).unwrap_or(false)
}

impl Disk {
    /// One for later work, which also spares this one's files but adds none to them.
    pub fn continued(&self) -> Self {
        Self { inputs: Arc::default(), earlier: Some(Box::new(self.clone())) }
    }

    fn inputs(&self) -> std::sync::MutexGuard<'_, BTreeMap<PathBuf, Stamp>> {
        self.inputs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks a file as an input.
    pub fn remember(&self, path: &Path) {
        let Ok(path) = std::path::absolute(path) else { return };
        let mut inputs = self.inputs();
        if inputs.contains_key(&path) {
            return;
        }
        let is_saved_model = path.file_stem().is_some_and(|stem| stem == "saved_model");
        let parts = UNREAD_PARTS.iter().filter(|_| is_saved_model).map(|name| path.with_file_name(name));
        for file in parts.chain([path.clone()]) {
            inputs.extend(file.metadata().map(|metadata| (file, metadata.into())));
        }
    }

    pub(crate) fn is_input(&self, path: &Path) -> bool {
        self.inputs().keys().any(|input| are_one_file(input, path))
            || self.earlier.as_ref().is_some_and(|earlier| earlier.is_input(path))
    }

    /// The inputs, but for the earlier ones. It fails if one of them is no longer what was read.
    pub fn unchanged_inputs(&self) -> Result<Vec<PathBuf>> {
        let checked = |(path, stamp): (&PathBuf, &Stamp)| match path.metadata().map(Stamp::from) {
            Ok(now) if now == *stamp => Ok(path.clone()),
            Ok(_) => Err(failed(path, CHANGED)),
            Err(error) => Err(failed(path, error)),
        };
        self.inputs().iter().map(checked).collect()
    }

    pub(crate) fn text(&self, path: &Path) -> Result<String> {
        self.remember(path);
        std::fs::read_to_string(path).map_err(|error| failed(path, error))
    }

    fn blob(&self, path: &Path, absolute: &Path) -> Result<Arc<dyn Blob>> {
        let metadata = absolute.metadata().map_err(|error| failed(path, error))?;
        if !metadata.is_file() {
            return Err(failed(path, "this is neither a file nor a folder"));
        }
        Ok(Arc::new(OnDisk {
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
            return self.folder(path, false, warn);
        }
        let mut files = Files::default();
        self.add_file(&mut files, path)?;
        let folder = path.with_file_name("");
        let absolute_folder = absolute(path)?.with_file_name("");
        let disk = self.clone();
        files.find_side_files(move |side| {
            if let Some(supply) = &supplier {
                supply(side);
            }
            disk.blob(&folder.join(side), &absolute_folder.join(side)).ok()
        });
        Ok(files)
    }

    /// Samples or inputs: a folder's files, one file, or what comes through a pipe.
    pub(crate) fn data(&self, path: &Path, warn: Warn) -> Result<Files> {
        if path.is_dir() {
            return self.folder(path, true, warn);
        }
        if !path.is_file() {
            let piped = std::fs::read(path).map_err(|error| failed(path, error))?;
            return Ok(Files::from_bytes(&path.to_string_lossy(), piped));
        }
        let mut files = Files::default();
        self.add_file(&mut files, path).map(|()| files)
    }

    fn folder(&self, path: &Path, follows_links: bool, warn: Warn) -> Result<Files> {
        let mut files = Files::default();
        let entries = walkdir::WalkDir::new(path).follow_links(follows_links).sort_by_file_name();
        for (count, entry) in entries.into_iter().enumerate() {
            if count > MOST_FILES {
                let cause = format!("the folder is past the limit of {MOST_FILES} files");
                return Err(failed(path, cause).with_kind(ErrorKind::Limit));
            }
            match entry {
                Ok(entry) if entry.path().is_file() => self.add_file(&mut files, entry.path())?,
                Ok(_) => {}
                Err(error) => match error.path().filter(|place| place.is_symlink()) {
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
