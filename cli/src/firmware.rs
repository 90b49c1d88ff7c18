//! Saves a result that is whole in memory, either as it is or as C++ for a microcontroller.

use std::path::{Path, PathBuf};

use tensorlathe_core::{ConvertOptions, Footprint, Result};

use crate::disk::extension_of;
use crate::outputs::Outputs;

pub const CPP_EXTENSIONS: [&str; 2] = ["cc", "cpp"];

pub fn names_cpp(output: &Path) -> bool {
    CPP_EXTENSIONS.contains(&extension_of(output).as_str())
}

/// The header that goes with an output, if that is C++.
pub fn header_of(output: &Path) -> Option<PathBuf> {
    names_cpp(output).then(|| output.with_extension("h"))
}

/// Gives what the result takes on its microcontroller, if it is for one.
pub fn save(outputs: &mut Outputs, output: &Path, options: &ConvertOptions, file: &[u8]) -> Result<Option<Footprint>> {
    match header_of(output) {
        Some(header_path) => {
            let name = output.file_name().unwrap_or_default().to_string_lossy();
            let [source, header] = options.cpp_sources(file, &name).map_err(|error| error.about_file(&name))?;
            outputs.append(output, source.text.as_bytes())?;
            outputs.append(&header_path, header.text.as_bytes())?;
        }
        None => outputs.append(output, file)?,
    }
    options.footprint(file)
}

pub fn footprint_text(Footprint { flash_bytes, arena_bytes, tensor_bytes, .. }: &Footprint) -> String {
    format!(
        "the model takes {flash_bytes} bytes of flash, and an arena of {arena_bytes} bytes of RAM, of which tensors \
         take {tensor_bytes}"
    )
}
