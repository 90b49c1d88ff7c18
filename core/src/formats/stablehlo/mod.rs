//! StableHLO: as MLIR text, as portable bytecode, from `jax.export`, and inside TensorFlow's `XlaCallModule`.

mod annotate;
mod bytecode;
mod coder;
pub mod jax;
mod legalize;
mod lower_calls;
pub mod lower_index;
pub mod lower_linear;
mod lower_math;
mod lower_reduce;
pub mod lower_shape;
mod lower_sort;
mod lower_special;
pub mod lower_window;
mod normalize;
mod raise;
mod write;

pub use annotate::annotate;
pub use bytecode::MAGIC;
use bytes::Bytes;
pub use coder::CODER;
pub use lower_calls::ASSERTION;
pub use normalize::{flatten_attrs, normalized, short_name};
pub use raise::raise;
pub use write::write;

use super::mlir::{self, syntax::Parsed};
use crate::Result;
use crate::lower::Dialect;
use crate::source::Source;

/// The function that JAX's `main` calls, after it has worked out and checked the free sizes.
pub const WRAPPED_MAIN: &str = "_wrapped_jax_export_main";

pub const DIALECT: Dialect = Dialect {
    rules: &[
        lower_index::RULES,
        lower_linear::RULES,
        lower_math::RULES,
        lower_shape::RULES,
        lower_special::RULES,
        lower_window::RULES,
    ],
    multi_rules: &[
        lower_calls::RULES,
        lower_index::MULTI_RULES,
        lower_linear::MULTI_RULES,
        lower_reduce::RULES,
        lower_sort::RULES,
        lower_window::MULTI_RULES,
    ],
    shape_rules: &[],
    includes: &[],
    idle_attrs: None,
    is_dropped: |_| false,
    coder: Some(CODER),
};

/// Hands `read` the ops of a module, which is bytecode or text.
pub fn with_ops<T>(bytes: &Bytes, read: impl FnOnce(&Parsed) -> Result<T>) -> Result<T> {
    if bytes.starts_with(MAGIC) {
        return read(&normalized(Parsed { ops: bytecode::parse(bytes)?, ..Parsed::default() }));
    }
    read(&normalized(mlir::parse(&String::from_utf8_lossy(bytes))?))
}

/// Reads MLIR text in any dialect, bytecode, or what `jax.export` serializes.
pub fn read(bytes: &Bytes, is_text: bool, wanted: Option<&str>) -> Result<Source> {
    if is_text || bytes.starts_with(MAGIC) {
        return with_ops(bytes, |parsed| mlir::read(parsed, wanted, 0));
    }
    let export = jax::Export::read(bytes)?;
    let source = with_ops(&export.module, |parsed| mlir::read(parsed, wanted, jax::platform_among(&export.platforms)));
    let mut source = source.map_err(|error| error.within("its module"))?;
    if export.skips_assertions {
        jax::drop_assertions(&mut source.graph.nodes);
    }
    source.metadata = vec![("function".into(), export.function), ("platforms".into(), export.platforms.join(", "))];
    Ok(source)
}
