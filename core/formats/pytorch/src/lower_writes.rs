//! Lowers writes through views: the tensor as it is once a view of it holds other elements.
//!
//! The view's rule is applied to a probe, and the primitives that it makes are then undone one by one. So a view is
//! written once, and has no second rule for its inverse.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Prim, SliceAxis, inverse};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::aliasing::{IS_OBSCURE, PART, VIEW, WRITE_BACK, named};
use crate::arguments::Arguments;
use crate::lower_indexing::scatter_slices;
use crate::lower_views;

pub const RULES: &[(&str, Rule)] = &[
    ("slice_scatter", |c| write_through(c, lower_views::slice, false)),
    ("select_scatter", |c| write_through(c, lower_views::select, false)),
    ("diagonal_scatter", |c| write_through(c, |c| lower_views::diagonal_between(c, 0, 1), true)),
    (WRITE_BACK, write_back),
];

fn cannot_follow(c: &Cx) -> Result<ValueId> {
    let view = c.text(VIEW, "a view")?;
    unsupported!("a tensor is changed in place while it may share memory through {view}; clone it before the change")
}

/// The node has the arguments of the view that it writes through.
fn write_back(c: &Cx) -> Result<ValueId> {
    if c.flag(IS_OBSCURE)? {
        return cannot_follow(c);
    }
    let take_view: Rule = |c| {
        let op = c.text(VIEW, "")?;
        let part = c.int(PART, 0)? as usize;
        match (named(lower_views::RULES, op), named(lower_views::MULTI_RULES, op)) {
            (Some(rule), _) => rule(c),
            (_, Some(rule)) => rule(c)?.get(part).copied().ok_or_else(|| invalid!("{op} has no part {part}")),
            _ => cannot_follow(c),
        }
    };
    write_through(c, take_view, c.text(VIEW, "")?.ends_with("diagonal"))
}

/// The first operand, with the argument `src` in place of the elements that the rule `view` picks from it.
///
/// A view that gathers can only be undone if it `picks_once`: no element is in it twice.
fn write_through(c: &Cx, view: Rule, picks_once: bool) -> Result<ValueId> {
    let x = c.x()?;
    // Nothing folds on the probe, or merges with what made it. Only its shape matters.
    let probe = c.float_like(x);
    let mut inputs = c.args();
    inputs[0] = probe;
    let mut viewed = c.with_inputs(&inputs, view)?;
    let mut updated = c.broadcast_to(c.get("src").tensor_as(c.dtype(x))?, c.dims(viewed))?;

    let mut steps = Vec::new();
    while viewed != probe {
        let Some((op, operands)) = c.producer(viewed) else { return cannot_follow(c) };
        let Some((&operand, indices)) = operands.split_first() else { return cannot_follow(c) };
        steps.push((op, indices.to_vec()));
        viewed = operand;
    }
    // What each step is applied to, from the tensor itself on.
    let mut operands = vec![x];
    for (op, indices) in steps.iter().skip(1).rev() {
        operands.push(c.emit(op.clone(), &[&operands[operands.len() - 1..], indices].concat())?);
    }
    for ((op, indices), &operand) in steps.iter().zip(operands.iter().rev()) {
        updated = match op {
            Prim::Reshape(_) => c.reshape(updated, c.dims(operand))?,
            Prim::Transpose(transpose) => c.transpose(updated, &inverse(&transpose.perm))?,
            Prim::Slice(slice) => overwrite(c, operand, &slice.axes, updated)?,
            Prim::Gather(gather) if picks_once => scatter_slices(c, operand, gather.axis, indices[0], updated, None)?,
            _ => return cannot_follow(c),
        };
    }
    Ok(updated)
}

/// `x`, with `update` in place of a slice. Every view slices one axis at most, and forward.
fn overwrite(c: &Cx, x: ValueId, ranges: &[SliceAxis], update: ValueId) -> Result<ValueId> {
    let dims = c.dims(x);
    let Some(axis) = (0..dims.len()).find(|&axis| ranges[axis] != SliceAxis::whole(&dims[axis])) else {
        return Ok(update);
    };
    let SliceAxis { start, size, step } = &ranges[axis];
    let length = &dims[axis];
    if size.is(0) {
        return Ok(x);
    }
    if *step == 1 {
        // An empty slice may start past the end.
        let start = if size.at_least(1) { start.clone() } else { start.least(length) };
        let end = &start + size;
        let parts = [c.narrow(x, axis, 0, start)?, update, c.narrow(x, axis, &end, length - &end)?];
        return c.reshape(c.concat(&parts, axis as i64)?, dims.clone());
    }
    // The update is appended, and each position picks its element from one part or the other.
    let scalar = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
    let positions = c.iota(DType::I32, length.clone())?;
    let offsets = c.sub(positions, scalar(start)?)?;
    let numbers = c.clamp(c.binary(Binary::FloorDiv, offsets, *step as f64)?, 0.0, scalar(size)?)?;
    let is_on_step = c.equal(c.mul(numbers, *step as f64)?, offsets)?;
    let is_covered = c.binary(Binary::And, is_on_step, c.less(numbers, scalar(size)?)?)?;
    let sources = c.select(is_covered, c.add(numbers, scalar(length)?)?, positions)?;
    c.gather(c.concat(&[x, update], axis as i64)?, sources, axis, 0)
}
