//! How a Core ML model is recognised and opened. In a package, the model is the one `.mlmodel` file.

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Conversion, Evidence, Head, ModelFiles, Reader};
use tensorlathe_ir::Result;

use crate::description::Interface;
use crate::dialect::DIALECT;
use crate::read::read_model;

pub struct CoreMlReader;

impl Reader for CoreMlReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["mlmodel", "mlpackage"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        // ONNX also starts with a version and a field 2. There that is a name, and here a list of features or functions.
        let [0x08, 1..0x40, 0x12, rest @ ..] = head.bytes else { return None };
        let starts_description = match after_length(rest) {
            [0x0a | 0x52, feature @ ..] | [0xa2, 0x01, feature @ ..] => after_length(feature).starts_with(&[0x0a]),
            _ => false,
        };
        (starts_description || head.file.path.ends_with(".mlmodel")).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        read_model(files.bytes()?, &|path| files.side_file(path), signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }

    fn losses(&self, conversion: &Conversion) -> Vec<String> {
        let interface = conversion.source.extras::<Interface>().filter(|_| !conversion.keeps_format);
        interface.map_or_else(Vec::new, Interface::losses)
    }

    fn has_channels_first(&self) -> bool {
        true
    }
}

/// What follows the varint that `bytes` start with.
fn after_length(bytes: &[u8]) -> &[u8] {
    bytes.iter().position(|&byte| byte < 0x80).map_or(&[], |last| &bytes[last + 1..])
}
