//! Reads MLIR text, and finishes its graph as the format does whose dialect it is in.

use std::sync::Arc;

use tensorlathe_format::lower::{Decomposition, Dialect};
use tensorlathe_format::source::Source;
use tensorlathe_ir::Result;
use tensorlathe_mlir_import::{entry_names, import_entry};
use tensorlathe_mlir_syntax::parse;
use tensorlathe_mlir_syntax::syntax::Parsed;
use tensorlathe_stablehlo_ops::normalized;
use tensorlathe_tensorflow as tensorflow;
use tensorlathe_tensorflow_ops::variables::variables_of;

pub fn read(text: &str, signature: Option<&str>) -> Result<Source> {
    read_entry(&normalized(parse(text)?), signature)
}

/// Each public function, as the decomposition of the op of its name.
pub fn read_decompositions(text: &str) -> Result<Vec<Decomposition>> {
    let parsed = normalized(parse(text)?);
    let decomposition = |name: &str| {
        let function = read_entry(&parsed, Some(name))?;
        Ok(Decomposition { name: name.into(), dialect: dialect_of(&function), function: Arc::new(function) })
    };
    entry_names(&parsed)?.into_iter().map(decomposition).collect()
}

/// A text that is all StableHLO is read as a model of that format, and has its rules.
pub fn dialect_of(source: &Source) -> &'static Dialect {
    if source.format == crate::ID { &crate::DIALECT } else { &tensorlathe_stablehlo_ops::DIALECT }
}

fn read_entry(parsed: &Parsed, signature: Option<&str>) -> Result<Source> {
    let entry = import_entry(parsed, signature, 0)?;
    if entry.is_stablehlo {
        return Ok(tensorlathe_stablehlo::source_of(entry));
    }
    let mut graph = entry.graph;
    // A graph that was imported with no feeds or fetches named has neither arguments nor results.
    if graph.outputs.is_empty() && graph.inputs.is_empty() {
        graph.effects.clear();
        graph = tensorflow::with_deduced_ports(graph, entry.graph_def_version.unwrap_or(i64::MAX))?;
    } else {
        graph = tensorflow::normalized(graph)?;
        tensorflow::deduce_ranks(&mut graph);
    }
    let variables = variables_of(&graph, &entry.global_tensors);
    Ok(Source { signatures: entry.signatures, variables, ..Source::new(crate::ID, graph) })
}
