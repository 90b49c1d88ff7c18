//! Lowers OpenVINO's convolutions and pools.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Activation, Binary, Conv, ConvTranspose, Layout, PadMode, Padding, Pool, Pooling, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{as_index_type, ints, ints_or, size_value, word};

pub const RULES: &[(&str, Rule)] = &[
    ("Convolution GroupConvolution", convolution),
    ("ConvolutionBackpropData GroupConvolutionBackpropData", transposed_convolution),
    ("AvgPool", |c| {
        let excludes_padding = c.flag("exclude-pad")? | c.flag("exclude_pad")?;
        pool(c, if excludes_padding { Pooling::Average } else { Pooling::AverageWithPadding })
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("MaxPool", max_pool)];

/// The window that the node's strides, dilations and padding make with this `kernel`.
pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let rank = kernel.len();
    let befores = ints_or(c, "pads_begin", 0, rank)?;
    let afters = ints_or(c, "pads_end", 0, rank)?;
    let padding = match word(c, "auto_pad", "explicit")?.as_str() {
        "explicit" | "notset" => Padding::Explicit(befores.into_iter().zip(afters).collect()),
        "valid" => Padding::Explicit(vec![(0, 0); rank]),
        "same_upper" => Padding::Same,
        "same_lower" => Padding::SameLower,
        other => bail!("{other} is not a kind of padding"),
    };
    let strides = ints_or(c, "strides", 1, rank)?;
    let dilations = ints_or(c, if c.is("ExtractImagePatches") { "rates" } else { "dilations" }, 1, rank)?;
    let window = Window { layout: Layout::ChannelsFirst, kernel, strides, dilations, padding };
    window.validate(rank)?;
    Ok(window)
}

/// The spatial sizes of the first input, of which the window must have as many.
pub fn space_under(c: &Cx, window: &Window) -> Result<Vec<Dim>> {
    let image = c.ty(c.x()?);
    let (_, space, _) = window.layout.split(&image)?;
    window.validate(space.len())?;
    Ok(space.to_vec())
}

/// The weights, without the axis for groups that the grouped ops put first, and the number of groups.
fn ungrouped_weights(c: &Cx) -> Result<(ValueId, i64)> {
    let weights = c.arg(1)?;
    if !c.node.op.starts_with("Group") {
        return Ok((weights, 1));
    }
    let [Dim::Known(groups), channels, rest @ ..] = &c.dims(weights)[..] else {
        bail!("{} is not a filter with a fixed number of groups", c.ty(weights))
    };
    Ok((c.reshape(weights, [&[channels * *groups], rest].concat())?, *groups))
}

fn convolution(c: &Cx) -> Result<ValueId> {
    let (weights, groups) = ungrouped_weights(c)?;
    let filter = c.conv_filter(weights)?;
    let window = window(c, c.kernel_of(filter)?)?;
    c.emit(Conv { window, groups, activation: Activation::None }, &[c.x()?, filter])
}

/// Automatic padding counts only if the result's sizes are given.
fn transposed_convolution(c: &Cx) -> Result<ValueId> {
    let (weights, groups) = ungrouped_weights(c)?;
    let filter = c.transposed_conv_filter(weights, groups)?;
    let window = window(c, c.kernel_of(filter)?)?;
    let space = space_under(c, &window)?;
    let output_padding = ints_or(c, "output_padding", 0, space.len())?;
    let given_sizes = if c.optional(2).is_some() { c.sizes_at(2)? } else { vec![] };
    ensure!(given_sizes.is_empty() || given_sizes.len() == space.len(), "it needs a size for each spatial axis");

    let mut crop = Vec::new();
    let mut sizes = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&window, &space).into_iter().enumerate() {
        let full_size = full_size + output_padding[axis];
        let (before, after) = if let Padding::Explicit(pads) = &window.padding { pads[axis] } else { (0, 0) };
        let size = given_sizes.get(axis).cloned().unwrap_or_else(|| &full_size - before - after);
        let excess = (full_size - &size).greatest(0);
        crop.push(match window.padding {
            Padding::Explicit(_) => before.into(),
            Padding::Same => excess.div_ceil(2),
            Padding::SameLower => excess / 2,
        });
        sizes.push(size);
    }
    let window = Window { padding: window.no_padding(), ..window };
    c.emit(ConvTranspose { window, groups, crop, sizes }, &[c.x()?, filter])
}

/// A pool's window, and whether a last position that hangs over the end counts.
fn pool_window(c: &Cx) -> Result<(Window, bool)> {
    let window = window(c, ints(c, "kernel")?)?;
    let ceil = word(c, "rounding_type", "floor")? != "floor" && matches!(window.padding, Padding::Explicit(_));
    Ok((window, ceil))
}

fn pool(c: &Cx, kind: Pooling) -> Result<ValueId> {
    let (window, ceil) = pool_window(c)?;
    let pooled = if ceil && kind == Pooling::AverageWithPadding {
        let x = with_overhang(c, &window)?;
        c.emit(Pool { kind, window, ceil: false }, &[x])?
    } else {
        c.emit(Pool { kind, window, ceil }, &[c.x()?])?
    };
    let (lowest, _) = c.dtype(pooled).range();
    with_empty_windows(c, pooled, if kind == Pooling::Max { lowest } else { 0.0 })
}

/// The input, with zeros for what a last window has beyond the padding. Unlike PyTorch, OpenVINO counts those in a mean.
fn with_overhang(c: &Cx, window: &Window) -> Result<ValueId> {
    let space = space_under(c, window)?;
    let counts = window.positions(&space, true)?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); 2];
    for (axis, (before, after)) in window.pads(&space).into_iter().enumerate() {
        let reach = (&counts[axis] - 1) * window.strides[axis] + window.extent(axis);
        pads.push((Dim::ZERO, (reach - &space[axis] - before - after).greatest(0)));
    }
    c.pad(c.x()?, pads, PadMode::Constant, None)
}

/// Unlike `ceil_torch` and the primitive, `ceil` also counts a last window that starts past the input.
fn with_empty_windows(c: &Cx, pooled: ValueId, fill: f64) -> Result<ValueId> {
    let (window, ceil) = pool_window(c)?;
    if !ceil || word(c, "rounding_type", "floor")? != "ceil" {
        return Ok(pooled);
    }
    let space = space_under(c, &window)?;
    let counts = window.positions(&space, true)?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); 2];
    for (axis, (before, after)) in window.pads(&space).into_iter().enumerate() {
        let stride = window.strides[axis];
        let extent = window.extent(axis);
        let count = (&space[axis] + before + &after - extent).div_ceil(stride) + 1;
        let cannot_be_empty = Dim::from(extent - stride).at_least(after);
        pads.push((Dim::ZERO, if cannot_be_empty { Dim::ZERO } else { (count - &counts[axis]).greatest(0) }));
    }
    c.pad(pooled, pads, PadMode::Constant, Some(c.scalar(c.dtype(pooled), fill)?))
}

/// Since opset 8 it also gives where each element was, among all those from its `axis` on.
fn max_pool(c: &Cx) -> Result<Vec<ValueId>> {
    let largest = pool(c, Pooling::Max)?;
    if c.node.outputs.len() < 2 {
        return Ok(vec![largest]);
    }
    let x = c.x()?;
    let dims = c.dims(x);
    let (window, ceil) = pool_window(c)?;
    let pixels = c.largest_pixels(c.cast(x, DType::F32)?, &window, ceil)?;
    let planes = c.reshape(c.iota(DType::I32, Dim::product(&dims[..2]))?, dims[..2].to_vec())?;
    let starts = c.mul(c.lay_along(planes, 0, dims.len())?, size_value(c, Dim::product(&dims[2..]))?)?;
    let period = Dim::product(&dims[c.axis(x, c.int("axis", 0)?)?..]);
    let indices = c.binary(Binary::FloorMod, c.add(starts, pixels)?, size_value(c, period.greatest(1))?)?;
    Ok(vec![largest, as_index_type(c, with_empty_windows(c, indices, 0.0)?, "index_element_type")?])
}
