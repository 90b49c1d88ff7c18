//! NumPy's .npz files: a zip of named arrays.

use std::fs::File;
use std::io::{Cursor, Write};
use std::path::Path;

use tensorlathe_core::{Error, Result, Tensor};
use tensorlathe_data::npy;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::disk::failed;

pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = File::open(path).map_err(|error| failed(path, error))?;
    npy::read_archive(file).map_err(|error| error.in_file(&path.to_string_lossy()))
}

/// The bytes of an uncompressed .npz file.
pub fn encode(arrays: &[(String, Tensor)]) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, tensor) in arrays {
        archive.start_file(format!("{name}.npy"), options).map_err(Error::new)?;
        archive.write_all(&tensorlathe_view::npy(tensor)?).map_err(Error::new)?;
    }
    Ok(archive.finish().map_err(Error::new)?.into_inner())
}
