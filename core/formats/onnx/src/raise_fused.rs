//! Raises to ONNX's recurrent layers and its attention.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Concat, Fused};
use tensorlathe_ir::{DType, Dim, Result, Type};

/// ONNX's `clip` limits what goes into the gates, and not the cell.
pub fn takes(op: &Fused, opset: i64) -> bool {
    match op {
        Fused::Lstm { cell_clip } => cell_clip.0 == 0.0,
        Fused::Gru { .. } => true,
        Fused::Attention { .. } => opset >= 23,
        _ => false,
    }
}

pub fn raise(e: &Emitter, op: &Fused, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    // ONNX orders an LSTM's gates as input, output, forget, candidate.
    let (name, order, mut attrs): (_, &[usize], _) = match op {
        Fused::Attention { scale } => return Ok(vec![e.node("Attention", x, &[("scale", scale.0.into())], &types[0])]),
        Fused::Gru { resets_after } => ("GRU", &[0, 1, 2], vec![("linear_before_reset", (*resets_after).into())]),
        _ => ("LSTM", &[0, 3, 1, 2], vec![]),
    };
    let (state, weights) = x[1..].split_at(types.len() - 1);
    let units = types[0].dims[2].known().unwrap_or_default();
    attrs.push(("hidden_size", units.into()));
    let led = |x: ValueId| e.reshape(x, [vec![Dim::ONE], e.ty(x).dims].concat());
    let gates = |part: usize| order.iter().map(|gate| weights[3 * gate + part]).collect::<Vec<_>>();
    let joined = |parts: Vec<ValueId>| led(e.emit(Concat { axis: 0 }, &parts)?);
    let zeros =
        e.constant(tensorlathe_ir::Tensor::from_floats(DType::F32, &[units as usize], (0..units).map(|_| 0.0))?);
    let mut biases = [gates(2), vec![zeros; order.len()]].concat();
    if let Fused::Gru { .. } = op {
        biases[5] = weights[9];
    }
    let mut inputs = vec![Some(x[0]), Some(joined(gates(0))?), Some(joined(gates(1))?), Some(joined(biases)?), None];
    for &part in state {
        inputs.push(Some(led(part)?));
    }
    let with_direction =
        |ty: &Type| ty.with_dims([&ty.dims[..ty.rank() - 2], &[Dim::ONE], &ty.dims[ty.rank() - 2..]].concat());
    let results = e.node_with_results(name, inputs, &attrs, &types.iter().map(with_direction).collect::<Vec<_>>());
    results.into_iter().zip(types).map(|(result, ty)| e.reshape(result, ty.dims.clone())).collect()
}
