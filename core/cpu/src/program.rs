//! Runs chains of `float32` elementwise ops, in blocks that stay in cache.

use tensorlathe_ir::prim::{Activation, Binary, Prim};
use tensorlathe_ir::{Result, Tensor};

use crate::threads::in_parts;
use crate::{Argument, Instruction, Program, View, collapse, math};

/// How many elements go through the whole chain at a time.
const BLOCK: usize = 1024;

/// Where an operand's elements come from.
enum Source<'a> {
    /// They are what the result holds before the program runs.
    InPlace,
    /// They have the result's shape.
    Dense(&'a [f32]),
    /// They are broadcast to it.
    Strided(&'a [f32], View),
    /// Rows of `length`, padded with zeros to `padded_length`.
    Padded { data: &'a [f32], length: usize, padded_length: usize },
}

/// A program and its operands.
pub struct Epilogue<'a> {
    program: &'a Program,
    sources: Vec<Source<'a>>,
}

/// Rows to add to a product, which may lack its last columns, and what follows the sum.
pub struct Residual<'a> {
    pub rows: &'a [f32],
    pub length: usize,
    pub activation: Activation,
}

/// An epilogue with room to work in: a block for each operand and each instruction, and two for numbers.
pub struct Evaluator<'a> {
    epilogue: &'a Epilogue<'a>,
    blocks: Vec<f32>,
}

/// Runs a program by itself, with no convolution or matmul before it.
pub fn run_program(program: &Program, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let mut out = vec![0.0f32; shape.iter().product()];
    Epilogue::new(program, false, operands, shape)?.apply_to_all(0, &mut out);
    Tensor::new(shape, out)
}

impl<'a> Epilogue<'a> {
    /// With `is_in_place`, the program's first operand is what the result holds, and `operands` are the others.
    pub fn new(program: &'a Program, is_in_place: bool, operands: &'a [Tensor], shape: &[usize]) -> Result<Self> {
        for instruction in &program.instructions {
            if !matches!(instruction.op, Prim::Unary(_) | Prim::Binary(_)) {
                unsupported!("{} cannot be fused", instruction.op.name());
            }
        }
        let mut sources = Vec::with_capacity(operands.len() + 1);
        if is_in_place {
            sources.push(Source::InPlace);
        }
        for x in operands {
            sources.push(match program.padding_of(sources.len()) {
                Some(padded_length) => {
                    Source::Padded { data: x.words(), length: x.shape()[shape.len() - 1], padded_length }
                }
                None if x.shape() == shape => Source::Dense(x.words()),
                None => Source::Strided(x.words(), collapse(vec![View::broadcast(x.shape(), shape)]).remove(0)),
            });
        }
        Ok(Self { program, sources })
    }

    /// What the epilogue adds to a product of `columns` columns, if it does nothing else but an activation after that.
    pub fn residual(&self, columns: usize) -> Option<Residual<'a>> {
        let (sum, rest) = self.program.instructions.split_first()?;
        let activation = match rest {
            [] => Activation::None,
            [Instruction { op: Prim::Unary(op), arguments }] if arguments[..] == [Argument::Result(0)] => {
                Activation::of(*op)?
            }
            _ => return None,
        };
        let adds_both = matches!(sum.op, Prim::Binary(Binary::Add))
            && [0, 1].iter().all(|&operand| sum.arguments.contains(&Argument::Operand(operand)));
        match self.sources[..] {
            [Source::InPlace, Source::Dense(rows)] if adds_both => Some(Residual { rows, length: columns, activation }),
            [Source::InPlace, Source::Padded { data, length, .. }] if adds_both => {
                Some(Residual { rows: data, length, activation })
            }
            _ => None,
        }
    }

    /// Each thread needs an evaluator to itself.
    pub fn evaluator(&'a self) -> Evaluator<'a> {
        Evaluator { epilogue: self, blocks: vec![] }
    }

    /// `out` holds the result's elements from `first` on.
    pub fn apply_to_all(&self, first: usize, out: &mut [f32]) {
        let work = 4 * self.program.instructions.len();
        // Each thread takes whole blocks. With relaxed SIMD, the elements after a block's last vector round otherwise.
        in_parts(out, BLOCK, work, |parts| {
            let mut evaluator = self.evaluator();
            for (block, out) in parts {
                evaluator.apply(first + block * BLOCK, out);
            }
        });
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
        // The last instruction writes to `out`. If it also reads what that held, it reads a copy.
        let rereads = program.instructions[last].arguments.contains(&Argument::Operand(0));
        for (start, out) in (first..).step_by(block).zip(out.chunks_mut(block)) {
            let length = out.len();
            for (source, into) in sources.iter().zip(loaded.chunks_mut(block)) {
                match source {
                    Source::InPlace if rereads => into[..length].copy_from_slice(out),
                    Source::Strided(data, view) => view.read(data, start, &mut into[..length]),
                    Source::Padded { data, length: row_length, padded_length } => {
                        read_padded(data, *row_length, *padded_length, start, &mut into[..length])
                    }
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
                let (in_place, target) =
                    if position == last { (&loaded[..], &mut *out) } else { (&*out, &mut later[..length]) };
                let argument = |slot: usize| match instruction.arguments[slot] {
                    Argument::Operand(index) => match sources[index] {
                        Source::InPlace => in_place,
                        Source::Dense(data) => &data[start..],
                        _ => &loaded[index * block..],
                    },
                    Argument::Result(index) => &earlier[index * block..],
                    Argument::Number(_) => &numbers[slot * block..],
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

/// Fills `into` with the elements from `start` on of rows of `length` that are padded with zeros to `padded_length`.
fn read_padded(data: &[f32], length: usize, padded_length: usize, start: usize, mut into: &mut [f32]) {
    into.fill(0.0);
    let mut row = start / padded_length;
    let mut column = start % padded_length;
    while !into.is_empty() {
        let (run, rest) = into.split_at_mut((padded_length - column).min(into.len()));
        // Rows are short, and in a browser a call to copy costs more than this loop.
        let values = &data[row * length..][column.min(length)..length];
        run.iter_mut().zip(values).for_each(|(slot, value)| *slot += value);
        into = rest;
        row += 1;
        column = 0;
    }
}
