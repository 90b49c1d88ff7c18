//! Replaces what a target has one op for by that op: a recurrent layer, or `log1p`.
//!
//! `recurrent` finds the loops that are LSTMs and GRUs. It asks `loop_body` how a loop counts and what it collects,
//! `cells` which layer the body computes, and `gates` which weights that layer has.

mod cells;
mod gates;
mod loop_body;
mod recurrent;

use tensorlathe_ir::prim::{Binary, Fused, Prim, Unary};
use tensorlathe_ir::{Graph, Result, ValueId};

use crate::rewriting::{Matcher, Rewriter, rewrite_all};

/// A fused op, and its operands.
pub type FusedOp = (Fused, Vec<ValueId>);

/// Whether the target takes this op with these operands. The flag says that an LSTM's last cell state is used.
pub type Takes<'a> = &'a dyn Fn(&Rewriter, &FusedOp, bool) -> Result<bool>;

pub fn run(graph: &Graph, takes: Takes) -> Result<Graph> {
    let use_counts = graph.use_counts();
    rewrite_all(graph, |r, node, operands| {
        let candidate = match &node.op {
            Prim::While(op) if op.stacks == 0 => {
                let is_used = |position: usize| use_counts[node.results[position].index()] > 0;
                return recurrent::fuse(r, op, operands, &is_used, takes);
            }
            Prim::Unary(Unary::Log) => match_log1p(r, operands[0]),
            _ => None,
        };
        let Some(candidate) = candidate else { return Ok(None) };
        if !takes(r, &candidate, false)? {
            return Ok(None);
        }
        let (op, operands) = candidate;
        let fused = r.emit(Prim::Fused(op), &operands)?;
        Ok(Some(vec![r.reshape(fused, graph.ty(node.results[0]).dims.clone())?]))
    })
}

/// The logarithm of `sum`, if that is `1 + x` and has no other use.
fn match_log1p(r: &Rewriter, sum: ValueId) -> Option<FusedOp> {
    let x = r.match_with_scalar(sum, Binary::Add, 1.0)?;
    r.has_one_use(sum).then(|| (Fused::Log1p, vec![x]))
}
