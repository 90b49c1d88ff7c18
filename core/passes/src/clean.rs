//! The pass that tidies up after the others.

use tensorlathe_ir::prim::{Prim, Transpose, permute};
use tensorlathe_ir::{Graph, Result};

use crate::rewriting::rewrite;

/// Besides what every pass does, turns transposes that move no element into reshapes.
pub fn clean(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let Prim::Transpose(transpose) = &node.op else { return Ok(None) };
        let x = operands[0];
        let dims = r.dims(x);
        if !Transpose::keeps_order(&transpose.perm, &dims) {
            return Ok(None);
        }
        r.reshape(x, permute(&dims, &transpose.perm)).map(Some)
    })
}
