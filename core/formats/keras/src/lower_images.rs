//! Lowers Keras's convolutions, poolings, and other layers that have spatial axes.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, Coordinates, Interpolation, Layout, PadMode, Padding, Pool, Pooling, Reduction, Resize,
    ResizeAxis, Rounding, Window,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, element_count};
use tensorlathe_tensorflow_ops::common::tensors::conv_transpose;
use tensorlathe_tensorflow_ops::resize_bicubic;

use crate::lower::{activate, finish, floats, has_bias, kernel_and_bias, mask, numbers, passed_on, weights};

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
        resize(c, floats(c)?, sizes.collect(), "nearest")
    }),
    ("Resizing", |c| {
        c.attr("fill_mode");
        c.attr("fill_value");
        let x = if c.flag("crop_to_aspect_ratio")? { cropped_to_proportions(c)? } else { floats(c)? };
        resize(c, x, picture_size(c)?.map(Dim::from).into(), "bilinear")
    }),
    ("CenterCrop", |c| {
        let sizes = picture_size(c)?;
        let space = picture_sides(c)?;
        if space.iter().zip(sizes).all(|(length, size)| length.at_least(size)) {
            centred(c, sizes.map(Dim::from))
        } else if space.iter().zip(sizes).any(|(length, size)| length.known().is_some_and(|length| length < size)) {
            fitted(c)
        } else {
            unsupported!("it resizes an image that is smaller than the crop; set the input's shape")
        }
    }),
    // In inference it fitted the picture to the crop until Keras 3.5, and has passed it on since 3.8.
    ("RandomCrop", |c| match (c.release().major, c.release().minor) {
        (..3, _) | (3, ..6) => fitted(c),
        (3, 6..8) if !picture_sides(c)?.iter().zip(picture_size(c)?).all(|(length, size)| length.is(size)) => {
            unsupported!("Keras 3.6 and 3.7 crop in a way of their own; save the model with a later release")
        }
        _ => passed_on(c),
    }),
    ("AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D", |c| adaptive(c, Reduction::Mean)),
    ("AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", |c| adaptive(c, Reduction::Max)),
    ("LocallyConnected1D LocallyConnected2D", locally_connected),
];

pub fn layout(c: &Cx) -> Result<Layout> {
    Ok(if c.text("data_format", "")? == "channels_first" { Layout::ChannelsFirst } else { Layout::ChannelsLast })
}

fn spatial_axes(c: &Cx) -> Result<std::ops::Range<usize>> {
    layout(c)?.split(&c.ty(c.x()?))?;
    Ok(layout(c)?.spatial_axes(c.rank(c.x()?)))
}

/// A setting with a number for each spatial axis, or one for all.
pub fn each_axis(c: &Cx, name: &str, default: &[i64]) -> Result<Vec<i64>> {
    let given = numbers(c, name, default)?;
    Ok(if given.len() == 1 { given.repeat(spatial_axes(c)?.len()) } else { given })
}

fn margins(c: &Cx, name: &str) -> Result<Vec<(Dim, Dim)>> {
    let given = numbers(c, name, &[1])?;
    let count = spatial_axes(c)?.len();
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
    let window = window(c, c.kernel_of(kernel)?)?;
    let dims = c.dims(kernel);
    let (taps, channels) = dims.split_at(window.kernel.len());
    convolve(c, floats(c)?, window, c.reshape(kernel, [taps, &[Dim::ONE, Dim::product(channels)]].concat())?, bias)
}

fn transposed(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let ty = c.ty(c.x()?);
    let window = window(c, c.kernel_of(kernel)?)?;
    let extra = each_axis(c, "output_padding", &[])?;
    let space = window.layout.split(&ty)?.1;
    let is_same = window.padding == Padding::Same;
    window.validate(space.len())?;
    let size = |(axis, length): (usize, &Dim)| match (window.strides[axis], window.extent(axis), extra.get(axis)) {
        (stride, extent, Some(&extra)) => (length - 1) * stride + extra + if is_same { extent % 2 } else { extent },
        (stride, extent, None) => length * stride + if is_same { 0 } else { (extent - stride).max(0) },
    };
    let filter = c.move_axis(kernel, space.len(), space.len() + 1)?;
    let _ = c.attr("groups");
    let op = conv_transpose(window.clone(), space.iter().enumerate().map(size).collect())?;
    activate(c, "activation", c.emit(op, &[floats(c)?, filter].into_iter().chain(bias).collect::<Vec<_>>())?)
}

fn globally(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &spatial_axes(c)?.map(|axis| axis as i64).collect::<Vec<_>>(), c.flag("keepdims")?)
}

fn resize(c: &Cx, x: ValueId, sizes: Vec<Dim>, default: &'static str) -> Result<ValueId> {
    let (interpolation, coordinates) = match c.text("interpolation", default)? {
        "nearest" => (Interpolation::Nearest(Rounding::Floor), Coordinates::Centers),
        "bilinear" => (Interpolation::Linear, Coordinates::HalfPixel),
        "bicubic" => {
            let along = |x, (axis, size)| resize_bicubic(c, x, axis, size);
            return spatial_axes(c)?.zip(sizes).try_fold(x, along);
        }
        other => unsupported!("{other} interpolation is not supported"),
    };
    let axes = spatial_axes(c)?.zip(sizes).map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect();
    c.emit(Resize { axes, interpolation, coordinates, multiplies: true }, &[x])
}

/// The height and the width that the layer asks for.
fn picture_size(c: &Cx) -> Result<[i64; 2]> {
    let sizes = [c.required_int("height")?, c.required_int("width")?];
    ensure!(
        sizes.iter().all(|size| (1..=tensorlathe_ir::limits::AXIS).contains(size)),
        "its height or width is out of range"
    );
    Ok(sizes)
}

/// Those of its input.
fn picture_sides(c: &Cx) -> Result<[Dim; 2]> {
    let sides = c.dims(c.x()?)[spatial_axes(c)?].to_vec();
    sides.try_into().map_err(|_| invalid!("it needs a batch of pictures"))
}

fn centred(c: &Cx, sizes: [Dim; 2]) -> Result<ValueId> {
    let crop = |x, (axis, size): (usize, Dim)| c.narrow(x, axis, (&c.dims(x)[axis] - &size) / 2, size);
    spatial_axes(c)?.zip(sizes).try_fold(floats(c)?, crop)
}

/// The largest middle part of the input that has the result's proportions.
fn cropped_to_proportions(c: &Cx) -> Result<ValueId> {
    let [height, width] = picture_sides(c)?;
    let [rows, columns] = picture_size(c)?;
    centred(
        c,
        [height.least((&width * rows / columns).greatest(1)), width.least((&height * columns / rows).greatest(1))],
    )
}

fn fitted(c: &Cx) -> Result<ValueId> {
    resize(c, cropped_to_proportions(c)?, picture_size(c)?.map(Dim::from).into(), "bilinear")
}

/// Window `i` of `count` runs from `i * length / count` to `(i + 1) * length / count`, both rounded outward.
fn adaptive(c: &Cx, kind: Reduction) -> Result<ValueId> {
    let along = |x: ValueId, (axis, count): (usize, i64)| {
        let (Some(length @ 1..), 1..=tensorlathe_ir::limits::AXIS) = (c.dims(x)[axis].known(), count) else {
            unsupported!("adaptive pooling needs fixed sizes; set the input's shape")
        };
        if length % count == 0 {
            let mut dims = c.dims(x);
            dims.splice(axis..=axis, [count.into(), (length / count).into()]);
            return c.reduce(kind, c.reshape(x, dims)?, &[axis as i64 + 1], false);
        }
        let longest = length / count + 2;
        let shape = [count as usize, longest as usize];
        element_count(DType::I64, &shape)?;
        let windows = (0..count).map(|at| at * length / count..((at + 1) * length + count - 1) / count);
        let taps =
            || windows.clone().flat_map(|window| (0..longest).map(move |tap| (window.start + tap, window.clone())));
        // A shorter window repeats its last element, with no weight.
        let rows = taps().map(|(row, window)| row.min(window.end - 1) as i32).collect();
        let covered = c.gather(x, c.constant(Tensor::new(&shape, rows)?), axis, 0)?;
        if kind == Reduction::Max {
            return c.reduce(kind, covered, &[axis as i64 + 1], false);
        }
        let shares = taps().map(|(row, window)| f32::from(row < window.end) / (window.end - window.start) as f32);
        let shares = c.lay_along(c.constant(Tensor::new(&shape, shares.collect())?), axis, c.rank(covered))?;
        c.reduce(Reduction::Sum, c.mul(covered, shares)?, &[axis as i64 + 1], false)
    };
    spatial_axes(c)?.zip(each_axis(c, "output_size", &[1])?).try_fold(floats(c)?, along)
}

/// A convolution with a kernel for each position.
fn locally_connected(c: &Cx) -> Result<ValueId> {
    let (kernel, bias) = kernel_and_bias(c)?;
    let window = window(c, each_axis(c, "kernel_size", &[1])?)?;
    if window.padding != window.no_padding() {
        unsupported!("padding is not supported");
    }
    let is_channels_first = window.layout == Layout::ChannelsFirst;
    let x = floats(c)?;
    let ty = c.ty(x);
    let (batch, space, channels) = window.layout.split(&ty)?;
    window.validate(space.len())?;
    let result_space = window.positions(space, false)?;
    let positions = Dim::product(&result_space);
    let filters = Dim::from(c.required_int("filters")?);
    let indices = c.window_indices(&window, space, false)?;
    let taps = c.dims(indices).remove(space.len());
    let indices = c.reshape(indices, vec![positions.clone(), taps.clone()])?;

    // Each way of storing the kernel is brought to the axes of positions, taps, channels and filters.
    let turned = |kernel: ValueId, dims: [&Dim; 4], perm: [usize; 4]| {
        c.transpose(c.reshape(kernel, dims.map(Dim::clone).into())?, &perm)
    };
    let pixels = Dim::product(space);
    let kernel = match (c.int("implementation", 1)?, is_channels_first) {
        (1, false) => kernel,
        (1, true) => turned(kernel, [&positions, channels, &taps, &filters], [0, 2, 1, 3])?,
        (2, _) => {
            // It holds a weight for every pixel at every position.
            let full = match is_channels_first {
                false => turned(kernel, [&pixels, channels, &positions, &filters], [2, 0, 1, 3])?,
                true => turned(kernel, [channels, &pixels, &filters, &positions], [3, 1, 0, 2])?,
            };
            c.gather(full, indices, 1, 1)?
        }
        (3, false) => turned(kernel, [&positions, &filters, &taps, channels], [0, 2, 3, 1])?,
        (3, true) => turned(kernel, [&filters, &positions, channels, &taps], [1, 3, 2, 0])?,
        (other, _) => bail!("there is no implementation {other}"),
    };
    let x = if is_channels_first { c.move_axis(x, 1, space.len() + 1)? } else { x };
    let patches = c.gather(c.reshape(x, vec![batch.clone(), pixels.clone(), channels.clone()])?, indices, 1, 0)?;
    let depth = &taps * channels;
    let patches = c.reshape(patches, vec![batch.clone(), positions.clone(), depth.clone()])?;
    let sums = c.matmul(c.move_axis(patches, 0, 1)?, c.reshape(kernel, vec![positions, depth, filters.clone()])?)?;
    let sums = c.transpose(sums, if is_channels_first { &[1, 2, 0] } else { &[1, 0, 2] })?;
    let dims = window.layout.join(batch.clone(), result_space, filters);
    // With channels first, Keras reshapes the bias where a transpose would be expected.
    let bias = bias.map(|bias| c.reshape(bias, dims[1..].to_vec())).transpose()?;
    finish(c, c.reshape(sums, dims)?, bias)
}
