//! Chooses `DYNAMIC_UPDATE_SLICE` for a write to a cache. TFLite has no op for a transformer's other primitives.

use tensorlathe_builder::Builder;
use tensorlathe_builder::transformer_formulas::grown_cache;
use tensorlathe_format::raise::TransformerOps;
use tensorlathe_ir::prim::{Prim, TargetOp};
use tensorlathe_ir::{DType, Dim, Graph, Result, ValueId};
use tensorlathe_passes::rewrite;

/// The op has one start, so it takes one sequence at a time. A larger batch gets a scatter.
const MOST_SEQUENCES: i64 = 8;

pub struct CacheWrites;

impl TransformerOps for CacheWrites {
    fn may_place(&self, op: &Prim) -> bool {
        matches!(op, Prim::CacheWrite(_))
    }

    #[inline(never)]
    fn place(&self, graph: &Graph) -> Result<Graph> {
        rewrite(graph, |r, node, operands| {
            let (Prim::CacheWrite(op), &[cache, update, starts]) = (&node.op, operands) else { return Ok(None) };
            let has_kernel = matches!(r.dtype(cache), DType::F32 | DType::I32 | DType::I64 | DType::Bool);
            let Some(start_count @ ..=MOST_SEQUENCES) = r.dims(starts)[0].known().filter(|_| has_kernel) else {
                return Ok(None);
            };
            let mut cache = grown_cache(r, op, cache)?;
            if start_count == 1 {
                return update_slice(r, cache, update, 0, op.axis, starts).map(Some);
            }
            for sequence in 0..start_count {
                let part_of = |x| r.narrow(x, 0, sequence, 1);
                cache = update_slice(r, cache, part_of(update)?, sequence, op.axis, part_of(starts)?)?;
            }
            Ok(Some(cache))
        })
    }
}

/// Writes `update` from a `sequence` on, and from `start` along an `axis`. The op clamps that as the primitive does.
fn update_slice(
    b: &Builder,
    cache: ValueId,
    update: ValueId,
    sequence: i64,
    axis: usize,
    start: ValueId,
) -> Result<ValueId> {
    let mut before = vec![Dim::ZERO; axis];
    before[0] = sequence.into();
    let after = vec![Dim::ZERO; b.rank(cache) - axis - 1];
    let vector = |sizes: Vec<Dim>| b.sizes(DType::I32, &[sizes.len()], sizes);
    let starts = b.concat(&[vector(before)?, start, vector(after)?], 0)?;
    let inputs = [cache, update, starts].map(Some);
    Ok(b.target_op(TargetOp::new("DYNAMIC_UPDATE_SLICE"), &inputs, vec![b.ty(cache)])?[0])
}
