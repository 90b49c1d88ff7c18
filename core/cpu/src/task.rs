//! The work of one step, as both backends take it.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Float, Prim};

/// What an instruction reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// One of the program's operands.
    Operand(usize),
    /// The result of an earlier instruction.
    Result(usize),
    Number(Float),
}

/// A `Unary` or a `Binary`, and what it reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Prim,
    pub arguments: Vec<Argument>,
}

/// Elementwise ops that run as one kernel. The last instruction gives the result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    /// The operands that lack the end of the result's last axis, which reads as zeros, and that axis's length.
    pub padded: Vec<(usize, usize)>,
}

impl Program {
    /// The program of one op, which reads its operands in order.
    pub fn single(op: &Prim, operands: usize) -> Self {
        let arguments = (0..operands).map(Argument::Operand).collect();
        Self { instructions: vec![Instruction { op: op.clone(), arguments }], padded: vec![] }
    }

    /// The length to which an operand's last axis is padded, if it is.
    pub fn padding_of(&self, operand: usize) -> Option<usize> {
        self.padded.iter().find(|(padded, _)| *padded == operand).map(|(_, length)| *length)
    }
}

/// What one kernel computes.
#[derive(Clone, Debug)]
pub enum Task {
    /// One primitive.
    Op(Prim),
    /// Unary and binary ops on `float32`.
    Elementwise(Program),
    /// A convolution or matmul on the first `arity` operands. The epilogue takes its result, and then the others.
    WithEpilogue { op: Prim, arity: usize, epilogue: Program },
}

impl Task {
    /// The primitive at the heart of the task, unless it is only elementwise ops.
    pub fn op(&self) -> Option<&Prim> {
        match self {
            Self::Op(op) | Self::WithEpilogue { op, .. } => Some(op),
            Self::Elementwise(_) => None,
        }
    }

    /// The op's own operands, and the epilogue with its further ones.
    pub fn split<'a, T>(&'a self, operands: &'a [T]) -> (&'a [T], Option<(&'a Program, &'a [T])>) {
        match self {
            Self::WithEpilogue { arity, epilogue, .. } => (&operands[..*arity], Some((epilogue, &operands[*arity..]))),
            _ => (operands, None),
        }
    }

    /// The kernel's name in profiles and warnings.
    pub fn kernel(&self) -> &'static str {
        match self.op() {
            Some(Prim::Conv(conv)) if conv.groups > 1 => "grouped_conv",
            Some(op) => op.name(),
            None => "elementwise",
        }
    }
}

/// A tensor's element type and shape.
pub type ConcreteType = (DType, Vec<usize>);
