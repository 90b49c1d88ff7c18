//! Reads a StableHLO module from its bytecode, or from the container around that.

use bytes::Bytes;
use tensorlathe_format::source::Source;
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::{ImportedEntry, import_entry, jax};
use tensorlathe_mlir_syntax::parse;
use tensorlathe_mlir_syntax::syntax::Parsed;
use tensorlathe_stablehlo_ops::normalized;

use crate::bytecode::{self, MAGIC};
use crate::export::Export;

/// Hands `read` the ops of a module, which is bytecode or text.
pub fn with_parsed_module<T>(bytes: &Bytes, read: impl FnOnce(&Parsed) -> Result<T>) -> Result<T> {
    if bytes.starts_with(MAGIC) {
        return read(&normalized(Parsed { ops: bytecode::parse(bytes)?, ..Parsed::default() }));
    }
    read(&normalized(parse(&String::from_utf8_lossy(bytes))?))
}

/// Wraps an imported function as a model of this format.
pub fn source_of(entry: ImportedEntry) -> Source {
    Source { signatures: entry.signatures, ..Source::new(crate::ID, entry.graph) }
}

/// Reads bytecode, or what `jax.export` serializes.
pub fn read(bytes: &Bytes, signature: Option<&str>) -> Result<Source> {
    if bytes.starts_with(MAGIC) {
        return with_parsed_module(bytes, |parsed| import_entry(parsed, signature, 0)).map(source_of);
    }
    let export = Export::read(bytes)?;
    let platform = jax::platform_among(&export.platforms);
    let entry = with_parsed_module(&export.module, |parsed| import_entry(parsed, signature, platform));
    let mut source = source_of(entry.map_err(|error| error.within("its module"))?);
    if export.skips_assertions {
        jax::drop_assertions(&mut source.graph.nodes);
    }
    source.metadata = vec![("function".into(), export.function), ("platforms".into(), export.platforms.join(", "))];
    Ok(source)
}
