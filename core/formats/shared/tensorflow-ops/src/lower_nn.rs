//! Lowers TensorFlow's neural-network layers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, DepthToSpace, Interpolation, Layout, Padding, Pool, Pooling, Rounding, Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::common::tensors;
use crate::lower::out_dtype;

pub const RULES: &[(&str, Rule)] = &[
    ("MatMul", |c| {
        ensure!(c.rank(c.x()?) == 2 && c.rank(c.arg(1)?) == 2, "needs two matrices");
        c.matmul_transposed((c.x()?, c.flag("transpose_a")?), (c.arg(1)?, c.flag("transpose_b")?))
    }),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", |c| {
        let widened = |position| c.cast(c.arg(position)?, out_dtype(c, "Tout", 0, c.dtype(c.x()?))?);
        c.matmul(adjoint_if(c, widened(0)?, "adj_x")?, adjoint_if(c, widened(1)?, "adj_y")?)
    }),
    ("Einsum", |c| c.einsum(c.text("equation", "")?, &c.args())),
    ("BiasAdd BiasAddV1", |c| c.add(c.x()?, c.lay_along(c.arg(1)?, channel_axis(c)?, c.rank(c.x()?))?)),
    ("Conv2D Conv3D", |c| conv(c, c.arg(1)?)),
    ("DepthwiseConv2dNative", depthwise),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", conv_transpose),
    ("MaxPool MaxPool3D", |c| pool(c, Pooling::Max, c.ints("ksize")?, c.ints("strides")?)),
    ("MaxPoolV2", |c| pool(c, Pooling::Max, Some(c.ints_at(1)?), Some(c.ints_at(2)?))),
    ("AvgPool AvgPool3D", |c| pool(c, Pooling::Average, c.ints("ksize")?, c.ints("strides")?)),
    ("Softmax LogSoftmax", |c| c.softmax(c.x()?, -1, c.is("LogSoftmax"))),
    ("LRN", |c| {
        let radius = c.int("depth_radius", 5)?;
        let terms = [c.float("bias", 1.0)?, c.float("alpha", 1.0)?, c.float("beta", 0.5)?];
        c.precisely(c.x()?, |x| c.local_response(x, 3, (radius, radius), terms))
    }),
    ("DepthToSpace SpaceToDepth", |c| {
        let block = c.required_int("block_size")?;
        c.emit(DepthToSpace { block, inverse: c.is("SpaceToDepth"), layout: layout(c)? }, &[c.x()?])
    }),
    ("ExtractImagePatches", image_patches),
    ("ResizeBilinear", |c| tensors::resize(c, c.cast(c.x()?, DType::F32)?, Interpolation::Linear)),
    ("ResizeNearestNeighbor", |c| tensors::resize(c, c.x()?, Interpolation::Nearest(Rounding::Floor))),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm), ("MaxPoolWithArgmax", max_pool_with_argmax)];

fn layout(c: &Cx) -> Result<Layout> {
    match c.text("data_format", "NHWC")? {
        "NHWC" | "NDHWC" => Ok(Layout::ChannelsLast),
        "NCHW" | "NCDHW" => Ok(Layout::ChannelsFirst),
        other => unsupported!("the data format {other} is not supported"),
    }
}

fn channel_axis(c: &Cx) -> Result<usize> {
    c.axis(c.x()?, if layout(c)? == Layout::ChannelsFirst { 1 } else { -1 })
}

/// The spatial part of a list that has an entry for every axis. The other entries must be `neutral`.
fn spatial<T: Copy + PartialEq>(c: &Cx, entries: Option<Vec<T>>, spatial_rank: usize, neutral: T) -> Result<Vec<T>> {
    let rank = spatial_rank + 2;
    let entries = entries.unwrap_or(vec![neutral; rank]);
    ensure!(entries.len() == rank, "needs {rank} strides, sizes or pads, not {}", entries.len());
    if entries[0] != neutral || entries[layout(c)?.channel_axis(rank)] != neutral {
        unsupported!("windows over the batch or the channels are not supported");
    }
    Ok(entries[layout(c)?.spatial_axes(rank)].to_vec())
}

/// The op's window. `kernel` has an entry for each spatial axis, and `strides` one for every axis.
fn window(c: &Cx, kernel: Vec<i64>, strides: Option<Vec<i64>>) -> Result<Window> {
    let spatial_rank = kernel.len();
    let padding = if c.text("padding", "")? == "EXPLICIT" {
        let pairs =
            c.ints("explicit_paddings")?.map(|pads| pads.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect());
        Padding::Explicit(spatial(c, pairs, spatial_rank, (0, 0))?)
    } else {
        tensors::padding(c, spatial_rank)?
    };
    let strides = spatial(c, strides, spatial_rank, 1)?;
    let dilations = spatial(c, c.ints("dilations")?, spatial_rank, 1)?;
    Ok(Window { layout: layout(c)?, kernel, strides, dilations, padding })
}

/// The window of an op that calls its dilations "rates".
fn window_over_patches(c: &Cx, sizes: Option<Vec<i64>>) -> Result<Window> {
    ensure!(c.rank(c.x()?) == 4, "needs a batch of images");
    let dilations = spatial(c, c.ints("rates")?, 2, 1)?;
    let kernel = spatial(c, sizes, 2, 1)?;
    Ok(Window { dilations, ..window(c, kernel, c.ints("strides")?)? })
}

/// Convolves the first input. A filter with fewer input channels than that has makes groups.
pub fn conv(c: &Cx, filter: ValueId) -> Result<ValueId> {
    let window = window(c, c.kernel_of(filter)?, c.ints("strides")?)?;
    let input = c.ty(c.x()?);
    let (_, _, channels) = window.layout.split(&input)?;
    let groups = c.groups_of(channels, filter);
    c.emit(Conv { window, groups, activation: Activation::None }, &[c.x()?, filter])
}

/// A convolution with a group for each input channel.
pub fn depthwise(c: &Cx) -> Result<ValueId> {
    let filter = c.arg(1)?;
    let [height, width, channels, multiplier] = &c.dims(filter)[..] else { bail!("{} is not a filter", c.ty(filter)) };
    let filter = c.reshape(filter, vec![height.clone(), width.clone(), Dim::ONE, channels * multiplier])?;
    let Some(groups) = channels.known() else { unsupported!("the filter's channel count must be fixed") };
    let window = window(c, c.kernel_of(filter)?, c.ints("strides")?)?;
    c.emit(Conv { window, groups, activation: Activation::None }, &[c.x()?, filter])
}

/// TensorFlow spells this as the gradient of a convolution. The first input is the result's shape, or its spatial part.
fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let mut sizes = c.sizes_at(0)?;
    let kernel = c.kernel_of(c.arg(1)?)?;
    let x = c.arg(2)?;
    let spatial_rank = kernel.len();
    let rank = spatial_rank + 2;
    let window = window(c, kernel, c.ints("strides")?)?;
    // The filter is the forward convolution's, so its input and output channels change places.
    let filter = c.move_axis(c.arg(1)?, spatial_rank, spatial_rank + 1)?;
    if sizes.len() != spatial_rank {
        ensure!(sizes.len() == rank, "{} is not the shape of an input", list(&sizes));
        if sizes[window.layout.channel_axis(rank)].differs(&c.dims(filter)[rank - 1]) {
            unsupported!("grouped transposed convolutions are not supported");
        }
        sizes = sizes[window.layout.spatial_axes(rank)].to_vec();
    }
    c.emit(tensors::conv_transpose(window, sizes)?, &[x, filter])
}

fn pool(c: &Cx, kind: Pooling, sizes: Option<Vec<i64>>, strides: Option<Vec<i64>>) -> Result<ValueId> {
    let kernel = spatial(c, sizes, c.rank(c.x()?).saturating_sub(2), 1)?;
    c.emit(Pool { kind, window: window(c, kernel, strides)?, ceil: false }, &[c.x()?])
}

/// The maxima, and the flat position of each in its image, or with `include_batch_in_index` in the whole batch.
fn max_pool_with_argmax(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let dims = c.dims(x);
    let window = window_over_patches(c, c.ints("ksize")?)?;
    let scalar = |size: Dim| c.sizes(DType::I32, &[], vec![size]);
    let channels = &dims[3];
    let pixels = c.largest_pixels(x, &window, false)?;
    let mut positions = c.add(c.mul(pixels, scalar(channels.clone())?)?, c.iota(DType::I32, channels.clone())?)?;
    if c.flag("include_batch_in_index")? {
        let image_starts = c.mul(c.iota(DType::I32, dims[0].clone())?, scalar(Dim::product(&dims[1..]))?)?;
        positions = c.add(positions, c.lay_along(image_starts, 0, 4)?)?;
    }
    let maxima = c.emit(Pool { kind: Pooling::Max, window, ceil: false }, &[x])?;
    Ok(vec![maxima, c.cast(positions, out_dtype(c, "Targmax", 1, DType::I64)?)?])
}

/// What the window covers at each position, flattened into the channels.
fn image_patches(c: &Cx) -> Result<ValueId> {
    let (patches, _) = c.patches(c.x()?, &window_over_patches(c, c.ints("ksizes")?)?, false, 0.0)?;
    let dims = c.dims(patches);
    c.reshape(patches, [&dims[..3], &[Dim::product(&dims[3..])]].concat())
}

/// The inputs after the first are the scale, the offset, the mean and the variance.
fn batch_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let axis = channel_axis(c)?;
    let epsilon = c.float("epsilon", 1e-4)?;
    if c.int("is_training", 1)? == 0 {
        let mean = c.arg(3)?;
        let variance = c.arg(4)?;
        let normalized = c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, mean, variance], epsilon)?;
        // The later results are the statistics, and the "reserve space" that the gradient takes.
        return Ok(vec![normalized, mean, variance, mean, variance, c.scalar(DType::F32, 0.0)?]);
    }
    // In training, the batch's statistics take the place of the given ones.
    let other_axes: Vec<i64> = (0..c.rank(x) as i64).filter(|&other| other != axis as i64).collect();
    let per_channel = |position| c.lay_along(c.cast(c.arg(position)?, c.dtype(x))?, axis, c.rank(x));
    let scaled = c.mul(c.standardize(x, &other_axes, epsilon)?, per_channel(1)?)?;
    Ok(vec![c.add(scaled, per_channel(2)?)?])
}

/// Matrices, transposed and conjugated if the attribute `flag` is set.
pub fn adjoint_if(c: &Cx, x: ValueId, flag: &str) -> Result<ValueId> {
    if c.flag(flag)? { c.conjugate(c.move_axis(x, c.axis(x, -2)?, c.axis(x, -1)?)?) } else { Ok(x) }
}
