//! What StableHLO holds, and the steps of a conversion to its text.

use tensorlathe_format::draft::Draft;
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::{Conversion, Target, TargetOption, TargetTraits, TextDialect};
use tensorlathe_ir::{Graph, Result};

use crate::raise::raise;
use crate::write::write;

pub struct StableHloTarget;

impl Target for StableHloTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("StableHLO"),
            extension: "mlir",
            holds_quantization: false,
            holds_default_inputs: false,
            holds_huge_files: false,
        }
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![TargetOption::Dialect(vec![TextDialect::StableHlo])]
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        crate::target_snippets::snippets(usage)
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        raise(graph, conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        Ok(vec![write(&raise(graph, conversion.pipeline)?)?.into_bytes().into()])
    }
}
