//! Finds the layers that an exporter with only low-level ops, such as JAX, has spelled out.
//!
//! It comes before the passes that look for attention and for recurrent layers, which are made of what it finds.

mod activations;
mod norms;

use std::collections::HashSet;

use tensorlathe_ir::prim::{Binary, Conv, Pool, Pooling, Prim, Reduce, Reduction, Transpose, Unary, permute};
use tensorlathe_ir::{DType, Dim, Graph, Node, Result, Symbol, ValueId};

use crate::recognize::{beside, binary, is_near, scalar, unary};
use crate::{Rewriter, rewrite};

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
    crate::everywhere(graph, &run)
}

/// The symbols in the sides of the images that a graph convolves or pools.
pub struct ImageSides(HashSet<Symbol>);

impl ImageSides {
    pub fn of(graph: &Graph) -> Self {
        let mut sides = HashSet::new();
        for node in graph.nodes() {
            if let Prim::Conv(Conv { window, .. }) | Prim::Pool(Pool { window, .. }) = &node.op {
                let dims = &graph.ty(node.operands[0]).dims;
                sides.extend(dims[window.layout.spatial_axes(dims.len())].iter().flat_map(Dim::symbols));
            }
        }
        Self(sides)
    }

    /// Whether a mean may have no elements, on which runtimes differ. An image is taken to have pixels.
    pub fn may_be_zero(&self, count: &Dim) -> bool {
        count.is(0) || !(count.at_least(1) || count.symbols().iter().all(|symbol| self.0.contains(symbol)))
    }
}

pub fn run(graph: &Graph) -> Result<Graph> {
    let sides = ImageSides::of(graph);
    rewrite(graph, |r, node, operands| {
        let &[a, b] = operands else { return Ok(None) };
        // Our kernels for these layers compute `float64` in `float32`.
        if !r.dtype(a).is_float() || r.dtype(a) == DType::F64 {
            return Ok(None);
        }
        let found = layer(r, node, a, b, &sides).transpose()?;
        Ok(found.filter(|&own| r.ty(own) == *graph.ty(node.results[0])))
    })
}

type Found = Option<Result<ValueId>>;

fn layer(r: &Rewriter, node: &Node, a: ValueId, b: ValueId, sides: &ImageSides) -> Found {
    match node.op {
        Prim::Binary(Binary::Div) => mean(r, a, b, sides)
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

/// The operand and the axes of a reduction, which may have been reshaped since.
fn reduced(r: &Rewriter, value: ValueId, kind: Reduction) -> Option<(ValueId, Vec<usize>)> {
    match r.producer(r.before_reshape(value))? {
        (Prim::Reduce(op), x) if op.kind == kind => Some((x[0], op.axes)),
        _ => None,
    }
}

fn mean(r: &Rewriter, sum: ValueId, count: ValueId, sides: &ImageSides) -> Found {
    let (x, axes) = reduced(r, sum, Reduction::Sum)?;
    let size = Some(Dim::product(&permute(&r.dims(x), &axes))).filter(|size| !sides.may_be_zero(size))?;
    let is_count = match r.producer(r.before_reshape(count))? {
        // A 16-bit float does not hold every count.
        (Prim::Cast(_), count) => r.dtype(x) == DType::F32 && r.known_sizes(count[0])? == [size],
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
    let window = &pool.window;
    let spatial = pool.window.layout.spatial_axes(r.rank(x));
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

/// `a / b`, or with `log` `a - b`. Unless the maximum is taken off first, it overflows where a softmax does not.
fn softmax(r: &Rewriter, a: ValueId, b: ValueId, log: bool) -> Found {
    let sum = if log { unary(r, r.before_reshape(b), Unary::Log)? } else { b };
    let (exp, axes) = reduced(r, sum, Reduction::Sum)?;
    let (shifted, &[axis]) = (unary(r, exp, Unary::Exp)?, &axes[..]) else { return None };
    let mut kept = r.dims(exp);
    kept[axis] = Dim::ONE;
    if a != if log { shifted } else { exp } || r.dims(b) != kept {
        return None;
    }
    let (logits, maximum) = binary(r, shifted, Binary::Sub).filter(|(_, maximum)| r.dims(*maximum) == kept)?;
    is_maximum_of(r, maximum, logits, axis)?.then(|| r.softmax(logits, axis as i64, log))
}

/// Whether `maximum` holds the largest of `logits` along `axis`.
fn is_maximum_of(r: &Rewriter, maximum: ValueId, logits: ValueId, axis: usize) -> Option<bool> {
    // JAX writes the maximum as `max(-inf, reduce_max(x))`, so that an empty axis has one.
    let maximum = before_idle_moves(r, maximum);
    let floored = binary(r, maximum, Binary::Max).and_then(|pair| beside(r, pair, f64::NEG_INFINITY));
    let (operand, axes) = reduced(r, before_idle_moves(r, floored.unwrap_or(maximum)), Reduction::Max)?;
    let lanes = |x: ValueId, axis: usize| (r.dims(x).swap_remove(axis), Dim::product(&r.dims(x)[axis + 1..]));
    let is_same_axis = matches!(axes[..], [reduced_axis] if lanes(operand, reduced_axis) == lanes(logits, axis));
    Some(is_same_axis && before_idle_moves(r, operand) == before_idle_moves(r, logits))
}

/// Looks through the reshapes and transposes that leave the elements in their order.
fn before_idle_moves(r: &Rewriter, mut value: ValueId) -> ValueId {
    loop {
        value = match r.producer(value) {
            Some((Prim::Reshape(_), inner)) => inner[0],
            Some((Prim::Transpose(op), inner)) if Transpose::keeps_order(&op.perm, &r.dims(inner[0])) => inner[0],
            _ => return value,
        };
    }
}

/// JAX may multiply attention's values by its transposed shares, where the pass for attention expects the reverse.
fn weighted_from_the_left(r: &Rewriter, op: &Prim, values: ValueId, turned: ValueId) -> Found {
    let (Prim::Transpose(turn), shares) = r.producer(turned)? else { return None };
    let is_shares = matches!(r.producer(shares[0])?.0, Prim::Softmax(_)) && turn.perm == [0, 1, 3, 2];
    is_shares.then(|| r.transpose(r.emit(op.clone(), &[shares[0], r.transpose(values, &turn.perm)?])?, &turn.perm))
}
