//! Ops that only some targets have. They are made just before raising, and are never run or printed.

use super::{Float, Primitive};
use crate::Result;
use crate::ir::Type;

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
    /// Takes queries, keys and values `[batch, heads, positions, width]`, and maybe what to add to the scores.
    Attention {
        scale: Float,
    },
    Log1p,
}

impl Fused {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Lstm { .. } => "lstm",
            Self::Gru { .. } => "gru",
            Self::Attention { .. } => "attention",
            Self::Log1p => "log1p",
        }
    }
}

impl Primitive for Fused {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(match (self, operands) {
            (Self::Log1p, &[x]) => vec![x.clone()],
            (Self::Attention { .. }, [queries, _, values, ..]) => {
                vec![queries.with_dims([&queries.dims[..3], &values.dims[3..]].concat())]
            }
            (Self::Lstm { .. } | Self::Gru { .. }, &[x, state, ..]) => {
                let mut types = vec![state.clone(); 2 + usize::from(matches!(self, Self::Lstm { .. }))];
                types[0].dims.insert(0, x.dims[0].clone());
                types
            }
            _ => bail!("{} has too few operands", self.name()),
        })
    }
}
