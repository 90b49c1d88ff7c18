//! Turns the files of a folder into one zip as they are written.

use std::cell::RefCell;
use std::io::{self, Write};

use tensorlathe_core::{Error, Result};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Sink;

/// What the zip's writer has given, and the sink has not yet taken.
struct Pending<'a>(&'a RefCell<Vec<u8>>);

impl Write for Pending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hands `sink` the zip `name`. `write_folder` gets the name of the folder in it, and a sink for that folder's files.
pub fn zipped(name: &str, sink: Sink, write_folder: &mut dyn FnMut(&str, Sink) -> Result<()>) -> Result<()> {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let folder = if stem.trim_matches('.').is_empty() { "model" } else { stem };
    let pending = RefCell::default();
    let mut writer = ZipWriter::new_stream(Pending(&pending));
    // Weights hardly shrink, and those that are only stored can be read where they lie.
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut current_path = String::new();
    write_folder(folder, &mut |path, bytes| {
        if path != current_path {
            writer.start_file(path, stored).map_err(Error::new)?;
            current_path = path.into();
        }
        writer.write_all(bytes).map_err(Error::new)?;
        sink(name, &pending.take())
    })?;
    writer.finish().map_err(Error::new)?;
    sink(name, &pending.take())
}
