//! Runs chains of `float32` elementwise ops, in blocks that stay in cache.

use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Result, Tensor};

use crate::threads::each_part;
use crate::{Argument, Program, View, collapse, math};

const BLOCK: usize = 1024;

/// How an operand's elements are had.
enum Source<'a> {
    /// They are what the result holds before the program runs.
    Own,
    Dense(&'a [f32]),
    Strided(&'a [f32], View),
    /// Rows of the first length, padded with zeros to the second.
    Padded(&'a [f32], usize, usize),
}

/// A program and its operands.
pub struct Epilogue<'a> {
    program: &'a Program,
    sources: Vec<Source<'a>>,
}

/// An epilogue with room to work in: a block for each operand and each instruction, and two for numbers.
pub struct Evaluator<'a> {
    epilogue: &'a Epilogue<'a>,
    blocks: Vec<f32>,
}

pub fn run_program(program: &Program, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let mut out = vec![0.0f32; shape.iter().product()];
    Epilogue::new(program, false, operands, shape)?.apply_to_all(0, &mut out);
    Tensor::new(shape, out)
}

impl<'a> Epilogue<'a> {
    /// With `is_in_place`, the program's first operand is what the result holds, and `operands` are the others.
    pub fn new(program: &'a Program, is_in_place: bool, operands: &'a [Tensor], shape: &[usize]) -> Result<Self> {
        let is_other = |op: &&Prim| !matches!(op, Prim::Unary(_) | Prim::Binary(_));
        if let Some(other) = program.instructions.iter().map(|own| &own.op).find(is_other) {
            unsupported!("{} cannot be fused", other.name());
        }
        let source = |(at, x): (usize, &'a Tensor)| match program.padding_of(at) {
            Some(length) => Source::Padded(x.words(), x.shape()[shape.len() - 1], length),
            None if x.shape() == shape => Source::Dense(x.words()),
            None => Source::Strided(x.words(), collapse(vec![View::broadcast(x.shape(), shape)]).remove(0)),
        };
        let others = (usize::from(is_in_place)..).zip(operands).map(source);
        Ok(Self { program, sources: is_in_place.then_some(Source::Own).into_iter().chain(others).collect() })
    }

    pub fn evaluator(&'a self) -> Evaluator<'a> {
        Evaluator { epilogue: self, blocks: vec![] }
    }

    /// `out` holds the result's elements from `first` on.
    pub fn apply_to_all(&self, first: usize, out: &mut [f32]) {
        let work = 4 * self.program.instructions.len();
        each_part(out, 1, work, |start, out| self.evaluator().apply(first + start, out));
    }
}

impl Evaluator<'_> {
    /// `out` holds the result's elements from `first` on.
    pub fn apply(&mut self, first: usize, out: &mut [f32]) {
        let Epilogue { program, sources } = self.epilogue;
        let block = BLOCK.min(out.len()).max(1);
        let last = program.instructions.len() - 1;
        self.blocks.resize(self.blocks.len().max((sources.len() + last + 2) * block), 0.0);
        let (loaded, rest) = self.blocks.split_at_mut(sources.len() * block);
        let (numbers, results) = rest.split_at_mut(2 * block);
        let rereads = program.instructions[last].arguments.contains(&Argument::Operand(0));
        for (start, out) in (first..).step_by(block).zip(out.chunks_mut(block)) {
            let length = out.len();
            for (source, into) in sources.iter().zip(loaded.chunks_mut(block)) {
                match source {
                    Source::Own if rereads => into[..length].copy_from_slice(out),
                    Source::Strided(data, view) => view.read(data, start, &mut into[..length]),
                    Source::Padded(data, own, padded) => read_padded(data, *own, *padded, start, &mut into[..length]),
                    _ => {}
                }
            }
            for (position, instruction) in program.instructions.iter().enumerate() {
                for (argument, number) in instruction.arguments.iter().zip(numbers.chunks_mut(block)) {
                    if let Argument::Number(value) = argument {
                        number.fill(value.0);
                    }
                }
                let (earlier, later) = results.split_at_mut(position * block);
                let (own, target) =
                    if position == last { (&loaded[..], &mut *out) } else { (&*out, &mut later[..length]) };
                let argument = |at: usize| match instruction.arguments[at] {
                    Argument::Operand(at) => match sources[at] {
                        Source::Own => own,
                        Source::Dense(data) => &data[start..],
                        _ => &loaded[at * block..],
                    },
                    Argument::Result(at) => &earlier[at * block..],
                    Argument::Number(_) => &numbers[at * block..],
                };
                match instruction.op {
                    Prim::Unary(op) => math::unary(op, argument(0), target),
                    Prim::Binary(op) => math::binary(op, argument(0), argument(1), target),
                    _ => target.fill(f32::NAN),
                }
            }
        }
    }
}

fn read_padded(data: &[f32], own: usize, padded: usize, start: usize, mut into: &mut [f32]) {
    into.fill(0.0);
    let mut row = start / padded;
    let mut column = start % padded;
    while !into.is_empty() {
        let (run, rest) = into.split_at_mut((padded - column).min(into.len()));
        // Rows are short, and in a browser a call to copy costs more than this loop.
        let values = &data[row * own..][column.min(own)..own];
        run.iter_mut().zip(values).for_each(|(slot, value)| *slot += value);
        into = rest;
        row = row + 1;
        column = 0;
    }
}
