//! Finds the layers that an exporter with only low-level ops, such as JAX, has spelled out.
//!
//! It comes before the passes that look for attention and for recurrent layers, which are made of what it finds.

mod activations;
mod norms;

use super::recognize::{beside, binary, is_near, scalar, unary};
use super::{Rewriter, rewrite};
use crate::Result;
use crate::ir::{Dim, Graph, Node, ValueId};
use crate::prim::{Binary, Pool, Pooling, Prim, Reduce, Reduction, Unary, permute};

/// Whether a graph has any op that one of these layers starts from.
pub fn may_apply(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Prim::Reduce(op) => op.kind == Reduction::Sum,
        Prim::Pool(op) => op.kind == Pooling::AverageWithPadding,
        Prim::Unary(Unary::Exp | Unary::Tanh | Unary::Rsqrt) => true,
        op => op.regions().into_iter().any(may_apply),
    })
}

pub fn everywhere(graph: &Graph) -> Result<Graph> {
    super::everywhere(graph, &run)
}

pub fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |r, node, operands| {
        let (&[a, b], true) = (operands, operands.first().is_some_and(|&x| r.dtype(x).is_float())) else {
            return Ok(None);
        };
        let found = layer(r, node, a, b).transpose()?;
        Ok(found.filter(|&own| r.ty(own) == *graph.ty(node.results[0])))
    })
}

type Found = Option<Result<ValueId>>;

fn layer(r: &Rewriter, node: &Node, a: ValueId, b: ValueId) -> Found {
    match node.op {
        Prim::Binary(Binary::Div) => mean(r, a, b)
            .or_else(|| average(r, a, b))
            .or_else(|| softmax(r, a, b, false))
            .or_else(|| sigmoid(r, a, b))
            .or_else(|| norms::divided(r, a, b)),
        Prim::Binary(Binary::Sub) => softmax(r, a, b, true),
        Prim::Binary(Binary::Mul) => activations::gelu(r, a, b).or_else(|| norms::scaled(r, a, b)),
        Prim::Binary(Binary::Add) => norms::shifted(r, a, b),
        Prim::MatMul(_) => weighted_from_the_left(r, &node.op, a, b),
        _ => None,
    }
}

fn before_reshape(r: &Rewriter, value: ValueId) -> ValueId {
    if let Some((Prim::Reshape(_), inner)) = r.producer(value) { inner[0] } else { value }
}

/// The operand and the axes of a reduction, which may have been reshaped since.
fn reduced(r: &Rewriter, value: ValueId, kind: Reduction) -> Option<(ValueId, Vec<usize>)> {
    match r.producer(before_reshape(r, value))? {
        (Prim::Reduce(op), x) if op.kind == kind => Some((x[0], op.axes)),
        _ => None,
    }
}

fn mean(r: &Rewriter, sum: ValueId, count: ValueId) -> Found {
    let (x, axes) = reduced(r, sum, Reduction::Sum)?;
    let size = Dim::product(&permute(&r.dims(x), &axes));
    let is_count = match r.producer(before_reshape(r, count))? {
        (Prim::Cast(_), own) => r.known_sizes(own[0])? == [size],
        _ => scalar(r, count)? == size.known()? as f64,
    };
    is_count.then(|| r.reshape(r.emit(Reduce { kind: Reduction::Mean, axes }, &[x])?, r.dims(sum)))
}

/// A window's sum, over its area or over the number of pixels that it covers.
fn average(r: &Rewriter, sum: ValueId, count: ValueId) -> Found {
    let summed = |value| {
        let (mean, factor) = binary(r, value, Binary::Mul)?;
        let (Prim::Pool(pool), x) = r.producer(mean)? else { return None };
        let area: f64 = pool.window.kernel.iter().map(|&size| size as f64).product();
        (pool.kind == Pooling::AverageWithPadding && scalar(r, factor) == Some(area)).then_some((pool, x[0], area))
    };
    let (pool, x, area) = summed(sum)?;
    let (window, spatial) = (&pool.window, pool.window.layout.spatial_axes(r.rank(x)));
    let space = r.dims(x)[spatial.clone()].to_vec();
    let covers = || {
        if let Some((own, ones, _)) = summed(count) {
            let is_ones = matches!(r.producer(ones)?, (Prim::Broadcast(_), one) if r.splat(one[0]) == Some(1.0));
            return Some(own == pool && is_ones && r.dims(ones)[spatial] == space);
        }
        let given = r.as_constant(count)?.small()?.clone();
        let ones = r.filled(given.dtype(), 1.0, window.layout.join(Dim::ONE, space.clone(), Dim::ONE)).ok()?;
        let shares = r.div(r.emit(pool.clone(), &[ones]).ok()?, r.constant(given)).ok()?;
        Some(r.as_constant(shares)?.small()?.to_floats().iter().all(|own| is_near(own * area, 1.0)))
    };
    let is_bare = window.pads(&space).iter().all(|(before, after)| (before + after).is(0));
    let kind = match scalar(r, count) == Some(area) {
        true if !is_bare => Pooling::AverageWithPadding,
        is_area => (is_area || covers()?).then_some(Pooling::Average)?,
    };
    Some(r.emit(Pool { kind, ..pool.clone() }, &[x]))
}

fn sigmoid(r: &Rewriter, one: ValueId, sum: ValueId) -> Found {
    let exp = beside(r, binary(r, sum, Binary::Add).filter(|_| scalar(r, one) == Some(1.0))?, 1.0)?;
    Some(r.unary(Unary::Sigmoid, unary(r, unary(r, exp, Unary::Exp)?, Unary::Neg)?))
}

/// `a / b`, or with `log` `a - b`. Without its maximum taken off, a softmax is only made safer.
fn softmax(r: &Rewriter, a: ValueId, b: ValueId, log: bool) -> Found {
    let sum = if log { unary(r, before_reshape(r, b), Unary::Log)? } else { b };
    let (exp, axes) = reduced(r, sum, Reduction::Sum)?;
    let (shifted, &[axis]) = (unary(r, exp, Unary::Exp)?, &axes[..]) else { return None };
    let mut kept = r.dims(exp);
    kept[axis] = Dim::ONE;
    if a != if log { shifted } else { exp } || r.dims(b) != kept {
        return None;
    }
    let unshifted = || {
        let (x, most) = binary(r, shifted, Binary::Sub).filter(|(_, most)| r.dims(*most) == kept)?;
        let (own, is_lowest) = (before_reshape(r, most), |x| scalar(r, x) == Some(f64::NEG_INFINITY));
        let own =
            binary(r, own, Binary::Max).and_then(|(a, b)| [(a, b), (b, a)].into_iter().find(|own| is_lowest(own.0)));
        (reduced(r, own.map_or(most, |own| own.1), Reduction::Max)? == (x, axes.clone())).then_some(x)
    };
    Some(r.softmax(unshifted().unwrap_or(shifted), axis as i64, log))
}

/// JAX may multiply attention's values by its transposed shares, where the pass for attention expects the reverse.
fn weighted_from_the_left(r: &Rewriter, op: &Prim, values: ValueId, turned: ValueId) -> Found {
    let (Prim::Transpose(turn), shares) = r.producer(turned)? else { return None };
    let is_shares = matches!(r.producer(shares[0])?.0, Prim::Softmax(_)) && turn.perm == [0, 1, 3, 2];
    is_shares.then(|| r.transpose(r.emit(op.clone(), &[shares[0], r.transpose(values, &turn.perm)?])?, &turn.perm))
}
