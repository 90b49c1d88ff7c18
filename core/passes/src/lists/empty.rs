//! Keeps empty tensors out of what a loop carries, since LiteRT's loops fail on them.

use tensorlathe_builder::{Builder, IterationResult};
use tensorlathe_ir::prim::While;
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use super::rebuild_loops;

/// A value that starts empty is carried with a spare slice at the end of each axis that is empty.
pub fn carry_no_empty_tensors(graph: &Graph) -> Result<Graph> {
    rebuild_loops(graph, |b, _, op, operands| with_spare_slices(b, op, operands[0], &operands[1..]))
}

/// The results of the loop, from one that carries no empty tensor. It is `None` if no argument is empty.
fn with_spare_slices(b: &Builder, op: &While, starts: ValueId, arguments: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
    let spare_axes: Vec<Vec<usize>> = arguments.iter().map(|&argument| empty_axes(&b.dims(argument))).collect();
    if spare_axes.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    let resize_each = |values: &[ValueId], change: i64| -> Result<Vec<ValueId>> {
        values.iter().zip(&spare_axes).map(|(&value, axes)| resize(b, value, axes, change)).collect()
    };
    let add_spares = |values: &[ValueId]| resize_each(values, 1);
    let remove_spares = |values: &[ValueId]| resize_each(values, -1);

    // What the body only captures gets spare slices too, and is cut out of them as the carried values are.
    let padded_arguments = add_spares(arguments)?;
    let (initial, captured) = padded_arguments.split_at(op.types.len());
    let iteration = |state: &[ValueId]| {
        let outputs = b.inline(&op.body.0, &remove_spares(&[state, captured].concat())?)?;
        Ok(IterationResult { again: outputs[0], next: add_spares(&outputs[1..])?, items: vec![] })
    };
    let padded_results = b.repeat(starts, initial, None, &iteration)?.last;
    remove_spares(&padded_results).map(Some)
}

fn empty_axes(dims: &[Dim]) -> Vec<usize> {
    (0..dims.len()).filter(|&axis| dims[axis].is(0)).collect()
}

/// `value` with `change` more slices at the end of each of `axes`.
fn resize(b: &Builder, mut value: ValueId, axes: &[usize], change: i64) -> Result<ValueId> {
    let mut dims = b.dims(value);
    let is_empty = dims.contains(&Dim::ZERO);
    for &axis in axes {
        dims[axis] = &dims[axis] + change;
    }
    if is_empty && !axes.is_empty() {
        return b.filled(b.dtype(value), 0.0, dims);
    }
    for &axis in axes {
        value = b.fit(value, axis, &dims[axis])?;
    }
    Ok(value)
}
