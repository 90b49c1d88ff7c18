//! Takes the transposes from around a scatter into an input, so that a run can write into a cache where it lies.
//!
//! A scatter picks along its first axes, so a write along another, such as PyTorch's `index_copy` into a cache of keys,
//! is lowered with that axis moved to the front and back again. Each move would copy the whole cache.

use tensorlathe_ir::prim::{Prim, Scatter, inverse};
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use crate::rewriting::{Matcher, Rewriter, rewrite};

const OVERWRITE: Prim = Prim::Scatter(Scatter { combine: None });

pub fn may_apply(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| node.op == OVERWRITE)
}

#[inline(never)]
pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| match &node.op {
        Prim::Transpose(moving_back) => without_moves(r, operands[0], &moving_back.perm),
        _ => Ok(None),
    })
}

/// The transpose of `written` by `perm`, as a scatter whose indices also count through the axes before the written one.
fn without_moves(r: &Rewriter, written: ValueId, perm: &[usize]) -> Result<Option<ValueId>> {
    let Some(&[moved, indices, updates]) = r.match_op(written, OVERWRITE).as_deref() else { return Ok(None) };
    let Some((Prim::Transpose(moving), cache)) = r.definition(moved) else { return Ok(None) };
    let cache = cache[0];
    let axis = moving.perm[0];
    let [count, coordinates] = &r.dims(indices)[..] else { return Ok(None) };
    let is_input_or_rewritten = r.definition(cache).is_none_or(|(op, _)| op == OVERWRITE);
    // Along the last axis, there would be more indices than elements.
    let has_rows = axis + 1 < perm.len();
    if !is_input_or_rewritten
        || !has_rows
        || !coordinates.is(1)
        || inverse(&moving.perm) != perm
        || !moving.perm[1..].is_sorted()
    {
        return Ok(None);
    }

    let dims = [&r.dims(cache)[..axis], &[count.clone(), Dim::ONE]].concat();
    let mut columns = Vec::new();
    for (outer_axis, length) in dims[..axis].iter().enumerate() {
        columns.push(r.cast(r.positions_along(length, outer_axis, dims.len())?, r.dtype(indices))?);
    }
    columns.push(indices);
    let columns: Vec<ValueId> =
        columns.into_iter().map(|column| r.broadcast_to(column, dims.clone())).collect::<Result<_>>()?;
    r.emit(OVERWRITE, &[cache, r.concat(&columns, -1)?, r.transpose(updates, perm)?]).map(Some)
}
