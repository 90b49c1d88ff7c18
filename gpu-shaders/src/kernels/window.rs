//! Depthwise convolution and pooling, which slide a window over each channel.

use std::collections::BTreeSet;
use std::fmt::Write;

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::Pooling;
use tensorlathe_runtime::{DeviceTensor, Geometry, WindowAxis};

use super::MOST_TURNS;
use super::alignment::is_aligned_length;
use super::finish::Finish;
use crate::device::Device;
use crate::shader::{Shader, WORK_OF_A_LOAD, wgsl};

/// The pixels that one invocation of a depthwise convolution computes, so that they share their loads.
pub const STRIP_LENGTH: usize = 4;
/// A line of at most this many taps is unrolled.
const LONGEST_RUN: usize = 7;
/// The endings of the parameters for depth, height and width.
const AXIS_NAMES: [&str; 3] = ["d", "h", "w"];

/// Gives a shader the window's sizes, such as `params.kernel_w`.
pub fn with_window_params(mut shader: Shader, geometry: &Geometry) -> Shader {
    for (name, axis) in AXIS_NAMES.into_iter().zip(geometry.axes) {
        shader = shader
            .param(format_args!("in_{name}"), axis.input)
            .param(format_args!("out_{name}"), axis.output)
            .param(format_args!("kernel_{name}"), axis.kernel)
            .param(format_args!("stride_{name}"), axis.stride)
            .param(format_args!("dilation_{name}"), axis.dilation)
            .param(format_args!("before_{name}"), axis.before);
    }
    shader
}

/// What a window reads of a pixel.
#[derive(Clone, Copy)]
pub enum Pixels {
    AsTheyAre,
    /// The pixel less this WGSL expression, which is its zero point.
    Less(&'static str),
}

pub fn depthwise(
    device: &Device,
    geometry: &Geometry,
    x: &[DeviceTensor],
    finish: Finish,
    out: &DeviceTensor,
) -> Option<()> {
    let is_aligned = has_aligned_channels(device, geometry);
    let shader = depthwise_shader(geometry).vector_input("weights", is_aligned, &x[1]);
    let shader = finish.declare(device, shader, is_aligned, out)?;
    slide(device, geometry, STRIP_LENGTH, shader, &x[0], Pixels::AsTheyAre)
}

/// It still lacks `load_weights`.
pub fn depthwise_shader(geometry: &Geometry) -> Shader {
    let [_, _, width] = geometry.axes;
    let run_length = if width.kernel <= LONGEST_RUN { width.kernel } else { 1 };
    Shader::new(wgsl!("depthwise")).constant("RUN_LENGTH", run_length).declare(add_run_function(&width, run_length))
}

/// The WGSL that adds a run of taps to each sum of a strip. The windows overlap, and each pixel is loaded once.
fn add_run_function(width: &WindowAxis, run_length: usize) -> String {
    // How far a tap of one of the strip's windows lies from the first tap of the first.
    let offset = |pixel: usize, tap: usize| width.reach(pixel, tap) + width.before;
    let mut offsets = BTreeSet::new();
    let mut additions = String::new();
    for pixel in 0..STRIP_LENGTH {
        let mut products = Vec::new();
        for tap in 0..run_length {
            offsets.insert(offset(pixel, tap));
            products.push(format!("pixel{} * weights{tap}", offset(pixel, tap)));
        }
        _ = write!(additions, "sums[{pixel}] += {}; ", products.join(" + "));
    }

    let mut loads = String::new();
    for tap in 0..run_length {
        _ = write!(loads, "let weights{tap} = weights_at(first_tap + {tap}, channel); ");
    }
    for offset in offsets {
        _ = write!(loads, "let pixel{offset} = pixel_at(line_start, x + {offset}, channel); ");
    }
    format!("fn add_run(line_start: i32, x: i32, channel: i32, first_tap: i32) {{ {loads}{additions}}}")
}

pub fn pool(device: &Device, geometry: &Geometry, kind: Pooling, x: &DeviceTensor, out: &DeviceTensor) -> Option<()> {
    let shader = match kind {
        Pooling::Max => max_pool_shader(geometry, x.dtype),
        Pooling::Average | Pooling::AverageWithPadding => average_pool_shader(geometry, kind)
            .with(wgsl!("division"))
            .declare("fn averaged(sum: vec4f, count: i32) -> vec4f { return divide(sum, vec4(f32(count))); }"),
    };
    let shader = shader.constant("RUN_LENGTH", 1);
    let shader = Finish::NOTHING.declare(device, shader, has_aligned_channels(device, geometry), out)?;
    slide(device, geometry, 1, shader, x, Pixels::AsTheyAre)
}

fn max_pool_shader(geometry: &Geometry, dtype: DType) -> Shader {
    // A maximum starts from its first pixel, so only a window that has none needs an infinity.
    let (lowest, _) = dtype.range();
    let least = if dtype.is_float() { f32::NEG_INFINITY } else { lowest as f32 };
    let empty_result = if geometry.axes.iter().any(has_empty_window) { least } else { 0.0 };
    Shader::new(wgsl!("max_pool")).float_param("empty_result", empty_result)
}

/// Whether some window along an axis lies wholly in the padding.
fn has_empty_window(axis: &WindowAxis) -> bool {
    (0..axis.output).any(|position| (0..axis.kernel).all(|tap| axis.source(position, tap, false).is_none()))
}

/// It still lacks `averaged`.
pub fn average_pool_shader(geometry: &Geometry, kind: Pooling) -> Shader {
    let mut shader = Shader::new(wgsl!("average_pool"));
    for (name, axis) in AXIS_NAMES.into_iter().zip(geometry.axes) {
        // The taps within this range count towards the divisor.
        let mut counted = 0..axis.input as i64;
        if kind == Pooling::AverageWithPadding {
            counted = -axis.before..counted.end + axis.after;
        }
        shader =
            shader.param(format_args!("low_{name}"), counted.start).param(format_args!("high_{name}"), counted.end);
    }
    shader
}

pub fn has_aligned_channels(device: &Device, geometry: &Geometry) -> bool {
    geometry.in_channels == geometry.out_channels && is_aligned_length(device, geometry.in_channels)
}

/// Completes a shader with `window.wgsl`, and queues it.
pub fn slide(
    device: &Device,
    geometry: &Geometry,
    strip_length: usize,
    shader: Shader,
    image: &DeviceTensor,
    pixels: Pixels,
) -> Option<()> {
    if device.is_software && geometry.taps() > MOST_TURNS / 3 {
        return None;
    }
    let [_, _, width] = geometry.axes;
    let lines = geometry.pixels() / width.output;
    let strips = width.output.div_ceil(strip_length);
    let vectors = geometry.out_channels.div_ceil(4);
    let shader = with_window_params(shader, geometry)
        .with(wgsl!("window"))
        .work(geometry.taps().saturating_mul(strip_length * WORK_OF_A_LOAD))
        .constant("STRIP_LENGTH", strip_length)
        .constant("HAS_MULTIPLIER", geometry.in_channels != geometry.out_channels)
        .unroll("start_sum", 0..strip_length, "initial: Sum")
        .unroll("move_sum_up", 1..strip_length, "")
        .param("channels", geometry.out_channels)
        .param("in_channels", geometry.in_channels)
        .param("vectors", vectors)
        .param("strips", strips)
        .vector_input("pixels", has_aligned_channels(device, geometry), image);
    let shader = match pixels {
        Pixels::AsTheyAre => shader.declare("fn load_image(position: i32) -> Sum { return load_pixels(position); }"),
        Pixels::Less(zero_point) => shader.declare(format_args!(
            "fn load_image(position: i32) -> Sum {{ return load_pixels(position) - {zero_point}; }}"
        )),
    };
    device.for_each(lines * strips * vectors, shader)
}
