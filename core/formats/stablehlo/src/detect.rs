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

/// What `jax.export` serializes has no magic bytes. It is a FlatBuffer that starts with the vtable of a root table of
/// 18 fields or more.
fn is_export(head: &[u8]) -> bool {
    // A vtable has two sizes and then an offset for each field, of two bytes each.
    const LEAST_VTABLE_SIZE: usize = 2 * (2 + 18);
    let u16_at = |offset: usize| Some(usize::from(u16::from_le_bytes(*head.get(offset..)?.first_chunk()?)));
    let small_u32_at = |offset: usize| if u16_at(offset + 2)? == 0 { u16_at(offset) } else { None };
    let Some(root @ ..256) = small_u32_at(0) else { return false };
    // A table starts with the distance back to its vtable. Here that is also the vtable's size, as the two are
    // adjacent.
    let Some(distance @ LEAST_VTABLE_SIZE..) = small_u32_at(root) else { return false };
    let Some(vtable @ 4..16) = root.checked_sub(distance) else { return false };
    u16_at(vtable) == Some(distance)
}
