//! Reads models from disk, and writes results so that a failure leaves no half file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;
use bytes::Bytes;
use tensorlathe_core::{Blob, Error, Files, Result};

/// A folder with more files than this is not a model's.
const MOST_FILES: usize = 100_000;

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
        let mut bytes = vec![0; length];
        let read = File::open(&self.path)
            .and_then(|mut file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)));
        read.map(|()| bytes.into()).map_err(|error| failed(&self.path, error))
    }
}

fn blob(path: &Path) -> Result<Arc<dyn Blob>> {
    let metadata = path.metadata().map_err(|error| failed(path, error))?;
    if !metadata.is_file() {
        return Err(failed(path, "this is neither a file nor a folder"));
    }
    Ok(Arc::new(OnDisk { path: path.to_path_buf(), size: metadata.len() }))
}

/// A folder's files, or one file with a way to find those beside it.
pub fn files(path: &Path) -> Result<Files> {
    let mut files = Files::default();
    if !path.is_dir() {
        files.add(&path.to_string_lossy(), blob(path)?);
        let folder = path.with_file_name("");
        files.find_side_files(move |side| blob(&folder.join(side)).ok());
        return Ok(files);
    }
    for (count, entry) in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().enumerate() {
        let entry = entry.map_err(|error| failed(path, error))?;
        if count > MOST_FILES {
            return Err(failed(path, format!("the folder is past the limit of {MOST_FILES} files")));
        }
        if entry.path().is_file() {
            files.add(&entry.path().to_string_lossy(), blob(entry.path())?);
        }
    }
    Ok(files)
}

pub fn refuse_overwriting<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
        return Err(failed(output, "this is one of the inputs; write to another name"));
    }
    Ok(())
}

/// Files in one folder that take their names only once all are whole.
pub struct Outputs<'a> {
    beside: &'a Path,
    files: Vec<(PathBuf, AtomicWriteFile)>,
}

impl<'a> Outputs<'a> {
    pub fn beside(path: &'a Path) -> Self {
        Self { beside: path, files: vec![] }
    }

    pub fn append(&mut self, name: impl AsRef<OsStr>, bytes: &[u8]) -> Result<()> {
        let path = self.beside.with_file_name(name);
        let at = self.files.iter().position(|own| own.0 == path).unwrap_or(self.files.len());
        if at == self.files.len() {
            self.files.push((path.clone(), AtomicWriteFile::open(&path).map_err(|error| failed(&path, error))?));
        }
        self.files[at].1.write_all(bytes).map_err(|error| failed(&path, error))
    }

    /// The first file, which names the others, comes last.
    pub fn finish(self) -> Result<()> {
        let mut files = self.files.into_iter().rev();
        files.try_for_each(|(path, file)| file.commit().map_err(|error| failed(&path, error)))
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut outputs = Outputs::beside(path);
    outputs.append(path.file_name().ok_or_else(|| failed(path, "this names no file"))?, bytes)?;
    outputs.finish()
}
