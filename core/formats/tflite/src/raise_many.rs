//! Raises the primitives that have regions, several results, or a result whose length depends on data.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{Binary, Fused, Prim, Slice, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Type};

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
            // The kernel also drops a box whose overlap equals the threshold, so it gets the next float up. The bounds
            // keep apart the boxes that `suppression` stands in for others, and let each box hide itself.
            let half_step = e.emit(Binary::Mul, &[x[2], e.scalar(DType::F32, 6e-8)?])?;
            let raised = e.emit(Binary::Add, &[x[2], half_step])?;
            let raised = e.emit(Binary::Max, &[raised, e.scalar(DType::F32, 1e-20)?])?;
            let overlap = e.emit(Binary::Min, &[raised, e.scalar(DType::F32, 1.0)?])?;
            let most = op.most.greatest(1);
            let count = Type::new(DType::I32, vec![]);
            let inputs = [x[0], x[1], e.scalar_size(&most)?, overlap, x[3]];
            let found = node("NON_MAX_SUPPRESSION_V4", &inputs, &[], &[types[0].with_dims(vec![most]), count]);
            let count =
                e.emit(Binary::Min, &[e.reshape(found[1], vec![1.into()])?, e.sizes(std::slice::from_ref(&op.most))?])?;
            e.define_elements(std::slice::from_ref(&op.count), count);
            vec![e.emit(Slice { axes: vec![SliceAxis::whole(&types[0].dims[0])] }, &found[..1])?]
        }
        Prim::Fused(Fused::Lstm { cell_clip }) => crate::raise_lstm::raise(e, cell_clip.0, x, types)?,
        Prim::Fourier(_) => {
            // `RFFT2D` transforms the last two axes, of which the first here has one element.
            let signal = e.ty(x[0]).dims;
            let (batch, length) = signal.split_at(signal.len() - 1);
            let rows = |size: &Dim| vec![Dim::product(batch), Dim::ONE, size.clone()];
            let part = types[0].with_dims(rows(&types[0].dims[batch.len()]));
            let inputs = [e.reshape(x[0], rows(&length[0]))?, e.sizes(&[Dim::ONE, length[0].clone()])?];
            let spectrum = e.node("RFFT2D", &inputs, &[], &Type::new(DType::COMPLEX64, part.dims.clone()));
            let parts = ["REAL", "IMAG"].map(|name| e.node(name, &[spectrum], &[], &part));
            parts.into_iter().map(|part| e.reshape(part, types[0].dims.clone())).collect::<Result<_>>()?
        }
        Prim::While(op) => {
            let [condition, body] = op.condition_and_body();
            let attrs = [
                ("cond_subgraph_index", e.region(&condition)?.into()),
                ("body_subgraph_index", e.region(&body)?.into()),
            ];
            node("WHILE", x, &attrs, &e.passed_through_loop(x, types))[1..=types.len()].to_vec()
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
