//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use tensorlathe_format::raise::{Emitter, Hoisting};
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::prim::{Concat, Gather, Prim, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, Type};

/// A subgraph sees a shared weight by name, as it does all its captures.
pub const HOISTING: Hoisting = Hoisting {
    region_attrs: &crate::REGIONS,
    on_new_operand: |raised, position| {
        for (_, count) in raised.graph.nodes[position].attrs.iter_mut().filter(|(name, _)| name == crate::CAPTURES) {
            *count = (count.as_int().unwrap_or_default() + 1).into();
        }
    },
};

/// The operands that a subgraph sees by name stay inputs of the node here. The writer leaves them out.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let captures = |count: usize| (crate::CAPTURES, count.into());
    let operands = x.iter().copied().map(Some);
    let wide = |ty: &Type| Type::new(DType::I64, ty.dims.clone());
    let kernel_dtype = match types.first().map_or(DType::F32, |ty| ty.dtype) {
        DType::F64 => DType::F64,
        DType::U64 if matches!(op, Prim::TopK(_)) => unsupported!("ONNX Runtime cannot sort uint64"),
        dtype if dtype.is_float() => DType::F32,
        _ => DType::I64,
    };
    match op {
        Prim::NonZero(_) => {
            let across = types[0].with_dims(types[0].dims.iter().rev().cloned().collect());
            Ok(vec![e.transpose(e.node("NonZero", x, &[], &across), vec![1, 0])?])
        }
        Prim::TopK(op) => e.in_dtype(kernel_dtype, x[0], types, |x, types| {
            let inputs = vec![Some(x), Some(e.sizes(std::slice::from_ref(&op.k))?)];
            let found = e.node_with_results("TopK", inputs, &[], &[types[0].clone(), wide(&types[1])]);
            Ok(vec![found[0], e.cast(found[1], DType::I32)?])
        }),
        Prim::Unique(_) => e.in_dtype(kernel_dtype, x[0], types, |x, types| {
            let types = [types[0].clone(), wide(&types[0]), wide(&types[1])];
            let found = e.node_with_results("Unique", vec![Some(x)], &[("sorted", false.into())], &types);
            Ok(vec![found[0], e.cast(found[2], DType::I32)?])
        }),
        Prim::Suppress(op) => {
            let led =
                |x: ValueId, rank: usize| e.reshape(x, [vec![Dim::ONE; rank - e.ty(x).rank()], e.ty(x).dims].concat());
            let inputs =
                [led(x[0], 3)?, led(x[1], 3)?, e.sizes(std::slice::from_ref(&op.most))?, led(x[2], 1)?, led(x[3], 1)?];
            let kept = e.node(
                "NonMaxSuppression",
                &inputs,
                &[],
                &Type::new(DType::I64, vec![op.count.clone().into(), 3.into()]),
            );
            Ok(vec![
                e.cast(e.emit(Gather { axis: 1, wraps: false }, &[kept, e.scalar(DType::I64, 2.0)?])?, DType::I32)?,
            ])
        }
        Prim::Fused(op) => crate::raise_fused::raise(e, op, x, types),
        Prim::Fourier(op) => fourier(e, op.onesided, x, &types[0]),
        Prim::While(op) => repeat(e, op, x, types),
        _ => {
            let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
            let attrs = [("then_branch", regions[0].into()), ("else_branch", regions[1].into()), captures(x.len() - 1)];
            Ok(e.node_with_results("If", operands.collect(), &attrs, types))
        }
    }
}

/// `DFT` takes `[batch, length, parts]`. Its default axis is that length in every opset.
fn fourier(e: &Emitter, onesided: bool, parts: &[ValueId], ty: &Type) -> Result<Vec<ValueId>> {
    let last = ty.rank() - 1;
    let batch = Dim::product(&ty.dims[..last]);
    let as_column = |&part: &ValueId| e.reshape(part, vec![batch.clone(), e.ty(part).dims[last].clone(), Dim::ONE]);
    let signal = e.emit(Concat { axis: 2 }, &parts.iter().map(as_column).collect::<Result<Vec<_>>>()?)?;
    // ONNX Runtime gives one side only of a real signal's spectrum.
    let is_cut = onesided && parts.len() == 1;
    let length = if is_cut { ty.dims[last].clone() } else { e.ty(signal).dims[1].clone() };
    let spectrum = ty.with_dims(vec![batch.clone(), length, 2.into()]);
    let spectrum = e.node("DFT", &[signal], &[("onesided", is_cut.into())], &spectrum);
    let part = |index: i64| {
        let range = |start: i64, size: &Dim| tensorlathe_ir::prim::SliceAxis {
            start: start.into(),
            size: size.clone(),
            step: 1,
        };
        let axes = vec![range(0, &batch), range(0, &ty.dims[last]), range(index, &Dim::ONE)];
        e.reshape(e.emit(tensorlathe_ir::prim::Slice { axes }, &[spectrum])?, ty.dims.clone())
    };
    Ok(vec![part(0)?, part(1)?])
}

/// A loop's stacks are its scan outputs. If its turns are counted it gets a trip count, which tells readers their length.
fn repeat(e: &Emitter, op: &While, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let condition = Type::new(DType::Bool, vec![]);
    let mut body = Graph::clone(&op.body.0);
    body.add_input("turn", Type::new(DType::I64, vec![]));
    body.add_input("goes_on", condition.clone());
    body.inputs.rotate_right(2);
    let controls = match op.counted_turns() {
        Some(turns) => {
            let always = Prim::Const(Tensor::from_ints(DType::Bool, &[], vec![1])?.into());
            body.outputs[0].value = body.add_node(always, &[], vec![condition], "goes_on".into())[0];
            [Some(e.scalar_size(turns)?), None]
        }
        None => [None, Some(x[0])],
    };
    let inputs = controls.into_iter().chain(x[1..].iter().copied().map(Some)).collect();
    let attrs = [("body", e.region(&body)?.into()), (crate::CAPTURES, (x.len() - 1 - op.carried()).into())];
    let mut results = e.node_with_results("Loop", inputs, &attrs, types);
    for (result, ty) in results.iter_mut().zip(types).skip(op.carried()) {
        // After no turn, ONNX Runtime gives 0 for each size of a scan output that is not fixed.
        let may_not_turn = op.counted_turns().is_none_or(|turns| !turns.at_least(1));
        if may_not_turn && ty.dims[1..].iter().any(|size| size.known().is_none()) {
            // The length is computed too. Beside a constant 0, ONNX Runtime would put -1 for the free size, and then fail.
            if let Some(turns) = ty.dims[0].symbol().filter(|_| op.counted_turns().is_none()) {
                let shape = e.node("Shape", &[*result], &[], &Type::new(DType::I64, vec![ty.rank().into()]));
                e.define_elements(std::slice::from_ref(turns), shape);
            }
            *result = e.node("Reshape", &[*result, e.sizes(&ty.dims)?], &[], ty);
        }
    }
    Ok(results)
}
