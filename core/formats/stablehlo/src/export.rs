//! The container that `jax.export` serializes. Its schema is `jax/_src/export/serialization.fbs` in JAX's repository.

use bytes::Bytes;
use tensorlathe_format::flatbuffer::Buffer;
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::jax::NEWEST_CONVENTION;

pub struct Export {
    pub function: String,
    pub platforms: Vec<String>,
    pub module: Bytes,
    pub skips_assertions: bool,
}

impl Export {
    pub fn read(bytes: &Bytes) -> Result<Self> {
        const SHAPE_ASSERTIONS: i8 = 2;
        let buffer = Buffer::new(bytes);
        let root = buffer.root()?;
        let convention = i64::from(root.scalar(14, 0u16)?);
        if convention > NEWEST_CONVENTION {
            unsupported!(
                "its calling convention has version {convention}; this release reads up to {NEWEST_CONVENTION}"
            );
        }
        let checks = root.tables(12)?.iter().map(|check| check.scalar(0, 0i8)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            function: root.text(1)?,
            platforms: root.texts(9)?,
            module: bytes.slice(root.vector_range(13, 1)?),
            skips_assertions: checks.contains(&SHAPE_ASSERTIONS),
        })
    }
}
