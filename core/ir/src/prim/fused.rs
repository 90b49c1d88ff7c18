//! Ops that only some targets have, or only the kernels, or only differentiation. They last for that step alone.

use super::{Float, Integer, Prim, Primitive};
use crate::{DType, Dim, Result, Type};

/// The operands of a recurrent layer are its input `[time, batch, features]`, its state `[batch, units]`, and for each
/// gate a matrix `[units, features]`, a matrix `[units, units]` and a bias. It gives all outputs, and the last state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fused {
    /// The state is the output and the cell. The gates are input, forget, candidate and output. A clip of 0 is none.
    Lstm {
        cell_clip: Float,
    },
    /// The gates are update, reset and candidate. A last operand is the bias of the candidate's recurrent part.
    Gru {
        resets_after: bool,
    },
    Target(Box<TargetOp>),
    Log1p,
    /// A quantized op on bytes.
    Integer(Box<Integer>),
    /// A recurrent layer whose input `[time, batch, gates * units]` has passed its weights and biases. Then come the
    /// matrix `[units, gates * units]`, the first output, and an LSTM's first cell or a GRU's last bias.
    Recurrence(Cell),
    /// Gives its operand. No pass looks through it.
    Fence,
    /// Gives its operand, as a value to differentiate by.
    Watch(usize),
    /// Gives its first operand. Then come pairs of a value that it depends on and its derivative by that value.
    Slopes,
    /// Counts the elements other than zero.
    /// The second operand holds where the first bin starts, and how many bins span one unit.
    Histogram {
        bins: usize,
    },
}

/// The kind of a recurrent layer. The fields mean what those of [`Fused::Lstm`] and [`Fused::Gru`] do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Lstm { clip: Float },
    Gru { resets_after: bool },
}

/// One of a target's ops, which is written just as it stands here. So a rule that needs to look at several nodes, or
/// to prepare operands, can choose an op while the builder is still at hand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TargetOp {
    pub name: &'static str,
    pub ints: Vec<(&'static str, i64)>,
    pub floats: Vec<(&'static str, Float)>,
    /// For each of its inputs, whether that is given. The node's operands are those that are.
    pub is_given: Vec<bool>,
    /// The types of its results.
    pub types: Vec<Type>,
}

impl TargetOp {
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn int(mut self, attribute: &'static str, value: i64) -> Self {
        self.ints.push((attribute, value));
        self
    }

    pub fn float(mut self, attribute: &'static str, value: Float) -> Self {
        self.floats.push((attribute, value));
        self
    }
}

impl Fused {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Lstm { .. } | Self::Recurrence(Cell::Lstm { .. }) => "lstm",
            Self::Gru { .. } | Self::Recurrence(Cell::Gru { .. }) => "gru",
            Self::Fence => "fence",
            Self::Watch(_) => "watch",
            Self::Slopes => "slopes",
            Self::Histogram { .. } => "histogram",
            Self::Target(op) => op.name,
            Self::Log1p => "log1p",
            Self::Integer(op) => op.name(),
        }
    }
}

/// The results of a recurrent layer: its outputs over time, its last output, and an LSTM's last cell.
fn recurrent_results(x: &Type, state: &Type, is_lstm: bool) -> Vec<Type> {
    let mut types = vec![state.clone(); if is_lstm { 3 } else { 2 }];
    types[0].dims.insert(0, x.dims[0].clone());
    types
}

impl Primitive for Fused {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(match (self, operands) {
            (Self::Log1p | Self::Fence | Self::Watch(_), &[x]) | (Self::Slopes, &[x, ..]) => vec![x.clone()],
            (Self::Integer(op), _) => op.infer(operands)?,
            (Self::Histogram { bins }, [_, _]) => vec![Type::new(DType::I32, vec![(*bins).into()])],
            (Self::Recurrence(cell), &[x, _, state, _]) => {
                ensure!(!x.dims[1].differs(&state.dims[0]), "the state {state} is not of the batch of {x}");
                recurrent_results(x, state, matches!(cell, Cell::Lstm { .. }))
            }
            (Self::Target(op), _) => op.types.clone(),
            (Self::Lstm { .. } | Self::Gru { .. }, &[x, state, ..]) => {
                recurrent_results(x, state, matches!(self, Self::Lstm { .. }))
            }
            _ => bail!("{} has too few operands", self.name()),
        })
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Target(op) => op.types.iter_mut().flat_map(|ty| &mut ty.dims).collect(),
            Self::Integer(op) => op.dims_mut(),
            _ => vec![],
        }
    }

    fn permuted(&self, _: &[usize]) -> Option<Prim> {
        (*self == Self::Fence).then_some(Prim::Fused(Self::Fence))
    }
}
