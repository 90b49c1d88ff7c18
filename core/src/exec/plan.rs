//! Turns a graph into a list of steps, with chains of elementwise ops fused. A plan serves every input size.

use std::sync::Arc;

use crate::ir::{DType, Graph, Node, ValueId};
use crate::prim::{Float, Prim};

/// With its result, a fused task then fits WebGPU's eight storage buffers.
const MOST_OPERANDS: usize = 7;
const MOST_INSTRUCTIONS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Operand(usize),
    /// The result of an earlier instruction.
    Result(usize),
    Number(Float),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Prim,
    pub arguments: Vec<Argument>,
}

/// Elementwise ops that run as one kernel. The last instruction gives the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub instructions: Vec<Instruction>,
}

impl Program {
    pub fn single(op: &Prim, operands: usize) -> Self {
        Self {
            instructions: vec![Instruction {
                op: op.clone(),
                arguments: (0..operands).map(Argument::Operand).collect(),
            }],
        }
    }
}

#[derive(Clone, Debug)]
pub enum Task {
    Op(Prim),
    /// Unary and binary ops on `float32`.
    Fused(Program),
}

impl Task {
    pub fn kernel(&self) -> &'static str {
        match self {
            Self::Op(Prim::Conv(conv)) if conv.groups > 1 => "grouped_conv",
            Self::Op(op) => op.name(),
            Self::Fused(_) => "elementwise",
        }
    }
}

pub struct Step {
    pub task: Task,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub origin: Arc<str>,
    /// Whether the step computes on floats that depend on the inputs' values.
    pub is_float_work: bool,
    /// Values that no later step needs.
    pub frees: Vec<ValueId>,
}

pub fn plan(graph: &Graph) -> Vec<Step> {
    let uses = graph.use_counts();
    let mut steps: Vec<Option<Step>> = Vec::new();
    let mut step_of = vec![None; graph.value_count()];
    let mut varies = vec![false; graph.value_count()];
    graph.inputs.iter().for_each(|port| varies[port.value.index()] = true);
    for node in graph.live_nodes().into_iter().filter(|node| !matches!(node.op, Prim::Const(_))) {
        let (task, operands) = if is_fusable(graph, node) {
            fuse(graph, node, |value, fits| {
                let slot = &mut steps[step_of[value.index()]?];
                let reads = node.operands.iter().filter(|&&operand| operand == value).count();
                let is_only_reader = uses[value.index()] == reads && graph.ty(value) == graph.ty(node.results[0]);
                Option::take_if(slot, |step| is_only_reader && fits(step))
            })
        } else {
            (Task::Op(node.op.clone()), node.operands.clone())
        };
        let is_varying = operands.iter().any(|value| varies[value.index()]) || !node.op.regions().is_empty();
        for result in &node.results {
            (step_of[result.index()], varies[result.index()]) = (Some(steps.len()), is_varying);
        }
        let has_floats = node.operands.iter().chain(&node.results).any(|&value| graph.ty(value).dtype.is_float());
        let is_float_work = is_varying && has_floats && !matches!(node.op, Prim::Reshape(_));
        let (results, origin) = (node.results.clone(), node.origin.clone());
        steps.push(Some(Step { task, operands, results, origin, is_float_work, frees: vec![] }));
    }
    let mut steps: Vec<Step> = steps.into_iter().flatten().collect();
    let mut kept = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|port| kept[port.value.index()] = true);
    for step in steps.iter_mut().rev() {
        let is_last_use = |value: &ValueId| !std::mem::replace(&mut kept[value.index()], true);
        step.frees =
            step.operands.iter().copied().filter(is_last_use).filter(|&v| graph.constant(v).is_none()).collect();
    }
    steps
}

fn is_fusable(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Prim::Unary(_) | Prim::Binary(_)) && graph.ty(node.results[0]).dtype == DType::F32
}

/// A program for `node` that takes in the programs of those operands whose steps `take` gives up.
fn fuse(
    graph: &Graph,
    node: &Node,
    mut take: impl FnMut(ValueId, &dyn Fn(&Step) -> bool) -> Option<Step>,
) -> (Task, Vec<ValueId>) {
    fn operand(operands: &mut Vec<ValueId>, value: ValueId) -> Argument {
        Argument::Operand(operands.iter().position(|&known| known == value).unwrap_or_else(|| {
            operands.push(value);
            operands.len() - 1
        }))
    }
    let (mut instructions, mut operands, mut arguments) = (Vec::<Instruction>::new(), Vec::new(), Vec::new());
    for (position, &value) in node.operands.iter().enumerate() {
        let is_scalar =
            graph.ty(value).count() == Some(1) && node.operands.iter().any(|&v| graph.constant(v).is_none());
        let fits = |step: &Step| match &step.task {
            Task::Fused(inner) => {
                operands.len() + step.operands.len() < MOST_OPERANDS
                    && instructions.len() + inner.instructions.len() < MOST_INSTRUCTIONS
            }
            Task::Op(_) => false,
        };
        arguments.push(if position == 1 && node.operands[0] == value {
            arguments[0]
        } else if let Some(number) = graph.splat(value).filter(|number| is_scalar && number.abs() < 1e30) {
            Argument::Number(Float(number as f32))
        } else if let Some(Step { task: Task::Fused(inner), operands: inner_operands, .. }) = take(value, &fits) {
            let base = instructions.len();
            for mut instruction in inner.instructions {
                for argument in &mut instruction.arguments {
                    match *argument {
                        Argument::Operand(at) => *argument = operand(&mut operands, inner_operands[at]),
                        Argument::Result(at) => *argument = Argument::Result(base + at),
                        Argument::Number(_) => {}
                    }
                }
                instructions.push(instruction);
            }
            Argument::Result(instructions.len() - 1)
        } else {
            operand(&mut operands, value)
        });
    }
    instructions.push(Instruction { op: node.op.clone(), arguments });
    (Task::Fused(Program { instructions }), operands)
}
