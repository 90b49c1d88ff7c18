//! Raises the primitives that work along a picture's axes: convolutions, poolings and resizes. Channels come last.

use tensorlathe_format::raise::Emitter;
use tensorlathe_format::source::{Attr, ValueId};
use tensorlathe_ir::prim::{
    Activation, Conv, ConvTranspose, Coordinates, Interpolation, Pool, Pooling, Resize, Window,
};
use tensorlathe_ir::{Result, Tensor, Type};
use tensorlathe_tensorflow_ops::common::legalize::{builtin_resize, cropping_name, padding_name};

use crate::raise_ops::activation_attr;

/// The options of each spatial axis, from the last axis to the first.
const STRIDES_AND_DILATIONS: [(&str, &str); 3] =
    [("stride_w", "dilation_w_factor"), ("stride_h", "dilation_h_factor"), ("stride_d", "dilation_d_factor")];

/// `padding` is `SAME` or `VALID`, if the window pads as either does.
fn window_attrs(window: &Window, padding: Option<&str>) -> Result<Vec<(&'static str, Attr)>> {
    let Some(padding) = padding else { unsupported!("TFLite cannot pad this way") };
    let mut attrs = vec![("padding", padding.into())];
    for (axis, (stride, dilation)) in (0..window.kernel.len()).rev().zip(STRIDES_AND_DILATIONS) {
        attrs.extend([(stride, window.strides[axis].into()), (dilation, window.dilations[axis].into())]);
    }
    Ok(attrs)
}

pub fn conv(e: &Emitter, op: &Conv, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let input_dims = e.ty(x[0]).dims;
    let filter = e.ty(x[1]);
    let mut attrs = window_attrs(&op.window, padding_name(&op.window, &input_dims[1..input_dims.len() - 1]))?;
    attrs.push(activation_attr(op.activation));
    let Some(&[channels_per_group, output_channels]) = filter.shape().unwrap_or_default().last_chunk() else {
        unsupported!("TFLite needs a filter of a fixed shape")
    };
    let bias = match x.get(2) {
        Some(&bias) => bias,
        None => e.constant(Tensor::new(&[output_channels], vec![0.0f32; output_channels])?),
    };
    let (name, filter_permutation) = if filter.rank() == 5 {
        ("CONV_3D", vec![0, 1, 2, 3, 4])
    } else if channels_per_group == 1 && op.groups > 1 {
        attrs.push(("depth_multiplier", (output_channels as i64 / op.groups).into()));
        ("DEPTHWISE_CONV_2D", vec![2, 0, 1, 3])
    } else {
        ("CONV_2D", vec![3, 0, 1, 2])
    };
    Ok(e.node(name, &[x[0], e.transpose(x[1], filter_permutation)?, bias], &attrs, ty))
}

pub fn conv_transpose(e: &Emitter, op: &ConvTranspose, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let attrs = window_attrs(&op.window, cropping_name(op, &e.ty(x[0]).dims[1..3]))?;
    let output_shape = e.sizes(&ty.dims)?;
    let filter = e.transpose(x[1], vec![3, 0, 1, 2])?;
    let mut inputs = vec![output_shape, filter, x[0]];
    inputs.extend(&x[2..]);
    Ok(e.node("TRANSPOSE_CONV", &inputs, &attrs, ty))
}

pub fn pool(e: &Emitter, op: &Pool, x: &[ValueId], ty: &Type) -> Result<ValueId> {
    let mut attrs = window_attrs(&op.window, padding_name(&op.window, &e.ty(x[0]).dims[1..3]))?;
    attrs.extend([
        ("filter_height", op.window.kernel[0].into()),
        ("filter_width", op.window.kernel[1].into()),
        activation_attr(Activation::None),
    ]);
    let name = if op.kind == Pooling::Max { "MAX_POOL_2D" } else { "AVERAGE_POOL_2D" };
    Ok(e.node(name, x, &attrs, ty))
}

pub fn resize(e: &Emitter, op: &Resize, x: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(op) = builtin_resize(op, &e.ty(x).dims) else { unsupported!("TFLite cannot resize this way") };
    let name = if op.interpolation == Interpolation::Linear { "RESIZE_BILINEAR" } else { "RESIZE_NEAREST_NEIGHBOR" };
    let aligns_corners = op.coordinates == Coordinates::AlignCorners;
    let samples_centers = matches!(op.coordinates, Coordinates::HalfPixel | Coordinates::Centers);
    let attrs = [("align_corners", aligns_corners.into()), ("half_pixel_centers", samples_centers.into())];
    Ok(e.node(name, &[x, e.sizes(&ty.dims[1..3])?], &attrs, ty))
}
