//! Writes a package: a folder, which its target gives as a zip. The output's name says which of the two is wanted.

use std::io::{Cursor, Read};
use std::path::Path;

use tensorlathe_core::{Result, TargetListing};

use crate::disk::{extension_of, failed};
use crate::outputs::Outputs;

const CHUNK_BYTES: usize = 1 << 18;

/// The extension of the target, such as `mlpackage.zip`, if `output` names its package or the zip of that.
pub fn zipped_extension(output: &Path) -> Option<String> {
    let name = output.file_name()?.to_string_lossy().to_lowercase();
    let zipped_name = format!("{}.zip", name.trim_end_matches(".zip"));
    let mut extensions = TargetListing::all().into_iter().map(|target| target.extension);
    extensions.find(|extension| zipped_name.ends_with(&format!(".{extension}")))
}

pub fn names_package_folder(output: &Path) -> bool {
    extension_of(output) != "zip" && zipped_extension(output).is_some()
}

/// Writes the files of `zip` into the folder `output`.
pub fn unpack(outputs: &mut Outputs, output: &Path, zip: &[u8]) -> Result<()> {
    let folder_name = output.file_name().unwrap_or_default().to_string_lossy();
    let mut archive = zip::ZipArchive::new(Cursor::new(zip)).map_err(|error| failed(output, error))?;
    let mut chunk = vec![0; CHUNK_BYTES];
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| failed(output, error))?;
        let path = format!("{folder_name}/{}", entry.name().map_err(|error| failed(output, error))?);
        loop {
            let length = entry.read(&mut chunk).map_err(|error| failed(output, error))?;
            outputs.append_under(&output.with_file_name(""), &path, &chunk[..length])?;
            if length == 0 {
                break;
            }
        }
    }
    Ok(())
}
