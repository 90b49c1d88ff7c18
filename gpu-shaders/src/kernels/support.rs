//! Says which ops have a kernel, and for which types.

use tensorlathe_ir::prim::{Fused, Pooling, Prim, Reduction};
use tensorlathe_ir::{DType, Type};

use super::{expression, integer};
use crate::device::memory::is_held;

/// Whether there is a kernel for an op on operands of these types.
pub fn has_kernel(op: &Prim, operands: &[&Type]) -> bool {
    let dtypes: Vec<DType> = operands.iter().map(|ty| ty.dtype).collect();
    supports(op, &dtypes)
}

pub fn supports(op: &Prim, dtypes: &[DType]) -> bool {
    let Some(&dtype) = dtypes.first() else { return false };
    // An integer product's `float64` multipliers come as words.
    if op.as_integer().is_none() && !dtypes.iter().copied().all(is_held) {
        return false;
    }
    // Integers are held as `i32` whatever their type, so other ones only go through ops that cannot overflow.
    let has_arithmetic = dtype.is_float() || dtype == DType::I32;
    match op {
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Select(_)
        | Prim::Cast(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_) => expression::template(op, dtypes).is_some(),

        // These only move or compare elements.
        Prim::Reshape(_)
        | Prim::Transpose(_)
        | Prim::Broadcast(_)
        | Prim::Slice(_)
        | Prim::Tile(_)
        | Prim::DepthToSpace(_)
        | Prim::Concat(_)
        | Prim::CacheWrite(_)
        | Prim::Pad(_)
        | Prim::Gather(_)
        | Prim::GatherNd(_)
        | Prim::ArgReduce(_)
        | Prim::TopK(_) => true,

        Prim::Reduce(op) => match op.kind {
            Reduction::Max | Reduction::Min => true,
            Reduction::Sum | Reduction::Prod => has_arithmetic,
            Reduction::Mean => dtype.is_float(),
        },
        Prim::Scatter(op) => has_arithmetic || matches!(op.combine, None | Some(Reduction::Max | Reduction::Min)),
        Prim::CumSum(_) | Prim::MatMul(_) | Prim::Conv(_) | Prim::ConvTranspose(_) => has_arithmetic,
        Prim::Resize(_) | Prim::Softmax(_) | Prim::LayerNorm(_) => dtype.is_float(),
        Prim::Pool(op) => dtype.is_float() || (op.kind == Pooling::Max && matches!(dtype, DType::I8 | DType::U8)),
        Prim::Fused(Fused::Integer(op)) => integer::supports(op, dtype),
        Prim::Fused(
            Fused::Target(_)
            | Fused::Recurrence(_)
            | Fused::Histogram { .. }
            | Fused::Lstm { .. }
            | Fused::Gru { .. }
            | Fused::Log1p
            | Fused::Fence
            | Fused::Watch(_)
            | Fused::Slopes,
        ) => dtype.is_float(),

        Prim::Attention(_) | Prim::RmsNorm(_) | Prim::Rotary(_) => dtype.is_float(),

        // It is rewritten as matrix products before it runs.
        Prim::Fourier(_) => true,

        Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Iota(_)
        | Prim::NonZero(_)
        | Prim::Unique(_)
        | Prim::Lookup(_)
        | Prim::Suppress(_)
        | Prim::Random(_) => false,
    }
}
