//! Rewrites the ops on more than five axes, by merging the axes that an op treats alike.

use tensorlathe_ir::prim::{ArgReduce, CumSum, Gather, Prim, Tile, permute};
use tensorlathe_ir::{Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use crate::target_limits::MOST_AXES;

/// A reshape is left alone. Once the ops around it are rewritten, it merges with their reshapes.
pub fn has_too_many(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> bool {
    let is_too_many = result.rank() > MOST_AXES || operands.iter().any(|&operand| r.rank(operand) > MOST_AXES);
    is_too_many && !matches!(op, Prim::Reshape(_))
}

/// Gives `None` for an op that has no such form, and raising then refuses it.
pub fn on_five_axes(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let elements = match op {
        Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_) | Prim::Cast(_) => {
            let runs = runs_of_like_axes(&Vec::from_iter(operands.iter().map(|&x| r.dims(x))), &result.dims);
            if runs.len() > MOST_AXES {
                return decompose::flattened(r, op, operands, result).map(Some);
            }
            let merged = operands.iter().map(|&operand| r.reshape(operand, merged(&r.dims(operand), &runs)));
            r.emit(op.clone(), &merged.collect::<Result<Vec<_>>>()?)?
        }
        Prim::Broadcast(_) => {
            let runs = runs_of_like_axes(&[r.dims(x)], &result.dims);
            if runs.len() > MOST_AXES {
                let repeats =
                    result.dims.iter().zip(r.dims(x)).map(|(to, from)| if *to == from { Dim::ONE } else { to / from });
                return tiled(r, x, &Vec::from_iter(repeats), result).map(Some);
            }
            r.broadcast_to(r.reshape(x, merged(&r.dims(x), &runs))?, merged(&result.dims, &runs))?
        }
        Prim::Tile(tile) => return tiled(r, x, &tile.repeats, result).map(Some),
        Prim::Transpose(transpose) => {
            let dims = r.dims(x);
            let long_axes = Vec::from_iter(transpose.perm.iter().copied().filter(|&axis| !dims[axis].is(1)));
            let are_neighbours = |&a: &usize, &b: &usize| a < b && dims[a + 1..b].iter().all(|size| size.is(1));
            let moved_runs: Vec<Vec<usize>> = long_axes.chunk_by(are_neighbours).map(<[usize]>::to_vec).collect();
            if moved_runs.len() > MOST_AXES {
                return low_rank::on_few_axes(r, op, operands, result);
            }
            let mut runs = moved_runs.clone();
            runs.sort();
            let perm = Vec::from_iter(moved_runs.iter().filter_map(|run| runs.iter().position(|other| other == run)));
            r.transpose(r.reshape(x, merged(&dims, &runs))?, &perm)?
        }
        Prim::Gather(gather) => {
            r.emit(Gather { axis: 1, ..gather.clone() }, &[around(r, x, gather.axis)?, r.flatten(operands[1])?])?
        }
        Prim::GatherNd(_) => {
            let [rows, indices] = as_rows(r, x, operands[1])?;
            r.gather(rows, indices, 0, 0)?
        }
        Prim::Scatter(scatter) => {
            let [rows, indices] = as_rows(r, x, operands[1])?;
            let updates = r.reshape(operands[2], vec![r.dims(indices).remove(0), r.dims(rows).remove(1)])?;
            r.scatter_rows(rows, indices, updates, scatter.combine)?
        }
        Prim::ArgReduce(search) => r.emit(ArgReduce { axis: 1, ..search.clone() }, &[around(r, x, search.axis)?])?,
        Prim::CumSum(sum) => r.emit(CumSum { axis: 1, ..sum.clone() }, &[around(r, x, sum.axis)?])?,
        Prim::LayerNorm(_) => {
            let rows = r.squeeze(around(r, x, result.rank() - 1)?, &[2])?;
            r.emit(op.clone(), &[rows, operands[1], operands[2]])?
        }
        Prim::Resize(resize) => return decompose::resize_by_gathering(r, resize, x).map(Some),
        _ => return low_rank::on_few_axes(r, op, operands, result),
    };
    r.reshape(elements, result.dims.clone()).map(Some)
}

/// The result's axes that are not 1 long, in runs along which each operand is either whole or repeated.
fn runs_of_like_axes(operands: &[Vec<Dim>], result: &[Dim]) -> Vec<Vec<usize>> {
    let are_alike = |&a: &usize, &b: &usize| {
        operands.iter().all(|dims| (dims[a].is(1) && dims[b].is(1)) || (dims[a] == result[a] && dims[b] == result[b]))
    };
    let long_axes = Vec::from_iter((0..result.len()).filter(|&axis| !result[axis].is(1)));
    long_axes.chunk_by(are_alike).map(<[usize]>::to_vec).collect()
}

fn merged(dims: &[Dim], runs: &[Vec<usize>]) -> Vec<Dim> {
    runs.iter().map(|run| Dim::product(&permute(dims, run))).collect()
}

/// `x` as what comes before an axis, that axis, and what comes after it.
fn around(r: &Rewriter, x: ValueId, axis: usize) -> Result<ValueId> {
    let dims = r.dims(x);
    r.reshape(x, vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])])
}

fn tiled(r: &Rewriter, mut x: ValueId, repeats: &[Dim], result: &Type) -> Result<ValueId> {
    for (axis, count) in repeats.iter().enumerate() {
        let mut dims = r.dims(x);
        dims[axis] = result.dims[axis].clone();
        x = r.reshape(
            r.emit(Tile { repeats: vec![Dim::ONE, count.clone(), Dim::ONE] }, &[around(r, x, axis)?])?,
            dims,
        )?;
    }
    Ok(x)
}

/// `x` as a matrix with a row for each slice that `coordinates` could name, and the vector of the rows that they do.
fn as_rows(r: &Rewriter, x: ValueId, coordinates: ValueId) -> Result<[ValueId; 2]> {
    let dims = r.dims(x);
    let mut outer = r.dims(coordinates);
    let depth = outer.pop().unwrap_or(Dim::ONE);
    let (indexed, inner) = dims.split_at(depth.known().unwrap_or_default() as usize);
    let list = r.reshape(coordinates, vec![Dim::product(&outer), depth])?;
    Ok([r.reshape(x, vec![Dim::product(indexed), Dim::product(inner)])?, r.flatten(r.linear_indices(list, indexed)?)?])
}
