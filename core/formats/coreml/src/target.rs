//! What a Core ML package holds, and the steps of a conversion to one.

use bytes::Bytes;
use tensorlathe_format::draft::Draft;
use tensorlathe_format::raise::Raised;
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::{Conversion, FloatPrecision, QuantizedTarget, Target, TargetOption, TargetTraits};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Result};
use tensorlathe_passes::any_node;

use crate::codes::first_systems;
use crate::raise::raise;
use crate::target_limits::{self as limits, FIRST_IOS, IOS_WITH_FLOAT16_PORTS, IOS_WITH_STATE};
use crate::target_quantized::RoundedWeights;
use crate::{target_ports, target_precision, target_snippets, write, write_names, write_package, write_weights};

pub struct CoreMlTarget;

impl Target for CoreMlTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("Core ML"),
            extension: "mlpackage.zip",
            holds_quantization: false,
            holds_default_inputs: false,
            holds_huge_files: false,
        }
    }

    fn options(&self) -> Vec<TargetOption> {
        let versions = TargetOption::Ios { first: FIRST_IOS, last: limits::LAST_IOS };
        vec![versions, TargetOption::Bounds, TargetOption::Precision, TargetOption::Metadata]
    }

    fn port_name(&self, name: &str) -> String {
        write_names::identifier(name)
    }

    fn port_dtype(&self, dtype: DType) -> DType {
        limits::port_dtype(dtype)
    }

    /// Those variables that it cannot hold are no longer the prepared graph's states.
    fn holds_state(&self, _options: &tensorlathe_format::TargetOptions) -> bool {
        true
    }

    fn prepare(&self, graph: Graph, conversion: &Conversion) -> Result<Graph> {
        conversion.options.ios.map(limits::specification_version).transpose()?;
        warn_of_narrowing(&graph, conversion);
        target_ports::with_ports_of_core_ml(&graph, conversion)
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        raise(graph, conversion.options.ios.unwrap_or(FIRST_IOS), conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        let (mut raised, ios) = raise_for_some_ios(graph, conversion)?;
        match conversion.options.precision {
            Some(FloatPrecision::Float32) => {}
            // Without weights there is nothing to gain, and nothing tells what range the inputs have.
            None if !target_precision::has_weights(&raised) => {}
            None if rounds_activations(graph) => conversion.pipeline.warn(
                "the result computes in float32, since float16 would round the quantized activations to other levels",
            ),
            _ => target_precision::halve(&mut raised, ios, conversion.pipeline)?,
        }
        let systems = first_systems(limits::specification_version(ios)?).unwrap_or_default();
        conversion.pipeline.warn(format!(
            "the package needs {systems}, or later. Core ML itself has not yet run Tensorlathe's packages, so try this \
             one on a device"
        ));
        Ok(vec![write::write(&raised, graph, ios, conversion)?])
    }

    fn finish(&self, file: Bytes, _conversion: &Conversion) -> Result<Bytes> {
        write_package::zipped(&file)
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        target_snippets::snippets(usage)
    }

    fn quantized(&self) -> Option<&dyn QuantizedTarget> {
        Some(&RoundedWeights)
    }
}

/// Raises for the version of iOS that is asked for, or else for the lowest that holds the model with its states, its
/// ports and the encodings of its weights. Gives that version too.
fn raise_for_some_ios(graph: &Graph, conversion: &Conversion) -> Result<(Raised, u32)> {
    let pipeline = conversion.pipeline;
    if let Some(ios) = conversion.options.ios {
        return Ok((raise(graph, ios, pipeline)?, ios));
    }
    let has_float16_port =
        graph.inputs.iter().chain(&graph.outputs).any(|port| graph.ty(port.value).dtype == DType::F16);
    let for_ports = match (graph.states.is_empty(), has_float16_port) {
        (false, _) => IOS_WITH_STATE,
        (true, true) => IOS_WITH_FLOAT16_PORTS,
        (true, false) => FIRST_IOS,
    };
    let earlier_changes = pipeline.changes.borrow().clone();
    let raised = raise(graph, for_ports, pipeline)?;
    let for_weights = write_weights::ios_for_weights(&raised)?;
    if for_weights <= for_ports {
        return Ok((raised, for_ports));
    }
    pipeline.changes.replace(earlier_changes);
    Ok((raise(graph, for_weights, pipeline)?, for_weights))
}

fn rounds_activations(graph: &Graph) -> bool {
    any_node(graph, &|_, node| matches!(node.op, Prim::Quantize(_)))
}

fn warn_of_narrowing(graph: &Graph, conversion: &Conversion) {
    let computes = |dtypes: &[DType]| {
        let gives = |graph: &Graph, node: &tensorlathe_ir::Node| {
            let is_data = !node.operands.is_empty();
            is_data && node.results.iter().any(|&result| dtypes.contains(&graph.ty(result).dtype))
        };
        any_node(graph, &gives)
    };
    let warn = |text: &str| conversion.pipeline.warn(text);
    if computes(&[DType::I64, DType::U64, DType::U32]) {
        warn("Core ML's only integers are int32, so wider ones are right only while they stay within its range");
    }
    if computes(&[DType::F64]) {
        warn("Core ML has no float64, so the result computes with fewer digits");
    }
    if computes(&[DType::BF16]) {
        warn("Core ML has no bfloat16, so the result does not round as its source does");
    }
    if any_node(graph, &|_, node| matches!(node.op, Prim::NonZero(_) | Prim::Suppress(_))) {
        warn("some sizes depend on the data, and Core ML may fail in a run in which one of them is 0");
    }
    if rounds_activations(graph) {
        warn("the source's quantized activations are rounded by arithmetic on floats, which is no faster than floats");
    }
}
