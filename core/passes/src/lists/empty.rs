//! Keeps empty tensors out of what a loop carries, since LiteRT's loops fail on them.

use tensorlathe_builder::{Builder, Turned};
use tensorlathe_ir::{Dim, Graph, Result, ValueId};

use super::rebuild_loops;

/// A value that starts empty is carried with a spare slice at the end of each axis that is empty.
pub fn carry_no_empty_tensors(graph: &Graph) -> Result<Graph> {
    rebuild_loops(graph, |builder, _, op, operands| {
        let args = &operands[1..];
        let empty_axes = |&value: &ValueId| {
            let dims = builder.dims(value);
            (0..dims.len()).filter(|&axis| dims[axis].is(0)).collect::<Vec<usize>>()
        };
        let spare_axes: Vec<Vec<usize>> = args.iter().map(empty_axes).collect();
        if spare_axes.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let resized = |values: &[ValueId], change: i64| {
            let each = values.iter().zip(&spare_axes).map(|(&value, axes)| lengthened(builder, value, axes, change));
            each.collect::<Result<Vec<_>>>()
        };
        // What the body only uses is cut out of its padded form as the carried values are.
        let mut start = resized(args, 1)?;
        let captured = start.split_off(op.types.len());
        let turn = |state: &[ValueId]| {
            let outputs = builder.inline(&op.body.0, &resized(&[state, &captured].concat(), -1)?)?;
            Ok(Turned { again: outputs[0], next: resized(&outputs[1..], 1)?, items: vec![] })
        };
        resized(&builder.repeat(operands[0], &start, None, &turn)?.last, -1).map(Some)
    })
}

/// `value` with `change` more slices along each of `axes`.
fn lengthened(builder: &Builder, value: ValueId, axes: &[usize], change: i64) -> Result<ValueId> {
    let mut dims = builder.dims(value);
    let is_empty = dims.contains(&Dim::ZERO);
    axes.iter().for_each(|&axis| dims[axis] = &dims[axis] + change);
    if is_empty && !axes.is_empty() {
        return builder.filled(builder.dtype(value), 0.0, dims);
    }
    axes.iter().try_fold(value, |value, &axis| builder.fit(value, axis, &dims[axis]))
}
