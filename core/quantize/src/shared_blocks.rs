//! Makes one weight again of one that several graphs have each rounded to blocks.
//!
//! Other quantized weights are recipes, and are equal if those are. Blocks are computed, so only their bytes tell.

use std::cell::RefCell;

use tensorlathe_builder::transposed;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{BlockMatrix, Constant, Graph, Result};

/// The codes and the scales of the graphs so far.
#[derive(Default)]
pub struct SharedBlocks {
    parts: RefCell<Vec<Constant>>,
}

impl SharedBlocks {
    /// The graph, with the earlier graphs' blocks in place of its equal ones.
    pub fn share(&self, graph: &Graph) -> Result<Graph> {
        graph.clone().map_ops(|op| {
            let Prim::Const(weight) = op else { return op.map_regions(|region| self.share(region)) };
            let Some(blocks) = weight.blocks() else { return Ok(op.clone()) };
            let codes = self.first_like(&blocks.matrix.codes)?;
            let scales = self.first_like(&blocks.matrix.scales)?;
            let rows = Constant::of_blocks(weight.dtype(), BlockMatrix { codes, scales, ..blocks.matrix.clone() })?;
            Ok(Prim::Const(if blocks.is_transposed { transposed(&rows, &[1, 0])? } else { rows }))
        })
    }

    fn first_like(&self, part: &Constant) -> Result<Constant> {
        let mut parts = self.parts.borrow_mut();
        let elements = part.tensor()?;
        for earlier in parts.iter().filter(|earlier| earlier.ty() == part.ty()) {
            if earlier == part || earlier.tensor()?.bytes() == elements.bytes() {
                return Ok(earlier.clone());
            }
        }
        parts.push(part.clone());
        Ok(part.clone())
    }
}
