//! Matrix multiplication.

use serde::{Deserialize, Serialize};

use super::checks::{broadcast_dims, is_float, weighted};
use super::{Activation, Primitive};
use crate::{Result, Type};

/// `[…,M,K] × [K,N]`, or `[…,M,K] × […,K,N]` of one rank with broadcast batches. A third operand is a bias `[N]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatMul {
    #[serde(default)]
    pub activation: Activation,
}

impl Primitive for MatMul {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (a, b) = weighted(operands)?;
        // Integers are multiplied as they are, with no bias or activation.
        if operands.len() == 3 || self.activation != Activation::None {
            is_float(a)?;
        }
        let ([a_batch @ .., m, k], [b_batch @ .., rows, n]) = (a.dims.as_slice(), b.dims.as_slice()) else {
            bail!("needs matrices, not {a} and {b}")
        };
        ensure!(!k.differs(rows), "cannot multiply {a} by {b}: the inner sizes are {k} and {rows}");
        let mut dims = if b_batch.is_empty() { a_batch.to_vec() } else { broadcast_dims(a_batch, b_batch)? };
        dims.extend([m.clone(), n.clone()]);
        Ok(vec![a.with_dims(dims)])
    }
}
