//! Gradients of ops that combine elements. Elements that tie for a maximum or a minimum share its gradient.

use tensorlathe_ir::prim::{GatherNd, Reduce, Reduction, Scatter, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::{Gradients, Step, unbroadcast, zeros};

/// For each factor, the product of the others. `product` is that of all but the zeros, and `zeros` counts those.
fn others(s: &Step, factor: ValueId, product: ValueId, zeros: ValueId) -> Result<ValueId> {
    let is_alone = s.equal(zeros, is_zero(s, factor)?)?;
    s.select(is_alone, s.div(product, or_one(s, factor)?)?, 0.0)
}

fn is_zero(s: &Step, x: ValueId) -> Result<ValueId> {
    s.cast(s.equal(x, 0.0)?, s.dtype(x))
}

fn or_one(s: &Step, x: ValueId) -> Result<ValueId> {
    s.select(s.equal(x, 0.0)?, 1.0, x)
}

pub fn reduce(s: &Step, op: &Reduce, g: ValueId) -> Result<ValueId> {
    let x = s.x[0];
    let dims = s.dims(s.x[0]);
    let over = |kind, x| s.emit(Reduce { kind, axes: op.axes.clone() }, &[x]);
    match op.kind {
        Reduction::Sum => s.broadcast_to(g, dims),
        Reduction::Mean => {
            let count = s.float_size(Dim::product(op.axes.iter().map(|&axis| &dims[axis])))?;
            s.broadcast_to(s.precisely(g, |g| s.div(g, s.cast(count, s.dtype(g))?))?, dims)
        }
        Reduction::Max | Reduction::Min => {
            let hits = s.cast(s.equal(x, s.results[0])?, s.dtype(x))?;
            s.mul(hits, s.div(g, over(Reduction::Sum, hits)?)?)
        }
        Reduction::Prod => {
            s.mul(g, others(s, x, over(Reduction::Prod, or_one(s, x)?)?, over(Reduction::Sum, is_zero(s, x)?)?)?)
        }
    }
}

pub fn softmax(s: &Step, is_log: bool, g: ValueId) -> Result<ValueId> {
    let y = s.results[0];
    let sum = |x| s.reduce(Reduction::Sum, x, &[-1], true);
    if is_log { s.sub(g, s.mul(s.unary(Unary::Exp, y)?, sum(g)?)?) } else { s.mul(y, s.sub(g, sum(s.mul(g, y)?)?)?) }
}

pub fn scatter(s: &Step, op: &Scatter, g: ValueId) -> Result<Gradients> {
    let [x, indices, updates] = [s.x[0], s.x[1], s.x[2]];
    let y = s.results[0];
    let picked = |own| s.emit(GatherNd {}, &[own, indices]);
    let [first, last] = match op.combine {
        None => [s.scatter(g, indices, zeros(s, updates)?, None)?, picked(g)?],
        Some(Reduction::Sum | Reduction::Mean) => [g, picked(g)?],
        Some(Reduction::Max | Reduction::Min) => {
            let own = s.cast(s.equal(x, y)?, s.dtype(x))?;
            let theirs = s.cast(s.equal(updates, picked(y)?)?, s.dtype(x))?;
            let share = s.div(g, s.scatter(own, indices, theirs, Some(Reduction::Sum))?)?;
            [s.mul(own, share)?, s.mul(theirs, picked(share)?)?]
        }
        Some(Reduction::Prod) => {
            let product = s.mul(g, s.scatter(or_one(s, x)?, indices, or_one(s, updates)?, op.combine)?)?;
            let zeros = s.scatter(is_zero(s, x)?, indices, is_zero(s, updates)?, Some(Reduction::Sum))?;
            [others(s, x, product, zeros)?, others(s, updates, picked(product)?, picked(zeros)?)?]
        }
    };
    Ok(vec![Some(first), None, Some(last)])
}

pub fn rows(s: &Step, x: ValueId) -> Result<ValueId> {
    let dims = s.dims(x);
    s.reshape(x, vec![Dim::product(&dims[..dims.len() - 1]), dims[dims.len() - 1].clone()])
}

pub fn matmul(s: &Step, g: ValueId) -> Result<Gradients> {
    let [a, b] = [s.x[0], s.x[1]];
    let rank = s.rank(g);
    let batched = |product, own| unbroadcast(s, product, &s.dims(own)[..rank - 2]);
    let gradient = |at| match at {
        0 => batched(s.matmul_transposed((g, false), (b, true))?, a),
        1 if s.rank(b) == 2 => s.matmul_transposed((rows(s, a)?, true), (rows(s, g)?, false)),
        1 => batched(s.matmul_transposed((a, true), (g, false))?, b),
        _ => s.reduce(Reduction::Sum, rows(s, g)?, &[0], false),
    };
    s.each(|at| Some(gradient(at)))
}
