//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use std::slice;

use tensorlathe_format::plain_prims;
use tensorlathe_format::raise::{Emitter, Hoisting, Raised};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Concat, Gather, If, Prim, Slice, SliceAxis, Suppress, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, Type};

use crate::{CAPTURES, REGIONS, raise_fused};

/// A subgraph sees a shared weight by name, as it does all its captures.
pub const HOISTING: Hoisting = Hoisting { region_attrs: &REGIONS, on_new_operand: count_new_capture };

fn count_new_capture(raised: &mut Raised, position: usize) {
    for (name, count) in &mut raised.graph.nodes[position].attrs {
        if name == CAPTURES {
            *count = (count.as_int().unwrap_or_default() + 1).into();
        }
    }
}

/// The operands that a subgraph sees by name stay inputs of the node here. The writer leaves them out.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    match op {
        Prim::NonZero(_) => Ok(vec![non_zero(e, x[0], &types[0])?]),
        Prim::TopK(op) => top_k(e, &op.k, x[0], types),
        Prim::Unique(_) => unique(e, x[0], types),
        Prim::Suppress(op) => Ok(vec![suppress(e, op, x)?]),
        Prim::Fused(op) => raise_fused::raise(e, op, x, types),
        Prim::Fourier(op) => fourier(e, op.onesided, x, &types[0]),
        Prim::If(op) => branch(e, op, x, types),
        Prim::While(op) => repeat(e, op, x, types),
        plain_prims!() => bail!("{} is not raised as an op with several results", op.name()),
    }
}

/// ONNX gives all indices as `int64`.
fn as_indices(ty: &Type) -> Type {
    Type::new(DType::I64, ty.dims.clone())
}

/// The type in which ONNX Runtime can sort or compare elements of `dtype`.
fn sorting_dtype(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F64,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I64,
    }
}

/// ONNX has a column of coordinates for each element, where the primitive has a row.
fn non_zero(e: &Emitter, x: ValueId, ty: &Type) -> Result<ValueId> {
    let transposed = ty.with_dims(ty.dims.iter().rev().cloned().collect());
    e.transpose(e.node("NonZero", &[x], &[], &transposed), vec![1, 0])
}

fn top_k(e: &Emitter, k: &Dim, x: ValueId, types: &[Type]) -> Result<Vec<ValueId>> {
    if types[0].dtype == DType::U64 {
        unsupported!("ONNX Runtime cannot sort uint64");
    }
    e.in_dtype(sorting_dtype(types[0].dtype), x, types, |x, types| {
        let inputs = vec![Some(x), Some(e.sizes(slice::from_ref(k))?)];
        let results = e.node_with_results("TopK", inputs, &[], &[types[0].clone(), as_indices(&types[1])]);
        Ok(vec![results[0], e.cast(results[1], DType::I32)?])
    })
}

fn unique(e: &Emitter, x: ValueId, types: &[Type]) -> Result<Vec<ValueId>> {
    e.in_dtype(sorting_dtype(types[0].dtype), x, types, |x, types| {
        // ONNX's second result, which says where each value first occurs, is not used.
        let types = [types[0].clone(), as_indices(&types[0]), as_indices(&types[1])];
        let results = e.node_with_results("Unique", vec![Some(x)], &[("sorted", false.into())], &types);
        Ok(vec![results[0], e.cast(results[2], DType::I32)?])
    })
}

/// ONNX takes a batch of images and classes, and gives a row of image, class and box for each box that is kept.
fn suppress(e: &Emitter, op: &Suppress, x: &[ValueId]) -> Result<ValueId> {
    let with_rank = |x: ValueId, rank: usize| {
        let dims = e.ty(x).dims;
        e.reshape(x, [vec![Dim::ONE; rank - dims.len()], dims].concat())
    };
    let boxes = with_rank(x[0], 3)?;
    let scores = with_rank(x[1], 3)?;
    let most_boxes = e.sizes(slice::from_ref(&op.most))?;
    let overlap_threshold = with_rank(x[2], 1)?;
    let score_threshold = with_rank(x[3], 1)?;
    let inputs = [boxes, scores, most_boxes, overlap_threshold, score_threshold];
    let rows_type = Type::new(DType::I64, vec![op.count.clone().into(), 3.into()]);
    let rows = e.node("NonMaxSuppression", &inputs, &[], &rows_type);
    let box_column = e.scalar(DType::I64, 2.0)?;
    e.cast(e.emit(Gather { axis: 1, wraps: false }, &[rows, box_column])?, DType::I32)
}

/// `DFT` takes `[batch, length, parts]`. Its default axis is that length in every opset.
fn fourier(e: &Emitter, onesided: bool, parts: &[ValueId], ty: &Type) -> Result<Vec<ValueId>> {
    let last = ty.rank() - 1;
    let batch = Dim::product(&ty.dims[..last]);
    let as_column = |&part: &ValueId| e.reshape(part, vec![batch.clone(), e.ty(part).dims[last].clone(), Dim::ONE]);
    let columns = parts.iter().map(as_column).collect::<Result<Vec<_>>>()?;
    let signal = e.emit(Concat { axis: 2 }, &columns)?;

    // ONNX Runtime gives one side only of a real signal's spectrum.
    let gives_one_side = onesided && parts.len() == 1;
    let length = if gives_one_side { ty.dims[last].clone() } else { e.ty(signal).dims[1].clone() };
    let spectrum_type = ty.with_dims(vec![batch.clone(), length, 2.into()]);
    let spectrum = e.node("DFT", &[signal], &[("onesided", gives_one_side.into())], &spectrum_type);

    let range = |start: i64, size: &Dim| SliceAxis { start: start.into(), size: size.clone(), step: 1 };
    let part = |index: i64| {
        let axes = vec![range(0, &batch), range(0, &ty.dims[last]), range(index, &Dim::ONE)];
        e.reshape(e.emit(Slice { axes }, &[spectrum])?, ty.dims.clone())
    };
    Ok(vec![part(0)?, part(1)?])
}

/// All operands after the condition are captures, since ONNX's branches take no inputs.
fn branch(e: &Emitter, op: &If, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let then_branch = e.region(&op.branches[0].0)?;
    let else_branch = e.region(&op.branches[1].0)?;
    let attrs =
        [("then_branch", then_branch.into()), ("else_branch", else_branch.into()), (CAPTURES, (x.len() - 1).into())];
    Ok(e.node_with_results("If", x.iter().copied().map(Some).collect(), &attrs, types))
}

/// A loop's stacks are its scan outputs. If its iterations are counted it gets a trip count in place of a condition,
/// which tells readers their length. <https://onnx.ai/onnx/operators/onnx__Loop.html>
fn repeat(e: &Emitter, op: &While, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    // ONNX's body takes the iteration's number and the condition ahead of the carried values.
    let condition_type = Type::new(DType::Bool, vec![]);
    let mut body = Graph::clone(&op.body.0);
    body.add_input("turn", Type::new(DType::I64, vec![]));
    body.add_input("goes_on", condition_type.clone());
    body.inputs.rotate_right(2);

    let trip_count = op.trip_count();
    let mut inputs = match trip_count {
        Some(count) => {
            let always = Prim::Const(Tensor::from_ints(DType::Bool, &[], vec![1])?.into());
            body.outputs[0].value = body.add_node(always, &[], vec![condition_type], "goes_on".into())[0];
            vec![Some(e.scalar_size(count)?), None]
        }
        None => vec![None, Some(x[0])],
    };
    inputs.extend(x[1..].iter().copied().map(Some));
    let attrs = [("body", e.region(&body)?.into()), (CAPTURES, (x.len() - 1 - op.carried()).into())];
    let mut results = e.node_with_results("Loop", inputs, &attrs, types);
    for (stack, ty) in results.iter_mut().zip(types).skip(op.carried()) {
        *stack = with_sizes_if_empty(e, *stack, ty, trip_count)?;
    }
    Ok(results)
}

/// After no iteration, ONNX Runtime gives 0 for each size of a scan output that is not fixed. This puts them right.
fn with_sizes_if_empty(e: &Emitter, stack: ValueId, ty: &Type, trip_count: Option<&Dim>) -> Result<ValueId> {
    let always_iterates = trip_count.is_some_and(|count| count.at_least(1));
    if always_iterates || ty.dims[1..].iter().all(|size| size.known().is_some()) {
        return Ok(stack);
    }
    // The length is computed too. Beside a constant 0, ONNX Runtime would put -1 for the free size, and then fail.
    if trip_count.is_none()
        && let Some(length) = ty.dims[0].symbol()
    {
        let shape = e.node("Shape", &[stack], &[], &Type::new(DType::I64, vec![ty.rank().into()]));
        e.define_elements(slice::from_ref(length), shape);
    }
    Ok(e.node("Reshape", &[stack, e.sizes(&ty.dims)?], &[], ty))
}
