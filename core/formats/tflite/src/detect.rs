//! How a TFLite file is recognised and opened.

use tensorlathe_format::flatbuffer::Buffer;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Conversion, Evidence, Head, ModelFiles, Reader};
use tensorlathe_ir::Result;

use crate::trailing_zip::TrailingZip;
use crate::{DIALECT, attachments, read};

pub struct TfliteReader;

impl Reader for TfliteReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["tflite", "lite"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        matches!(head.bytes, [_, _, _, _, b'T', b'F', b'L', b'3', ..]).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        if !read::leaves_weights_in(&files.main) {
            let bytes = files.bytes()?;
            return read::read(&Buffer::new(&bytes), &bytes, &files.main, signature);
        }
        let zip = TrailingZip::find(&files.main)?.map(|zip| zip.read(&files.main)).transpose()?;
        read::read(&Buffer::paged(&files.main), &zip.unwrap_or_default(), &files.main, signature)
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
