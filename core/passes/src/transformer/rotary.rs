//! Recognises a rotary embedding, which pairs the first half of the features with the second, or each with its neighbour.

use tensorlathe_ir::prim::{Binary, Prim, SliceAxis, Unary};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::rewriting::{Matcher, Rewriter, both_orders};

/// No larger table is read to compare its halves, and none that takes more ops to compute.
const MOST_ELEMENTS: u64 = 1 << 24;
const MOST_OPS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    Halves,
    Neighbours,
}

/// `x * cos + concat(-second, first) * sin`, where each table has one half twice. `dims` is the result's shape.
pub fn by_rotated_halves(r: &Rewriter, left: ValueId, right: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    both_orders(left, right).into_iter().find_map(|(straight, crossed)| {
        let mut orders = r.match_commutative(crossed, Binary::Mul)?.into_iter();
        let (x, sin) = orders.find_map(|(rotated, sin)| Some((match_rotated_halves(r, rotated)?, sin)))?;
        let cos = r.match_with(straight, Binary::Mul, x)?;
        let last = dims.len() - 1;
        let first_half = |table: ValueId| {
            let is_doubled = r.dims(table)[last] == dims[last] && has_equal_pairs(r, table, Pairing::Halves, MOST_OPS);
            is_doubled.then(|| r.narrow(table, last, 0, &dims[last] / 2).ok())?
        };
        rotary(r, x, [first_half(cos)?, first_half(sin)?], Pairing::Halves, dims)
    })
}

/// `x * cos + interleave(-odd, even) * sin`, where each table has each number twice in a row.
pub fn by_rotated_neighbours(r: &Rewriter, left: ValueId, right: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    both_orders(left, right).into_iter().find_map(|(straight, crossed)| {
        let mut orders = r.match_commutative(crossed, Binary::Mul)?.into_iter();
        let (source, rotated, sin) =
            orders.find_map(|(rotated, sin)| Some((match_rotated_neighbours(r, rotated)?, rotated, sin)))?;
        let mut orders = r.match_commutative(straight, Binary::Mul)?.into_iter();
        let (x, cos) = orders.find(|&(x, _)| r.before_reshape(x) == source && r.dims(x) == r.dims(rotated))?;
        let last = dims.len().checked_sub(1)?;
        let every_other = |table: ValueId| {
            let is_doubled =
                r.dims(table)[last] == dims[last] && has_equal_pairs(r, table, Pairing::Neighbours, MOST_OPS);
            let range = SliceAxis { start: Dim::ZERO, size: &dims[last] / 2, step: 2 };
            is_doubled.then(|| r.slice(table, [(last, range)]).ok())?
        };
        rotary(r, x, [every_other(cos)?, every_other(sin)?], Pairing::Neighbours, dims)
    })
}

/// The operands of a rotation that is written for each member of the pairs.
struct Rotation {
    /// The first member of each pair.
    first: ValueId,
    tables: [ValueId; 2],
    /// What both members are taken from.
    source: ValueId,
}

/// `first * cos - second * sin` and `first * sin + second * cos`. `source_of` tells what a value is the first or the
/// second member of.
fn match_rotation(
    r: &Rewriter,
    real: ValueId,
    imaginary: ValueId,
    source_of: fn(&Rewriter, ValueId, i64) -> Option<ValueId>,
) -> Option<Rotation> {
    let (first_by_cos, second_by_sin) = r.match_binary(real, Binary::Sub)?;
    // The tables may be interleaved in one tensor too, so either factor of the first product may be its member.
    r.match_commutative(first_by_cos, Binary::Mul)?.into_iter().find_map(|(first, cos)| {
        let source = source_of(r, first, 0)?;
        let mut orders = r.match_commutative(second_by_sin, Binary::Mul)?.into_iter();
        let (second, sin) = orders.find(|&(second, _)| source_of(r, second, 1) == Some(source))?;
        let is_imaginary_part = r.match_commutative(imaginary, Binary::Add)?.into_iter().any(|(by_sin, by_cos)| {
            r.match_with(by_sin, Binary::Mul, first) == Some(sin)
                && r.match_with(by_cos, Binary::Mul, second) == Some(cos)
        });
        let fits = r.dims(cos).last() == r.dims(first).last() && r.dims(first) == r.dims(second);
        (is_imaginary_part && fits).then_some(Rotation { first, tables: [cos, sin], source })
    })
}

/// `concat(first * cos - second * sin, first * sin + second * cos)`. `dims` is the result's shape.
pub fn by_joined_parts(r: &Rewriter, real: ValueId, imaginary: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    let Rotation { tables, source, .. } = match_rotation(r, real, imaginary, match_half)?;
    rotary(r, source, tables, Pairing::Halves, dims)
}

/// The same two parts of even and odd features, stacked along a last axis. `dims` is the stack's shape.
pub fn by_stacked_parts(r: &Rewriter, real: ValueId, imaginary: ValueId, dims: &[Dim]) -> Option<Result<ValueId>> {
    let [leading @ .., pair_count, pair] = dims else { return None };
    let [real, imaginary] = [real, imaginary].map(|part| r.before_reshape(part));
    let Rotation { first, tables, source } = match_rotation(r, real, imaginary, match_neighbour)?;
    // The parts may have been computed with the stack's last axis, or without it.
    let part_dims = &dims[..dims.len() - 1];
    let without_last = |value: ValueId| r.dims(value).into_iter().take(part_dims.len()).collect::<Vec<Dim>>();
    if !pair.is(2) || without_last(first) != part_dims || without_last(real) != part_dims {
        return None;
    }
    let [cos, sin] = tables.map(|table| r.reshape(table, without_last(table)).ok());
    let x_dims = [leading, &[pair_count * 2]].concat();
    let x = r.reshape(source, x_dims.clone()).ok()?;
    let has_all_pairs = r.dims(cos?).last() == Some(pair_count);
    has_all_pairs.then(|| rotary(r, x, [cos?, sin?], Pairing::Neighbours, &x_dims))?
}

/// The formulas broadcast `x` too, which the primitive does not.
fn rotary(
    r: &Rewriter,
    x: ValueId,
    [cos, sin]: [ValueId; 2],
    pairing: Pairing,
    dims: &[Dim],
) -> Option<Result<ValueId>> {
    let fits = r.dims(cos) == r.dims(sin) && r.dims(x).last() == dims.last();
    fits.then(|| r.rotary(r.broadcast_to(x, dims.to_vec())?, [cos, sin], pairing == Pairing::Neighbours))
}

/// The tensor whose even elements `value` holds, or with an `index` of 1 the odd ones. Either may have been reshaped.
fn match_neighbour(r: &Rewriter, value: ValueId, index: i64) -> Option<ValueId> {
    let (op, operands) = r.producer(r.before_reshape(value))?;
    let mut dims = r.dims(operands[0]);
    let width = dims.pop()?.known().filter(|width| width % 2 == 0)?;
    let picks_neighbours = match op {
        Prim::Slice(slice) => {
            let (range, other_ranges) = slice.axes.split_last()?;
            let is_every_other = range.start.is(index) && range.size.is(width / 2) && (range.step == 2 || width == 2);
            is_every_other && other_ranges.iter().cloned().eq(dims.iter().map(SliceAxis::whole))
        }
        Prim::Gather(gather) => {
            gather.axis == dims.len() && width == 2 && r.match_scalar(operands[1]) == Some(index as f64)
        }
        _ => false,
    };
    picks_neighbours.then(|| r.before_reshape(operands[0]))
}

/// The tensor of which `value`, in some shape, is `interleave(-odd, even)`.
fn match_rotated_neighbours(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    let stack = r.before_reshape(value);
    let [negated, even] = match_joined(r, stack).filter(|_| r.dims(stack).pop().is_some_and(|pair| pair.is(2)))?;
    let odd = match_negated(r, r.before_reshape(negated))?;
    let source = match_neighbour(r, even, 0)?;
    (match_neighbour(r, odd, 1)? == source).then_some(source)
}

fn match_negated(r: &Rewriter, value: ValueId) -> Option<ValueId> {
    r.match_unary(value, Unary::Neg).or_else(|| r.match_with_scalar(value, Binary::Mul, -1.0))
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
    let second = match_negated(r, negated)?;
    let x = match_half(r, first, 0)?;
    (match_half(r, second, 1)? == x).then_some(x)
}

/// The two parts that are joined along the last axis.
fn match_joined(r: &Rewriter, value: ValueId) -> Option<[ValueId; 2]> {
    let (Prim::Concat(concat), parts) = r.producer(value)? else { return None };
    parts.try_into().ok().filter(|_| concat.axis + 1 == r.rank(value))
}

/// Whether the two members of each pair along the last axis are known to be equal. It looks back over at most `ops`.
fn has_equal_pairs(r: &Rewriter, table: ValueId, pairing: Pairing, ops: usize) -> bool {
    let Some((op, operands)) = r.producer(table).filter(|_| ops > 0) else { return false };
    let Some(width @ 2..) = r.dims(table).pop().and_then(|width| width.known()).filter(|width| width % 2 == 0) else {
        return false;
    };
    let has_width = |x: ValueId, width: i64| r.dims(x).pop().is_some_and(|size| size.is(width));
    let inherits = |x: ValueId| has_equal_pairs(r, x, pairing, ops - 1);
    let passes_on = |x: ValueId| has_width(x, 1) || (has_width(x, width) && inherits(x));
    match op {
        Prim::Const(constant) if constant.count() <= MOST_ELEMENTS => constant.tensor().is_ok_and(|tensor| {
            let run_length = if pairing == Pairing::Halves { width as usize / 2 } else { 1 };
            let run_bytes = run_length * tensor.dtype().size();
            tensor.bytes().chunks(2 * run_bytes).all(|runs| runs[..run_bytes] == runs[run_bytes..])
        }),
        Prim::Concat(_) if pairing == Pairing::Halves || width == 2 => {
            match_joined(r, table).is_some_and(|[first, second]| first == second)
        }
        Prim::Reshape(_) if pairing == Pairing::Neighbours => inherits(operands[0]),
        Prim::Reshape(_) => has_width(operands[0], width) && inherits(operands[0]),
        Prim::Unary(_) | Prim::Cast(_) | Prim::Broadcast(_) | Prim::Tile(_) => passes_on(operands[0]),
        Prim::Binary(_) => operands.iter().all(|&x| passes_on(x)),
        Prim::Gather(gather) if gather.axis + 1 < r.rank(operands[0]) => passes_on(operands[0]),
        Prim::Gather(_) => inherits(operands[1]),
        Prim::Slice(slice) => slice.axes.last().is_some_and(|range| range.step == 1) && passes_on(operands[0]),
        _ => false,
    }
}
