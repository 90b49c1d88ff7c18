//! Raises to ONNX's recurrent layers.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Concat, Fused};
use tensorlathe_ir::{DType, Dim, Result, Tensor, Type};

// A fused recurrent layer has these three operands for each of its gates, one gate after the other.
const INPUT_WEIGHTS: usize = 0;
const RECURRENCE_WEIGHTS: usize = 1;
const BIAS: usize = 2;
const OPERANDS_PER_GATE: usize = 3;

/// Whether ONNX has the fused op.
pub fn takes(op: &Fused) -> bool {
    match op {
        // ONNX's `clip` limits what goes into the gates, and not the cell.
        Fused::Lstm { cell_clip } => cell_clip.0 == 0.0,
        Fused::Gru { .. } => true,
        Fused::Log1p
        | Fused::Recurrence(_)
        | Fused::Target(_)
        | Fused::Fence
        | Fused::Integer(_)
        | Fused::Watch(_)
        | Fused::Slopes
        | Fused::Histogram { .. } => false,
    }
}

pub fn raise(e: &Emitter, op: &Fused, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    match op {
        Fused::Gru { resets_after } => {
            let attrs = vec![("linear_before_reset", (*resets_after).into())];
            recurrent(e, "GRU", &[0, 1, 2], attrs, x, types)
        }
        // ONNX orders an LSTM's gates as input, output, forget, candidate.
        Fused::Lstm { .. } => recurrent(e, "LSTM", &[0, 3, 1, 2], vec![], x, types),
        Fused::Log1p
        | Fused::Recurrence(_)
        | Fused::Target(_)
        | Fused::Fence
        | Fused::Integer(_)
        | Fused::Watch(_)
        | Fused::Slopes
        | Fused::Histogram { .. } => unsupported!("ONNX has no such op"),
    }
}

/// `x` is the sequence, the parts of the first state, and the weights. `gate_order` lists the gates as ONNX has them.
fn recurrent(
    e: &Emitter,
    name: &str,
    gate_order: &[usize],
    mut attrs: Vec<(&str, Attr)>,
    x: &[ValueId],
    types: &[Type],
) -> Result<Vec<ValueId>> {
    let (state, weights) = x[1..].split_at(types.len() - 1);
    let units = types[0].dims[2].known().unwrap_or_default();
    attrs.push(("hidden_size", units.into()));
    let of_each_gate = |operand: usize| -> Vec<ValueId> {
        gate_order.iter().map(|gate| weights[OPERANDS_PER_GATE * gate + operand]).collect()
    };

    // ONNX has a second bias for each gate, which is added to the product with the state. Only a GRU's last gate has
    // one in the primitive, after all the other weights.
    let zeros = e.constant(Tensor::from_floats(DType::F32, &[units as usize], (0..units).map(|_| 0.0))?);
    let mut recurrence_biases = vec![zeros; gate_order.len()];
    if name == "GRU" {
        recurrence_biases[2] = weights[OPERANDS_PER_GATE * gate_order.len()];
    }
    let biases = [of_each_gate(BIAS), recurrence_biases].concat();

    // ONNX's weights, states and results have an axis for the directions, of which there is one.
    let add_direction_axis = |x: ValueId| e.reshape(x, [vec![Dim::ONE], e.ty(x).dims].concat());
    let mut inputs = vec![Some(x[0])];
    for gates in [of_each_gate(INPUT_WEIGHTS), of_each_gate(RECURRENCE_WEIGHTS), biases] {
        inputs.push(Some(add_direction_axis(e.emit(Concat { axis: 0 }, &gates)?)?));
    }
    // The lengths of the sequences are left out.
    inputs.push(None);
    for &part in state {
        inputs.push(Some(add_direction_axis(part)?));
    }
    let mut onnx_types = types.to_vec();
    for ty in &mut onnx_types {
        ty.dims.insert(ty.dims.len() - 2, Dim::ONE);
    }
    let results = e.node_with_results(name, inputs, &attrs, &onnx_types);
    results.into_iter().zip(types).map(|(result, ty)| e.reshape(result, ty.dims.clone())).collect()
}
