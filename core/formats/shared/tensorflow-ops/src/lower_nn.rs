//! Lowers TensorFlow's neural-network layers.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, DepthToSpace, Interpolation, Layout, Padding, Pool, Pooling, Rounding, Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::common::tensors as shared;

pub const RULES: &[(&str, Rule)] = &[
    ("MatMul", |c| {
        ensure!(c.rank(c.x()?) == 2 && c.rank(c.arg(1)?) == 2, "needs two matrices");
        c.matmul_transposed((c.x()?, c.flag("transpose_a")?), (c.arg(1)?, c.flag("transpose_b")?))
    }),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", |c| {
        let wide = |position| c.cast(c.arg(position)?, crate::lower::out_dtype(c, "Tout", 0, c.dtype(c.x()?))?);
        c.matmul(adjoint_if(c, wide(0)?, "adj_x")?, adjoint_if(c, wide(1)?, "adj_y")?)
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
        c.emit(
            DepthToSpace { block: c.required_int("block_size")?, inverse: c.is("SpaceToDepth"), layout: layout(c)? },
            &[c.x()?],
        )
    }),
    ("ResizeBilinear", |c| shared::resize(c, c.cast(c.x()?, DType::F32)?, Interpolation::Linear)),
    ("ResizeNearestNeighbor", |c| shared::resize(c, c.x()?, Interpolation::Nearest(Rounding::Floor))),
];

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
fn spatial<T: Copy + PartialEq>(c: &Cx, all: Option<Vec<T>>, count: usize, neutral: T) -> Result<Vec<T>> {
    let all = all.unwrap_or(vec![neutral; count + 2]);
    ensure!(all.len() == count + 2, "needs {} strides, sizes or pads, not {}", count + 2, all.len());
    if all[0] != neutral || all[layout(c)?.channel_axis(all.len())] != neutral {
        unsupported!("windows over the batch or the channels are not supported");
    }
    Ok(all[layout(c)?.spatial_axes(all.len())].to_vec())
}

fn window(c: &Cx, kernel: Vec<i64>, strides: Option<Vec<i64>>) -> Result<Window> {
    let count = kernel.len();
    let padding = if c.text("padding", "")? == "EXPLICIT" {
        let pairs =
            c.ints("explicit_paddings")?.map(|pads| pads.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect());
        Padding::Explicit(spatial(c, pairs, count, (0, 0))?)
    } else {
        shared::padding(c, count)?
    };
    let strides = spatial(c, strides, count, 1)?;
    let dilations = spatial(c, c.ints("dilations")?, count, 1)?;
    Ok(Window { layout: layout(c)?, kernel, strides, dilations, padding })
}

/// The window of an op that calls its dilations "rates".
pub fn window_over_patches(c: &Cx, sizes: Option<Vec<i64>>) -> Result<Window> {
    ensure!(c.rank(c.x()?) == 4, "needs a batch of images");
    Ok(Window {
        dilations: spatial(c, c.ints("rates")?, 2, 1)?,
        ..window(c, spatial(c, sizes, 2, 1)?, c.ints("strides")?)?
    })
}

pub fn conv(c: &Cx, filter: ValueId) -> Result<ValueId> {
    let window = window(c, c.kernel_of(filter)?, c.ints("strides")?)?;
    let groups = c.groups_of(window.layout.split(&c.ty(c.x()?))?.2, filter);
    c.emit(Conv { window, groups, activation: Activation::None }, &[c.x()?, filter])
}

pub fn depthwise(c: &Cx) -> Result<ValueId> {
    let [height, width, channels, multiplier] = &c.dims(c.arg(1)?)[..] else {
        bail!("{} is not a filter", c.ty(c.arg(1)?))
    };
    let filter = c.reshape(c.arg(1)?, vec![height.clone(), width.clone(), Dim::ONE, channels * multiplier])?;
    let Some(groups) = channels.known() else { unsupported!("the filter's channel count must be fixed") };
    c.emit(
        Conv { window: window(c, c.kernel_of(filter)?, c.ints("strides")?)?, groups, activation: Activation::None },
        &[c.x()?, filter],
    )
}

fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let sizes = c.sizes_at(0)?;
    let kernel = c.kernel_of(c.arg(1)?)?;
    let x = c.arg(2)?;
    let count = kernel.len();
    let window = window(c, kernel, c.ints("strides")?)?;
    let filter = c.move_axis(c.arg(1)?, count, count + 1)?;
    if sizes.len() == count {
        return c.emit(shared::conv_transpose(window, sizes)?, &[x, filter]);
    }
    ensure!(sizes.len() == count + 2, "{} is not the shape of an input", list(&sizes));
    if sizes[window.layout.channel_axis(count + 2)].differs(&c.dims(filter)[count + 1]) {
        unsupported!("grouped transposed convolutions are not supported");
    }
    let space = sizes[window.layout.spatial_axes(count + 2)].to_vec();
    c.emit(shared::conv_transpose(window, space)?, &[x, filter])
}

fn pool(c: &Cx, kind: Pooling, sizes: Option<Vec<i64>>, strides: Option<Vec<i64>>) -> Result<ValueId> {
    let kernel = spatial(c, sizes, c.rank(c.x()?).saturating_sub(2), 1)?;
    c.emit(Pool { kind, window: window(c, kernel, strides)?, ceil: false }, &[c.x()?])
}

pub fn batch_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let axis = channel_axis(c)?;
    let epsilon = c.float("epsilon", 1e-4)?;
    if c.int("is_training", 1)? == 0 {
        let mean = c.arg(3)?;
        let variance = c.arg(4)?;
        let y = c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, mean, variance], epsilon)?;
        return Ok(vec![y, mean, variance, mean, variance, c.scalar(DType::F32, 0.0)?]);
    }
    let others: Vec<i64> = (0..c.rank(x) as i64).filter(|&other| other != axis as i64).collect();
    let laid = |position| c.lay_along(c.cast(c.arg(position)?, c.dtype(x))?, axis, c.rank(x));
    Ok(vec![c.add(c.mul(c.standardize(x, &others, epsilon)?, laid(1)?)?, laid(2)?)?])
}

/// Matrices, transposed and conjugated if the attribute `flag` is set.
pub fn adjoint_if(c: &Cx, x: ValueId, flag: &str) -> Result<ValueId> {
    if c.flag(flag)? { c.conjugate(c.move_axis(x, c.axis(x, -2)?, c.axis(x, -1)?)?) } else { Ok(x) }
}
