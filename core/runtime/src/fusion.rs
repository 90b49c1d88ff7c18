//! Joins an elementwise op with the steps that give its operands.

use std::sync::Arc;

use tensorlathe_cpu::{Argument, Instruction, Program, Task};
use tensorlathe_ir::prim::{Float, PadMode, Prim};
use tensorlathe_ir::{DType, Graph, Node, ValueId};

use crate::plan::Step;

/// With its result, a task then fits WebGPU's eight storage buffers.
const MOST_OPERANDS: usize = 7;
const MOST_INSTRUCTIONS: usize = 24;

pub struct Draft {
    pub task: Task,
    pub operands: Vec<ValueId>,
    pub origin: Arc<str>,
}

/// Gives up the step of a value, if nothing else reads that and the step passes the test.
type Take<'a> = &'a mut dyn FnMut(ValueId, &dyn Fn(&Step) -> bool) -> Option<Step>;

/// What a program reads.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A value, maybe padded to this length.
    Value(ValueId, Option<usize>),
    /// The result of the convolution or matmul that the program follows.
    Product,
}

#[derive(Default)]
struct Chain {
    instructions: Vec<Instruction>,
    sources: Vec<Source>,
    product: Option<(Prim, Vec<ValueId>, Arc<str>)>,
}

pub fn draft(graph: &Graph, node: &Node, take: Take) -> Draft {
    let origin = node.origin.clone();
    if !matches!(node.op, Prim::Unary(_) | Prim::Binary(_)) || graph.ty(node.results[0]).dtype != DType::F32 {
        return Draft { task: Task::Op(node.op.clone()), operands: node.operands.clone(), origin };
    }
    let mut chain = Chain::default();
    let mut arguments = Vec::new();
    for (position, &value) in node.operands.iter().enumerate() {
        let is_scalar =
            graph.ty(value).count() == Some(1) && node.operands.iter().any(|&v| graph.constant(v).is_none());
        arguments.push(if position == 1 && node.operands[0] == value {
            arguments[0]
        } else if let Some(number) = graph.splat(value).filter(|number| is_scalar && number.abs() < 1e30) {
            Argument::Number(Float(number as f32))
        } else if let Some(step) = take(value, &|step| chain.has_room_for(graph, step)) {
            chain.absorb(graph, step)
        } else {
            chain.read(Source::Value(value, None))
        });
    }
    chain.instructions.push(Instruction { op: node.op.clone(), arguments });
    chain.finish(origin)
}

/// The length to which a step pads the end of the last axis with zeros, if that is all that it does.
fn zero_padding(graph: &Graph, step: &Step) -> Option<usize> {
    let Task::Op(Prim::Pad(pad)) = &step.task else { return None };
    let ((before, _), others) = pad.pads.split_last()?;
    let is_zeros = pad.mode == PadMode::Constant && graph.splat(step.operands[1]) == Some(0.0);
    let is_at_end = before.is(0) && others.iter().all(|(before, after)| before.is(0) && after.is(0));
    let length = |value: ValueId| usize::try_from(graph.ty(value).dims.last()?.known()?).ok();
    length(step.results[0]).filter(|_| is_zeros && is_at_end && length(step.operands[0]) > Some(0))
}

impl Chain {
    fn has_room_for(&self, graph: &Graph, step: &Step) -> bool {
        let instructions = match &step.task {
            Task::Fused(inner) => inner.instructions.len(),
            Task::Finished { epilogue, .. } if self.product.is_none() => epilogue.instructions.len(),
            Task::Op(Prim::Conv(_) | Prim::MatMul(_)) if self.product.is_none() => 0,
            _ if zero_padding(graph, step).is_some() => 0,
            _ => return false,
        };
        let operands = self.sources.len() + self.product.as_ref().map_or(0, |(_, operands, _)| operands.len() - 1);
        operands + step.operands.len() < MOST_OPERANDS && self.instructions.len() + instructions < MOST_INSTRUCTIONS
    }

    fn read(&mut self, source: Source) -> Argument {
        Argument::Operand(self.sources.iter().position(|&known| known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        }))
    }

    fn absorb(&mut self, graph: &Graph, step: Step) -> Argument {
        if let Some(length) = zero_padding(graph, &step) {
            return self.read(Source::Value(step.operands[0], Some(length)));
        }
        let Step { task, mut operands, origin, .. } = step;
        let (program, first) = match task {
            Task::Op(op) => {
                self.product = Some((op, operands, origin));
                return self.read(Source::Product);
            }
            Task::Fused(program) => (program, None),
            Task::Finished { op, arity, epilogue } => {
                self.product = Some((op, operands.drain(..arity).collect(), origin));
                (epilogue, Some(Source::Product))
            }
        };
        let values = (usize::from(first.is_some())..).zip(operands);
        let sources: Vec<Source> =
            first.into_iter().chain(values.map(|(at, value)| Source::Value(value, program.padding_of(at)))).collect();
        let base = self.instructions.len();
        for mut instruction in program.instructions {
            for argument in &mut instruction.arguments {
                match *argument {
                    Argument::Operand(at) => *argument = self.read(sources[at]),
                    Argument::Result(at) => *argument = Argument::Result(base + at),
                    Argument::Number(_) => {}
                }
            }
            self.instructions.push(instruction);
        }
        Argument::Result(self.instructions.len() - 1)
    }

    fn finish(mut self, origin: Arc<str>) -> Draft {
        // The product comes first.
        if let Some(own) = self.sources.iter().position(|source| *source == Source::Product) {
            self.sources.swap(0, own);
            for argument in self.instructions.iter_mut().flat_map(|instruction| &mut instruction.arguments) {
                if let Argument::Operand(at) = argument
                    && [0, own].contains(at)
                {
                    *at = own - *at;
                }
            }
        }
        let mut program = Program { instructions: self.instructions, padded: vec![] };
        let mut values = vec![];
        for (at, source) in self.sources.into_iter().enumerate() {
            if let Source::Value(value, padding) = source {
                values.push(value);
                program.padded.extend(padding.map(|length| (at, length)));
            }
        }
        let Some((op, own, origin)) = self.product else {
            return Draft { task: Task::Fused(program), operands: values, origin };
        };
        let task = Task::Finished { op, arity: own.len(), epilogue: program };
        Draft { task, operands: [own, values].concat(), origin }
    }
}
