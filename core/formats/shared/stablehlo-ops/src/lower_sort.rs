//! Lowers sorting, as a top-k of the whole axis: <https://openxla.org/stablehlo/spec#sort>.

use tensorlathe_format::lower::{Cx, MultiRule, only};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::combiner::Combiner;
use crate::elementwise::{compare, compare_in_total_order};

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

    let direction = ["LT", "GT"].into_iter().find(|direction| compares_first_operand(c, &comparator, direction));
    let direction = if c.dtype(args[0]) == DType::Bool { None } else { direction };
    let keys = if direction.is_some() { operands[0] } else { ranks(c, &comparator, &operands, &length)? };
    // A top-k descends. To ascend, the axis is reversed before it and after it, which leaves NaN last.
    let oriented = |x| if direction == Some("GT") { Ok(x) } else { c.reverse(x, &[last]) };
    let [sorted_keys, indices] = c.top_k(oriented(keys)?, length, last, true)?;
    let mut results = Vec::new();
    for operand in operands {
        let sorted = if operand == keys { sorted_keys } else { c.gather(oriented(operand)?, indices, last, last)? };
        results.push(c.move_axis(oriented(sorted)?, last, axis)?);
    }
    Ok(results)
}

/// Whether the comparator does no more than compare the first operand's elements in this direction.
fn compares_first_operand(c: &Cx, comparator: &Combiner, direction: &str) -> bool {
    // JAX first makes one zero of both, and one NaN of all.
    let canonical = |x| c.select(c.not_equal(x, x)?, f64::NAN, c.select(c.equal(x, 0.0)?, 0.0, x)?);
    comparator.is(|x| Ok(vec![compare(c, direction, x[0], x[1])?]))
        || comparator.is(|x| Ok(vec![compare_in_total_order(c, direction, x[0], x[1])?]))
        || comparator.is(|x| Ok(vec![compare_in_total_order(c, direction, canonical(x[0])?, canonical(x[1])?)?]))
}

/// For any comparator, how many elements come before each along the last axis. This compares all pairs, in a matrix
/// with a row for each element and a column for each that it is compared with.
fn ranks(c: &Cx, comparator: &Combiner, operands: &[ValueId], length: &Dim) -> Result<ValueId> {
    // The new axis that makes the elements vary by row, and the one that makes them vary by column.
    const ROW: i64 = -1;
    const COLUMN: i64 = -2;
    let precedes = |left: i64, right: i64| {
        let mut arguments = Vec::new();
        for &operand in operands {
            arguments.extend([c.unsqueeze(operand, &[left])?, c.unsqueeze(operand, &[right])?]);
        }
        only(comparator.apply(&arguments)?)
    };
    let indices = c.iota(DType::I32, length.clone())?;
    let is_earlier = c.less(indices, c.unsqueeze(indices, &[1])?)?;
    let wins_tie = c.binary(Binary::And, c.unary(Unary::Not, precedes(ROW, COLUMN)?)?, is_earlier)?;
    let is_before = c.binary(Binary::Or, precedes(COLUMN, ROW)?, wins_tie)?;
    let counts = c.reduce(Reduction::Sum, c.cast(is_before, DType::I32)?, &[-1], false)?;
    c.broadcast_to(counts, c.dims(operands[0]))
}
