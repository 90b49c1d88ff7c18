//! Depthwise convolution and pooling.

use std::collections::BTreeSet;

use tensorlathe_ir::prim::{Activation, Pooling};
use tensorlathe_runtime::{DeviceTensor, Geometry, Sweep};

use super::{Epilogue, MOST_TURNS, aligns, with_ends};
use crate::device::Device;
use crate::shader::{Shader, WORK_OF_A_LOAD, wgsl};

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

fn is_aligned(gpu: &Device, geometry: &Geometry) -> bool {
    geometry.in_channels == geometry.out_channels && aligns(gpu, [geometry.in_channels as isize])
}

fn launch(gpu: &Device, geometry: &Geometry, strip: usize, shader: Shader, x: &DeviceTensor) -> Option<()> {
    let [_, _, across] = geometry.axes;
    let vectors = geometry.out_channels.div_ceil(4);
    let strips = across.output.div_ceil(strip);
    if gpu.is_software && geometry.taps() > MOST_TURNS / 3 {
        return None;
    }
    let shader = describe(shader, geometry)
        .work(geometry.taps().saturating_mul(strip * WORK_OF_A_LOAD))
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
    gpu: &Device,
    geometry: &Geometry,
    activation: Activation,
    x: &[DeviceTensor],
    epilogue: Epilogue,
    out: &DeviceTensor,
) -> Option<()> {
    let across = geometry.axes[2];
    let is_aligned = is_aligned(gpu, geometry);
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

pub fn pool(gpu: &Device, geometry: &Geometry, kind: Pooling, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let is_max = kind == Pooling::Max;
    let body = if is_max {
        "if u32(left) < u32(p.in_w) { let value = pixel_at(row, left, channel); \
         sum0 = select(value, max(sum0, value), has_pixel); has_pixel = true; }"
    } else {
        "sum0 += pixel_at(row, left, channel);"
    };
    // A maximum starts from its first pixel, so only a window that has none needs an infinity.
    let needs_infinity = is_max && geometry.axes.iter().any(has_empty_window);
    let mut shader = Shader::new(wgsl!("window"))
        .with(wgsl!("division"))
        .flag("conv", false)
        .flag("average", !is_max)
        .set("body", body)
        .set("run", 1)
        .float("initial", if needs_infinity { f32::NEG_INFINITY } else { 0.0 });
    for (name, axis) in AXES.into_iter().zip(geometry.axes) {
        let (before, after) = if kind == Pooling::AverageWithPadding { (axis.before, axis.after) } else { (0, 0) };
        shader = shader.param(format_args!("low_{name}"), -before);
        shader = shader.param(format_args!("high_{name}"), axis.input as i64 + after);
    }
    launch(gpu, geometry, 1, with_ends(gpu, shader, (None, Activation::None, None), is_aligned(gpu, geometry), out)?, x)
}

/// Whether some window along an axis lies wholly in the padding.
fn has_empty_window(axis: &Sweep) -> bool {
    (0..axis.output).any(|position| (0..axis.kernel).all(|tap| axis.source(position, tap, false).is_none()))
}
