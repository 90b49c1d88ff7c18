//! Lowers Keras's convolutions, poolings, and other layers that have spatial axes.

use super::lower::{activate, floats, has_bias, kernel_and_bias, mask, numbers, weights};
use crate::Result;
use crate::formats::tensorflow_ops::conv_transpose;
use crate::formats::tf::bicubic;
use crate::ir::{DType, Dim, ValueId};
use crate::lower::{Cx, Rule};
use crate::prim::{
    Activation, Conv, Coordinates, Interpolation, Layout, PadMode, Padding, Pool, Pooling, Reduction, Resize,
    ResizeAxis, Rounding, Window,
};

pub const RULES: &[(&str, Rule)] = &[
    ("Conv1D Conv2D Conv3D", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        activate(c, "activation", convolve(c, floats(c)?, window(c, c.kernel_of(kernel)?)?, kernel, bias)?)
    }),
    ("DepthwiseConv1D DepthwiseConv2D", |c| {
        let (kernel, bias) = kernel_and_bias(c)?;
        activate(c, "activation", depthwise(c, kernel, bias)?)
    }),
    ("SeparableConv1D SeparableConv2D", |c| {
        let all = weights(c, 2 + usize::from(has_bias(c)?))?;
        let ones = vec![1; c.rank(all[1]).saturating_sub(2)];
        let point =
            Window { strides: ones.clone(), dilations: ones.clone(), padding: Padding::Same, ..window(c, ones)? };
        activate(c, "activation", convolve(c, depthwise(c, all[0], None)?, point, all[1], all.get(2).copied())?)
    }),
    ("Conv1DTranspose Conv2DTranspose Conv3DTranspose", transposed),
    ("MaxPooling1D MaxPooling2D MaxPooling3D AveragePooling1D AveragePooling2D AveragePooling3D", |c| {
        let kernel = each_axis(c, "pool_size", &[2])?;
        let window = Window { strides: each_axis(c, "strides", &kernel)?, ..window(c, kernel)? };
        c.emit(
            Pool {
                kind: if c.node.op.starts_with("Max") { Pooling::Max } else { Pooling::Average },
                window,
                ceil: false,
            },
            &[floats(c)?],
        )
    }),
    ("GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", |c| globally(c, Reduction::Max, floats(c)?)),
    ("GlobalAveragePooling2D GlobalAveragePooling3D", |c| globally(c, Reduction::Mean, floats(c)?)),
    ("GlobalAveragePooling1D", |c| {
        let Some(mask) = mask(c, 0, "mask")? else { return globally(c, Reduction::Mean, floats(c)?) };
        let mask = c.unsqueeze(c.cast(mask, DType::F32)?, &[layout(c)?.channel_axis(3) as i64])?;
        c.div(globally(c, Reduction::Sum, c.mul(floats(c)?, mask)?)?, globally(c, Reduction::Sum, mask)?)
    }),
    ("ZeroPadding1D ZeroPadding2D ZeroPadding3D", |c| {
        let none = (Dim::ZERO, Dim::ZERO);
        c.pad(c.x()?, layout(c)?.join(none.clone(), margins(c, "padding")?, none), PadMode::Constant, None)
    }),
    ("Cropping1D Cropping2D Cropping3D", |c| {
        let crop = |x, (axis, (before, after)): (usize, (Dim, Dim))| {
            c.narrow(x, axis, &before, &c.dims(x)[axis] - &before - after)
        };
        spatial_axes(c)?.zip(margins(c, "cropping")?).try_fold(c.x()?, crop)
    }),
    ("UpSampling1D UpSampling2D UpSampling3D", |c| {
        let sizes = spatial_axes(c)?
            .zip(each_axis(c, "size", &[2])?)
            .map(|(axis, factor)| &c.x().map(|x| c.dims(x)).unwrap_or_default()[axis] * factor);
        resize(c, sizes.collect(), "nearest")
    }),
    ("Resizing", |c| {
        c.attr("fill_mode");
        c.attr("fill_value");
        resize(c, vec![c.required_int("height")?.into(), c.required_int("width")?.into()], "bilinear")
    }),
    ("CenterCrop", |c| {
        let crop = |x, (axis, name)| match (c.dims(x).remove(axis), c.required_int(name)?) {
            (length, size) if length.at_least(size) => c.narrow(x, axis, (length - size) / 2, size),
            _ => unsupported!("it resizes an image that is smaller than the crop; set the input's shape"),
        };
        spatial_axes(c)?.zip(["height", "width"]).try_fold(floats(c)?, crop)
    }),
];

pub fn layout(c: &Cx) -> Result<Layout> {
    Ok(if c.text("data_format", "")? == "channels_first" { Layout::ChannelsFirst } else { Layout::ChannelsLast })
}

fn spatial_axes(c: &Cx) -> Result<std::ops::Range<usize>> {
    layout(c)?.split(&c.ty(c.x()?))?;
    Ok(layout(c)?.spatial_axes(c.rank(c.x()?)))
}

/// A setting with a number for each spatial axis, or one for all.
fn each_axis(c: &Cx, name: &str, default: &[i64]) -> Result<Vec<i64>> {
    let given = numbers(c, name, default)?;
    Ok(if given.len() == 1 { given.repeat(spatial_axes(c)?.len()) } else { given })
}

fn margins(c: &Cx, name: &str) -> Result<Vec<(Dim, Dim)>> {
    let (given, count) = (numbers(c, name, &[1])?, spatial_axes(c)?.len());
    ensure!([1, count, 2 * count].contains(&given.len()), "its setting {name} does not fit {count} axes");
    let at = |side: usize| Dim::from(given[side * given.len() / (2 * count)]);
    Ok((0..count).map(|axis| (at(2 * axis), at(2 * axis + 1))).collect())
}

pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let each =
        |name| numbers(c, name, &[1]).map(|given| if given.len() == 1 { given.repeat(kernel.len()) } else { given });
    let mut window = Window {
        layout: layout(c)?,
        strides: each("strides")?,
        dilations: each("dilation_rate")?,
        padding: Padding::Same,
        kernel,
    };
    window.validate(window.kernel.len())?;
    window.padding = match c.text("padding", "valid")?.to_lowercase().as_str() {
        "same" => Padding::Same,
        "valid" => window.no_padding(),
        "causal" => Padding::Explicit((0..window.kernel.len()).map(|axis| (window.extent(axis) - 1, 0)).collect()),
        other => bail!("{other} is not a kind of padding"),
    };
    Ok(window)
}

pub fn convolve(c: &Cx, x: ValueId, window: Window, kernel: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let (groups, _) = (c.groups_of(window.layout.split(&c.ty(x))?.2, kernel), c.attr("groups"));
    c.emit(
        Conv { window, groups, activation: Activation::None },
        &[x, kernel].into_iter().chain(bias).collect::<Vec<_>>(),
    )
}

fn depthwise(c: &Cx, kernel: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let (window, dims) = (window(c, c.kernel_of(kernel)?)?, c.dims(kernel));
    let (taps, channels) = dims.split_at(window.kernel.len());
    convolve(c, floats(c)?, window, c.reshape(kernel, [taps, &[Dim::ONE, Dim::product(channels)]].concat())?, bias)
}

fn transposed(c: &Cx) -> Result<ValueId> {
    let ((kernel, bias), ty) = (kernel_and_bias(c)?, c.ty(c.x()?));
    let (window, extra) = (window(c, c.kernel_of(kernel)?)?, each_axis(c, "output_padding", &[])?);
    let (space, is_same) = (window.layout.split(&ty)?.1, window.padding == Padding::Same);
    window.validate(space.len())?;
    let size = |(axis, length): (usize, &Dim)| match (window.strides[axis], window.extent(axis), extra.get(axis)) {
        (stride, extent, Some(&extra)) => (length - 1) * stride + extra + if is_same { extent % 2 } else { extent },
        (stride, extent, None) => length * stride + if is_same { 0 } else { (extent - stride).max(0) },
    };
    let (filter, _) = (c.move_axis(kernel, space.len(), space.len() + 1)?, c.attr("groups"));
    let op = conv_transpose(window.clone(), space.iter().enumerate().map(size).collect())?;
    activate(c, "activation", c.emit(op, &[floats(c)?, filter].into_iter().chain(bias).collect::<Vec<_>>())?)
}

fn globally(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &spatial_axes(c)?.map(|axis| axis as i64).collect::<Vec<_>>(), c.flag("keepdims")?)
}

fn resize(c: &Cx, sizes: Vec<Dim>, default: &'static str) -> Result<ValueId> {
    let (interpolation, coordinates) = match c.text("interpolation", default)? {
        "nearest" => (Interpolation::Nearest(Rounding::Floor), Coordinates::Centers),
        "bilinear" => (Interpolation::Linear, Coordinates::HalfPixel),
        "bicubic" => {
            let along = |x, (axis, size): (usize, Dim)| match (c.dims(x)[axis].known(), size.known()) {
                (Some(input), Some(output)) => bicubic(c, x, (axis, input, output), input as f32 / output as f32, true),
                _ => unsupported!("bicubic interpolation needs fixed sizes; set the input's shape"),
            };
            return spatial_axes(c)?.zip(sizes).try_fold(floats(c)?, along);
        }
        other => unsupported!("{other} interpolation is not supported"),
    };
    let axes = spatial_axes(c)?.zip(sizes).map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect();
    c.emit(Resize { axes, interpolation, coordinates, multiplies: true }, &[floats(c)?])
}
