//! Writes results, so that a failure leaves no half file and no input is replaced.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use same_file::Handle;
use tensorlathe_core::{ErrorKind, Result};

use crate::convert::WrittenFile;
use crate::disk::{Disk, are_one_file, failed};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

enum Writer {
    /// A file, which takes its name once it is whole.
    Atomic(AtomicWriteFile),
    /// A pipe, a device or standard output, which must stay what it is.
    Direct(Box<dyn Write>),
}

/// Files that take their names only once all are whole.
pub struct Outputs<'a> {
    disk: &'a Disk,
    files: Vec<(WrittenFile, Writer)>,
}

impl<'a> Outputs<'a> {
    /// Checking the `planned` paths now spares the user the wait for a result that cannot be saved.
    pub fn new<'p>(disk: &'a Disk, planned: impl IntoIterator<Item = &'p Path>) -> Result<Self> {
        check(disk, planned).map(|()| Self { disk, files: vec![] })
    }

    pub fn append(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let at = self.paths().position(|opened| opened == path).unwrap_or(self.files.len());
        if at == self.files.len() {
            check(self.disk, self.paths().chain([path]))?;
            let writer = open(path).map_err(|error| failed(path, error))?;
            self.files.push((WrittenFile { path: path.into(), bytes: 0 }, writer));
        }
        let (file, writer) = &mut self.files[at];
        file.bytes += bytes.len() as u64;
        let written = match writer {
            Writer::Atomic(file) => file.write_all(bytes),
            Writer::Direct(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        };
        written.map_err(|error| failed(path, error))
    }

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
    let mut taken: Vec<PathBuf> = vec![];
    for path in paths {
        let refused = |cause| Err(failed(path, cause).with_kind(ErrorKind::BadOption));
        match path.metadata() {
            Ok(found) if found.is_dir() => return refused("this is a folder; name a file to write"),
            Ok(found) if !found.is_file() => continue,
            Ok(_) if disk.is_input(path) => {
                return refused("this is one of the inputs, or part of one; write to another name");
            }
            Ok(found) if found.permissions().readonly() => return Err(failed(path, "this file is read-only")),
            _ => {}
        }
        let place = destination(path).map_err(|error| failed(path, error))?;
        if taken.iter().any(|other| *other == place || are_one_file(other, &place)) {
            return refused("two results would be written to this file; give each a name of its own");
        }
        taken.push(place);
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<Writer> {
    Ok(match path.metadata() {
        Ok(found) if !found.is_file() => Writer::Direct(Box::new(File::options().write(true).open(path)?)),
        Ok(_) if is_standard_output(path) => Writer::Direct(Box::new(io::stdout())),
        _ => Writer::Atomic(AtomicWriteFile::open(destination(path)?)?),
    })
}

fn is_standard_output(path: &Path) -> bool {
    matches!((Handle::stdout(), Handle::from_path(path)), (Ok(stdout), Ok(file)) if stdout == file)
}

/// Where a write to `path` lands, through any symbolic links. No file need be there yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    let mut place = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (folder, name) = place.parent().zip(place.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        let folder = folder.canonicalize()?;
        match place.read_link() {
            Ok(target) => place = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("its symbolic links go round in a circle"))
}
