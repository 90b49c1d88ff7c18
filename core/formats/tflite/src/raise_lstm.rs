//! Raises to TFLite's fused LSTM, which starts from zeros and then keeps its state from one run to the next.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Fused, Prim, Slice, SliceAxis};
use tensorlathe_ir::{self as ir, Result, Type};
use tensorlathe_passes::{Found, Rewriter};

use crate::schema::ACTIVATION;

pub fn takes(r: &Rewriter, (op, operands): &Found, uses_cell: bool) -> Result<bool> {
    let is_zeros = |&x: &ir::ValueId| match r.producer(x) {
        Some((Prim::Broadcast(_), inner)) => r.splat(inner[0]) == Some(0.0),
        _ => r.splat(x) == Some(0.0),
    };
    if !matches!(op, Fused::Lstm { .. }) || uses_cell || !operands[1..3].iter().all(is_zeros) {
        return Ok(false);
    }
    if r.ty(operands[1]).shape().is_none() {
        unsupported!("TFLite's fused LSTM needs a fixed batch size; set the input's shape");
    }
    Ok(true)
}

/// Nothing uses the last cell, so the last output stands in for it.
pub fn raise(e: &Emitter, cell_clip: f32, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let gates = |part: usize| [0, 1, 2, 3].map(|gate| Some(x[3 + 3 * gate + part]));
    let state = [1, 2].map(|at| Some(e.variable(&types[at])));
    let inputs = [&[Some(x[0])][..], &gates(0), &gates(1), &[None; 3], &gates(2), &[None; 2], &state, &[None; 4]];
    let attrs = [(ACTIVATION, "TANH".into()), ("cell_clip", cell_clip.into()), ("time_major", true.into())];
    let all = e.node_with_gaps("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs.concat(), &attrs, &types[0]);
    let mut axes: Vec<SliceAxis> = types[0].dims.iter().map(SliceAxis::whole).collect();
    axes[0] = SliceAxis { start: &types[0].dims[0] - 1, size: 1.into(), step: 1 };
    let last = e.reshape(e.emit(Slice { axes }, &[all])?, types[1].dims.clone())?;
    Ok(vec![all, last, last])
}
