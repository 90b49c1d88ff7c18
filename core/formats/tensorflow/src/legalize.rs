//! Decomposes the primitives that TensorFlow's CPU kernels cannot take as they are.

use tensorlathe_ir::prim::{Activation, Binary, Conv, MatMul, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};
use tensorlathe_tensorflow_ops::common::legalize as shared;

/// The most axes that a broadcasting kernel takes.
const BROADCAST_RANK: usize = 5;

pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let dtype = r.dtype(operands[usize::from(matches!(op, Prim::Select(_)))]);
    let computes =
        matches!(op, Prim::Unary(_) | Prim::Binary(_) | Prim::Reduce(_) | Prim::ArgReduce(_) | Prim::CumSum(_));
    let wide = match dtype {
        DType::F16 | DType::BF16 if !matches!(op, Prim::Cast(_) | Prim::Reshape(_)) => Some(DType::F32),
        DType::F32 | DType::F64 => None,
        _ if matches!(op, Prim::Pool(_)) => Some(DType::F32),
        DType::Bool if matches!(op, Prim::Scatter(_)) => Some(DType::I32),
        DType::I8 | DType::U8 | DType::I16 | DType::U16 if computes || matches!(op, Prim::MatMul(_)) => {
            Some(DType::I32)
        }
        DType::U32 if computes || matches!(op, Prim::MatMul(_)) => Some(DType::I64),
        _ => None,
    };
    if let Some(wide) = wide {
        return decompose::widened(r, op, operands, dtype, wide, result.dtype).map(Some);
    }
    Ok(Some(match op {
        Prim::Scatter(scatter) if scatter.combine == Some(Reduction::Prod) => {
            return shared::scatter_by_segments(r, scatter, operands);
        }
        Prim::Unary(Unary::HardSwish) => decompose::hard_swish(r, x)?,
        Prim::Unary(gelu @ (Unary::Gelu | Unary::GeluTanh)) => decompose::gelu(r, x, *gelu == Unary::GeluTanh)?,
        Prim::Binary(Binary::PRelu) => decompose::prelu(r, x, operands[1])?,
        Prim::Binary(_) | Prim::Select(_) if result.rank() > BROADCAST_RANK => {
            decompose::flattened(r, op, operands, result)?
        }
        Prim::Conv(Conv { window, .. }) if window.kernel.len() == 3 && window.dilations.iter().any(|&n| n > 1) => {
            unsupported!("TensorFlow has no dilated 3D convolution on the CPU")
        }
        Prim::Pad(_) | Prim::Slice(_) | Prim::MatMul(_) if result.rank() > BROADCAST_RANK => {
            return low_rank::on_few_axes(r, op, operands, result);
        }
        Prim::MatMul(matmul) if operands.len() == 3 || matmul.activation != Activation::None => {
            let product = r.emit(MatMul::default(), &operands[..2])?;
            let sum = operands.get(2).map_or(Ok(product), |&bias| r.add(product, bias))?;
            matmul.activation.unary().map_or(Ok(sum), |activation| r.unary(activation, sum))?
        }
        _ => return shared::decomposed(r, op, operands, result),
    }))
}
