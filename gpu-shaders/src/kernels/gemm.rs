//! Matrix multiplication, and convolution as an implicit one.

use tensorlathe_core::exec::{DeviceTensor, Geometry, View, collapse};
use tensorlathe_core::prim::Activation;

use super::{activated, float_type, window};
use crate::shader::Shader;
use crate::{Gpu, Tuning};

/// The side of a workgroup's tile in `gemm_shared.wgsl`.
const SHARED_TILE: usize = 32;

struct Problem {
    layers: usize,
    rows: usize,
    taps: usize,
    depth: usize,
    columns: usize,
    activation: Activation,
}

pub fn matmul(gpu: &Gpu, activation: Activation, x: &[DeviceTensor], out: &DeviceTensor) -> Option<()> {
    let (a, b, rank) = (&x[0].shape, &x[1].shape, out.shape.len());
    let batch = if b.len() == 2 { 0 } else { rank - 2 };
    let views = collapse([a, b].map(|own| View::broadcast(&own[..batch], &out.shape[..batch])).to_vec());
    let (depth, columns) = (a[rank - 1], out.shape[rank - 1]);
    let problem = Problem {
        layers: views[0].count(),
        rows: out.shape[batch..rank - 1].iter().product(),
        taps: 1,
        depth,
        columns,
        activation,
    };
    multiply(gpu, &problem, x, out, |shader| {
        let shader =
            shader.flag("conv", false).flag("windowed", false).view("matrix_a", &views[0]).view("matrix_b", &views[1]);
        shader.param("a_stride", depth).param("stride", columns)
    })
}

pub fn conv(
    gpu: &Gpu,
    geometry: &Geometry,
    activation: Activation,
    x: &[DeviceTensor],
    out: &DeviceTensor,
) -> Option<()> {
    let Geometry { in_channels, out_channels, groups, .. } = *geometry;
    let (depth, columns) = (in_channels / groups, out_channels / groups);
    let problem =
        Problem { layers: groups, rows: geometry.pixels(), taps: geometry.taps(), depth, columns, activation };
    multiply(gpu, &problem, x, out, |shader| {
        let shader = shader
            .flag("conv", true)
            .flag("windowed", !geometry.is_pointwise())
            .flag("transposed", geometry.transposed);
        window::describe(shader, geometry).param("a_stride", in_channels).param("stride", out_channels)
    })
}

fn multiply<'a>(
    gpu: &Gpu,
    problem: &Problem,
    x: &'a [DeviceTensor],
    out: &'a DeviceTensor,
    specialize: impl Fn(Shader<'a>) -> Shader<'a>,
) -> Option<()> {
    let &Problem { layers, rows, taps, depth, columns, activation } = problem;
    let is_shared = gpu.tuning == Tuning::Hardware && rows.min(columns).min(depth) >= 16;
    // Rows, and vectors of four columns, that one invocation computes.
    let (tile_rows, vectors) = match gpu.tuning {
        _ if rows < 4 => (1, 1),
        Tuning::Software => (8, if columns > 4 { 2 } else { 1 }),
        Tuning::Hardware => (4, 1),
    };
    let variant =
        if is_shared { include_str!("../wgsl/gemm_shared.wgsl") } else { include_str!("../wgsl/gemm_registers.wgsl") };
    let (height, width) = if is_shared { (SHARED_TILE, SHARED_TILE) } else { (tile_rows, 4 * vectors) };
    let (vector_a, vector_b) = (depth % 4 == 0, columns % 4 == 0);
    let mut shader = specialize(Shader::new(&[include_str!("../wgsl/gemm.wgsl"), variant].concat()))
        .flag("vector_a", vector_a)
        .flag("vector_b", vector_b)
        .flag("bias", x.len() == 3)
        .set("activated", activated(activation, float_type(vector_b)))
        .set("taps", taps)
        .set("tile_rows", height)
        .set("tile_columns", width)
        .repeat("$r", tile_rows)
        .repeat("$c", vectors)
        .repeat("$k", 4)
        .param("rows", rows)
        .param("depth", depth)
        .param("columns", columns)
        .param("tiles_down", rows.div_ceil(height))
        .param("tiles_across", columns.div_ceil(width))
        .input("a", float_type(vector_a), &x[0])
        .input("b", float_type(vector_b), &x[1])
        .output(float_type(vector_b), out);
    if let Some(bias) = x.get(2) {
        shader = shader.input("bias", float_type(vector_b), bias);
    }
    let tiles = layers * rows.div_ceil(height) * columns.div_ceil(width);
    if is_shared { gpu.dispatch(tiles, shader) } else { gpu.for_each(tiles, shader) }
}
