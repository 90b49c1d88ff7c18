//! Matrix multiplication, and convolution as an implicit one.

use tensorlathe_ir::prim::Activation;
use tensorlathe_runtime::{DeviceTensor, Geometry, Sweep, View, collapse};

use super::{Epilogue, MOST_TURNS, aligns, dense, steps_of, window, with_ends};
use crate::Tuning;
use crate::device::Device;
use crate::memory::layout_of;
use crate::shader::{Shader, scalar, wgsl};

/// With this many of the larger shared tiles, a GPU of middling size is still kept busy.
const MANY_TILES: usize = 128;

struct Problem {
    /// The operands, each with its view as `[layers…, rows, columns]`.
    a: (DeviceTensor, View),
    b: (DeviceTensor, View),
    /// A matmul's is one line of pixels.
    geometry: Geometry,
    /// How many rows and columns further on in the result each layer lies.
    layer_step: [usize; 2],
}

/// A tensor as a view of `shape`, whose rows are runs. It is copied only if that cannot be had otherwise.
fn matrices(gpu: &Device, x: &DeviceTensor, shape: &[usize]) -> Option<(DeviceTensor, View)> {
    let (base, view) = layout_of(x);
    match view.reshaped(shape).filter(|own| own.strides.last() == Some(&1)) {
        Some(view) => Some((base, view)),
        None => Some((dense(gpu, x)?, View::dense(shape))),
    }
}

pub fn matmul(
    gpu: &Device,
    activation: Activation,
    x: &[DeviceTensor],
    epilogue: Epilogue,
    out: &DeviceTensor,
) -> Option<()> {
    let rank = out.shape.len();
    let batch = x[1].shape.len() - 2;
    let rows = out.shape[batch..rank - 1].iter().product();
    let depth = x[0].shape[rank - 1];
    let columns = out.shape[rank - 1];
    let operand = |x: &DeviceTensor, matrix: [usize; 2]| {
        let (base, mut view) = matrices(gpu, x, &[&x.shape[..batch], &matrix].concat())?;
        view = view.spread(&[&out.shape[..batch], &matrix].concat());
        view.strides[batch + 1] = 1;
        Some((base, view))
    };
    let axes = [Sweep::NONE, Sweep::NONE, Sweep { input: rows, output: rows, ..Sweep::NONE }];
    let geometry = Geometry { batch: 1, axes, in_channels: depth, out_channels: columns, groups: 1, transposed: false };
    let a = operand(&x[0], [rows, depth])?;
    let b = operand(&x[1], [depth, columns])?;
    multiply(gpu, Problem { a, b, geometry, layer_step: [rows, 0] }, (x.get(2), activation, epilogue), out)
}

pub fn conv(
    gpu: &Device,
    geometry: &Geometry,
    activation: Activation,
    x: &[DeviceTensor],
    epilogue: Epilogue,
    out: &DeviceTensor,
) -> Option<()> {
    let groups = geometry.groups;
    let in_groups = |x: &DeviceTensor, channels: usize| {
        let shape = vec![groups, x.shape.iter().product::<usize>() / channels, channels / groups];
        (x.clone(), View { shape, strides: vec![(channels / groups) as isize, channels as isize, 1], offset: 0 })
    };
    let a = in_groups(&x[0], geometry.in_channels);
    let b = in_groups(&x[1], geometry.out_channels);
    let problem = Problem { a, b, geometry: geometry.clone(), layer_step: [0, geometry.out_channels / groups] };
    multiply(gpu, problem, (x.get(2), activation, epilogue), out)
}

fn multiply(
    gpu: &Device,
    Problem { a, b, geometry, layer_step }: Problem,
    ends: (Option<&DeviceTensor>, Activation, Epilogue),
    out: &DeviceTensor,
) -> Option<()> {
    let batch = a.1.shape.len() - 2;
    let outer =
        |view: &View| View { shape: view.shape[..batch].to_vec(), strides: view.strides[..batch].to_vec(), ..*view };
    let layers = collapse(vec![outer(&a.1), outer(&b.1)]);
    let rows = geometry.pixels();
    let taps = geometry.taps();
    let depth = a.1.shape[batch + 1];
    let columns = b.1.shape[batch + 1];
    let is_hardware = gpu.tuning == Tuning::Hardware;
    let is_shared = is_hardware && rows.min(columns).min(depth) >= 16;
    let is_deep = aligns(gpu, steps_of(&a.1).chain([depth as isize]));
    let is_aligned = aligns(gpu, steps_of(&b.1).chain([columns as isize]));
    let is_large = layers[0].count() * (rows / 64) * (columns / 64) >= MANY_TILES;
    // Rows, and vectors of four columns, that one invocation computes.
    let (tile_rows, vectors) = match () {
        () if rows < 4 => (1, 1 + usize::from(!is_hardware)),
        () if !is_hardware || (is_shared && is_large) => (8, 2),
        () => (4, 1),
    };
    if gpu.is_software && taps.saturating_mul(depth + 2) > MOST_TURNS {
        return None;
    }
    let side = if is_shared { 8 } else { 1 };
    let height = side * tile_rows;
    let width = side * 4 * vectors;
    let shader =
        Shader::new(wgsl!("gemm")).with(if is_shared { wgsl!("gemm_shared") } else { wgsl!("gemm_registers") });
    // On a software adapter one shader serves all windows, since compiling another costs more than it saves.
    let shader = window::describe(shader, &geometry)
        .flag("windowed", !is_hardware || !geometry.is_pointwise())
        .flag("volume", geometry.axes[0].output > 1)
        .flag("transposed", geometry.transposed)
        .work((taps * depth).saturating_mul(tile_rows * 4 * vectors))
        .flag("deep", is_deep)
        .flag("half", is_shared && gpu.uses_float16() && out.dtype.is_float())
        .set("tile_rows", height)
        .set("tile_columns", width)
        .repeat("$c", vectors)
        .repeat("$r", tile_rows)
        .repeat("$k", 4)
        .view("layer_a", &layers[0])
        .view("layer_b", &layers[1])
        .param("layer_rows", layer_step[0])
        .param("layer_columns", layer_step[1])
        .param("a_stride", a.1.strides[batch])
        .param("b_stride", b.1.strides[batch])
        .param("out_stride", geometry.out_channels)
        .param("rows", rows)
        .param("taps", taps)
        .param("depth", depth)
        .param("columns", columns)
        .param("tiles_down", rows.div_ceil(height))
        .param("tiles_across", columns.div_ceil(width))
        .input4("b", is_aligned, &b.0);
    let shader = if is_shared || is_deep {
        shader.input4("a", is_deep, &a.0)
    } else {
        shader.input("a", scalar(out.dtype), &a.0)
    };
    let shader = with_ends(gpu, shader, ends, is_aligned, out)?;
    let tiles = layers[0].count() * rows.div_ceil(height) * columns.div_ceil(width);
    if is_shared { gpu.dispatch(tiles, shader) } else { gpu.for_each(tiles, shader) }
}
