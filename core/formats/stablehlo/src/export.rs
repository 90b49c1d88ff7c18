//! The container that `jax.export` serializes. Its schema is `jax/_src/export/serialization.fbs` in JAX's repository.

use bytes::Bytes;
use tensorlathe_format::flatbuffer::Buffer;
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::jax::NEWEST_CONVENTION;

// The slots of the root table's fields.
const FUNCTION_NAME: usize = 1;
const PLATFORMS: usize = 9;
const DISABLED_CHECKS: usize = 12;
const MODULE: usize = 13;
const CALLING_CONVENTION: usize = 14;

/// The kind of disabled check that stands for the assertions about free sizes.
const SHAPE_ASSERTIONS: i8 = 2;

pub struct Export {
    pub function: String,
    pub platforms: Vec<String>,
    pub module: Bytes,
    pub skips_assertions: bool,
}

impl Export {
    pub fn read(bytes: &Bytes) -> Result<Self> {
        let buffer = Buffer::new(bytes);
        let root = buffer.root()?;
        let convention = i64::from(root.scalar(CALLING_CONVENTION, 0u16)?);
        if convention > NEWEST_CONVENTION {
            unsupported!(
                "its calling convention has version {convention}; this release reads up to {NEWEST_CONVENTION}"
            );
        }
        let disabled_checks =
            root.tables(DISABLED_CHECKS)?.iter().map(|check| check.scalar(0, 0i8)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            function: root.text(FUNCTION_NAME)?,
            platforms: root.texts(PLATFORMS)?,
            module: bytes.slice(root.vector_range(MODULE, 1)?),
            skips_assertions: disabled_checks.contains(&SHAPE_ASSERTIONS),
        })
    }
}
