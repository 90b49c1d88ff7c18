//! MLIR text as a target, in each of its dialects. It is for looking into a conversion, and for testing passes.

use tensorlathe_format::draft::Draft;
use tensorlathe_format::{Conversion, Target, TargetOption, TargetOptions, TargetTraits, TextDialect};
use tensorlathe_ir::{Graph, Result};
use tensorlathe_stablehlo as stablehlo;
use tensorlathe_tensorflow as tensorflow;
use tensorlathe_tflite as tflite;

use crate::write::write;
use crate::write_prim::print;

pub struct MlirTarget;

impl Target for MlirTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: None,
            extension: "mlir",
            holds_quantization: false,
            holds_default_inputs: false,
            holds_huge_files: false,
        }
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![TargetOption::Dialect(vec![TextDialect::StableHlo, TextDialect::Tf, TextDialect::Tfl, TextDialect::Prim])]
    }

    fn holds_state(&self, options: &TargetOptions) -> bool {
        options.dialect == TextDialect::Tfl
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        match conversion.options.dialect {
            TextDialect::StableHlo => stablehlo::raise(graph, conversion.pipeline).map(drop),
            TextDialect::Tf => tensorflow::raise(graph, conversion.pipeline).map(drop),
            TextDialect::Tfl => tflite::raise(graph, conversion.pipeline).map(drop),
            _ => Ok(()),
        }
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        let text = match conversion.options.dialect {
            TextDialect::StableHlo => stablehlo::write(&stablehlo::raise(graph, conversion.pipeline)?),
            dialect @ TextDialect::Tf => write(&tensorflow::raise(graph, conversion.pipeline)?, dialect),
            dialect @ TextDialect::Tfl => write(&tflite::raise(graph, conversion.pipeline)?, dialect),
            _ => print(graph),
        };
        Ok(vec![text?.into_bytes().into()])
    }
}
