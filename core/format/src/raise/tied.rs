//! Stores a matrix once where a model uses it both as it is and transposed or reshaped, as tied embeddings do.

use std::collections::HashMap;

use tensorlathe_ir::prim::{Prim, Reshape, Transpose};
use tensorlathe_ir::{Constant, DType, Result};

use super::Emitter;
use crate::source::{Port, ValueId};

/// A smaller copy costs less than the op that would stand for it.
pub const LEAST_SHARED_BYTES: u64 = 4096;

/// Gives the value that takes a constant's place, if one does.
type Replace<'a> = &'a mut dyn FnMut(ValueId, &Constant) -> Result<Option<ValueId>>;

impl Emitter<'_> {
    /// Replaces the later of each such pair by a transpose or a reshape of the earlier, which runtimes fold when they
    /// load the model.
    pub(super) fn share_tied_weights(&self, outputs: &[Port]) -> Result<()> {
        let mut stored = HashMap::<(Constant, bool), ValueId>::new();
        self.replace_constants(outputs, &mut |value, weight| {
            let Some((original, op)) = original_of(weight) else { return Ok(None) };
            let first = *stored.entry((original.clone(), matches!(op, Prim::Reshape(_)))).or_insert(value);
            (first != value).then(|| self.emit_typed(&op, &[first], &weight.ty())).transpose()
        })
    }

    /// Shows `replace` each constant that the `outputs` need. The ops that it emits go ahead of all others.
    pub(super) fn replace_constants(&self, outputs: &[Port], replace: Replace) -> Result<()> {
        let (_, is_needed) = self.state.borrow().graph.needed(outputs, &[], |_| false);
        let node_count = self.state.borrow().graph.nodes.len();
        let mut replaced = HashMap::new();
        for value in (0..is_needed.len()).filter(|&index| is_needed[index]).map(ValueId) {
            let Some(constant) = self.as_constant(value) else { continue };
            let name = self.state.borrow().graph[value].name.as_str().into();
            self.state.borrow_mut().origin = name;
            replaced.extend(replace(value, &constant)?.map(|replacement| (value, replacement)));
        }
        let nodes = &mut self.state.borrow_mut().graph.nodes;
        for input in nodes[..node_count].iter_mut().flat_map(|node| node.inputs.iter_mut().flatten()) {
            *input = replaced.get(input).copied().unwrap_or(*input);
        }
        nodes.rotate_left(node_count);
        Ok(())
    }
}

/// The weight that a constant may be a second view of, and the op that gives the constant from another such view.
fn original_of(weight: &Constant) -> Option<(&Constant, Prim)> {
    if weight.byte_count() < LEAST_SHARED_BYTES || weight.is_quantized() {
        return None;
    }
    // The codes of blocks have one shape in a product, and another in a look-up.
    if weight.dtype() == DType::U8 {
        return Some((weight.reshaped_from().unwrap_or(weight), Reshape { dims: weight.ty().dims }.into()));
    }
    let original = weight.transposed_from().map_or(weight, |(original, _)| original);
    let is_shareable = weight.shape().len() == 2 && matches!(weight.dtype(), DType::F32 | DType::F16);
    is_shareable.then(|| (original, Transpose { perm: vec![1, 0] }.into()))
}
