//! Joins an elementwise op with the steps that give its operands, so that they run as one kernel.
//!
//! A chain of `float32` unary and binary ops becomes one [`Program`]. It may take in one convolution or matmul, whose
//! epilogue it then is, and pads of the last axis with zeros.

use std::sync::Arc;

use tensorlathe_cpu::{Argument, Instruction, Program, Task};
use tensorlathe_ir::prim::{Float, Integer, PadMode, Prim};
use tensorlathe_ir::{DType, Graph, Node, ValueId};

use crate::plan::Step;

/// With its result, a task then fits WebGPU's eight storage buffers.
const MOST_OPERANDS: usize = 7;
const MOST_INSTRUCTIONS: usize = 24;
/// A scalar constant is written into the program only if its magnitude is below this.
const NUMBER_LIMIT: f64 = 1e30;

/// The parts of a [`Step`] that fusion decides.
pub struct Draft {
    pub task: Task,
    pub operands: Vec<ValueId>,
    pub origin: Arc<str>,
}

/// Takes the step that produces a value out of the plan, if that has no other consumer and the step passes the test.
type TakeProducer<'a> = &'a mut dyn FnMut(ValueId, &dyn Fn(&Step) -> bool) -> Option<Step>;

/// What a program reads.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A value, whose last axis may be padded with zeros to a length.
    Value { value: ValueId, padded_to: Option<usize> },
    /// The result of the convolution or matmul that the program follows.
    Product,
}

/// The convolution or matmul that a program follows.
struct Product {
    op: Prim,
    operands: Vec<ValueId>,
    origin: Arc<str>,
}

/// A program that is being put together.
#[derive(Default)]
struct Chain {
    instructions: Vec<Instruction>,
    /// What each [`Argument::Operand`] stands for.
    sources: Vec<Source>,
    product: Option<Product>,
}

/// The task for a node. That of an elementwise op absorbs as many of its operands' producers as fit.
pub fn draft(graph: &Graph, node: &Node, take_producer: TakeProducer) -> Draft {
    let origin = node.origin.clone();
    if !matches!(node.op, Prim::Unary(_) | Prim::Binary(_)) || graph.ty(node.results[0]).dtype != DType::F32 {
        return Draft { task: Task::Op(node.op.clone()), operands: node.operands.clone(), origin };
    }
    let mut chain = Chain::default();
    let mut arguments = Vec::new();
    for (position, &value) in node.operands.iter().enumerate() {
        let repeats_first = position == 1 && node.operands[0] == value;
        let argument = if repeats_first {
            arguments[0]
        } else if let Some(number) = inlined_number(graph, node, value) {
            Argument::Number(number)
        } else if let Some(producer) = take_producer(value, &|step| chain.has_room_for(graph, step)) {
            chain.absorb(graph, producer)
        } else {
            chain.read(Source::Value { value, padded_to: None })
        };
        arguments.push(argument);
    }
    chain.instructions.push(Instruction { op: node.op.clone(), arguments });
    chain.finish(origin)
}

/// The number to write into the program in place of an operand that is a scalar constant.
fn inlined_number(graph: &Graph, node: &Node, value: ValueId) -> Option<Float> {
    // A program takes its shape from its operands, so it must keep at least one.
    let has_computed_operand = node.operands.iter().any(|&operand| graph.constant(operand).is_none());
    if graph.ty(value).count() != Some(1) || !has_computed_operand {
        return None;
    }
    let number = graph.splat(value)?;
    (number.abs() < NUMBER_LIMIT).then_some(Float(number as f32))
}

/// The length to which a step pads the end of the last axis with zeros, if that is all that it does.
fn zero_padding(graph: &Graph, step: &Step) -> Option<usize> {
    let Task::Op(Prim::Pad(pad)) = &step.task else { return None };
    let ((before, _), other_axes) = pad.pads.split_last()?;
    let is_zeros = pad.mode == PadMode::Constant && graph.splat(step.operands[1]) == Some(0.0);
    let is_at_end = before.is(0) && other_axes.iter().all(|(before, after)| before.is(0) && after.is(0));
    let last_length = |value: ValueId| usize::try_from(graph.ty(value).dims.last()?.known()?).ok();
    if is_zeros && is_at_end && last_length(step.operands[0])? > 0 { last_length(step.results[0]) } else { None }
}

/// A transposed convolution does not count, since its sizes may be symbols, which a fused task cannot hold.
fn is_integer_product(op: &Prim) -> bool {
    matches!(op.as_integer().and_then(Integer::float_op), Some(Prim::Conv(_) | Prim::MatMul(_)))
}

impl Chain {
    /// Whether `step` is of a kind that can be absorbed, and would leave the chain within its limits.
    fn has_room_for(&self, graph: &Graph, step: &Step) -> bool {
        let instructions = match &step.task {
            Task::Elementwise(inner) => inner.instructions.len(),
            Task::WithEpilogue { epilogue, .. } if self.product.is_none() => epilogue.instructions.len(),
            Task::Op(Prim::Conv(_) | Prim::MatMul(_)) if self.product.is_none() => 0,
            Task::Op(op) if is_integer_product(op) && self.product.is_none() => 0,
            _ if zero_padding(graph, step).is_some() => 0,
            _ => return false,
        };
        // One of the sources is the product's result, for which its operands are bound instead.
        let operands = self.sources.len() + self.product.as_ref().map_or(0, |product| product.operands.len() - 1);
        operands + step.operands.len() < MOST_OPERANDS && self.instructions.len() + instructions < MOST_INSTRUCTIONS
    }

    /// The argument that reads `source`, which is added unless the chain reads it already.
    fn read(&mut self, source: Source) -> Argument {
        if let Some(index) = self.sources.iter().position(|&earlier| earlier == source) {
            return Argument::Operand(index);
        }
        self.sources.push(source);
        Argument::Operand(self.sources.len() - 1)
    }

    /// Takes over the work of `step`, and gives the argument that reads its result.
    fn absorb(&mut self, graph: &Graph, step: Step) -> Argument {
        if let Some(length) = zero_padding(graph, &step) {
            return self.read(Source::Value { value: step.operands[0], padded_to: Some(length) });
        }
        let Step { task, mut operands, origin, .. } = step;
        let mut sources = Vec::new();
        let program = match task {
            Task::Op(op) => {
                self.product = Some(Product { op, operands, origin });
                return self.read(Source::Product);
            }
            Task::Elementwise(program) => program,
            Task::WithEpilogue { op, arity, epilogue } => {
                self.product = Some(Product { op, operands: operands.drain(..arity).collect(), origin });
                sources.push(Source::Product);
                epilogue
            }
        };
        for value in operands {
            sources.push(Source::Value { value, padded_to: program.padding_of(sources.len()) });
        }
        self.append(program, &sources)
    }

    /// Appends a program whose operands are `sources`, with its arguments renumbered. Gives its result.
    fn append(&mut self, program: Program, sources: &[Source]) -> Argument {
        let first_instruction = self.instructions.len();
        for mut instruction in program.instructions {
            for argument in &mut instruction.arguments {
                match *argument {
                    Argument::Operand(index) => *argument = self.read(sources[index]),
                    Argument::Result(index) => *argument = Argument::Result(first_instruction + index),
                    Argument::Number(_) => {}
                }
            }
            self.instructions.push(instruction);
        }
        Argument::Result(self.instructions.len() - 1)
    }

    /// Swaps the product with the first source, since an epilogue takes it as its first operand.
    fn move_product_first(&mut self) {
        let Some(product) = self.sources.iter().position(|source| *source == Source::Product) else { return };
        self.sources.swap(0, product);
        for argument in self.instructions.iter_mut().flat_map(|instruction| &mut instruction.arguments) {
            if *argument == Argument::Operand(0) {
                *argument = Argument::Operand(product);
            } else if *argument == Argument::Operand(product) {
                *argument = Argument::Operand(0);
            }
        }
    }

    /// `origin` names the step, unless there is a product to name it.
    fn finish(mut self, origin: Arc<str>) -> Draft {
        self.move_product_first();
        let mut program = Program { instructions: self.instructions, padded: vec![] };
        let mut values = vec![];
        for (index, source) in self.sources.into_iter().enumerate() {
            if let Source::Value { value, padded_to } = source {
                values.push(value);
                if let Some(length) = padded_to {
                    program.padded.push((index, length));
                }
            }
        }
        let Some(product) = self.product else {
            return Draft { task: Task::Elementwise(program), operands: values, origin };
        };
        let task = Task::WithEpilogue { op: product.op, arity: product.operands.len(), epilogue: program };
        Draft { task, operands: [product.operands, values].concat(), origin: product.origin }
    }
}
