//! How a GGUF file is recognised and opened.

use tensorlathe_architectures::DIALECT;
use tensorlathe_files::File;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;

/// What the name of the first of several parts has, as in `model-00001-of-00003.gguf`.
pub const FIRST_PART: &str = "-00001-of-";

pub struct GgufReader;

impl Reader for GgufReader {
    /// Any other kind of model in the folder comes first. A projector for pictures is no model.
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        let mut files = folder.with_extension(&["gguf"]);
        let is_later_part = |name: &str| name.contains("-of-0") && !name.contains(FIRST_PART);
        files.retain(|file| !is_later_part(file.name()) && !file.name().starts_with("mmproj"));
        Some((Prominence::Checkpoint, files))
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        head.bytes.starts_with(b"GGUF").then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        crate::read::read(files, signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }
}
