//! Lowers distances, similarities, and other sums over the elements of vectors.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, CumSum, Reduction, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_arithmetic::on_any_type;
use crate::lower_reduce::{keeps_dims, neighbours, vector_norm};
use crate::promotion::{operands, promoted_input, real, wide_input, wide_operands, widened};

/// With more points than this, PyTorch works out Euclidean distances by a matrix product.
const MOST_SUBTRACTED_POINTS: i64 = 25;

pub const RULES: &[(&str, Rule)] = &[
    ("dist", |c| {
        let [a, b] = wide_operands(c, "other")?;
        vector_norm(c, c.flatten(c.sub(a, b)?)?, order(c)?, &[0], false)
    }),
    ("pairwise_distance", |c| pairwise_distance(c, floats(c, "x1")?, floats(c, "x2")?, keeps_dims(c)?)),
    ("cdist _cdist_forward _euclidean_dist", all_distances),
    ("pdist _pdist_forward", distances_within),
    ("cosine_similarity", cosine_similarity),
    ("renorm", renormalize),
    ("cross linalg_cross", cross_product),
    ("kron", kronecker_product),
    ("trace", |c| {
        let x = promoted_input(c)?;
        c.reduce(Reduction::Sum, c.select(c.equal(c.diagonals(x)?, 0.0)?, x, 0.0)?, &[0, 1], false)
    }),
    ("trapezoid trapz", |c| c.reduce(Reduction::Sum, trapezoids(c)?, &[c.get("dim").or(-1).int()?], false)),
    ("cumulative_trapezoid", |c| {
        let areas = trapezoids(c)?;
        c.emit(CumSum { axis: c.axis(areas, c.get("dim").or(-1).int()?)?, exclusive: false, reverse: false }, &[areas])
    }),
    ("cov", covariance),
    ("corrcoef", correlation),
];

/// An argument in the result's type, or in `float32` if that is narrower.
pub fn floats(c: &Cx, name: &str) -> Result<ValueId> {
    c.cast(real(c, c.get(name).tensor()?)?, widened(c.result_dtype()?))
}

fn order(c: &Cx) -> Result<f64> {
    c.get("p").or(2.0).float()
}

pub fn pairwise_distance(c: &Cx, a: ValueId, b: ValueId, keep_dims: bool) -> Result<ValueId> {
    let difference = c.add(c.sub(a, b)?, c.get("eps").or(1e-6).float()?)?;
    vector_norm(c, difference, order(c)?, if c.rank(difference) == 0 { &[] } else { &[-1] }, keep_dims)
}

/// The distance from each row of `x1` to each row of `x2`.
fn all_distances(c: &Cx) -> Result<ValueId> {
    const ALWAYS_BY_PRODUCT: i64 = 1;
    const NEVER_BY_PRODUCT: i64 = 2;
    let a = floats(c, "x1")?;
    let b = floats(c, "x2")?;
    let has_few_points =
        |x| c.dims(x).iter().nth_back(1).is_some_and(|rows| Dim::from(MOST_SUBTRACTED_POINTS).at_least(rows));
    let subtracts = match c.get("compute_mode").or(0).int()? {
        ALWAYS_BY_PRODUCT => false,
        NEVER_BY_PRODUCT => true,
        _ => has_few_points(a) && has_few_points(b),
    };
    if order(c)? != 2.0 || subtracts {
        return vector_norm(c, c.sub(c.unsqueeze(a, &[-2])?, c.unsqueeze(b, &[-3])?)?, order(c)?, &[-1], false);
    }
    let squared_norms = |x| c.reduce(Reduction::Sum, c.square(x)?, &[-1], false);
    let sums = c.add(c.unsqueeze(squared_norms(a)?, &[-1])?, c.unsqueeze(squared_norms(b)?, &[-2])?)?;
    let squares = c.sub(sums, c.mul(c.matmul_transposed((a, false), (b, true))?, 2.0)?)?;
    c.unary(Unary::Sqrt, c.max(squares, 0.0)?)
}

/// The distance from each row to each later one.
fn distances_within(c: &Cx) -> Result<ValueId> {
    let x = wide_input(c)?;
    let count = c.dims(x).swap_remove(c.axis(x, 0)?);
    let all = vector_norm(c, c.sub(c.unsqueeze(x, &[1])?, x)?, order(c)?, &[-1], false)?;
    let later = c.compress(c.flatten(all)?, c.flatten(c.less(0.0, c.diagonals(all)?)?)?, 0)?;
    c.reshape(later, vec![&count * (&count - 1) / 2])
}

/// The operands are broadcast before their norms are taken.
fn cosine_similarity(c: &Cx) -> Result<ValueId> {
    let a = floats(c, "x1")?;
    let b = floats(c, "x2")?;
    let sum = c.with_rank(c.add(a, b)?, 1)?;
    let axis = c.axis(sum, c.get("dim").or(1).int()?)?;
    let unit = |x| {
        let mut dims = c.dims(c.with_rank(x, c.rank(sum))?);
        dims[axis] = c.dims(sum).swap_remove(axis);
        let x = c.broadcast_to(x, dims)?;
        c.div(x, c.max(vector_norm(c, x, 2.0, &[axis as i64], true)?, c.get("eps").or(1e-8).float()?)?)
    };
    c.reduce(Reduction::Sum, c.mul(unit(a)?, unit(b)?)?, &[axis as i64], false)
}

/// Scales down each slice along `dim` whose norm is above `maxnorm`.
fn renormalize(c: &Cx) -> Result<ValueId> {
    const EPSILON: f64 = 1e-7;
    let x = wide_input(c)?;
    let axis = c.axis(x, c.get("dim").int()?)? as i64;
    let other_axes: Vec<i64> = (0..c.rank(x) as i64).filter(|&other| other != axis).collect();
    let norms = vector_norm(c, x, order(c)?, &other_axes, true)?;
    let most = c.get("maxnorm").float()?;
    c.mul(x, c.select(c.less(most, norms)?, c.div(most, c.add(norms, EPSILON)?)?, 1.0)?)
}

/// The default axis of `cross` is the first of length 3.
fn cross_product(c: &Cx) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    let first_of_three = c.dims(a).iter().position(|size| size.is(3)).filter(|_| c.is("cross"));
    let default_axis = first_of_three.map_or(-1, |axis| axis as i64);
    let axis = c.axis(a, c.get("dim").optional(Argument::int)?.unwrap_or(default_axis))?;
    let turned = |x, by: i64| c.concat(&[c.narrow(x, axis, by, 3 - by)?, c.narrow(x, axis, 0, by)?], axis as i64);
    c.sub(c.mul(turned(a, 1)?, turned(b, 2)?)?, c.mul(turned(a, 2)?, turned(b, 1)?)?)
}

fn kronecker_product(c: &Cx) -> Result<ValueId> {
    let [a, b] = operands(c, "other")?;
    let rank = c.rank(a).max(c.rank(b));
    let a = c.with_rank(a, rank)?;
    let b = c.with_rank(b, rank)?;
    let every_other = |first: i64| (0..rank as i64).map(|axis| 2 * axis + first).collect::<Vec<_>>();
    let products = on_any_type(c, Binary::Mul, c.unsqueeze(a, &every_other(1))?, c.unsqueeze(b, &every_other(0))?)?;
    c.reshape(products, c.dims(a).iter().zip(c.dims(b)).map(|(outer, inner)| outer * inner).collect())
}

/// The area between each two neighbouring samples.
fn trapezoids(c: &Cx) -> Result<ValueId> {
    let heights = floats(c, "y")?;
    let axis = c.axis(heights, c.get("dim").or(-1).int()?)?;
    let [right, left] = neighbours(c, heights, axis)?;
    let means = c.mul(c.add(left, right)?, 0.5)?;
    if !c.get("x").is_given() {
        return c.mul(means, c.get("dx").or(1).tensor_as(c.dtype(means))?);
    }
    let places = floats(c, "x")?;
    let rank = c.rank(heights);
    ensure!(c.rank(places) <= rank, "its x has more axes than its y");
    let places = if c.rank(places) == 1 { c.lay_along(places, axis, rank)? } else { c.with_rank(places, rank)? };
    let [later, earlier] = neighbours(c, places, axis)?;
    c.mul(means, c.sub(later, earlier)?)
}

/// The covariances of the rows, as a matrix.
fn covariance_matrix(c: &Cx) -> Result<ValueId> {
    let x = c.with_rank(floats(c, "self")?, 2)?;
    let observations = c.dims(x).swap_remove(1);
    let weights_of = |name: &str| {
        let weights = if c.get(name).is_given() { floats(c, name)? } else { c.scalar(c.dtype(x), 1.0)? };
        c.broadcast_to(weights, vec![observations.clone()])
    };
    let importances = weights_of("aweights")?;
    let weights = c.mul(weights_of("fweights")?, importances)?;
    let sum = |terms| c.reduce(Reduction::Sum, terms, &[-1], true);
    let total = sum(weights)?;
    let centred = c.sub(x, c.div(sum(c.mul(x, weights)?)?, total)?)?;
    let correction = c.get("correction").or(1).float()?;
    let lost = c.mul(correction, c.div(sum(c.mul(weights, importances)?)?, total)?)?;
    let products = c.matmul_transposed((centred, false), (c.mul(centred, weights)?, true))?;
    c.div(products, c.max(c.sub(total, lost)?, 0.0)?)
}

/// The result for one variable is a scalar.
fn covariance(c: &Cx) -> Result<ValueId> {
    let matrix = covariance_matrix(c)?;
    if c.dims(matrix)[0].is(1) { c.reshape(matrix, vec![]) } else { Ok(matrix) }
}

fn correlation(c: &Cx) -> Result<ValueId> {
    let matrix = covariance(c)?;
    if c.rank(matrix) == 0 {
        return c.div(matrix, matrix);
    }
    let variances =
        c.reduce(Reduction::Sum, c.select(c.equal(c.diagonals(matrix)?, 0.0)?, matrix, 0.0)?, &[0], false)?;
    let deviations = c.unary(Unary::Sqrt, variances)?;
    c.clamp(c.div(c.div(matrix, deviations)?, c.unsqueeze(deviations, &[1])?)?, -1.0, 1.0)
}
