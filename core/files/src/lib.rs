//! The files that make up a model or its data. This crate opens none itself.

#[macro_use]
extern crate tensorlathe_ir;

pub mod archive;
pub mod checksum;
mod notes;

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use tensorlathe_ir::{Blob, FileRange, Result};

pub use notes::Notes;

#[derive(Clone)]
pub struct File {
    pub path: String,
    blob: Arc<dyn Blob>,
}

impl File {
    pub fn size(&self) -> u64 {
        self.blob.size()
    }

    pub fn check_range(&self, offset: u64, length: u64) -> Result<()> {
        let end = offset.saturating_add(length);
        if end > self.size() {
            let error = invalid!("{} is cut short: it has {} bytes, and {end} are needed", self.path, self.size());
            return Err(error.about_file(&self.path));
        }
        Ok(())
    }

    /// A range of the file, which is not read yet.
    pub fn range(&self, offset: u64, length: u64) -> Result<FileRange> {
        self.check_range(offset, length)?;
        Ok(FileRange::Unloaded { blob: self.blob.clone(), offset, length })
    }

    pub fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        self.range(offset, length)?.read()
    }

    pub fn read_all(&self) -> Result<Bytes> {
        self.read(0, self.size())
    }

    pub fn reader(&self, position: u64) -> BufReader<Reader> {
        BufReader::with_capacity(1 << 20, Reader { file: self.clone(), position })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// In lower case. It is empty if the name has no dot.
    pub fn extension(&self) -> String {
        self.name().rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
    }
}

pub struct Reader {
    file: File,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.file.size().saturating_sub(self.position).min(into.len() as u64);
        let bytes = self.file.read(self.position.min(self.file.size()), length).map_err(io::Error::other)?;
        self.position += length;
        into[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.file.size().checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A Git LFS pointer or an error page has no more bytes than this.
const MOST_STAND_IN_BYTES: u64 = 1 << 20;

/// Refuses what a failed download leaves in a file's place, by its first bytes.
pub fn refuse_stand_in(head: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(head).trim_start_matches('\u{feff}').trim_start().to_lowercase();
    ensure!(
        !text.starts_with("version https://git-lfs"),
        "this is a Git LFS pointer, not the file; run `git lfs pull`"
    );
    let is_page = ["<!doctype", "<!--", "<html", "<head", "<?xml"].iter().any(|start| text.starts_with(start));
    ensure!(!is_page, "this is a web page, not the file; download the raw file");
    Ok(())
}

type Finder = dyn Fn(&str) -> Option<Arc<dyn Blob>> + Send + Sync;

/// A model's files: one file, the contents of a folder, or a zip or .tar.gz of either.
#[derive(Clone, Default)]
pub struct Files {
    files: Vec<File>,
    finder: Option<Arc<Finder>>,
}

impl Files {
    /// One file that is already in memory.
    pub fn from_bytes(name: &str, bytes: impl Into<Bytes>) -> Self {
        let mut files = Self::default();
        files.add(name, Arc::new(bytes.into()));
        files
    }

    /// Adds a file, by its path within the folder.
    pub fn add(&mut self, path: &str, blob: Arc<dyn Blob>) {
        let file = File { path: path.replace('\\', "/"), blob };
        if !file.path.contains("__MACOSX/") && !file.name().starts_with("._") {
            self.files.push(file);
        }
    }

    /// Gives a way to open side files that were not added, by their path from the model's folder.
    ///
    /// It is asked once for each path.
    pub fn find_side_files(&mut self, finder: impl Fn(&str) -> Option<Arc<dyn Blob>> + Send + Sync + 'static) {
        let answers = Mutex::new(HashMap::new());
        self.finder = Some(Arc::new(move |path: &str| {
            let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
            answers.entry(path.to_string()).or_insert_with(|| finder(path)).clone()
        }));
    }

    #[doc(hidden)]
    pub fn all(&self) -> &[File] {
        &self.files
    }

    /// All but the hidden files and those in hidden folders, which go into `notes`.
    #[doc(hidden)]
    pub fn visible(&self, notes: &Notes) -> Vec<&File> {
        // What all paths start with is the user's choice, and may well lie in a folder such as `.cache`.
        let first: Vec<&str> = self.files.first().map_or("", |file| &file.path).split('/').collect();
        let shared_parts = |file: &File| file.path.split('/').zip(&first).take_while(|(a, b)| a == *b).count();
        let chosen = self.files.iter().map(shared_parts).min().unwrap_or_default();
        let is_hidden = |part: &&str| part.starts_with('.') && !matches!(*part, "." | "..");
        let is_visible = |file: &&File| {
            let parts: Vec<&str> = file.path.split('/').collect();
            let Some(hidden) = parts[chosen..].iter().position(is_hidden) else { return true };
            notes.add(&parts[..=chosen + hidden].join("/"), "skipped as hidden");
            false
        };
        self.files.iter().filter(is_visible).collect()
    }

    /// The file at `path` from the folder of `model`. Letter case is ignored, and so are folders if the name is unique.
    #[doc(hidden)]
    pub fn beside(&self, model: &File, path: &str) -> Result<File> {
        let path = path.replace('\\', "/");
        let parts: Vec<&str> = path.split('/').filter(|part| *part != ".").collect();
        let escapes = parts.iter().any(|part| part.is_empty() || *part == ".." || part.contains(':'));
        ensure!(!escapes, "the side file \"{path}\" lies outside the model's folder");
        let path = parts.join("/");
        let name = parts.last().copied().unwrap_or_default();
        let whole = format!("{}{path}", &model.path[..model.path.len() - model.name().len()]);
        let namesakes: Vec<&File> = self.files.iter().filter(|file| file.name().eq_ignore_ascii_case(name)).collect();
        let exact = namesakes.iter().find(|file| file.path.eq_ignore_ascii_case(&whole));
        let added = exact.or(namesakes.first().filter(|_| namesakes.len() == 1)).map(|&file| file.clone());
        let found = added.or_else(|| Some(File { blob: self.finder.as_ref()?(&path)?, path: path.clone() }));
        let missing = || invalid!("{path} is missing; open the model together with its whole folder");
        let found = found.ok_or_else(|| missing().about_file(&path))?;
        // Even a file that is too large to be a stand-in is read from, so that its host knows it for the model's.
        let head = found.read(0, found.size().min(64))?;
        if found.size() <= MOST_STAND_IN_BYTES {
            refuse_stand_in(&head).map_err(|error| error.in_file(&path))?;
        }
        Ok(found)
    }
}
