//! Depthwise convolution and pooling.

use tensorlathe_core::exec::{DeviceTensor, Geometry};
use tensorlathe_core::prim::{Activation, Pooling};

use super::{activated, float_type};
use crate::Gpu;
use crate::shader::Shader;

/// Pixels that one invocation of a depthwise convolution computes, so that they share their weights' loads.
const STRIP: usize = 4;

/// Gives a shader the window's sizes.
pub fn describe<'a>(shader: Shader<'a>, geometry: &Geometry) -> Shader<'a> {
    let [_, h, w] = geometry.axes;
    let shader = shader
        .set("strides", format!("{}, {}", h.stride, w.stride))
        .set("dilations", format!("{}, {}", h.dilation, w.dilation));
    [("h", h), ("w", w)].into_iter().fold(shader, |shader, (name, axis)| {
        shader
            .set(&format!("kernel_{name}"), axis.kernel)
            .param(&format!("in_{name}"), axis.input)
            .param(&format!("out_{name}"), axis.output)
            .param(&format!("before_{name}"), axis.before)
    })
}

fn template<'a>(combined: &str, strip: usize) -> Shader<'a> {
    Shader::new(include_str!("../wgsl/window.wgsl")).set("combined", combined).set("strip", strip).repeat("$x", strip)
}

fn is_vector(geometry: &Geometry) -> bool {
    geometry.in_channels == geometry.out_channels && geometry.in_channels.is_multiple_of(4)
}

fn launch<'a>(
    gpu: &Gpu,
    geometry: &Geometry,
    strip: usize,
    shader: Shader<'a>,
    x: &'a DeviceTensor,
    out: &'a DeviceTensor,
) -> Option<()> {
    let (float, width) = (float_type(is_vector(geometry)), if is_vector(geometry) { 4 } else { 1 });
    let (channels, strips) = (geometry.out_channels / width, geometry.axes[2].output.div_ceil(strip));
    let shader = describe(shader, geometry)
        .set("float", float)
        .set("multiplier", geometry.out_channels / geometry.in_channels)
        .param("channels", channels)
        .param("in_channels", geometry.in_channels / width)
        .param("strips", strips)
        .input("data", float, x)
        .output(float, out);
    gpu.for_each(geometry.batch * geometry.axes[1].output * strips * channels, shader)
}

pub fn depthwise(
    gpu: &Gpu,
    geometry: &Geometry,
    activation: Activation,
    x: &[DeviceTensor],
    out: &DeviceTensor,
) -> Option<()> {
    let float = float_type(is_vector(geometry));
    let mut shader = template("sum$x + value * weight", STRIP)
        .flag("conv", true)
        .flag("average", false)
        .flag("bias", x.len() == 3)
        .set("start", "0.0")
        .set("activated", activated(activation, "F"))
        .input("weights", float, &x[1]);
    if let Some(bias) = x.get(2) {
        shader = shader.input("bias", float, bias);
    }
    launch(gpu, geometry, STRIP, shader, &x[0], out)
}

pub fn pool(gpu: &Gpu, geometry: &Geometry, kind: Pooling, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let (combined, start) =
        if kind == Pooling::Max { ("max(sum$x, value)", f32::NEG_INFINITY) } else { ("sum$x + value", 0.0) };
    let mut shader = template(combined, 1)
        .flag("conv", false)
        .flag("bias", false)
        .flag("average", kind != Pooling::Max)
        .set("start", "bitcast<f32>(p.start)")
        .set("activated", "value")
        .param("start", start.to_bits().cast_signed());
    // An average counts the taps that fall between these bounds.
    for (name, axis) in ["h", "w"].into_iter().zip(&geometry.axes[1..]) {
        let (before, after) = if kind == Pooling::AverageWithPadding { (axis.before, axis.after) } else { (0, 0) };
        shader =
            shader.param(&format!("low_{name}"), -before).param(&format!("high_{name}"), axis.input as i64 + after);
    }
    launch(gpu, geometry, 1, shader, x, out)
}
