//! Fits ops on strings to LiteRT, which can reshape and compare them, look them up, and gather them from a vector.

use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{DType, Dim, Result, ValueId};
use tensorlathe_passes::Rewriter;

/// How many ops back a lookup is moved.
const MOST_MOVES: usize = 12;

/// Rewrites an op that has strings among its operands, or gives `None` for one that needs no rewrite.
#[inline(never)]
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let x = operands[0];
    match op {
        Prim::Lookup(_) if comes_from_several(r, x, MOST_MOVES) => looked_up_first(r, op, x, operands[1]).map(Some),
        Prim::Lookup(_) | Prim::Reshape(_) => Ok(None),
        Prim::Binary(Binary::Equal) if r.rank(x) <= 4 => Ok(None),
        Prim::Gather(gather) if gather.wraps => {
            let indices = r.wrap_indices(r.cast(operands[1], DType::I32)?, &r.dims(x)[gather.axis])?;
            r.gather(x, indices, gather.axis, 0).map(Some)
        }
        Prim::Gather(_) if r.rank(x) == 1 && r.rank(operands[1]) > 0 => Ok(None),
        _ if moves_one_tensor(op) => {
            let strings = r.flatten(x)?;
            let positions = r.reshape(r.iota(DType::I32, Dim::product(&r.dims(x)))?, r.dims(x))?;
            let moved = r.emit(op.clone(), &[&[positions], &operands[1..]].concat())?;
            r.reshape(r.gather(strings, r.with_rank(moved, 1)?, 0, 0)?, r.dims(moved)).map(Some)
        }
        _ => unsupported!("TFLite has no kernel for this on strings"),
    }
}

fn moves_one_tensor(op: &Prim) -> bool {
    matches!(
        op,
        Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Broadcast(_)
            | Prim::Slice(_)
            | Prim::Tile(_)
            | Prim::Gather(_)
            | Prim::GatherNd(_)
    )
}

fn joins_tensors(op: &Prim) -> bool {
    matches!(op, Prim::Concat(_) | Prim::Select(_) | Prim::Pad(_))
}

/// Whether strings were moved here from several tensors, within so many ops. No kernel can do that.
fn comes_from_several(r: &Rewriter, strings: ValueId, depth: usize) -> bool {
    let Some((op, operands)) = r.producer(strings).filter(|_| depth > 0) else { return false };
    joins_tensors(&op) || (moves_one_tensor(&op) && comes_from_several(r, operands[0], depth - 1))
}

/// Moves a lookup ahead of the ops up to the nearest that joins strings, which then work on positions.
fn looked_up_first(r: &Rewriter, lookup: &Prim, strings: ValueId, keys: ValueId) -> Result<ValueId> {
    let Some((op, mut operands)) = r.producer(strings) else { return r.emit(lookup.clone(), &[strings, keys]) };
    for operand in operands.iter_mut().filter(|operand| r.dtype(**operand) == DType::STRING) {
        *operand = if joins_tensors(&op) {
            r.emit(lookup.clone(), &[*operand, keys])?
        } else {
            looked_up_first(r, lookup, *operand, keys)?
        };
    }
    r.emit(op, &operands)
}
