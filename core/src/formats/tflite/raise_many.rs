//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use crate::Result;
use crate::ir::{DType, Type};
use crate::prim::{Binary, Fused, Prim, Slice, SliceAxis};
use crate::raise::Emitter;
use crate::source::{Attr, ValueId};

pub fn raise(e: &Emitter, op: &Prim, x: &[ValueId], types: &[Type]) -> Result<Vec<ValueId>> {
    let node = |name, inputs: &[ValueId], attrs: &[(&str, Attr)], types: &[Type]| {
        e.node_with_results(name, inputs.iter().copied().map(Some).collect(), attrs, types)
    };
    let kernel_dtype = || match types[0].dtype {
        DType::F16 | DType::BF16 => Ok(DType::F32),
        DType::Bool | DType::U16 => Ok(DType::I32),
        DType::U32 => Ok(DType::I64),
        dtype @ (DType::F64 | DType::U64) => unsupported!("TFLite has no kernel for this on {dtype}"),
        dtype => Ok(dtype),
    };
    Ok(match op {
        Prim::NonZero(_) => node("WHERE", x, &[], types),
        Prim::TopK(op) => e.in_dtype(kernel_dtype()?, x[0], types, |x, types| {
            Ok(node("TOPK_V2", &[x, e.scalar_size(&op.k)?], &[], types))
        })?,
        Prim::Unique(_) => e.in_dtype(kernel_dtype()?, x[0], types, |x, types| {
            Ok(node("UNIQUE", &[x], &[("idx_out_type", DType::I32.into())], types))
        })?,
        Prim::Suppress(op) => {
            // The kernel also drops a box whose overlap equals the threshold.
            let raised = e.emit(Binary::Mul, &[x[2], e.scalar(DType::F32, 1.0 + f64::from(f32::EPSILON))?])?;
            let overlap = e.emit(Binary::Max, &[raised, e.scalar(DType::F32, 1e-30)?])?;
            let (most, count) = (op.most.greatest(1), Type::new(DType::I32, vec![]));
            let inputs = [x[0], x[1], e.scalar_size(&most)?, overlap, x[3]];
            let found = node("NON_MAX_SUPPRESSION_V4", &inputs, &[], &[types[0].with_dims(vec![most]), count]);
            let count =
                e.emit(Binary::Min, &[e.reshape(found[1], vec![1.into()])?, e.sizes(std::slice::from_ref(&op.most))?])?;
            e.define_elements(std::slice::from_ref(&op.count), count);
            vec![e.emit(Slice { axes: vec![SliceAxis::whole(&types[0].dims[0])] }, &found[..1])?]
        }
        Prim::Fused(Fused::Lstm { cell_clip }) => super::raise_lstm::raise(e, cell_clip.0, x, types)?,
        Prim::While(op) => {
            if x.iter().any(|&operand| e.ty(operand).dims.iter().any(|size| size.is(0))) {
                unsupported!("LiteRT cannot carry an empty tensor through a loop");
            }
            let [condition, body] = op.condition_and_body();
            let attrs = [
                ("cond_subgraph_index", e.region(&condition)?.into()),
                ("body_subgraph_index", e.region(&body)?.into()),
            ];
            let all_types: Vec<Type> = body.inputs.iter().map(|port| body.ty(port.value).clone()).collect();
            node("WHILE", x, &attrs, &all_types)[1..=types.len()].to_vec()
        }
        _ => {
            let regions = op.regions().into_iter().map(|region| e.region(region)).collect::<Result<Vec<_>>>()?;
            node(
                "IF",
                x,
                &[("then_subgraph_index", regions[0].into()), ("else_subgraph_index", regions[1].into())],
                types,
            )
        }
    })
}
