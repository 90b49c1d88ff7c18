//! Raises to TFLite's fused LSTM, which starts from zeros and holds its state in two variable tensors.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Fused, Prim, Slice, SliceAxis};
use tensorlathe_ir::{self as ir, Constant, Quantization, Result, Tensor, Type};
use tensorlathe_passes::{FusedOp, Rewriter};

use crate::schema::ACTIVATION;

pub const LSTM: &str = "UNIDIRECTIONAL_SEQUENCE_LSTM";
/// The positions of the output's variable and of the cell's, among the op's inputs.
pub const STATE_INPUTS: [usize; 2] = [18, 19];

/// A longer layer would take too many ops, if each step became some.
const MOST_STEPS: usize = 1024;

/// What the state is when a run starts.
#[derive(Clone, Copy, PartialEq)]
pub enum LstmState {
    /// What the run before has left. That is how the op works by itself.
    Kept,
    /// Zeros, as in the source, since an op just before it overwrites each variable.
    Reset,
}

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

/// Whether this is a layer that the quantizer can make integer ops of, if it gets it whole.
pub fn suits_quantizer(r: &Rewriter, (op, operands): &FusedOp) -> bool {
    let has_elements = |&x: &ir::ValueId| r.ty(x).count().is_some_and(|count| count > 0);
    matches!(op, Fused::Lstm { .. } | Fused::Gru { .. })
        && operands.iter().all(has_elements)
        && r.ty(operands[0]).shape().is_some_and(|shape| shape[0] <= MOST_STEPS)
}

/// Gives all outputs, the last output and the last cell. Nothing uses that cell, so the last output stands in for it.
pub fn raise(e: &Emitter, cell_clip: f32, x: &[ValueId], types: &[Type], start: LstmState) -> Result<Vec<ValueId>> {
    // The input and the two parts of the state are followed by three operands for each gate.
    let of_each_gate = |part: usize| [0, 1, 2, 3].map(|gate| Some(x[3 + 3 * gate + part]));
    let input_weights = of_each_gate(0);
    let recurrent_weights = of_each_gate(1);
    let peepholes = [None; 3];
    let biases = of_each_gate(2);
    let projection = [None; 2];
    let state = [Some(variable(e, x[1], start)?), Some(variable(e, x[2], start)?)];
    let norm_scales = [None; 4];
    let inputs =
        [&[Some(x[0])][..], &input_weights, &recurrent_weights, &peepholes, &biases, &projection, &state, &norm_scales];
    let attrs = [(ACTIVATION, "TANH".into()), ("cell_clip", cell_clip.into()), ("time_major", true.into())];
    let outputs = e.node_with_gaps(LSTM, inputs.concat(), &attrs, &types[0]);
    if quantization_of(e, x[1]).is_some() {
        // The quantizer takes the last output from the rounded ones. A slice here would keep the op in float.
        return Ok(vec![outputs; 3]);
    }

    let mut axes: Vec<SliceAxis> = types[0].dims.iter().map(SliceAxis::whole).collect();
    axes[0] = SliceAxis { start: &types[0].dims[0] - 1, size: 1.into(), step: 1 };
    let last_output = e.reshape(e.emit(Slice { axes }, &[outputs])?, types[1].dims.clone())?;
    Ok(vec![outputs, last_output, last_output])
}

fn quantization_of(e: &Emitter, constant: ValueId) -> Option<Quantization> {
    e.as_constant(constant)?.stored_form()?.quantization.clone()
}

/// The variable for a part of the state, which starts as `zeros`. If those are quantized, it is too.
fn variable(e: &Emitter, zeros: ValueId, start: LstmState) -> Result<ValueId> {
    let ty = e.ty(zeros);
    // LiteRT would carry out a plainer copy of a constant only once, on loading.
    let copy_of = |zeros: ValueId| e.node("MAXIMUM", &[zeros, zeros], &[], &ty);
    let Some(quantization) = quantization_of(e, zeros) else {
        if start == LstmState::Kept {
            return Ok(e.variable(&ty));
        }
        let shape = ty.shape().unwrap_or_default();
        return Ok(copy_of(e.constant(Constant::splat(Tensor::new(&[], vec![0.0f32])?, &shape)?)));
    };
    let integer_type = Type::new(quantization.dtype, ty.dims.clone());
    let integers = match start {
        LstmState::Kept => e.variable(&integer_type),
        LstmState::Reset => e.node("QUANTIZE", &[copy_of(zeros)], &[], &integer_type),
    };
    e.set_quantization(integers, &quantization);
    Ok(e.node("DEQUANTIZE", &[integers], &[], &ty))
}
