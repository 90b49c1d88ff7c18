//! The files that make up a model. This crate opens none itself.

use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Error, Result, limits};

/// Bytes that can be read at any offset.
pub trait Blob: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> u64;
    /// Reads a range that lies within `size`.
    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes>;
}

impl Blob for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        Ok(self.slice(offset as usize..offset as usize + length))
    }
}

#[derive(Clone)]
pub(crate) struct File {
    pub path: String,
    blob: Arc<dyn Blob>,
}

impl File {
    pub fn size(&self) -> u64 {
        self.blob.size()
    }

    pub fn check_range(&self, offset: u64, length: u64) -> Result<()> {
        let end = offset.saturating_add(length);
        ensure!(end <= self.size(), "{} is cut short: it has {} bytes, and {end} are needed", self.path, self.size());
        Ok(())
    }

    pub fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        self.check_range(offset, length)?;
        ensure!(length <= limits::BYTES as u64, "{length} bytes in one piece are past the limit of 2 GiB");
        self.blob.read_at(offset, length as usize)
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
}

pub(crate) struct Reader {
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
pub(crate) fn refuse_stand_in(head: &[u8]) -> Result<()> {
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

/// A model's files: one file, the contents of a folder, or a zip of either.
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
    pub fn find_side_files(&mut self, finder: impl Fn(&str) -> Option<Arc<dyn Blob>> + Send + Sync + 'static) {
        self.finder = Some(Arc::new(finder));
    }

    pub(crate) fn all(&self) -> &[File] {
        &self.files
    }

    /// The file at `path` from the folder of `model`. Letter case is ignored, and so are folders if the name is unique.
    pub(crate) fn beside(&self, model: &File, path: &str) -> Result<File> {
        let path = path.replace('\\', "/");
        let parts: Vec<&str> = path.split('/').filter(|part| *part != ".").collect();
        let escapes = parts.iter().any(|part| part.is_empty() || *part == ".." || part.contains(':'));
        ensure!(!escapes, "the side file \"{path}\" lies outside the model's folder");
        let (path, name) = (parts.join("/"), parts.last().copied().unwrap_or_default());
        let whole = format!("{}{path}", &model.path[..model.path.len() - model.name().len()]);
        let namesakes: Vec<&File> = self.files.iter().filter(|file| file.name().eq_ignore_ascii_case(name)).collect();
        let exact = namesakes.iter().find(|file| file.path.eq_ignore_ascii_case(&whole));
        let added = exact.or(namesakes.first().filter(|_| namesakes.len() == 1)).map(|&file| file.clone());
        let found = added.or_else(|| Some(File { blob: self.finder.as_ref()?(&path)?, path: path.clone() }));
        let found =
            found.ok_or_else(|| invalid!("{path} is missing; open the model together with its whole folder"))?;
        if found.size() <= MOST_STAND_IN_BYTES {
            refuse_stand_in(&found.read(0, found.size().min(64))?).map_err(|error| error.within(&path))?;
        }
        Ok(found)
    }

    pub(crate) fn unzipped(zip: &File) -> Result<Self> {
        let damaged = |error: &dyn std::fmt::Display| invalid!("the zip is cut short or damaged ({error})");
        let mut archive = zip::ZipArchive::new(Cursor::new(zip.read_all()?)).map_err(|error| damaged(&error))?;
        let total = archive.decompressed_size().unwrap_or_default();
        ensure!(total <= limits::UNZIPPED_BYTES.into(), "the zip unpacks to {total} bytes, past the limit of 3 GiB");
        let (mut files, mut left) = (Self::default(), limits::UNZIPPED_BYTES);
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(|error| damaged(&error))?;
            let (mut bytes, size) = (Vec::new(), entry.size());
            left = left.checked_sub(size).ok_or_else(|| Error::new("the zip unpacks past the limit of 3 GiB"))?;
            entry.by_ref().take(size + 1).read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
            if entry.is_file() {
                files.add(&entry.name().map_err(|error| damaged(&error))?, Arc::new(Bytes::from(bytes)));
            }
        }
        Ok(files)
    }
}
