//! How MLIR text is recognised and opened.

use tensorlathe_format::lower::{Decomposition, Dialect};
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Head, ModelFiles, Reader, TextDialect};
use tensorlathe_ir::Result;

use crate::{DIALECT, read};

const OPENINGS: [&str; 6] = ["func.func", "module", "//", "#loc", "\"builtin.module", "\"func.func"];
/// A text is in the first of these dialects that it has an op of.
const OP_PREFIXES: [(&str, TextDialect); 3] =
    [("tfl.", TextDialect::Tfl), ("tf.", TextDialect::Tf), ("stablehlo.", TextDialect::StableHlo)];

pub struct MlirReader;

impl Reader for MlirReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["mlir"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        OPENINGS.iter().any(|opening| head.text.starts_with(opening)).then_some(Evidence::Keyword)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        read::read(&String::from_utf8_lossy(&files.bytes()?), signature)
    }

    fn dialect(&self, source: &Source) -> &'static Dialect {
        read::dialect_of(source)
    }

    fn supported_ops(&self) -> Vec<String> {
        let of_stablehlo = tensorlathe_stablehlo_ops::DIALECT.ops();
        DIALECT.ops().into_iter().filter(|op| !of_stablehlo.contains(op)).collect()
    }

    fn text_dialect(&self, source: &Source) -> TextDialect {
        let is_used = |prefix: &str| source.graph.nodes.iter().any(|node| node.shown_op().starts_with(prefix));
        OP_PREFIXES.into_iter().find(|(prefix, _)| is_used(prefix)).map_or(TextDialect::Prim, |(_, dialect)| dialect)
    }

    fn decompositions(&self, text: &str) -> Option<Result<Vec<Decomposition>>> {
        Some(read::read_decompositions(text))
    }
}
