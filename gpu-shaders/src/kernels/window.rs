//! Depthwise convolution and pooling.

use std::collections::BTreeSet;

use tensorlathe_core::exec::{DeviceTensor, Geometry};
use tensorlathe_core::prim::{Activation, Pooling};

use super::{Epilogue, MOST_TURNS, aligns, with_ends};
use crate::Gpu;
use crate::shader::{Shader, wgsl};

/// Pixels that one invocation of a depthwise convolution computes, so that they share their loads.
const STRIP: usize = 4;
/// A line of at most this many taps is unrolled.
const LONGEST_RUN: usize = 7;
const AXES: [&str; 3] = ["d", "h", "w"];

/// Gives a shader the window's sizes.
pub fn describe(shader: Shader, geometry: &Geometry) -> Shader {
    AXES.into_iter().zip(geometry.axes).fold(shader, |shader, (name, axis)| {
        shader
            .param(format_args!("in_{name}"), axis.input)
            .param(format_args!("out_{name}"), axis.output)
            .param(format_args!("kernel_{name}"), axis.kernel)
            .param(format_args!("stride_{name}"), axis.stride)
            .param(format_args!("dilation_{name}"), axis.dilation)
            .param(format_args!("before_{name}"), axis.before)
    })
}

fn is_aligned(gpu: &Gpu, geometry: &Geometry) -> bool {
    geometry.in_channels == geometry.out_channels && aligns(gpu, [geometry.in_channels as isize])
}

fn launch(gpu: &Gpu, geometry: &Geometry, strip: usize, shader: Shader, x: &DeviceTensor) -> Option<()> {
    let ([_, _, across], vectors) = (geometry.axes, geometry.out_channels.div_ceil(4));
    let strips = across.output.div_ceil(strip);
    if gpu.is_software() && geometry.taps() > MOST_TURNS / 3 {
        return None;
    }
    let shader = describe(shader, geometry)
        .flag("multiplied", geometry.in_channels != geometry.out_channels)
        .set("strip", strip)
        .repeat("$x", strip)
        .param("channels", geometry.out_channels)
        .param("in_channels", geometry.in_channels)
        .param("vectors", vectors)
        .param("strips", strips)
        .input4("data", is_aligned(gpu, geometry), x);
    gpu.for_each(geometry.pixels() / across.output * strips * vectors, shader)
}

pub fn depthwise(
    gpu: &Gpu,
    geometry: &Geometry,
    activation: Activation,
    x: &[DeviceTensor],
    epilogue: Epilogue,
    out: &DeviceTensor,
) -> Option<()> {
    let (across, is_aligned) = (geometry.axes[2], is_aligned(gpu, geometry));
    let run = if across.kernel <= LONGEST_RUN { across.kernel } else { 1 };
    let offset = |pixel: usize, tap: usize| across.reach(pixel, tap) + across.before;
    let offsets: BTreeSet<i64> = (0..STRIP).flat_map(|pixel| (0..run).map(move |tap| offset(pixel, tap))).collect();
    let loads = offsets.iter().map(|at| format!("let at{at} = pixel_at(row, left + {at}, channel);"));
    let sums = (0..STRIP).map(|pixel| {
        let terms: Vec<String> = (0..run).map(|tap| format!("at{} * w{tap}", offset(pixel, tap))).collect();
        format!("sum{pixel} += {};", terms.join(" + "))
    });
    let shader = Shader::new(wgsl!("window"))
        .flag("conv", true)
        .flag("average", false)
        .set("body", loads.chain(sums).collect::<String>())
        .set("run", run)
        .repeat("$t", run)
        .input4("weights", is_aligned, &x[1]);
    launch(gpu, geometry, STRIP, with_ends(gpu, shader, (x.get(2), activation, epilogue), is_aligned, out)?, &x[0])
}

pub fn pool(gpu: &Gpu, geometry: &Geometry, kind: Pooling, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let (body, padding) = match kind {
        Pooling::Max => ("sum0 = max(sum0, pixel_at(row, left, channel));", f32::NEG_INFINITY),
        _ => ("sum0 += pixel_at(row, left, channel);", 0.0),
    };
    let mut shader = Shader::new(wgsl!("window"))
        .flag("conv", false)
        .flag("average", kind != Pooling::Max)
        .set("body", body)
        .set("run", 1)
        .float("padding", padding);
    for (name, axis) in AXES.into_iter().zip(geometry.axes) {
        let (before, after) = if kind == Pooling::AverageWithPadding { (axis.before, axis.after) } else { (0, 0) };
        shader = shader.param(format_args!("low_{name}"), -before);
        shader = shader.param(format_args!("high_{name}"), axis.input as i64 + after);
    }
    launch(gpu, geometry, 1, with_ends(gpu, shader, (None, Activation::None, None), is_aligned(gpu, geometry), out)?, x)
}
