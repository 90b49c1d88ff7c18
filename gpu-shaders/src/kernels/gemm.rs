//! Matrix multiplication, and convolution as an implicit one. `gemm.wgsl` says what layers, rows and taps are.

use tensorlathe_runtime::{DeviceTensor, Geometry, View, WindowAxis, collapse};

use super::MOST_TURNS;
use super::alignment::{is_aligned_length, is_aligned_view};
use super::finish::Finish;
use super::movement::dense;
use super::window::with_window_params;
use crate::device::memory::layout_of;
use crate::device::{Device, Tuning};
use crate::shader::{Shader, wgsl};

/// The invocations along each side of a workgroup that shares a tile, as in `gemm_shared.wgsl`.
const WORKGROUP_SIDE: usize = 8;
/// A workgroup shares its operands only if the rows, the columns and the depth all reach this.
const SHORTEST_SHARED_SIDE: usize = 16;
/// The rows, and the columns, of the larger shared tiles.
const LARGE_TILE_SIDE: usize = 64;
/// With this many of the larger shared tiles, a GPU of middling size is still kept busy.
const MANY_TILES: usize = 128;

/// An operand, with its view as `[layers…, rows, columns]`. Its rows are contiguous.
struct Matrices {
    data: DeviceTensor,
    view: View,
}

impl Matrices {
    /// A tensor as matrices of shape `matrix`, broadcast to these layers. It is copied only if strides cannot say that.
    fn broadcast(device: &Device, x: &DeviceTensor, layers: &[usize], matrix: [usize; 2]) -> Option<Self> {
        let shape = [&x.shape[..layers.len()], &matrix].concat();
        let (base, view) = layout_of(x);
        let (data, view) = match view.reshaped(&shape) {
            Some(view) if view.strides.last() == Some(&1) => (base, view),
            _ => (dense(device, x)?, View::dense(&shape)),
        };
        let mut view = view.spread(&[layers, &matrix].concat());
        // Broadcasting gives a single column the stride 0.
        view.strides[layers.len() + 1] = 1;
        Some(Self { data, view })
    }

    /// A dense tensor whose last axis has `channels`, with a layer for each group of those.
    fn in_groups(x: &DeviceTensor, channels: usize, groups: usize) -> Self {
        let rows = x.shape.iter().product::<usize>() / channels;
        let columns = channels / groups;
        let strides = vec![columns as isize, channels as isize, 1];
        Self { data: x.clone(), view: View { shape: vec![groups, rows, columns], strides, offset: 0 } }
    }

    fn layer_axes(&self) -> usize {
        self.view.shape.len() - 2
    }

    /// The view of each layer's first element.
    fn layer_starts(&self) -> View {
        let View { shape, strides, offset } = &self.view;
        let axes = self.layer_axes();
        View { shape: shape[..axes].to_vec(), strides: strides[..axes].to_vec(), offset: *offset }
    }

    fn row_stride(&self) -> isize {
        self.view.strides[self.layer_axes()]
    }

    fn columns(&self) -> usize {
        self.view.shape[self.layer_axes() + 1]
    }

    fn is_aligned(&self, device: &Device) -> bool {
        is_aligned_view(device, &self.view) && is_aligned_length(device, self.columns())
    }
}

struct Product {
    a: Matrices,
    b: Matrices,
    /// A matmul's is one line of pixels.
    geometry: Geometry,
    /// How many rows and columns further on in the result each layer lies.
    layer_rows: usize,
    layer_columns: usize,
}

/// How the result is divided among invocations.
#[derive(Clone, Copy)]
struct Tiling {
    /// Whether a tile is a workgroup's, which loads its operands together, or one invocation's.
    is_shared: bool,
    /// The rows that one invocation computes.
    rows: usize,
    /// The vectors of four columns that it computes in each.
    vectors: usize,
}

impl Tiling {
    fn choose(tuning: Tuning, layers: usize, rows: usize, depth: usize, columns: usize) -> Self {
        let is_software = tuning == Tuning::Software;
        let is_shared = !is_software && rows.min(columns).min(depth) >= SHORTEST_SHARED_SIDE;
        let large_tiles = layers * (rows / LARGE_TILE_SIDE) * (columns / LARGE_TILE_SIDE);
        if rows < 4 {
            Self { is_shared, rows: 1, vectors: if is_software { 2 } else { 1 } }
        } else if is_software || (is_shared && large_tiles >= MANY_TILES) {
            Self { is_shared, rows: 8, vectors: 2 }
        } else {
            Self { is_shared, rows: 4, vectors: 1 }
        }
    }

    /// The rows and the columns of a tile.
    fn tile_shape(self) -> [usize; 2] {
        let side = if self.is_shared { WORKGROUP_SIDE } else { 1 };
        [side * self.rows, side * 4 * self.vectors]
    }
}

pub fn matmul(device: &Device, x: &[DeviceTensor], finish: Finish, out: &DeviceTensor) -> Option<()> {
    // The axes that the second operand lacks count as rows.
    let layer_axes = x[1].shape.len() - 2;
    let last = out.shape.len() - 1;
    let layers = &out.shape[..layer_axes];
    let rows = out.shape[layer_axes..last].iter().product();
    let depth = x[0].shape[last];
    let columns = out.shape[last];

    let a = Matrices::broadcast(device, &x[0], layers, [rows, depth])?;
    let b = Matrices::broadcast(device, &x[1], layers, [depth, columns])?;
    let axes = [WindowAxis::NONE, WindowAxis::NONE, WindowAxis { input: rows, output: rows, ..WindowAxis::NONE }];
    let geometry = Geometry { batch: 1, axes, in_channels: depth, out_channels: columns, groups: 1, transposed: false };
    multiply(device, &Product { a, b, geometry, layer_rows: rows, layer_columns: 0 }, finish, out)
}

pub fn conv(
    device: &Device,
    geometry: &Geometry,
    x: &[DeviceTensor],
    finish: Finish,
    out: &DeviceTensor,
) -> Option<()> {
    let product = Product {
        a: Matrices::in_groups(&x[0], geometry.in_channels, geometry.groups),
        b: Matrices::in_groups(&x[1], geometry.out_channels, geometry.groups),
        geometry: geometry.clone(),
        layer_rows: 0,
        layer_columns: geometry.out_channels / geometry.groups,
    };
    multiply(device, &product, finish, out)
}

fn multiply(device: &Device, product: &Product, finish: Finish, out: &DeviceTensor) -> Option<()> {
    let Product { a, b, geometry, .. } = product;
    let rows = geometry.pixels();
    let taps = geometry.taps();
    let depth = a.columns();
    let columns = b.columns();
    if device.is_software && taps.saturating_mul(depth + 2) > MOST_TURNS {
        return None;
    }

    let layer_starts = collapse(vec![a.layer_starts(), b.layer_starts()]);
    let layers = layer_starts[0].count();
    let tiling = Tiling::choose(device.tuning, layers, rows, depth, columns);
    let [tile_rows, tile_columns] = tiling.tile_shape();
    let tiles_down = rows.div_ceil(tile_rows);
    let tiles_across = columns.div_ceil(tile_columns);

    let shader = if tiling.is_shared {
        shared_shader(device, tiling, a, device.uses_float16() && out.dtype.is_float())
    } else {
        register_shader(device, tiling, a)
    };
    // On a software adapter one shader serves all windows, since compiling another costs more than it saves.
    let is_windowed = device.tuning == Tuning::Software || !geometry.is_pointwise();
    let is_aligned = b.is_aligned(device);
    let shader = with_window_params(shader, geometry)
        .work((taps * depth).saturating_mul(tiling.rows * 4 * tiling.vectors))
        .constant("IS_WINDOWED", is_windowed)
        .constant("IS_VOLUME", geometry.axes[0].output > 1)
        .constant("IS_TRANSPOSED", geometry.transposed)
        .view("layer_start_in_a", &layer_starts[0])
        .view("layer_start_in_b", &layer_starts[1])
        .param("layer_rows", product.layer_rows)
        .param("layer_columns", product.layer_columns)
        .param("a_stride", a.row_stride())
        .param("b_stride", b.row_stride())
        .param("out_stride", geometry.out_channels)
        .param("rows", rows)
        .param("taps", taps)
        .param("depth", depth)
        .param("columns", columns)
        .param("tiles_down", tiles_down)
        .param("tiles_across", tiles_across)
        .vector_input("b", is_aligned, &b.data);
    let shader = finish.declare(device, shader, is_aligned, out)?;

    let tiles = layers * tiles_down * tiles_across;
    if tiling.is_shared { device.dispatch(tiles, shader) } else { device.for_each(tiles, shader) }
}

/// What both kernels have in common.
fn tiled_shader(Tiling { rows, vectors, .. }: Tiling) -> Shader {
    Shader::new(wgsl!("gemm"))
        .constant("ROWS", rows)
        .constant("VECTORS", vectors)
        .unroll("start_vector", 0..vectors, "first_column: i32")
        .unroll("start_row", 0..rows, "first_row: i32")
        .unroll("start_tap", 0..rows, "reach: vec3i")
        .unroll("load_b_vector", 0..vectors, "start: i32")
        .unroll("add_row", 0..rows, "k: i32")
        .unroll("store_vector", 0..vectors, "row: i32, layer_row: i32, first_column: i32")
}

/// The kernel in which each invocation loads its operands by itself.
fn register_shader(device: &Device, tiling: Tiling, a: &Matrices) -> Shader {
    let shader = tiled_shader(tiling).with(wgsl!("gemm_registers")).unroll("move_row_up", 1..tiling.rows, "");
    if a.is_aligned(device) {
        shader
            .with(wgsl!("gemm_step_four"))
            .unroll("add_product", 0..tiling.vectors, "row: i32, factors: Vector")
            .vector_input("a", true, &a.data)
    } else {
        shader
            .with(wgsl!("gemm_step_one"))
            .unroll("add_product", 0..tiling.vectors, "row: i32, factor: Scalar")
            .input("a", "Scalar", &a.data)
    }
}

/// The kernel in which a workgroup shares its operands.
fn shared_shader(device: &Device, tiling: Tiling, a: &Matrices, uses_float16: bool) -> Shader {
    let Tiling { rows, vectors, .. } = tiling;
    let shader = tiled_shader(tiling)
        .with(wgsl!("gemm_shared"))
        .constant("USES_FLOAT16", uses_float16)
        .unroll("share_a_row", 0..rows, "slab_start: i32")
        .unroll("share_b_row", 0..4, "tap: i32, slab_start: i32")
        .unroll("share_b_vector", 0..vectors, "slab_row: i32, row_start: i32, exists: bool")
        .unroll("add_product", 0..vectors, "row: i32, factors: Held")
        .unroll("widen_row", 0..rows, "")
        .unroll("widen_vector", 0..vectors, "row: i32")
        .unroll("store_row", 0..rows, "first_row: i32, first_column: i32")
        .vector_input("a", a.is_aligned(device), &a.data);
    if uses_float16 { shader.enable_float16().alias("Held", "vec4h") } else { shader.alias("Held", "Vector") }
}
