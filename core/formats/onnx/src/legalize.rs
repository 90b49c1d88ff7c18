//! Decomposes the primitives that an ONNX opset, or ONNX Runtime, cannot take as they are.

use tensorlathe_ir::prim::{
    Binary, ConvTranspose, Coordinates, Interpolation, PadMode, Pooling, Prim, Reduce, Reduction, Resize, Rounding,
    Scatter, Unary, Window,
};
use tensorlathe_ir::{self as ir, DType, Dim, Result, Type};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

/// The type that ONNX Runtime needs `op` to compute in, where it has no kernel for `dtype`.
fn wider(op: &Prim, dtype: DType) -> Option<DType> {
    let computes = match op {
        Prim::Binary(Binary::And | Binary::Or) | Prim::Unary(Unary::Not) => false,
        Prim::Binary(Binary::Equal) => dtype != DType::Bool,
        Prim::Scatter(scatter) if scatter.combine.is_some() => {
            return (dtype.is_float() && dtype.size() == 2).then_some(DType::F32);
        }
        Prim::Select(_) if dtype == DType::U64 => return Some(DType::I64),
        Prim::Unary(Unary::Erf | Unary::Gelu) if dtype == DType::F64 => return Some(DType::F32),
        Prim::Pad(_) => !matches!(dtype, DType::I8 | DType::U8),
        Prim::Pool(_) => return (!dtype.is_float() || dtype == DType::BF16).then_some(DType::F32),
        Prim::Unary(_) | Prim::Binary(_) | Prim::Select(_) | Prim::Reduce(_) | Prim::ArgReduce(_) | Prim::CumSum(_) => {
            true
        }
        Prim::MatMul(_) | Prim::Conv(_) | Prim::ConvTranspose(_) | Prim::Softmax(_) | Prim::LayerNorm(_) => true,
        _ => false,
    };
    match dtype {
        _ if !computes => None,
        DType::BF16 => Some(DType::F32),
        DType::U32 => Some(DType::I64),
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => Some(DType::I32),
        _ => None,
    }
}

pub fn fixed_pads(window: &Window, space: &[Dim]) -> Option<Vec<(i64, i64)>> {
    window.pads(space).iter().map(|(before, after)| before.known().zip(after.known())).collect()
}

/// Whether `auto_pad` gives this window's padding. Runtimes get dilation, and strides beyond the window, wrong.
fn pads_itself(window: &Window) -> bool {
    (0..window.kernel.len()).all(|axis| window.dilations[axis] == 1 && window.strides[axis] <= window.kernel[axis])
}

/// The elements cropped at the start and at the end, and those added at the end, along each axis.
pub fn transposed_margins(op: &ConvTranspose, space: &[Dim]) -> Option<Vec<[i64; 3]>> {
    let margins = |(axis, full): (usize, Dim)| {
        let start = op.crop[axis].known()?;
        let end = (full - &op.crop[axis] - &op.sizes[axis]).known()?;
        (-end < op.window.strides[axis]).then_some([start, end.max(0), (-end).max(0)])
    };
    ConvTranspose::full_sizes(&op.window, space).into_iter().enumerate().map(margins).collect()
}

/// The nearest that ONNX's `Resize` comes to `op`.
pub fn onnx_resize(op: &Resize) -> Resize {
    let (interpolation, coordinates) = match (op.interpolation, op.coordinates) {
        (Interpolation::Nearest(Rounding::Floor), Coordinates::Centers) => {
            (Interpolation::Nearest(Rounding::HalfUp), Coordinates::HalfPixel)
        }
        (interpolation, Coordinates::Centers) => (interpolation, Coordinates::HalfPixel),
        same => same,
    };
    Resize { interpolation, coordinates, multiplies: false, axes: op.axes.clone() }
}

/// The scale of every axis, if scales give the sizes exactly. A scale that the sizes do not imply needs that.
pub fn resize_scales(op: &Resize, dims: &[Dim]) -> Option<Vec<f32>> {
    let mut scales = vec![1.0; dims.len()];
    for resized in &op.axes {
        let factor = (&resized.size / &dims[resized.axis])
            .known()
            .filter(|&factor| &dims[resized.axis] * factor == resized.size);
        scales[resized.axis] = resized.scale.map(|scale| scale.0).or(factor.map(|factor| factor as f32))?;
    }
    Some(scales)
}

pub fn legalize(
    r: &Rewriter,
    op: &Prim,
    operands: &[ir::ValueId],
    result: &Type,
    opset: i64,
) -> Result<Option<ir::ValueId>> {
    let x = operands[0];
    let dtype = r.dtype(operands[usize::from(matches!(op, Prim::Select(_)))]);
    if let Some(wide) = wider(op, dtype) {
        if let (Prim::Select(_), DType::Bool) = (op, dtype) {
            let otherwise = r.binary(Binary::And, r.unary(Unary::Not, x)?, operands[2])?;
            return r.binary(Binary::Or, r.binary(Binary::And, x, operands[1])?, otherwise).map(Some);
        }
        if let (Prim::Reduce(Reduce { kind: Reduction::Max, .. }), DType::Bool) = (op, dtype) {
            // The largest of no integers is negative, which a cast would make true.
            return r.less(0.0, r.emit(op.clone(), &[r.cast(x, wide)?])?).map(Some);
        }
        return decompose::widened(r, op, operands, dtype, wide, result.dtype).map(Some);
    }
    let fits_kernel = |window: &Window| match fixed_pads(window, &decompose::space_of(r, window, x)) {
        Some(pads) => pads.iter().zip(&window.kernel).all(|(&(before, after), &size)| before.max(after) < size),
        None => pads_itself(window),
    };
    Ok(Some(match op {
        Prim::Binary(Binary::BitAnd | Binary::BitOr | Binary::BitXor) if opset < 18 => {
            unsupported!("bitwise ops need opset 18 or later")
        }
        Prim::Scatter(Scatter { combine: Some(Reduction::Max | Reduction::Min) }) if opset < 18 => {
            unsupported!("this scatter needs opset 18 or later")
        }
        Prim::Scatter(Scatter { combine: Some(_) }) if opset < 16 => {
            unsupported!("this scatter needs opset 16 or later")
        }
        // It is raised as `(a - a mod b) / b`, whose difference can overflow.
        Prim::Binary(Binary::FloorDiv) if dtype == DType::I32 => {
            decompose::widened(r, op, operands, dtype, DType::I64, dtype)?
        }
        Prim::Unary(Unary::Rsqrt) => r.div(1.0, r.unary(Unary::Sqrt, x)?)?,
        Prim::Unary(Unary::HardSwish) if opset < 14 => decompose::hard_swish(r, x)?,
        Prim::Unary(gelu @ (Unary::Gelu | Unary::GeluTanh)) if opset < 20 => {
            decompose::gelu(r, x, *gelu == Unary::GeluTanh)?
        }
        Prim::LayerNorm(norm) if opset < 17 => decompose::layer_norm(r, operands, norm.epsilon.0)?,
        Prim::Binary(Binary::PRelu) if r.dims(x) != result.dims || !dtype.is_float() => {
            decompose::prelu(r, x, operands[1])?
        }
        Prim::Pad(pad) if pad.mode == PadMode::Symmetric || (pad.mode == PadMode::Wrap && opset < 19) => {
            decompose::pad_by_copying(r, pad, x)?
        }
        Prim::Conv(conv)
            if fixed_pads(&conv.window, &decompose::space_of(r, &conv.window, x)).is_none()
                && !pads_itself(&conv.window) =>
        {
            decompose::conv_after_pad(r, conv, operands)?
        }
        Prim::Pool(pool) if pool.kind != Pooling::Max && opset < 19 && pool.window.dilations.iter().any(|&n| n > 1) => {
            low_rank::pool_by_slices(r, pool, x, &result.dims)?
        }
        Prim::Pool(pool) if !fits_kernel(&pool.window) || (pool.ceil && pool.kind == Pooling::AverageWithPadding) => {
            decompose::pool_after_pad(r, pool, x, &result.dims)?
        }
        Prim::ConvTranspose(conv) if transposed_margins(conv, &decompose::space_of(r, &conv.window, x)).is_none() => {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        Prim::Resize(resize) => {
            let dims = r.dims(x);
            let is_spatial =
                (dims.len() == 4 && resize.axes.iter().all(|resized| resized.axis >= 2)) && dtype == DType::F32;
            let has_scales =
                resize.axes.iter().all(|resized| resized.scale.is_none()) || resize_scales(resize, &dims).is_some();
            if is_spatial && has_scales && decompose::resizes_agree(resize, &onnx_resize(resize), &dims) {
                return Ok(None);
            }
            decompose::resize_by_gathering(r, resize, x)?
        }
        _ => return Ok(None),
    }))
}
