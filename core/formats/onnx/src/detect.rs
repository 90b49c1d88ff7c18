//! How an ONNX file is recognised and opened.

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::protobuf::check_complete;
use tensorlathe_format::source::{Source, refuse_signature};
use tensorlathe_format::{Conversion, Evidence, Head, ModelFiles, Reader};
use tensorlathe_ir::Result;

use crate::annotations::Annotations;
use crate::dialect::DIALECT;
use crate::{read, skim};

pub struct OnnxReader;

impl Reader for OnnxReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["onnx"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        // Protobuf writers put fields in order, and the first is the version of the IR.
        matches!(head.bytes, [0x08, 2..0x40, ..]).then_some(Evidence::Layout)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let bytes = match skim::skim(&files.main) {
            Some(without_weights) => without_weights,
            None => files.bytes()?,
        };
        check_complete(&bytes, "ONNX")?;
        refuse_signature(signature, "ONNX")?;
        read::read(bytes, &|path| match path {
            Some(path) => files.side_file(path),
            None => Ok(files.main.clone()),
        })
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }

    fn losses(&self, conversion: &Conversion) -> Vec<String> {
        let lost = Annotations::of(conversion.source).lost(conversion.keeps_format);
        if lost.is_empty() {
            return vec![];
        }
        vec![format!("the result leaves out these parts of the ONNX file: {}", lost.join(", "))]
    }

    fn has_channels_first(&self) -> bool {
        true
    }
}
