//! Turns a graph into a list of steps, in which elementwise ops are fused. A plan serves every input size.

use std::sync::Arc;

use tensorlathe_cpu::Task;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Graph, Node, ValueId};

use crate::CpuNodes;
use crate::fusion::{self, Draft};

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
pub fn is_lookup(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Prim::Gather(_)) && graph.constant(node.operands[0]).is_some_and(|table| !table.is_small())
}

/// Whether a node computes on floats, given that it depends on the inputs' values.
pub fn is_float_work(graph: &Graph, node: &Node) -> bool {
    let has_floats = node.operands.iter().chain(&node.results).any(|&value| graph.ty(value).dtype.is_float());
    has_floats && !matches!(node.op, Prim::Reshape(_)) && !is_lookup(graph, node)
}

pub fn plan(graph: &Graph, for_cpu: &CpuNodes) -> Vec<Step> {
    let uses = graph.use_counts();
    let mut steps: Vec<Option<Step>> = Vec::new();
    let mut step_of = vec![None; graph.value_count()];
    let mut varies = vec![false; graph.value_count()];
    graph.inputs.iter().for_each(|port| varies[port.value.index()] = true);
    for node in graph.live_nodes().into_iter().filter(|node| !matches!(node.op, Prim::Const(_))) {
        let is_for_cpu = for_cpu.contains(&*node.origin);
        let Draft { task, operands, origin } = fusion::draft(graph, node, &mut |value, fits| {
            let slot = &mut steps[step_of[value.index()]?];
            let reads = node.operands.iter().filter(|&&operand| operand == value).count();
            let is_only_reader = uses[value.index()] == reads && graph.ty(value) == graph.ty(node.results[0]);
            Option::take_if(slot, |step| is_only_reader && step.is_for_cpu == is_for_cpu && fits(step))
        });
        let is_varying = operands.iter().any(|value| varies[value.index()]) || !node.op.regions().is_empty();
        for result in &node.results {
            step_of[result.index()] = Some(steps.len());
            varies[result.index()] = is_varying;
        }
        let is_float_work = is_varying && is_float_work(graph, node);
        let results = node.results.clone();
        steps.push(Some(Step { task, operands, results, origin, is_float_work, is_for_cpu, frees: vec![] }));
    }
    let mut steps: Vec<Step> = steps.into_iter().flatten().collect();
    if !for_cpu.is_empty() {
        steps = clustered(graph, steps);
    }
    let mut kept = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|port| kept[port.value.index()] = true);
    for step in steps.iter_mut().rev() {
        let is_last_use = |value: &ValueId| !std::mem::replace(&mut kept[value.index()], true);
        step.frees =
            step.operands.iter().copied().filter(is_last_use).filter(|&v| graph.constant(v).is_none()).collect();
    }
    steps
}

/// Stages take turns on the CPU, which has the even ones, and on the GPU. Gives a device's first from `least` on.
pub fn stage_from(least: usize, is_for_cpu: bool) -> usize {
    least + usize::from(least.is_multiple_of(2) != is_for_cpu)
}

/// Orders the steps so that the work changes sides as seldom as it can.
fn clustered(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    // Any later step may need the sizes that a step finds.
    let mut stages = vec![0; graph.value_count()];
    let mut sized = 0;
    let mut staged = Vec::new();
    for step in steps {
        let least = step.operands.iter().map(|value| stages[value.index()]).fold(sized, usize::max);
        let stage = if step.is_float_work || step.is_for_cpu { stage_from(least, step.is_for_cpu) } else { least };
        step.results.iter().for_each(|value| stages[value.index()] = stage);
        if step.task.op().is_some_and(|op| !op.defined_symbols().is_empty() || matches!(op, Prim::Random(_))) {
            sized = stage;
        }
        staged.push((stage, step));
    }
    staged.sort_by_key(|(stage, _)| *stage);
    staged.into_iter().map(|(_, step)| step).collect()
}
