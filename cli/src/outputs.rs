//! Writes results, so that a failure leaves no half file and no input is replaced.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use same_file::Handle;
use tensorlathe_core::Result;

use crate::disk::{self, failed};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

enum Writer {
    /// A file, which takes its name once it is whole.
    Atomic(AtomicWriteFile),
    /// A pipe, a device or standard output, which must stay what it is.
    Direct(Box<dyn Write>),
}

/// Files that take their names only once all are whole.
#[derive(Default)]
pub struct Outputs {
    files: Vec<(PathBuf, Writer)>,
}

impl Outputs {
    pub fn append(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let at = self.files.iter().position(|(opened, _)| opened == path).unwrap_or(self.files.len());
        if at == self.files.len() {
            check(self.paths().chain([path]))?;
            self.files.push((path.into(), open(path).map_err(|error| failed(path, error))?));
        }
        let written = match &mut self.files[at].1 {
            Writer::Atomic(file) => file.write_all(bytes),
            Writer::Direct(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        };
        written.map_err(|error| failed(path, error))
    }

    /// The first file, which may name the others, comes last.
    pub fn finish(self) -> Result<()> {
        // Weights are read as they are written, so there may be more inputs by now.
        check(self.paths())?;
        self.files.into_iter().rev().try_for_each(|(path, writer)| match writer {
            Writer::Atomic(file) => file.commit().map_err(|error| failed(&path, error)),
            Writer::Direct(_) => Ok(()),
        })
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path())
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut outputs = Outputs::default();
    outputs.append(path, bytes)?;
    outputs.finish()
}

/// Refuses paths that cannot be written, that are inputs, or of which two are one file.
///
/// Writing checks this too. Calling it first spares the user the wait for a result that cannot be saved.
pub fn check<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let mut taken: Vec<PathBuf> = vec![];
    for path in paths {
        match path.metadata() {
            Ok(found) if found.is_dir() => return Err(failed(path, "this is a folder; name a file to write")),
            Ok(found) if !found.is_file() => continue,
            Ok(_) if disk::is_input(path) => {
                return Err(failed(path, "this is one of the inputs, or part of one; write to another name"));
            }
            Ok(found) if found.permissions().readonly() => return Err(failed(path, "this file is read-only")),
            _ => {}
        }
        let place = destination(path).map_err(|error| failed(path, error))?;
        if taken.iter().any(|other| *other == place || disk::are_one_file(other, &place)) {
            return Err(failed(path, "two results would be written to this file; give each a name of its own"));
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
