//! Turns a graph into a list of steps, in which elementwise ops are fused. A plan serves every input size.

use std::collections::HashSet;
use std::sync::Arc;

use tensorlathe_cpu::Task;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, ValueId};

use crate::fusion::{self, Draft};

/// The names of the nodes that stay on the CPU.
pub type CpuNodes = HashSet<String>;

/// One node, or several that run as one kernel.
pub struct Step {
    pub task: Task,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    /// The node that the step's time counts for: of fused ops the convolution or matmul, or else the last.
    pub origin: Arc<str>,
    /// Whether the step computes on floats that depend on the inputs' values.
    pub is_float_work: bool,
    /// Whether the step stays on the CPU though there is an accelerator.
    pub is_for_cpu: bool,
    /// Values that no later step needs.
    pub frees: Vec<ValueId>,
}

/// Whether a node picks rows of a table of weights. That is done where the positions are, so that the table need not
/// be copied.
fn is_lookup(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Prim::Gather(_)) && graph.constant(node.operands[0]).is_some_and(|table| !table.is_small())
}

/// Whether a node computes on floats or on the bytes that stand for them, given that it depends on the inputs' values.
pub fn is_float_work(graph: &Graph, node: &Node) -> bool {
    let has_floats = node.operands.iter().chain(&node.results).any(|&value| graph.ty(value).dtype.is_float());
    (has_floats || node.op.as_integer().is_some()) && !matches!(node.op, Prim::Reshape(_)) && !is_lookup(graph, node)
}

/// The steps that compute a graph's outputs, in the order in which they run.
pub fn plan(graph: &Graph, for_cpu: &CpuNodes) -> Vec<Step> {
    let mut steps = fused_steps(graph, for_cpu);
    if !for_cpu.is_empty() {
        steps = clustered(graph, steps);
    }
    note_last_uses(graph, &mut steps);
    steps
}

/// A step for each live node that is not a constant, less those that their consumer has absorbed.
fn fused_steps(graph: &Graph, for_cpu: &CpuNodes) -> Vec<Step> {
    let use_counts = graph.use_counts();
    // An absorbed step leaves `None` behind, so that the others keep their positions.
    let mut steps: Vec<Option<Step>> = Vec::new();
    let mut producer_of = vec![None; graph.value_count()];
    let mut depends_on_inputs = vec![false; graph.value_count()];
    for port in &graph.inputs {
        depends_on_inputs[port.value.index()] = true;
    }
    for node in graph.live_nodes().into_iter().filter(|node| !matches!(node.op, Prim::Const(_))) {
        let is_for_cpu = for_cpu.contains(&*node.origin);
        let Draft { task, operands, origin } = fusion::draft(graph, node, &mut |value, fits| {
            let producer: &mut Option<Step> = &mut steps[producer_of[value.index()]?];
            let reads = node.operands.iter().filter(|&&operand| operand == value).count();
            let is_only_consumer = use_counts[value.index()] == reads;
            let keeps_type = graph.ty(value) == graph.ty(node.results[0]);
            producer.take_if(|step| is_only_consumer && keeps_type && step.is_for_cpu == is_for_cpu && fits(step))
        });
        let is_varying = operands.iter().any(|value| depends_on_inputs[value.index()]) || !node.op.regions().is_empty();
        for result in &node.results {
            producer_of[result.index()] = Some(steps.len());
            depends_on_inputs[result.index()] = is_varying;
        }
        let is_float_work = is_varying && is_float_work(graph, node);
        let results = node.results.clone();
        steps.push(Some(Step { task, operands, results, origin, is_float_work, is_for_cpu, frees: vec![] }));
    }
    steps.into_iter().flatten().collect()
}

/// Lets each step free the operands that it is the last to read. Outputs and constants are kept.
fn note_last_uses(graph: &Graph, steps: &mut [Step]) {
    let mut is_needed_later = vec![false; graph.value_count()];
    for port in &graph.outputs {
        is_needed_later[port.value.index()] = true;
    }
    for step in steps.iter_mut().rev() {
        for &operand in &step.operands {
            if !is_needed_later[operand.index()] && graph.constant(operand).is_none() {
                step.frees.push(operand);
            }
            is_needed_later[operand.index()] = true;
        }
    }
}

/// Stages alternate between the CPU, which has the even ones, and the GPU. Gives a device's first from `least` on.
pub fn stage_from(least: usize, is_for_cpu: bool) -> usize {
    least + usize::from(least.is_multiple_of(2) != is_for_cpu)
}

/// Orders the steps so that the work changes sides as seldom as it can.
fn clustered(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    let mut stage_of_value = vec![0; graph.value_count()];
    // Any later step may need the sizes that a step finds, so none moves ahead of it.
    // Random draws keep their order too.
    let mut barrier = 0;
    let mut staged = Vec::new();
    for step in steps {
        let earliest = step.operands.iter().map(|value| stage_of_value[value.index()]).fold(barrier, usize::max);
        let has_side = step.is_float_work || step.is_for_cpu;
        let stage = if has_side { stage_from(earliest, step.is_for_cpu) } else { earliest };
        for result in &step.results {
            stage_of_value[result.index()] = stage;
        }
        if step.task.op().is_some_and(|op| !op.defined_symbols().is_empty() || matches!(op, Prim::Random(_))) {
            barrier = stage;
        }
        staged.push((stage, step));
    }
    staged.sort_by_key(|(stage, _)| *stage);
    staged.into_iter().map(|(_, step)| step).collect()
}
