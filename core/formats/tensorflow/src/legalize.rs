//! Decomposes the primitives that TensorFlow's CPU kernels cannot take as they are.

use tensorlathe_ir::prim::{Activation, Binary, Conv, MatMul, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};
use tensorlathe_tensorflow_ops::common::legalize::{decomposed, scatter_by_segments};

/// The most axes that a broadcasting kernel takes.
const BROADCAST_RANK: usize = 5;

/// The result of `op` in primitives that TensorFlow takes, or `None` if `op` can stay.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    // A select's first operand is its condition.
    let dtype = r.dtype(if matches!(op, Prim::Select(_)) { operands[1] } else { x });
    if let Some(wide) = wider_dtype(op, dtype) {
        return decompose::widened(r, op, operands, dtype, wide, result.dtype).map(Some);
    }
    Ok(Some(match op {
        Prim::Scatter(scatter) if scatter.combine == Some(Reduction::Prod) => {
            return scatter_by_segments(r, scatter, operands);
        }
        Prim::Unary(Unary::HardSwish) => decompose::hard_swish(r, x)?,
        Prim::Unary(gelu @ (Unary::Gelu | Unary::GeluTanh)) => decompose::gelu(r, x, *gelu == Unary::GeluTanh)?,
        Prim::Binary(Binary::PRelu) => decompose::prelu(r, x, operands[1])?,
        Prim::Binary(_) | Prim::Select(_) if result.rank() > BROADCAST_RANK => {
            decompose::flattened(r, op, operands, result)?
        }
        Prim::Conv(Conv { window, .. })
            if window.kernel.len() == 3 && window.dilations.iter().any(|&rate| rate > 1) =>
        {
            unsupported!("TensorFlow has no dilated 3D convolution on the CPU")
        }
        Prim::Pad(_) | Prim::Slice(_) | Prim::MatMul(_) if result.rank() > BROADCAST_RANK => {
            return low_rank::on_few_axes(r, op, operands, result);
        }
        Prim::MatMul(matmul) if operands.len() == 3 || matmul.activation != Activation::None => {
            matmul_in_steps(r, matmul, operands)?
        }
        _ => return decomposed(r, op, operands, result),
    }))
}

/// The type to compute in, if `op` has no kernel for `dtype`.
fn wider_dtype(op: &Prim, dtype: DType) -> Option<DType> {
    let is_arithmetic = matches!(
        op,
        Prim::Unary(_) | Prim::Binary(_) | Prim::Reduce(_) | Prim::ArgReduce(_) | Prim::CumSum(_) | Prim::MatMul(_)
    );
    match dtype {
        DType::F16 | DType::BF16 if !matches!(op, Prim::Cast(_) | Prim::Reshape(_)) => Some(DType::F32),
        DType::F32 | DType::F64 => None,
        _ if matches!(op, Prim::Pool(_)) => Some(DType::F32),
        DType::Bool if matches!(op, Prim::Scatter(_)) => Some(DType::I32),
        DType::I8 | DType::U8 | DType::I16 | DType::U16 if is_arithmetic => Some(DType::I32),
        DType::U32 if is_arithmetic => Some(DType::I64),
        _ => None,
    }
}

/// The product, the bias and the activation as an op each.
fn matmul_in_steps(r: &Rewriter, matmul: &MatMul, operands: &[ValueId]) -> Result<ValueId> {
    let mut result = r.emit(MatMul::default(), &operands[..2])?;
    if let Some(&bias) = operands.get(2) {
        result = r.add(result, bias)?;
    }
    if let Some(activation) = matmul.activation.unary() {
        result = r.unary(activation, result)?;
    }
    Ok(result)
}
