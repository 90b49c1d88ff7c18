//! Raises to TFLite's fused LSTM, which starts from zeros and then keeps its state from one run to the next.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Fused, Prim, Slice, SliceAxis};
use tensorlathe_ir::{self as ir, Result, Type};
use tensorlathe_passes::{FusedOp, Rewriter};

use crate::schema::ACTIVATION;

/// Whether TFLite's op can stand for this layer: an LSTM that starts from zeros, and whose last cell is unused.
pub fn takes(r: &Rewriter, (op, operands): &FusedOp, uses_cell: bool) -> Result<bool> {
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

/// Gives all outputs, the last output and the last cell. Nothing uses that cell, so the last output stands in for it.
pub fn raise(e: &Emitter, cell_clip: f32, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    // The input and the two parts of the state are followed by three operands for each gate.
    let of_each_gate = |part: usize| [0, 1, 2, 3].map(|gate| Some(x[3 + 3 * gate + part]));
    let input_weights = of_each_gate(0);
    let recurrent_weights = of_each_gate(1);
    let peepholes = [None; 3];
    let biases = of_each_gate(2);
    let projection = [None; 2];
    let state = [Some(e.variable(&types[1])), Some(e.variable(&types[2]))];
    let norm_scales = [None; 4];
    let inputs =
        [&[Some(x[0])][..], &input_weights, &recurrent_weights, &peepholes, &biases, &projection, &state, &norm_scales];
    let attrs = [(ACTIVATION, "TANH".into()), ("cell_clip", cell_clip.into()), ("time_major", true.into())];
    let outputs = e.node_with_gaps("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs.concat(), &attrs, &types[0]);

    let mut axes: Vec<SliceAxis> = types[0].dims.iter().map(SliceAxis::whole).collect();
    axes[0] = SliceAxis { start: &types[0].dims[0] - 1, size: 1.into(), step: 1 };
    let last_output = e.reshape(e.emit(Slice { axes }, &[outputs])?, types[1].dims.clone())?;
    Ok(vec![outputs, last_output, last_output])
}
