//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use tensorlathe_format::plain_prims;
use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Binary, Fused, Prim, Slice, SliceAxis, Suppress, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, Type};

use crate::raise_lstm::{self, LstmState};

/// `x` holds the operands, and `types` are those of the results.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type], lstm_state: LstmState) -> Result<Vec<ValueId>> {
    match op {
        Prim::NonZero(_) => Ok(node(e, "WHERE", x, &[], types)),
        Prim::TopK(op) => e.in_dtype(kernel_dtype(types[0].dtype)?, x[0], types, |x, types| {
            Ok(node(e, "TOPK_V2", &[x, e.scalar_size(&op.k)?], &[], types))
        }),
        Prim::Unique(_) => e.in_dtype(kernel_dtype(types[0].dtype)?, x[0], types, |x, types| {
            Ok(node(e, "UNIQUE", &[x], &[("idx_out_type", DType::I32.into())], types))
        }),
        Prim::Suppress(op) => Ok(vec![suppress(e, op, x, &types[0])?]),
        Prim::Fused(Fused::Lstm { cell_clip }) => raise_lstm::raise(e, cell_clip.0, x, types, lstm_state),
        Prim::Fourier(_) => real_fourier(e, x[0], &types[0]),
        Prim::While(op) => repeat(e, op, x, types),
        Prim::If(_) => branch(e, &op.regions(), x, types),
        // No other layer is fused for TFLite, and `raise_ops` takes the primitives that have one result.
        Prim::Fused(_) | plain_prims!() => unsupported!("TFLite has no such op"),
    }
}

fn node(e: &Emitter, name: &str, inputs: &[ValueId], attrs: &[(&str, Attr)], types: &[Type]) -> Vec<ValueId> {
    e.node_with_results(name, inputs.iter().copied().map(Some).collect(), attrs, types)
}

/// The type in which `TOPK_V2` and `UNIQUE` work on elements of `dtype`.
fn kernel_dtype(dtype: DType) -> Result<DType> {
    match dtype {
        DType::F16 | DType::BF16 => Ok(DType::F32),
        DType::Bool | DType::U16 => Ok(DType::I32),
        DType::U32 => Ok(DType::I64),
        DType::F64 | DType::U64 => unsupported!("TFLite has no kernel for this on {dtype}"),
        _ => Ok(dtype),
    }
}

/// The kernel gives a list of a fixed length and a count, and the primitive only the indices that count.
fn suppress(e: &Emitter, op: &Suppress, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let iou_threshold = kernel_iou_threshold(e, x[2])?;
    let capacity = op.most.greatest(1);
    let inputs = [x[0], x[1], e.scalar_size(&capacity)?, iou_threshold, x[3]];
    let types = [ty.with_dims(vec![capacity]), Type::new(DType::I32, vec![])];
    let results = node(e, "NON_MAX_SUPPRESSION_V4", &inputs, &[], &types);

    let count = e.reshape(results[1], vec![1.into()])?;
    let count = e.emit(Binary::Min, &[count, e.sizes(std::slice::from_ref(&op.most))?])?;
    e.define_elements(std::slice::from_ref(&op.count), count);
    e.emit(Slice { axes: vec![SliceAxis::whole(&ty.dims[0])] }, &[results[0]])
}

/// The kernel also drops a box whose overlap equals the threshold, so it gets the next float up. The lower bound keeps
/// apart the stand-in boxes of `legalize_suppression`, and the upper one lets each box hide itself.
fn kernel_iou_threshold(e: &Emitter, threshold: ValueId) -> Result<ValueId> {
    let half_step = e.emit(Binary::Mul, &[threshold, e.scalar(DType::F32, 6e-8)?])?;
    let next_up = e.emit(Binary::Add, &[threshold, half_step])?;
    let positive = e.emit(Binary::Max, &[next_up, e.scalar(DType::F32, 1e-20)?])?;
    e.emit(Binary::Min, &[positive, e.scalar(DType::F32, 1.0)?])
}

/// Transforms a real signal along its last axis. Gives the real and the imaginary part, which both have the type `ty`.
fn real_fourier(e: &Emitter, signal: ValueId, ty: &Type) -> Result<Vec<ValueId>> {
    let dims = e.ty(signal).dims;
    let axis = dims.len() - 1;
    // `RFFT2D` transforms the last two axes, of which the first here has one element.
    let as_rows = |length: &Dim| vec![Dim::product(&dims[..axis]), Dim::ONE, length.clone()];
    let part_type = ty.with_dims(as_rows(&ty.dims[axis]));
    let inputs = [e.reshape(signal, as_rows(&dims[axis]))?, e.sizes(&[Dim::ONE, dims[axis].clone()])?];
    let spectrum = e.node("RFFT2D", &inputs, &[], &Type::new(DType::COMPLEX64, part_type.dims.clone()));
    let parts = ["REAL", "IMAG"].map(|name| e.node(name, &[spectrum], &[], &part_type));
    parts.into_iter().map(|part| e.reshape(part, ty.dims.clone())).collect()
}

/// `WHILE` gives back every operand: the condition, the carried values, and then those that the body only reads.
fn repeat(e: &Emitter, op: &While, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let [condition, body] = op.condition_and_body();
    let attrs =
        [("cond_subgraph_index", e.region(&condition)?.into()), ("body_subgraph_index", e.region(&body)?.into())];
    let results = node(e, "WHILE", x, &attrs, &e.passed_through_loop(x, types));
    Ok(results[1..=types.len()].to_vec())
}

fn branch(e: &Emitter, regions: &[&Graph], x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let attrs =
        [("then_subgraph_index", e.region(regions[0])?.into()), ("else_subgraph_index", e.region(regions[1])?.into())];
    Ok(node(e, "IF", x, &attrs, types))
}
