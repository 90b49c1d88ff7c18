//! Finds the loops that are LSTMs and GRUs, by what their bodies compute and not by how an exporter names them.

use tensorlathe_ir::prim::{Prim, While};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use super::Takes;
use super::cells::{self, RecurrentLayer};
use super::loop_body::{Collected, LoopBody};
use crate::rewriting::Rewriter;

/// The positions of these among the results of a fused recurrent layer.
const ALL_OUTPUTS: usize = 0;
const LAST_OUTPUT: usize = 1;
const LAST_CELL: usize = 2;

/// Gives the loop's results by a fused op, if it is one that the target takes. `is_used` tells, by its position,
/// whether anything uses a result.
pub fn fuse(
    r: &Rewriter,
    op: &While,
    operands: &[ValueId],
    is_used: &dyn Fn(usize) -> bool,
    takes: Takes,
) -> Result<Option<Vec<ValueId>>> {
    let has_changing_sizes = !op.symbols.is_empty();
    if has_changing_sizes {
        return Ok(None);
    }
    let starts = operands[0];
    let body = LoopBody { r, graph: &op.body.0, arguments: &operands[1..], carried_count: op.types.len() };
    // Any carried matrix may be the layer's output, so each is tried.
    for (output, ty) in op.types.iter().enumerate() {
        if ty.dtype != DType::F32 || ty.rank() != 2 {
            continue;
        }
        let Some(RecurrentLayer { fused, cell }) = cells::recognize(&body, output) else { continue };
        let (fused_op, fused_operands) = &fused;
        let length = r.dims(fused_operands[0]).remove(0);
        let starts_unless_empty = r.known_sizes(starts) == Some(vec![Dim::ZERO.is_less(&length)]);
        if !starts_unless_empty || !body.has_trip_count(&length) || !takes(r, &fused, cell.is_some_and(is_used))? {
            continue;
        }

        let fused_results = r.emit_all(Prim::Fused(fused_op.clone()), fused_operands)?;
        // If the loop carries anything but the layer's state, counters and lists of outputs, it stays a loop.
        let final_value = |position: usize| {
            let ty = &op.types[position];
            if position == output {
                return Some(fused_results[LAST_OUTPUT]);
            }
            if Some(position) == cell {
                return Some(fused_results[LAST_CELL]);
            }
            if body.is_counter(body.current(position)) {
                return r.sizes(ty.dtype, &[], vec![length.clone()]).ok();
            }
            let outputs = match body.collected_in(position, output, &length)? {
                Collected::EveryStep => fused_results[ALL_OUTPUTS],
                Collected::LastStep => fused_results[LAST_OUTPUT],
            };
            r.reshape(outputs, ty.dims.clone()).ok()
        };
        return Ok((0..op.types.len()).map(final_value).collect());
    }
    Ok(None)
}
