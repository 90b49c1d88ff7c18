//! Gradients of ops that combine elements. Elements that tie for a maximum or a minimum share its gradient.

use tensorlathe_ir::prim::{GatherNd, Reduce, Reduction, Scatter, Softmax, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::shapes::{as_matrix, bias_gradient, gradient_or_zeros, unbroadcast, zeros_like};
use crate::step::{Gradients, Step};

/// For each factor, the product of the others. `product` is that of all but the zeros, and `zero_count` counts those.
fn product_of_others(s: &Step, factor: ValueId, product: ValueId, zero_count: ValueId) -> Result<ValueId> {
    let has_no_other_zero = s.equal(zero_count, is_zero(s, factor)?)?;
    s.select(has_no_other_zero, s.div(product, zeros_to_ones(s, factor)?)?, 0.0)
}

/// 1 where `x` is zero and 0 elsewhere, in the type of `x`.
fn is_zero(s: &Step, x: ValueId) -> Result<ValueId> {
    s.cast(s.equal(x, 0.0)?, s.dtype(x))
}

fn zeros_to_ones(s: &Step, x: ValueId) -> Result<ValueId> {
    s.select(s.equal(x, 0.0)?, 1.0, x)
}

pub fn reduce(s: &Step, op: &Reduce, g: ValueId) -> Result<ValueId> {
    let x = s.operands[0];
    let dims = s.dims(x);
    let reduced = |kind, x| s.emit(Reduce { kind, axes: op.axes.clone() }, &[x]);
    match op.kind {
        Reduction::Sum => s.broadcast_to(g, dims),
        Reduction::Mean => {
            let count = s.float_size(Dim::product(op.axes.iter().map(|&axis| &dims[axis])))?;
            s.broadcast_to(s.precisely(g, |g| s.div(g, s.cast(count, s.dtype(g))?))?, dims)
        }
        Reduction::Max | Reduction::Min => {
            let is_extreme = s.cast(s.equal(x, s.results[0])?, s.dtype(x))?;
            s.mul(is_extreme, s.div(g, reduced(Reduction::Sum, is_extreme)?)?)
        }
        Reduction::Prod => {
            let product = reduced(Reduction::Prod, zeros_to_ones(s, x)?)?;
            let zero_count = reduced(Reduction::Sum, is_zero(s, x)?)?;
            s.mul(g, product_of_others(s, x, product, zero_count)?)
        }
    }
}

pub fn softmax(s: &Step, op: &Softmax, g: ValueId) -> Result<ValueId> {
    let y = s.results[0];
    let sum = |x| s.reduce(Reduction::Sum, x, &[-1], true);
    if op.log { s.sub(g, s.mul(s.unary(Unary::Exp, y)?, sum(g)?)?) } else { s.mul(y, s.sub(g, sum(s.mul(g, y)?)?)?) }
}

/// The gradients of the tensor that is written into and of the updates. The indices have none.
pub fn scatter(s: &Step, op: &Scatter, g: ValueId) -> Result<Gradients> {
    let x = s.operands[0];
    let indices = s.operands[1];
    let updates = s.operands[2];
    let y = s.results[0];
    let at_indices = |tensor| s.emit(GatherNd {}, &[tensor, indices]);
    let (x_gradient, updates_gradient) = match op.combine {
        None => (s.scatter(g, indices, zeros_like(s, updates)?, None)?, at_indices(g)?),
        Some(Reduction::Sum | Reduction::Mean) => (g, at_indices(g)?),
        Some(Reduction::Max | Reduction::Min) => {
            let x_wins = s.cast(s.equal(x, y)?, s.dtype(x))?;
            let update_wins = s.cast(s.equal(updates, at_indices(y)?)?, s.dtype(x))?;
            let winners = s.scatter(x_wins, indices, update_wins, Some(Reduction::Sum))?;
            let share = s.div(g, winners)?;
            (s.mul(x_wins, share)?, s.mul(update_wins, at_indices(share)?)?)
        }
        Some(Reduction::Prod) => {
            let product =
                s.mul(g, s.scatter(zeros_to_ones(s, x)?, indices, zeros_to_ones(s, updates)?, op.combine)?)?;
            let zero_count = s.scatter(is_zero(s, x)?, indices, is_zero(s, updates)?, Some(Reduction::Sum))?;
            (
                product_of_others(s, x, product, zero_count)?,
                product_of_others(s, updates, at_indices(product)?, at_indices(zero_count)?)?,
            )
        }
    };
    Ok(vec![Some(x_gradient), None, Some(updates_gradient)])
}

/// The gradients of the two factors and of the bias.
pub fn matmul(s: &Step, g: ValueId) -> Result<Gradients> {
    let a = s.operands[0];
    let b = s.operands[1];
    let rank = s.rank(g);
    let unbroadcast_batch = |gradient, factor| unbroadcast(s, gradient, &s.dims(factor)[..rank - 2]);
    s.for_operands(|index| match index {
        0 => unbroadcast_batch(s.matmul_transposed((g, false), (b, true))?, a),
        1 if s.rank(b) == 2 => s.matmul_transposed((as_matrix(s, a)?, true), (as_matrix(s, g)?, false)),
        1 => unbroadcast_batch(s.matmul_transposed((a, true), (g, false))?, b),
        _ => bias_gradient(s, g),
    })
}

/// The transform's matrix is symmetric, so its adjoint is the transform with the opposite sign.
pub fn fourier(s: &Step) -> Result<Gradients> {
    let last = s.rank(s.operands[0]) - 1;
    let length = s.dims(s.operands[0]).remove(last);
    let full_spectrum =
        |part: usize| s.fit(gradient_or_zeros(s, s.result_gradients[part], s.results[part])?, last, &length);
    let real = full_spectrum(0)?;
    let imaginary = full_spectrum(1)?;
    let parts = s.backward((real, Some(imaginary)), &|spectrum| s.forward(spectrum, false))?;
    s.for_operands(|part| Ok(parts[part]))
}
