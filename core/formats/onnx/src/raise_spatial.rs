//! Raises convolutions, pools and resizes to ONNX ops. Their inputs have the channels first.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Conv, ConvTranspose, Coordinates, Interpolation, Padding, Pool, Pooling, Resize, Rounding, Window,
};
use tensorlathe_ir::{Dim, Result, Tensor, Type};

use crate::legalize::{fixed_pads, is_dilated, onnx_resize, resize_scales, transposed_margins};

/// The attributes that describe a window over `x`.
fn window_attrs(e: &Emitter, window: &Window, x: ValueId) -> Vec<(&'static str, Attr)> {
    let mut attrs = vec![("kernel_shape", window.kernel.clone().into()), ("strides", window.strides.clone().into())];
    if is_dilated(window) {
        attrs.push(("dilations", window.dilations.clone().into()));
    }
    if let Some(pads) = fixed_pads(window, &e.ty(x).dims[2..]) {
        let (befores, afters): (Vec<i64>, Vec<i64>) = pads.into_iter().unzip();
        attrs.push(("pads", [befores, afters].concat().into()));
    } else {
        let auto_pad = if window.padding == Padding::Same { "SAME_UPPER" } else { "SAME_LOWER" };
        attrs.push(("auto_pad", auto_pad.into()));
    }
    attrs
}

/// The primitive's filter is `[kernel…, inputs, outputs]`, and ONNX's is `[outputs, inputs, kernel…]`.
pub fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let spatial_rank = op.window.kernel.len();
    let permutation = [spatial_rank + 1, spatial_rank].into_iter().chain(0..spatial_rank).collect();
    let mut inputs = x.to_vec();
    inputs[1] = e.transpose(x[1], permutation)?;
    let mut attrs = window_attrs(e, &op.window, x[0]);
    attrs.push(("group", op.groups.into()));
    Ok(e.node("Conv", &inputs, &attrs, ty))
}

pub fn conv_transpose(e: &Emitter, op: &ConvTranspose, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let Some(margins) = transposed_margins(op, &e.ty(x[0]).dims[2..]) else { bail!("its cropping is not fixed") };
    let mut inputs = x.to_vec();
    inputs[1] = transposed_conv_filter(e, x[1], op.groups)?;

    let crops = margins.iter().map(|margin| (margin.cropped_before, margin.cropped_after)).collect();
    let window = Window { padding: Padding::Explicit(crops), ..op.window.clone() };
    let output_padding: Vec<i64> = margins.iter().map(|margin| margin.added_after).collect();
    let mut attrs = window_attrs(e, &window, x[0]);
    attrs.push(("group", op.groups.into()));
    attrs.push(("output_padding", output_padding.into()));
    Ok(e.node("ConvTranspose", &inputs, &attrs, ty))
}

/// Turns `[kernel…, inputs of a group, all outputs]` into ONNX's `[all inputs, outputs of a group, kernel…]`.
fn transposed_conv_filter(e: &Emitter, filter: ValueId, groups: i64) -> Result<ValueId> {
    let dims = e.ty(filter).dims;
    let [kernel @ .., inputs, outputs] = &dims[..] else { bail!("it has no filter") };
    let grouped = e.reshape(filter, vec![Dim::product(kernel), inputs.clone(), groups.into(), outputs / groups])?;
    let groups_first = e.transpose(grouped, vec![2, 1, 3, 0])?;
    e.reshape(groups_first, [&[inputs * groups, outputs / groups], kernel].concat())
}

pub fn pool(e: &Emitter, op: &Pool, x: ValueId, ty: &Type) -> ValueId {
    let mut attrs = window_attrs(e, &op.window, x);
    attrs.push(("ceil_mode", op.ceil.into()));
    if op.kind == Pooling::AverageWithPadding {
        attrs.push(("count_include_pad", true.into()));
    }
    let name = match op.kind {
        Pooling::Max => "MaxPool",
        Pooling::Average | Pooling::AverageWithPadding => "AveragePool",
    };
    e.node(name, &[x], &attrs, ty)
}

/// <https://onnx.ai/onnx/operators/onnx__Resize.html>
pub fn resize(e: &Emitter, op: &Resize, x: ValueId, ty: &Type) -> Result<ValueId> {
    let op = onnx_resize(op);
    let coordinates = match op.coordinates {
        Coordinates::Asymmetric => "asymmetric",
        Coordinates::HalfPixel | Coordinates::Centers => "half_pixel",
        Coordinates::PytorchHalfPixel => "pytorch_half_pixel",
        Coordinates::AlignCorners => "align_corners",
    };
    let mut attrs: Vec<(&str, Attr)> = match op.interpolation {
        Interpolation::Nearest(Rounding::Floor) => vec![("nearest_mode", "floor".into())],
        Interpolation::Nearest(Rounding::Ceil) => vec![("nearest_mode", "ceil".into())],
        Interpolation::Nearest(Rounding::HalfDown) => vec![("nearest_mode", "round_prefer_floor".into())],
        Interpolation::Nearest(Rounding::HalfUp) => vec![("nearest_mode", "round_prefer_ceil".into())],
        Interpolation::Linear => vec![("mode", "linear".into())],
        Interpolation::Cubic { a, exclude_outside } => {
            vec![("mode", "cubic".into()), ("cubic_coeff_a", a.0.into()), ("exclude_outside", exclude_outside.into())]
        }
    };
    attrs.push(("coordinate_transformation_mode", coordinates.into()));
    // The inputs are the tensor, a region, the scales and the sizes. Only one of the last two may be given.
    let inputs = match resize_scales(&op, &e.ty(x).dims) {
        Some(scales) => vec![Some(x), None, Some(e.constant(Tensor::new(&[scales.len()], scales)?))],
        None => vec![Some(x), None, None, Some(e.sizes(&ty.dims)?)],
    };
    Ok(e.node_with_gaps("Resize", inputs, &attrs, ty))
}
