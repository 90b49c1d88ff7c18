//! How a TFLite file is recognised and opened.

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Conversion, Evidence, Head, ModelFiles, Reader};
use tensorlathe_ir::{Result, limits};

use crate::{DIALECT, attachments, read};

/// The tables of a file that is too large to read whole lie within this many bytes of its start.
const TABLE_BYTES: u64 = 64 << 20;

pub struct TfliteReader;

impl Reader for TfliteReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["tflite", "lite"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        matches!(head.bytes, [_, _, _, _, b'T', b'F', b'L', b'3', ..]).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let is_huge = files.main.size() > limits::BYTES as u64;
        let bytes = match is_huge {
            true => files.first_bytes(TABLE_BYTES)?,
            // Unlike `files.bytes()`, this lets go of them once the graph has been read.
            false if read::leaves_weights_in(&files.main) => files.main.read_all()?,
            false => files.bytes()?,
        };
        read::read(bytes, &files.main, signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.native_ops()
    }

    fn losses(&self, conversion: &Conversion) -> Vec<String> {
        attachments::losses(conversion)
    }

    fn averages_integers(&self) -> bool {
        true
    }
}
