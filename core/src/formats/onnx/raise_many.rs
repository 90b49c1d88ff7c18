//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use crate::Result;
use crate::ir::{DType, Dim, Graph, Type};
use crate::prim::{Gather, Prim};
use crate::raise::Emitter;
use crate::source::ValueId;

/// The operands that a subgraph sees by name stay inputs of the node here. The writer leaves them out.
pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let captures = |count: usize| (super::CAPTURES, count.into());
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
        Prim::Fused(op) => super::raise_fused::raise(e, op, x, types),
        Prim::While(op) => {
            let mut body = Graph::clone(&op.body.0);
            body.add_input("turn", Type::new(DType::I64, vec![]));
            body.add_input("goes_on", Type::new(DType::Bool, vec![]));
            body.inputs.rotate_right(2);
            let attrs = [("body", e.region(&body)?.into()), captures(x.len() - 1 - types.len())];
            Ok(e.node_with_results("Loop", [None].into_iter().chain(operands).collect(), &attrs, types))
        }
        _ => {
            let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
            let attrs = [("then_branch", regions[0].into()), ("else_branch", regions[1].into()), captures(x.len() - 1)];
            Ok(e.node_with_results("If", operands.collect(), &attrs, types))
        }
    }
}
