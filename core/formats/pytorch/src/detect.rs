//! How an exported program is recognised and opened.

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Head, ModelFiles, Reader};
use tensorlathe_ir::Result;

use crate::dialect::DIALECT;

/// How the path of the first file that PyTorch writes starts, after the archive's one folder.
const FIRST_PATHS: [&str; 5] = [
    "data/weights/weight_",
    "data/weights/model.pt",
    "data/weights/model_weights_config.json",
    "data/aotinductor/",
    "archive_format",
];
/// The graph's file in the archives of PyTorch 2.7 and earlier.
pub const FLAT_PROGRAM: &str = "serialized_exported_program.json";

pub struct ProgramReader;

impl Reader for ProgramReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["pt2"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        let path = first_path(head.bytes)?;
        let (_, inner) = path.split_once('/').unwrap_or_default();
        let starts_as_one = path == FLAT_PROGRAM || FIRST_PATHS.iter().any(|start| inner.starts_with(start));
        let is_named_as_one = head.file.extension() == "pt2" && inner != "data.pkl";
        (starts_as_one || is_named_as_one).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        crate::read::read(&files.main, signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }

    fn has_channels_first(&self) -> bool {
        true
    }
}

/// The path in the header of a zip's first entry.
fn first_path(head: &[u8]) -> Option<&str> {
    let (header, rest) = head.strip_prefix(b"PK\x03\x04")?.split_at_checked(26)?;
    let length = u16::from_le_bytes([header[22], header[23]]);
    str::from_utf8(rest.get(..length.into())?).ok()
}
