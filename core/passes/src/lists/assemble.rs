//! Puts a list together after its loop, from the stack of the items that the iterations would have written to it.

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use super::List;
use super::trial::Progression;
use super::writes::Place;

/// The list that results from writing the slices of `stack`, one for each iteration, to the list `initial`.
pub(super) fn assemble(b: &Builder, list: &List, initial: ValueId, stack: ValueId) -> Result<ValueId> {
    match (&list.write.place, &list.rows) {
        (&Place::End { axis }, _) => append(b, initial, stack, axis),
        (&Place::Row { grows, .. }, Some(rows)) => {
            let trip_count = b.dims(stack).remove(0);
            let length = b.dims(initial).remove(0);
            if rows.counts_from_zero() {
                let overwritten = trip_count.least(&length);
                let written = if grows { stack } else { b.narrow(stack, 0, 0, &overwritten)? };
                let unwritten = b.narrow(initial, 0, &overwritten, &length - &overwritten)?;
                return b.concat(&[written, unwritten], 0);
            }
            let fills_backward = rows.step == -1 && rows.first == &length - 1 && trip_count == length;
            if fills_backward { b.reverse(stack, &[0]) } else { overwrite_rows(b, initial, stack, rows) }
        }
        _ => bail!("the rows that the loop writes are not known"),
    }
}

/// Joins each slice of `stack` to the end of `initial` along `axis`.
fn append(b: &Builder, initial: ValueId, stack: ValueId, axis: usize) -> Result<ValueId> {
    let mut joined_dims = b.dims(stack);
    let trip_count = joined_dims.remove(0);
    joined_dims[axis] = &joined_dims[axis] * trip_count;
    let joined = b.reshape(b.move_axis(stack, 0, axis)?, joined_dims)?;
    b.concat(&[initial, joined], axis as i64)
}

/// Writes the slices of `stack` to `rows`, which go up or down by one from any start. Each row of the list picks the
/// slice of the iteration that wrote it, if there was one.
fn overwrite_rows(b: &Builder, initial: ValueId, stack: ValueId, rows: &Progression) -> Result<ValueId> {
    let trip_count = b.dims(stack).remove(0);
    let length = b.dims(initial).remove(0);
    let scalar = |size: &Dim| b.sizes(DType::I32, &[], vec![size.clone()]);

    let distances = b.sub(b.iota(DType::I32, length)?, scalar(&rows.first)?)?;
    let iterations = b.mul(distances, rows.step as f64)?;
    let is_written = b.binary(Binary::And, b.less(-1.0, iterations)?, b.less(iterations, scalar(&trip_count)?)?)?;
    // A spare slice gives the other rows something to pick, even if there was no iteration.
    let padded_stack = b.fit(stack, 0, &(&trip_count + 1))?;
    let picked = b.gather(padded_stack, b.clamp(iterations, 0.0, scalar(&trip_count)?)?, 0, 0)?;
    b.select(b.lay_along(is_written, 0, b.rank(initial))?, picked, initial)
}
