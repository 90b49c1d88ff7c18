//! Lowers sorting.

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_math::compare;
use crate::lower_reduce::Combiner;

pub const RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.sort", sort),
    ("chlo.top_k", |c| top_k(c, c.required_int("k")?.into())),
    ("stablehlo.custom_call@stablehlo.dynamic_top_k", |c| top_k(c, only(c.sizes_at(1)?)?)),
];

fn top_k(c: &Cx, k: Dim) -> Result<Vec<ValueId>> {
    Ok(c.top_k(c.x()?, k, c.axis(c.x()?, -1)?, c.int("largest", 1)? != 0)?.to_vec())
}

/// Equal elements keep their order, whether or not that is asked for.
fn sort(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = c.node.outputs.len();
    ensure!((1..=args.len()).contains(&count), "it needs a result for each operand");
    let axis = c.axis(args[0], c.int("dimension", -1)?)?;
    let last = c.rank(args[0]) - 1;
    let operands = args[..count].iter().map(|&x| c.move_axis(x, axis, last)).collect::<Result<Vec<_>>>()?;
    let comparator = Combiner::new(c, 0, &operands, &args[count..])?;
    let length = c.dims(args[0]).swap_remove(axis);
    let is_by_first = |direction: &&str| {
        [(false, false), (true, false), (true, true)].into_iter().any(|(is_total, is_tidied)| {
            // JAX first makes one zero of both, and one NaN of all.
            let tidied = |x| c.select(c.not_equal(x, x)?, f64::NAN, c.select(c.equal(x, 0.0)?, 0.0, x)?);
            let key = |x| if is_tidied { tidied(x) } else { Ok(x) };
            comparator.is(|x| Ok(vec![compare(c, direction, is_total, key(x[0])?, key(x[1])?)?]))
        })
    };
    let direction = ["LT", "GT"].into_iter().find(is_by_first).filter(|_| c.dtype(args[0]) != DType::Bool);
    let keys = if direction.is_some() { operands[0] } else { ranks(c, &comparator, &operands, &length)? };
    // Going up is going down from the other end, which leaves NaN last.
    let turned = |x| if direction == Some("GT") { Ok(x) } else { c.reverse(x, &[last]) };
    let [sorted, positions] = c.top_k(turned(keys)?, length, last, true)?;
    let result = |&x: &ValueId| {
        let own = if x == keys { sorted } else { c.gather(turned(x)?, positions, last, last)? };
        c.move_axis(turned(own)?, last, axis)
    };
    operands.iter().map(result).collect()
}

/// For any comparator, how many elements come before each along the last axis. This compares all pairs.
fn ranks(c: &Cx, comparator: &Combiner, operands: &[ValueId], length: &Dim) -> Result<ValueId> {
    let precedes = |sides: [i64; 2]| {
        let arguments = operands.iter().flat_map(|&x| sides.map(|side| c.unsqueeze(x, &[side])));
        only(comparator.apply(&arguments.collect::<Result<Vec<_>>>()?)?)
    };
    let counted = c.iota(DType::I32, length.clone())?;
    let is_earlier = c.less(counted, c.unsqueeze(counted, &[1])?)?;
    let is_tied = c.binary(Binary::And, c.unary(Unary::Not, precedes([-1, -2])?)?, is_earlier)?;
    let is_before = c.binary(Binary::Or, precedes([-2, -1])?, is_tied)?;
    c.broadcast_to(c.reduce(Reduction::Sum, c.cast(is_before, DType::I32)?, &[-1], false)?, c.dims(operands[0]))
}
