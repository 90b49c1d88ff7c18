//! Has a model's quantized ops run on integers, with the rounding of its own format's runtime.

use std::collections::HashMap;

use tensorlathe_format::source;
use tensorlathe_ir::prim::{Arithmetic, Prim};
use tensorlathe_ir::{Graph, Result};
use tensorlathe_passes::integer::{self, Options};
use tensorlathe_runtime::{Accelerator, CpuNodes};

use super::Model;

/// Whether a graph quantizes what it computes, or has weights whose kernels do. The kernels for blocks round their
/// input themselves, and need no pass.
fn has_integer_work(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Prim::Const(constant) => constant.is_hybrid() && constant.blocks().is_none(),
        op => matches!(op, Prim::Quantize(_) | Prim::Dequantize(_)),
    })
}

/// Notes the arithmetic of each node by its name, in the regions too.
fn note_arithmetic<'a>(
    graph: &'a source::Graph,
    arithmetic_of: fn(&source::Graph, &source::Node) -> Arithmetic,
    by_name: &mut HashMap<&'a str, Arithmetic>,
) {
    for node in &graph.nodes {
        by_name.insert(&node.name, arithmetic_of(graph, node));
        for region in &node.regions {
            note_arithmetic(region, arithmetic_of, by_name);
        }
    }
}

impl Model {
    /// A graph that is ready for the kernels, with integer ops wherever the device that would run them has those.
    pub(super) fn on_integers(&self, graph: Graph, gpu: Option<&dyn Accelerator>, for_cpu: &CpuNodes) -> Result<Graph> {
        // Gradients are those of floats, and a hybrid kernel would round them.
        let is_gradient = self.request.probe.as_ref().is_some_and(|probe| probe.gradient_of.is_some());
        if is_gradient || !has_integer_work(&graph) {
            return Ok(graph);
        }
        let mut by_name = HashMap::new();
        if let Some(quantized_types) = &self.dialect().quantized_types {
            note_arithmetic(&self.source.graph, quantized_types.arithmetic, &mut by_name);
        }
        let options = Options {
            arithmetic_of: &|name| by_name.get(name).copied().unwrap_or_default(),
            has_kernel: &|name, op, operands| {
                for_cpu.contains(name) || gpu.is_none_or(|gpu| gpu.has_kernel(op, operands))
            },
        };
        integer::run(&graph, &options)
    }
}
