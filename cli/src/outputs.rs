//! Writes results, so that a failure leaves no half file and no input is replaced.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use same_file::Handle;
use serde::Serialize;
use tensorlathe_core::{ErrorKind, Result};

use crate::disk::{Disk, are_one_file, failed};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// A file of a result, with its size.
#[derive(Serialize)]
pub struct WrittenFile {
    #[serde(serialize_with = "crate::json::path")]
    pub path: PathBuf,
    pub bytes: u64,
}

enum Writer {
    /// A file, which takes its name once it is whole.
    Atomic(AtomicWriteFile),
    /// A pipe, a device or standard output, which must not be replaced by a file.
    Direct(Box<dyn Write>),
}

/// Files that take their names only once all are whole.
pub struct Outputs<'a> {
    disk: &'a Disk,
    files: Vec<(WrittenFile, Writer)>,
    /// It is dropped after the files, whose unfinished parts lie in these folders.
    made_folders: MadeFolders,
}

/// The folders that were made for the files, outermost first. Those that end up empty are removed again.
#[derive(Default)]
struct MadeFolders(Vec<PathBuf>);

impl Drop for MadeFolders {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            std::fs::remove_dir(folder).ok();
        }
    }
}

impl<'a> Outputs<'a> {
    /// Checking the `planned` paths now spares the user the wait for a result that cannot be saved.
    pub fn new<'p>(disk: &'a Disk, planned: impl IntoIterator<Item = &'p Path>) -> Result<Self> {
        check(disk, planned)?;
        Ok(Self { disk, files: vec![], made_folders: MadeFolders::default() })
    }

    /// Adds bytes to the file at `path`, which is opened by the first call that names it.
    pub fn append(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let index = self.index_or_open(path)?;
        let (file, writer) = &mut self.files[index];
        file.bytes += bytes.len() as u64;
        let written = match writer {
            Writer::Atomic(file) => file.write_all(bytes),
            Writer::Direct(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        };
        written.map_err(|error| failed(path, error))
    }

    /// Like [`Self::append`], for the file at `path` from the folder `root`. The folders on that path are made.
    pub fn append_under(&mut self, root: &Path, path: &str, bytes: &[u8]) -> Result<()> {
        for (slash, _) in path.match_indices('/') {
            let folder = root.join(&path[..slash]);
            if !folder.is_dir() {
                std::fs::create_dir(&folder).map_err(|error| failed(&folder, error))?;
                self.made_folders.0.push(folder);
            }
        }
        self.append(&root.join(path), bytes)
    }

    fn index_or_open(&mut self, path: &Path) -> Result<usize> {
        if let Some(index) = self.paths().position(|opened| opened == path) {
            return Ok(index);
        }
        check(self.disk, self.paths().chain([path]))?;
        let writer = open(path).map_err(|error| failed(path, error))?;
        self.files.push((WrittenFile { path: path.into(), bytes: 0 }, writer));
        Ok(self.files.len() - 1)
    }

    /// Gives each file its name.
    pub fn finish(self) -> Result<Vec<WrittenFile>> {
        // Weights are read as they are written, so there may be more inputs by now.
        check(self.disk, self.paths())?;
        let (files, writers): (Vec<_>, Vec<_>) = self.files.into_iter().unzip();
        // The first file, which may name the others, comes last.
        for (WrittenFile { path, .. }, writer) in files.iter().zip(writers).rev() {
            if let Writer::Atomic(file) = writer {
                file.commit().map_err(|error| failed(path, error))?;
            }
        }
        Ok(files)
    }

    /// Writes one last file, and finishes.
    pub fn finish_with(mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.append(path, bytes)?;
        self.finish().map(drop)
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(file, _)| file.path.as_path())
    }
}

/// Refuses paths that cannot be written, that are inputs, or of which two are one file.
fn check<'a>(disk: &Disk, paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let mut destinations: Vec<PathBuf> = vec![];
    for path in paths {
        let refused = |cause| Err(failed(path, cause).with_kind(ErrorKind::BadOption));
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => return refused("this is a folder; name a file to write"),
            Ok(metadata) if !metadata.is_file() => continue,
            Ok(_) if disk.is_input(path) => {
                return refused("this is one of the inputs, or part of one; write to another name");
            }
            Ok(metadata) if metadata.permissions().readonly() => return Err(failed(path, "this file is read-only")),
            _ => {}
        }
        let resolved = destination(path).map_err(|error| failed(path, error))?;
        if destinations.iter().any(|other| *other == resolved || are_one_file(other, &resolved)) {
            return refused("two results would be written to this file; give each a name of its own");
        }
        destinations.push(resolved);
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<Writer> {
    if let Ok(metadata) = path.metadata() {
        if !metadata.is_file() {
            return Ok(Writer::Direct(Box::new(File::options().write(true).open(path)?)));
        }
        if is_standard_output(path) {
            return Ok(Writer::Direct(Box::new(io::stdout())));
        }
    }
    Ok(Writer::Atomic(AtomicWriteFile::open(destination(path)?)?))
}

fn is_standard_output(path: &Path) -> bool {
    matches!((Handle::stdout(), Handle::from_path(path)), (Ok(stdout), Ok(file)) if stdout == file)
}

/// Where a write to `path` lands, through any symbolic links. No file need be there yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (folder, name) = resolved.parent().zip(resolved.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        let folder = folder.canonicalize()?;
        match resolved.read_link() {
            Ok(target) => resolved = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("its symbolic links go round in a circle"))
}
