//! Recognises a rotary embedding that pairs the first half of the features with the second.

use tensorlathe_ir::prim::{Binary, Prim, SliceAxis, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::rewriting::{Matcher, Rewriter, both_orders};

/// No larger table is read to compare its halves, and none that takes more ops to compute.
const MOST_ELEMENTS: u64 = 1 << 24;
const MOST_OPS: usize = 12;

/// `x * cos + concat(-second, first) * sin`, where each table has one half twice. `dims` is the result's shape.
pub fn by_rotated_halves(r: &Rewriter, left: ValueId, right: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    both_orders(left, right).into_iter().find_map(|(straight, crossed)| {
        let mut orders = r.match_commutative(crossed, Binary::Mul)?.into_iter();
        let (x, sin) = orders.find_map(|(rotated, sin)| Some((match_rotated_halves(r, rotated)?, sin)))?;
        let cos = r.match_with(straight, Binary::Mul, x)?;
        let last = dims.len() - 1;
        let first_half = |table: ValueId| {
            let is_doubled = r.dims(table)[last] == dims[last] && has_equal_halves(r, table, MOST_OPS);
            is_doubled.then(|| r.narrow(table, last, 0, &dims[last] / 2).ok())?
        };
        rotary(r, x, [first_half(cos)?, first_half(sin)?], dims)
    })
}

/// `concat(first * cos - second * sin, first * sin + second * cos)`. `dims` is the result's shape.
pub fn by_joined_parts(r: &Rewriter, real: ValueId, imaginary: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    let (first_by_cos, second_by_sin) = r.match_binary(real, Binary::Sub)?;
    let half_and_table = |product: ValueId, index: i64| {
        let mut orders = r.match_commutative(product, Binary::Mul)?.into_iter();
        orders.find(|&(half, _)| match_half(r, half, index).is_some())
    };
    let (first, cos) = half_and_table(first_by_cos, 0)?;
    let (second, sin) = half_and_table(second_by_sin, 1)?;
    let x = match_half(r, first, 0)?;
    let is_imaginary_part = r.match_commutative(imaginary, Binary::Add)?.into_iter().any(|(by_sin, by_cos)| {
        r.match_with(by_sin, Binary::Mul, first) == Some(sin) && r.match_with(by_cos, Binary::Mul, second) == Some(cos)
    });
    let has_all_pairs = r.dims(cos).last() == r.dims(first).last();
    (match_half(r, second, 1)? == x && is_imaginary_part && has_all_pairs).then(|| rotary(r, x, [cos, sin], dims))?
}

/// The formulas broadcast `x` too, which the primitive does not.
fn rotary(r: &Rewriter, x: ValueId, [cos, sin]: [ValueId; 2], dims: &[Dim]) -> Option<Result<ValueId>> {
    let fits = r.dims(cos) == r.dims(sin) && r.dims(x).last() == dims.last();
    fits.then(|| r.rotary(r.broadcast_to(x, dims.to_vec())?, [cos, sin], false))
}

/// The `x` of which `value` is the first half of the last axis, or with an `index` of 1 the second.
fn match_half(r: &Rewriter, value: ValueId, index: i64) -> Option<ValueId> {
    let (Prim::Slice(slice), operands) = r.producer(value)? else { return None };
    let mut dims = r.dims(operands[0]);
    let half = dims.pop()?.known().filter(|width| width % 2 == 0)? / 2;
    let mut ranges: Vec<SliceAxis> = dims.iter().map(SliceAxis::whole).collect();
    ranges.push(SliceAxis { start: (index * half).into(), size: half.into(), step: 1 });
    (slice.axes == ranges).then_some(operands[0])
}

/// The `x` of `concat(-second half of x, first half of x)`.
fn match_rotated_halves(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    let [negated, first] = match_joined(r, value)?;
    let second = r.match_unary(negated, Unary::Neg).or_else(|| r.match_with_scalar(negated, Binary::Mul, -1.0))?;
    let x = match_half(r, first, 0)?;
    (match_half(r, second, 1)? == x).then_some(x)
}

/// The two parts that are joined along the last axis.
fn match_joined(r: &Rewriter, value: ValueId) -> Option<[ValueId; 2]> {
    let (Prim::Concat(concat), parts) = r.producer(value)? else { return None };
    parts.try_into().ok().filter(|_| concat.axis + 1 == r.rank(value))
}

/// Whether the two halves of the last axis are known to be equal. It looks back over at most `ops`.
fn has_equal_halves(r: &Rewriter, table: ValueId, ops: usize) -> bool {
    let Some((op, operands)) = r.producer(table).filter(|_| ops > 0) else { return false };
    let width = r.dims(table).pop();
    let passes_on = |x: ValueId| r.dims(x).pop() == width && has_equal_halves(r, x, ops - 1);
    match op {
        Prim::Const(constant) if constant.count() <= MOST_ELEMENTS => constant.tensor().is_ok_and(|tensor| {
            let row_bytes = tensor.shape().last().unwrap_or(&0) * tensor.dtype().size();
            tensor.bytes().chunks(row_bytes.max(1)).all(|row| row[..row.len() / 2] == row[row.len() / 2..])
        }),
        Prim::Concat(_) => match_joined(r, table).is_some_and(|[first, second]| first == second),
        Prim::Unary(_) | Prim::Cast(_) | Prim::Reshape(_) | Prim::Broadcast(_) => passes_on(operands[0]),
        Prim::Binary(_) => operands.iter().all(|&x| r.dims(x).pop() == Some(Dim::ONE) || passes_on(x)),
        Prim::Gather(gather) => gather.axis + 1 < r.rank(operands[0]) && passes_on(operands[0]),
        Prim::Slice(slice) => slice.axes.last().is_some_and(|range| range.step == 1) && passes_on(operands[0]),
        _ => false,
    }
}
