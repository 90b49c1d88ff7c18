//! How StableHLO's binary forms are recognised and opened.

use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Head, ModelFiles, Reader, TextDialect};
use tensorlathe_ir::Result;
use tensorlathe_stablehlo_ops::DIALECT;

use crate::bytecode::MAGIC;

pub struct StableHloReader;

impl Reader for StableHloReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["mlirbc", "stablehlo"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        if head.bytes.starts_with(MAGIC) {
            Some(Evidence::Magic)
        } else {
            is_export(head.bytes).then_some(Evidence::Layout)
        }
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        crate::read::read(&files.bytes()?, signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }

    fn text_dialect(&self, _source: &Source) -> TextDialect {
        TextDialect::StableHlo
    }
}

/// What `jax.export` serializes has no magic bytes. It is a FlatBuffer that starts with the layout of a root of 18 fields or more.
fn is_export(head: &[u8]) -> bool {
    let half = |at: usize| Some(usize::from(u16::from_le_bytes(*head.get(at..)?.first_chunk()?)));
    let fits = || {
        let root = half(0).filter(|&root| root < 256 && half(2) == Some(0))?;
        let size = half(root).filter(|&size| size >= 40 && half(root + 2) == Some(0))?;
        Some(root.checked_sub(size).filter(|start| (4..16).contains(start)).and_then(half)? == size)
    };
    fits() == Some(true)
}
