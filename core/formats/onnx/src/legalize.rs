//! Decomposes the primitives that an ONNX opset, or ONNX Runtime, cannot take as they are.

use tensorlathe_format::plain_prims;
use tensorlathe_ir::prim::{
    Binary, ConvTranspose, Coordinates, Interpolation, PadMode, Pool, Pooling, Prim, Reduce, Reduction, Resize,
    Rounding, Scatter, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose, low_rank};

use crate::raise_tables::{STRING_EQUAL_OPSET, equal_by_table};

/// What stands for `op` at this opset, or `None` if it can be raised as it is.
pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type, opset: i64) -> Result<Option<ValueId>> {
    let x = operands[0];
    // A selection's first operand is its condition.
    let dtype = r.dtype(if matches!(op, Prim::Select(_)) { operands[1] } else { x });
    if let Some(kernel_dtype) = kernel_dtype(op, dtype) {
        return in_kernel_dtype(r, op, operands, dtype, kernel_dtype, result).map(Some);
    }
    let space = |window: &Window| decompose::spatial_dims(r, window, x);
    let replacement = match op {
        Prim::Binary(Binary::Equal) if dtype == DType::STRING && opset < STRING_EQUAL_OPSET => {
            equal_by_table(r, operands)?
        }
        Prim::Binary(binary) if dtype == DType::STRING && *binary != Binary::Equal => {
            unsupported!("ONNX has no such op for strings")
        }
        Prim::Pad(_) if dtype == DType::STRING => unsupported!("ONNX Runtime cannot pad strings"),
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
        Prim::Binary(Binary::PRelu) if r.dims(x) != result.dims || !dtype.is_float() => {
            decompose::prelu(r, x, operands[1])?
        }
        Prim::Unary(Unary::Rsqrt) => r.div(1.0, r.unary(Unary::Sqrt, x)?)?,
        Prim::Unary(Unary::HardSwish) if opset < 14 => decompose::hard_swish(r, x)?,
        Prim::Unary(gelu @ (Unary::Gelu | Unary::GeluTanh)) if opset < 20 => {
            decompose::gelu(r, x, *gelu == Unary::GeluTanh)?
        }
        Prim::LayerNorm(norm) if opset < 17 => decompose::layer_norm(r, operands, norm.epsilon.0)?,
        Prim::Pad(pad) if pad.mode == PadMode::Symmetric || (pad.mode == PadMode::Wrap && opset < 19) => {
            decompose::pad_by_copying(r, pad, x)?
        }
        Prim::Conv(conv)
            if fixed_pads(&conv.window, &space(&conv.window)).is_none() && !suits_auto_pad(&conv.window) =>
        {
            decompose::conv_after_pad(r, conv, operands)?
        }
        Prim::Pool(pool) if pool.kind != Pooling::Max && opset < 19 && is_dilated(&pool.window) => {
            low_rank::pool_by_slices(r, pool, x, &result.dims)?
        }
        Prim::Pool(pool) if !pool_can_pad(pool, &space(&pool.window)) => {
            decompose::pool_after_pad(r, pool, x, &result.dims)?
        }
        Prim::ConvTranspose(conv) if transposed_margins(conv, &space(&conv.window)).is_none() => {
            decompose::conv_transpose_then_crop(r, conv, operands)?
        }
        Prim::Resize(resize) if !is_native_resize(resize, &r.dims(x), dtype) => {
            decompose::resize_by_gathering(r, resize, x)?
        }
        Prim::If(_)
        | Prim::While(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_)
        | Prim::Fourier(_)
        | Prim::Fused(_)
        | plain_prims!() => return Ok(None),
    };
    Ok(Some(replacement))
}

/// The type that ONNX Runtime needs `op` to compute in, where it has no kernel for `dtype`.
fn kernel_dtype(op: &Prim, dtype: DType) -> Option<DType> {
    let for_arithmetic = match dtype {
        DType::BF16 => Some(DType::F32),
        DType::U32 => Some(DType::I64),
        DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => Some(DType::I32),
        _ => None,
    };
    match op {
        Prim::Binary(Binary::And | Binary::Or) | Prim::Unary(Unary::Not) => None,
        Prim::Binary(Binary::Equal) if dtype == DType::Bool => None,
        Prim::Pad(_) if matches!(dtype, DType::I8 | DType::U8) => None,
        Prim::Scatter(Scatter { combine: Some(_) }) => (dtype.is_float() && dtype.size() == 2).then_some(DType::F32),
        Prim::Select(_) if dtype == DType::U64 => Some(DType::I64),
        Prim::Unary(Unary::Erf | Unary::Gelu) if dtype == DType::F64 => Some(DType::F32),
        Prim::Pool(_) => (!dtype.is_float() || dtype == DType::BF16).then_some(DType::F32),
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Select(_)
        | Prim::Pad(_)
        | Prim::Reduce(_)
        | Prim::ArgReduce(_)
        | Prim::CumSum(_)
        | Prim::MatMul(_)
        | Prim::Conv(_)
        | Prim::ConvTranspose(_)
        | Prim::Softmax(_)
        | Prim::LayerNorm(_) => for_arithmetic,
        Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Iota(_)
        | Prim::Cast(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_)
        | Prim::Reshape(_)
        | Prim::Transpose(_)
        | Prim::Broadcast(_)
        | Prim::Slice(_)
        | Prim::Concat(_)
        | Prim::Tile(_)
        | Prim::Gather(_)
        | Prim::GatherNd(_)
        | Prim::DepthToSpace(_)
        | Prim::Resize(_)
        | Prim::Scatter(_)
        | Prim::Random(_)
        | Prim::Lookup(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_)
        | Prim::Fourier(_)
        | Prim::Fused(_)
        | transformer_prims!() => None,
    }
}

/// Computes `op`, whose operands are of `dtype`, in a type that there is a kernel for.
fn in_kernel_dtype(
    r: &Rewriter,
    op: &Prim,
    operands: &[ValueId],
    dtype: DType,
    kernel_dtype: DType,
    result: &Type,
) -> Result<ValueId> {
    if dtype == DType::Bool && matches!(op, Prim::Select(_)) {
        let condition = operands[0];
        let if_false = r.binary(Binary::And, r.unary(Unary::Not, condition)?, operands[2])?;
        let if_true = r.binary(Binary::And, condition, operands[1])?;
        return r.binary(Binary::Or, if_true, if_false);
    }
    if dtype == DType::Bool && matches!(op, Prim::Reduce(Reduce { kind: Reduction::Max, .. })) {
        // The largest of no integers is negative, which a cast would make true.
        return r.less(0.0, r.emit(op.clone(), &[r.cast(operands[0], kernel_dtype)?])?);
    }
    decompose::widened(r, op, operands, dtype, kernel_dtype, result.dtype)
}

/// The padding before and after each spatial axis, if it does not depend on free sizes in `space`.
pub fn fixed_pads(window: &Window, space: &[Dim]) -> Option<Vec<(i64, i64)>> {
    window.pads(space).iter().map(|(before, after)| before.known().zip(after.known())).collect()
}

pub fn is_dilated(window: &Window) -> bool {
    window.dilations.iter().any(|&dilation| dilation > 1)
}

/// Whether `auto_pad` gives this window's padding. Runtimes get dilation, and strides beyond the window, wrong.
fn suits_auto_pad(window: &Window) -> bool {
    (0..window.kernel.len()).all(|axis| window.dilations[axis] == 1 && window.strides[axis] <= window.kernel[axis])
}

/// Whether the attributes of ONNX's pool can say how `pool` pads. Fixed padding must be smaller than the kernel.
fn pool_can_pad(pool: &Pool, space: &[Dim]) -> bool {
    let window = &pool.window;
    let fits_kernel = match fixed_pads(window, space) {
        Some(pads) => pads.iter().zip(&window.kernel).all(|(&(before, after), &size)| before.max(after) < size),
        None => suits_auto_pad(window),
    };
    fits_kernel && !(pool.ceil && pool.kind == Pooling::AverageWithPadding)
}

/// How the result of a transposed convolution differs from its full size, along one axis.
pub struct Margins {
    pub cropped_before: i64,
    pub cropped_after: i64,
    pub added_after: i64,
}

/// The margins along each axis, if they are fixed and less than a stride is added.
pub fn transposed_margins(op: &ConvTranspose, space: &[Dim]) -> Option<Vec<Margins>> {
    let mut margins = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&op.window, space).into_iter().enumerate() {
        let before = op.crop[axis].known()?;
        let after = (full_size - &op.crop[axis] - &op.sizes[axis]).known()?;
        if -after >= op.window.strides[axis] {
            return None;
        }
        margins.push(Margins { cropped_before: before, cropped_after: after.max(0), added_after: (-after).max(0) });
    }
    Some(margins)
}

/// Whether ONNX's `Resize` gives the same as `op`, for an input of this shape and type.
fn is_native_resize(op: &Resize, dims: &[Dim], dtype: DType) -> bool {
    let resizes_images = dims.len() == 4 && op.axes.iter().all(|resized| resized.axis >= 2) && dtype == DType::F32;
    let can_give_scales = op.axes.iter().all(|resized| resized.scale.is_none()) || resize_scales(op, dims).is_some();
    resizes_images && can_give_scales && decompose::resizes_agree(op, &onnx_resize(op), dims)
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
        let length = &dims[resized.axis];
        let whole_factor = (&resized.size / length).known().filter(|&factor| length * factor == resized.size);
        scales[resized.axis] = match resized.scale {
            Some(scale) => scale.0,
            None => whole_factor? as f32,
        };
    }
    Some(scales)
}
