//! Matrix multiplication, and convolution as an implicit one. `gemm.wgsl` says what layers, rows and taps are.

use std::ops::Range;

use tensorlathe_runtime::{DeviceTensor, Geometry, View, WindowAxis, collapse};

use super::MOST_TURNS;
use super::alignment::{is_aligned_length, is_aligned_view};
use super::finish::Finish;
use super::movement::dense;
use super::packed::{Loading, with_weights};
use super::tiling::{Operands, Team, Tiling};
use super::window::with_window_params;
use crate::device::memory::layout_of;
use crate::device::weights::weights_of;
use crate::device::{Device, Tuning};
use crate::shader::{Shader, WORKGROUP_SIZE};

/// How the second operand of a product lies in its buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    ByRow,
    /// Each column is a row of packed elements, and the layers follow one another.
    ByColumn,
}

impl Order {
    fn of(weights: &DeviceTensor) -> Self {
        if weights_of(weights).is_some() { Self::ByColumn } else { Self::ByRow }
    }
}

/// An operand, with its view as `[layers…, rows, columns]`. Its rows are contiguous. If it lies by column, the view only
/// tells its columns, and how many of them come before each layer.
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

    /// The same for a second operand that lies by column.
    fn broadcast_by_column(x: &DeviceTensor, layers: &[usize], columns: usize) -> Self {
        let mut view =
            View::dense(&[&x.shape[..layers.len()], &[1, columns]].concat()).spread(&[layers, &[1, columns]].concat());
        view.strides[layers.len()..].fill(1);
        Self { data: x.clone(), view }
    }

    /// A dense tensor, with a layer for each group of the channels along its last axis.
    fn in_groups(x: &DeviceTensor, groups: usize, order: Order) -> Self {
        let channels = x.shape[x.shape.len() - 1];
        let rows = x.shape.iter().product::<usize>() / channels;
        let columns = channels / groups;
        let row_stride = if order == Order::ByRow { channels } else { 1 };
        let strides = vec![columns as isize, row_stride as isize, 1];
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

pub struct Product {
    a: Matrices,
    b: Matrices,
    /// A matmul's is one line of pixels.
    geometry: Geometry,
    /// How many rows and columns further on in the result each layer lies.
    layer_rows: usize,
    layer_columns: usize,
}

pub fn matmul(device: &Device, x: &[DeviceTensor], finish: Finish, out: &DeviceTensor) -> Option<()> {
    multiply(device, &Product::of_matmul(device, &x[0], &x[1], Order::of(&x[1]), out)?, finish, out)
}

pub fn conv(
    device: &Device,
    geometry: &Geometry,
    x: &[DeviceTensor],
    finish: Finish,
    out: &DeviceTensor,
) -> Option<()> {
    multiply(device, &Product::of_conv(geometry, &x[0], &x[1], Order::of(&x[1])), finish, out)
}

fn multiply(device: &Device, product: &Product, finish: Finish, out: &DeviceTensor) -> Option<()> {
    let Product { a, b, .. } = product;
    let uses_float16 = device.uses_float16() && out.dtype.is_float();
    let is_a_aligned = a.is_aligned(device);
    let weights = weights_of(&b.data);
    let operands = weights.map_or(Operands::Plain { is_a_aligned }, |weights| Operands::Packed(weights.format));
    let tiling = product.tiling(device, operands)?;

    let Some(weights) = weights else {
        let mut shader = tiling.shader(operands, uses_float16);
        shader = if tiling.team == Team::Invocation && !is_a_aligned {
            shader.input("a", "Scalar", &a.data)
        } else {
            shader.vector_input("a", is_a_aligned, &a.data)
        };
        let is_aligned = b.is_aligned(device);
        shader = finish.declare(device, shader.vector_input("b", is_aligned, &b.data), is_aligned, out)?;
        return product.queue(device, shader, tiling, 0..b.columns());
    };
    let loading = if let Team::Sharers(_) = tiling.team { Loading::ByChunk } else { Loading::ByWord };
    for slab in &weights.slabs {
        let mut shader = tiling.shader(operands, uses_float16);
        shader = with_weights(shader, weights, slab, loading).vector_input("a", is_a_aligned, &a.data);
        shader = finish.declare(device, shader, is_aligned_length(device, b.columns()), out)?;
        product.queue(device, shader, tiling, slab.rows.clone())?;
    }
    Some(())
}

impl Product {
    pub fn of_matmul(
        device: &Device,
        a: &DeviceTensor,
        b: &DeviceTensor,
        order: Order,
        out: &DeviceTensor,
    ) -> Option<Self> {
        // The axes that the second operand lacks count as rows.
        let layer_axes = b.shape.len() - 2;
        let last = out.shape.len() - 1;
        let layers = &out.shape[..layer_axes];
        let rows = out.shape[layer_axes..last].iter().product();
        let depth = a.shape[last];
        let columns = out.shape[last];

        let a = Matrices::broadcast(device, a, layers, [rows, depth])?;
        let b = match order {
            Order::ByRow => Matrices::broadcast(device, b, layers, [depth, columns])?,
            Order::ByColumn => Matrices::broadcast_by_column(b, layers, columns),
        };
        let axes = [WindowAxis::NONE, WindowAxis::NONE, WindowAxis { input: rows, output: rows, ..WindowAxis::NONE }];
        let geometry =
            Geometry { batch: 1, axes, in_channels: depth, out_channels: columns, groups: 1, transposed: false };
        Some(Self { a, b, geometry, layer_rows: rows, layer_columns: 0 })
    }

    /// Both operands are dense.
    pub fn of_conv(geometry: &Geometry, image: &DeviceTensor, filter: &DeviceTensor, order: Order) -> Self {
        Self {
            a: Matrices::in_groups(image, geometry.groups, Order::ByRow),
            b: Matrices::in_groups(filter, geometry.groups, order),
            geometry: geometry.clone(),
            layer_rows: 0,
            layer_columns: geometry.out_channels / geometry.groups,
        }
    }

    pub fn left_operand(&self) -> &DeviceTensor {
        &self.a.data
    }

    /// The columns of one layer.
    pub fn columns(&self) -> usize {
        self.b.columns()
    }

    /// Gives `None` if the loops would be too long for the device.
    pub fn tiling(&self, device: &Device, operands: Operands) -> Option<Tiling> {
        let Self { a, geometry, .. } = self;
        let rows = geometry.pixels();
        let depth = a.columns();
        if device.is_software && geometry.taps().saturating_mul(depth + 2) > MOST_TURNS {
            return None;
        }
        let layers = a.layer_starts().count();
        let is_one_matmul = layers == 1 && geometry.is_pointwise();
        let for_few_rows = Tiling::for_few_rows(device.tuning, rows, depth, operands).filter(|_| is_one_matmul);
        Some(for_few_rows.unwrap_or_else(|| Tiling::choose(device.tuning, layers, rows, depth, self.columns())))
    }

    /// Gives a shader the product's sizes, and queues it for the columns of one slab of the weights.
    pub fn queue(&self, device: &Device, shader: Shader, tiling: Tiling, slab: Range<usize>) -> Option<()> {
        let Self { a, b, geometry, .. } = self;
        // One slab must hold all groups of a convolution.
        if slab.start > 0 && geometry.groups > 1 {
            return None;
        }
        let columns = slab.start..slab.end.min(b.columns());
        let rows = geometry.pixels();
        let layer_starts = collapse(vec![a.layer_starts(), b.layer_starts()]);
        let [tile_rows, tile_columns] = tiling.tile_shape();
        let tiles_down = rows.div_ceil(tile_rows);
        let tiles_across = columns.len().div_ceil(tile_columns);
        let tiles = layer_starts[0].count() * tiles_down * tiles_across;

        // On a software adapter one shader serves all windows, since compiling another costs more than it saves.
        let is_windowed = device.tuning == Tuning::Software || !geometry.is_pointwise();
        let shader = with_window_params(shader, geometry)
            .work(tiling.work(geometry.taps() * a.columns()))
            .constant("IS_WINDOWED", is_windowed)
            .constant("IS_VOLUME", geometry.axes[0].output > 1)
            .constant("IS_TRANSPOSED", geometry.transposed)
            .view("layer_start_in_a", &layer_starts[0])
            .view("layer_start_in_b", &layer_starts[1])
            .param("layer_rows", self.layer_rows)
            .param("layer_columns", self.layer_columns)
            .param("a_stride", a.row_stride())
            .param("b_stride", b.row_stride())
            .param("out_stride", geometry.out_channels)
            .param("rows", rows)
            .param("taps", geometry.taps())
            .param("depth", a.columns())
            .param("first_column", columns.start)
            .param("columns", columns.len())
            .param("tiles", tiles)
            .param("tiles_down", tiles_down)
            .param("tiles_across", tiles_across);
        match tiling.team {
            Team::Invocation => device.for_each(tiles, shader),
            _ => device.dispatch(tiles.div_ceil(WORKGROUP_SIZE / tiling.invocations_in_team()), shader),
        }
    }
}
