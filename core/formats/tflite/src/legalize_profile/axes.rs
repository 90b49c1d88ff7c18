//! Puts an op between reshapes that give it a number of axes which the runtime takes. The reshapes of neighbouring ops
//! join, so no tensor with too many is left between them.

use tensorlathe_format::Profile;
use tensorlathe_ir::prim::{ArgReduce, CumSum, Gather, Pad, Prim, Slice, SliceAxis, Tile};
use tensorlathe_ir::{Dim, Result, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use super::Subject;

const MOST_AXES: usize = 4;
const MOST_AXES_OF_XNNPACK: usize = 6;

/// An op that has too many axes, on fewer.
pub fn fewer(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, profile, .. } = subject;
    let most_axes = if profile == Profile::Xnnpack { MOST_AXES_OF_XNNPACK } else { MOST_AXES };
    if result.rank() <= most_axes && operands.iter().all(|&operand| r.rank(operand) <= most_axes) {
        return Ok(None);
    }
    let x = operands[0];
    let elements = match op {
        Prim::Unary(_) | Prim::Cast(_) | Prim::Binary(_) | Prim::Select(_) => elementwise(subject, op)?,
        Prim::Transpose(transpose) => match transpose_of_runs(r, x, &transpose.perm)? {
            Some(transposed) => transposed,
            None => return low_rank::on_few_axes(r, op, operands, result),
        },
        Prim::Broadcast(_) | Prim::Tile(_) => repeat_axis_by_axis(r, x, &result.dims)?,
        Prim::Gather(gather) => {
            let rows = around_axis(r, x, &r.dims(x), gather.axis)?;
            r.emit(Gather { axis: 1, ..gather.clone() }, &[rows, r.flatten(operands[1])?])?
        }
        Prim::ArgReduce(search) => {
            r.emit(ArgReduce { axis: 1, ..search.clone() }, &[around_axis(r, x, &r.dims(x), search.axis)?])?
        }
        Prim::CumSum(sum) => r.emit(CumSum { axis: 1, ..sum.clone() }, &[around_axis(r, x, &r.dims(x), sum.axis)?])?,
        _ => return low_rank::on_few_axes(r, op, operands, result),
    };
    r.reshape(elements, result.dims.clone()).map(Some)
}

/// The GPU delegate slices and pads only three or four axes, and gathers only by a vector.
pub fn more(subject: &Subject, op: &Prim) -> Result<Option<ValueId>> {
    let &Subject { r, operands, result, profile, .. } = subject;
    if profile != Profile::GpuDelegate {
        return Ok(None);
    }
    let x = operands[0];
    let is_flat = (1..=2).contains(&r.rank(x));
    let picture = || r.reshape(x, as_picture(&r.dims(x), Dim::ONE));
    let elements = match op {
        Prim::Slice(slice) if is_flat => {
            r.emit(Slice { axes: as_picture(&slice.axes, SliceAxis::whole(&Dim::ONE)) }, &[picture()?])?
        }
        Prim::Pad(pad) if is_flat => {
            let pads = as_picture(&pad.pads, (Dim::ZERO, Dim::ZERO));
            r.emit(Pad { pads, mode: pad.mode }, &[&[picture()?], &operands[1..]].concat())?
        }
        Prim::Gather(_) if r.rank(operands[1]) != 1 => r.emit(op.clone(), &[x, r.flatten(operands[1])?])?,
        _ => return Ok(None),
    };
    r.reshape(elements, result.dims.clone()).map(Some)
}

/// What belongs to the axes of a vector or a matrix, as that of one pixel's channels, or of a batch of such.
fn as_picture<T: Clone>(of_axes: &[T], of_new_axis: T) -> Vec<T> {
    let (batch, channels) = of_axes.split_at(of_axes.len() - 1);
    [batch, &vec![of_new_axis; MOST_AXES - of_axes.len()], channels].concat()
}

/// `x`, whose elements lie in the shape `dims`, as `[before, axis, after]`.
pub fn around_axis(r: &Rewriter, x: ValueId, dims: &[Dim], axis: usize) -> Result<ValueId> {
    r.reshape(x, vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])])
}

/// Joins the neighbouring axes along which the same operands broadcast.
fn elementwise(subject: &Subject, op: &Prim) -> Result<ValueId> {
    let &Subject { r, operands, result, .. } = subject;
    let shapes: Vec<Vec<Dim>> = operands.iter().map(|&operand| r.dims(operand)).collect();
    let long_axes: Vec<usize> = (0..result.rank()).filter(|&axis| !result.dims[axis].is(1)).collect();
    let broadcast_alike =
        |&left: &usize, &right: &usize| shapes.iter().all(|dims| dims[left].is(1) == dims[right].is(1));
    let runs: Vec<&[usize]> = long_axes.chunk_by(broadcast_alike).collect();
    if runs.len() > MOST_AXES {
        return decompose::flattened(r, op, operands, result);
    }
    let joined = |(&operand, dims): (&ValueId, &Vec<Dim>)| {
        r.with_rank(r.reshape(operand, runs.iter().map(|run| size_of_run(dims, run)).collect())?, MOST_AXES)
    };
    r.emit(op.clone(), &operands.iter().zip(&shapes).map(joined).collect::<Result<Vec<_>>>()?)
}

fn size_of_run(dims: &[Dim], run: &[usize]) -> Dim {
    run.iter().fold(Dim::ONE, |size, &axis| &size * &dims[axis])
}

/// One transpose of the runs of axes that stay together, if there are few enough of those.
fn transpose_of_runs(r: &Rewriter, x: ValueId, permutation: &[usize]) -> Result<Option<ValueId>> {
    let dims = r.dims(x);
    let long_axes: Vec<usize> = permutation.iter().copied().filter(|&axis| !dims[axis].is(1)).collect();
    let are_neighbours = |&left: &usize, &right: &usize| left < right && (left + 1..right).all(|axis| dims[axis].is(1));
    let runs: Vec<&[usize]> = long_axes.chunk_by(are_neighbours).collect();
    if runs.len() > MOST_AXES {
        return Ok(None);
    }
    // The runs are in the result's order. In the operand, each follows those that start at an earlier axis.
    let old_positions: Vec<usize> =
        runs.iter().map(|run| runs.iter().filter(|other| other[0] < run[0]).count()).collect();
    let mut joined_dims = vec![Dim::ONE; runs.len()];
    for (run, &position) in runs.iter().zip(&old_positions) {
        joined_dims[position] = size_of_run(&dims, run);
    }
    r.transpose(r.reshape(x, joined_dims)?, &old_positions).map(Some)
}

/// A tile or a broadcast to `target`.
fn repeat_axis_by_axis(r: &Rewriter, mut x: ValueId, target: &[Dim]) -> Result<ValueId> {
    let mut dims = r.dims(x);
    for (axis, size) in target.iter().enumerate() {
        let repeats = vec![Dim::ONE, size / &dims[axis], Dim::ONE];
        x = r.emit(Tile { repeats }, &[around_axis(r, x, &dims, axis)?])?;
        dims[axis] = size.clone();
    }
    Ok(x)
}
