//! Stores a matrix once where a model uses it both as it is and transposed, as tied embeddings do.

use std::collections::HashMap;

use tensorlathe_ir::prim::Transpose;
use tensorlathe_ir::{Constant, DType, Result};

use super::Emitter;
use crate::source::{Port, ValueId};

/// A smaller copy costs less than the op that would stand for it.
pub const LEAST_SHARED_BYTES: u64 = 4096;

impl Emitter<'_> {
    /// Replaces the later of each such pair by a transpose of the earlier, which runtimes fold when they load
    /// the model.
    pub(super) fn share_tied_weights(&self, outputs: &[Port]) -> Result<()> {
        let (_, is_needed) = self.state.borrow().graph.needed(outputs, &[], |_| false);
        let node_count = self.state.borrow().graph.nodes.len();
        let mut stored = HashMap::<Constant, ValueId>::new();
        let mut replaced = HashMap::new();
        for value in (0..is_needed.len()).filter(|&index| is_needed[index]).map(ValueId) {
            let Some(matrix) = self.as_constant(value).filter(is_shareable) else { continue };
            let original = matrix.transposed_from().map_or(&matrix, |(original, _)| original);
            let first = *stored.entry(original.clone()).or_insert(value);
            if first != value {
                let transpose = Transpose { perm: vec![1, 0] }.into();
                replaced.insert(value, (self.target.raise)(self, &transpose, &[first], &matrix.ty())?);
            }
        }
        let nodes = &mut self.state.borrow_mut().graph.nodes;
        for input in nodes[..node_count].iter_mut().flat_map(|node| node.inputs.iter_mut().flatten()) {
            *input = replaced.get(input).copied().unwrap_or(*input);
        }
        // The transposes were appended, and must come before their consumers.
        nodes.rotate_left(node_count);
        Ok(())
    }
}

fn is_shareable(constant: &Constant) -> bool {
    constant.shape().len() == 2
        && constant.dtype() == DType::F32
        && constant.stored_form().is_none()
        && constant.byte_count() >= LEAST_SHARED_BYTES
}
