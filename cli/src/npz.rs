//! NumPy's .npz files: a zip of named arrays.

use std::fs::File;
use std::io::{Cursor, Write};
use std::path::Path;

use tensorlathe_core::npy::Array;
use tensorlathe_core::{Error, Result, Tensor};

use crate::disk::failed;

pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = File::open(path).map_err(|error| failed(path, error))?;
    let mut archive =
        zip::ZipArchive::new(file).map_err(|_| failed(path, "this is not an .npz file; save one with numpy.savez"))?;
    let count = archive.len();
    let array = |index| {
        let entry = archive.by_index(index).map_err(|error| failed(path, error))?;
        let name = entry.name().map_err(|error| failed(path, error))?.to_string();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        Ok((
            name.to_string(),
            Array::open(entry)
                .and_then(Array::whole)
                .map_err(|error| failed(path, format!("array \"{name}\": {error}")))?,
        ))
    };
    (0..count).map(array).collect()
}

pub fn encode(arrays: &[(String, Tensor)]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, tensor) in arrays {
        archive.start_file(format!("{name}.npy"), options).map_err(Error::new)?;
        archive.write_all(&tensorlathe_core::view::npy(tensor)?).map_err(Error::new)?;
    }
    Ok(archive.finish().map_err(Error::new)?.into_inner())
}
