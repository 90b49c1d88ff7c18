//! Lowers Keras's layers that pool, pad, crop or resize along spatial axes, and reads the settings of such axes.

use std::ops::Range;

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Coordinates, Interpolation, Layout, PadMode, Padding, Pool, Pooling, Reduction, Resize, ResizeAxis, Rounding,
    Window,
};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, element_count, limits};
use tensorlathe_tensorflow_ops::resize_bicubic;

use crate::lower::passed_on;
use crate::operands::{float_input, ignore, integers, mask};

pub const RULES: &[(&str, Rule)] = &[
    ("MaxPooling1D MaxPooling2D MaxPooling3D", |c| pool(c, Pooling::Max)),
    ("AveragePooling1D AveragePooling2D AveragePooling3D", |c| pool(c, Pooling::Average)),
    ("GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", |c| pool_globally(c, Reduction::Max, float_input(c)?)),
    ("GlobalAveragePooling2D GlobalAveragePooling3D", |c| pool_globally(c, Reduction::Mean, float_input(c)?)),
    ("GlobalAveragePooling1D", |c| {
        let Some(mask) = mask(c, 0, "mask")? else { return pool_globally(c, Reduction::Mean, float_input(c)?) };
        let mask = c.unsqueeze(c.cast(mask, DType::F32)?, &[layout(c)?.channel_axis(3) as i64])?;
        c.div(pool_globally(c, Reduction::Sum, c.mul(float_input(c)?, mask)?)?, pool_globally(c, Reduction::Sum, mask)?)
    }),
    ("ZeroPadding1D ZeroPadding2D ZeroPadding3D", |c| {
        let x = c.x()?;
        let unpadded = (Dim::ZERO, Dim::ZERO);
        let pads = layout(c)?.join(unpadded.clone(), margins(c, "padding")?, unpadded);
        c.pad(x, pads, PadMode::Constant, None)
    }),
    ("Cropping1D Cropping2D Cropping3D", |c| {
        let mut x = c.x()?;
        for (axis, (before, after)) in spatial_axes(c)?.zip(margins(c, "cropping")?) {
            x = c.narrow(x, axis, &before, &c.dims(x)[axis] - &before - after)?;
        }
        Ok(x)
    }),
    ("UpSampling1D UpSampling2D UpSampling3D", |c| {
        let factors = spatial_axes(c)?.zip(each_axis(c, "size", &[2])?);
        let dims = c.dims(c.x()?);
        let sizes = factors.map(|(axis, factor)| &dims[axis] * factor).collect();
        resize(c, float_input(c)?, sizes, "nearest")
    }),
    ("Resizing", |c| {
        ignore(c, &["fill_mode", "fill_value"]);
        let x = if c.flag("crop_to_aspect_ratio")? { cropped_to_proportions(c)? } else { float_input(c)? };
        resize(c, x, target_size(c)?.map(Dim::from).into(), "bilinear")
    }),
    ("CenterCrop", center_crop),
    ("RandomCrop", random_crop),
    ("AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D", |c| {
        pool_adaptively(c, Reduction::Mean)
    }),
    ("AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", |c| pool_adaptively(c, Reduction::Max)),
];

pub fn layout(c: &Cx) -> Result<Layout> {
    Ok(if c.text("data_format", "")? == "channels_first" { Layout::ChannelsFirst } else { Layout::ChannelsLast })
}

fn spatial_axes(c: &Cx) -> Result<Range<usize>> {
    // This checks that the input has a batch and channels.
    layout(c)?.split(&c.ty(c.x()?))?;
    Ok(layout(c)?.spatial_axes(c.rank(c.x()?)))
}

/// A setting with a number for each spatial axis, or one for all.
pub fn each_axis(c: &Cx, name: &str, default: &[i64]) -> Result<Vec<i64>> {
    let values = integers(c, name, default)?;
    Ok(if values.len() == 1 { values.repeat(spatial_axes(c)?.len()) } else { values })
}

/// A setting that gives what to add or to cut before and after each spatial axis. It may have one number for all, one
/// for each axis, or one for each side.
fn margins(c: &Cx, name: &str) -> Result<Vec<(Dim, Dim)>> {
    let amounts = integers(c, name, &[1])?;
    let count = spatial_axes(c)?.len();
    ensure!([1, count, 2 * count].contains(&amounts.len()), "its setting {name} does not fit {count} axes");
    let amount_of = |side: usize| Dim::from(amounts[side * amounts.len() / (2 * count)]);
    Ok((0..count).map(|axis| (amount_of(2 * axis), amount_of(2 * axis + 1))).collect())
}

/// A window of this kernel size, with the layer's layout, strides, dilations and padding.
pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let each = |name| -> Result<Vec<i64>> {
        let values = integers(c, name, &[1])?;
        Ok(if values.len() == 1 { values.repeat(kernel.len()) } else { values })
    };
    let mut window = Window {
        layout: layout(c)?,
        strides: each("strides")?,
        dilations: each("dilation_rate")?,
        padding: Padding::Same,
        kernel,
    };
    window.validate(window.kernel.len())?;
    window.padding = match c.text("padding", "valid")?.to_ascii_lowercase().as_str() {
        "same" => Padding::Same,
        "valid" => window.no_padding(),
        "causal" => Padding::Explicit((0..window.kernel.len()).map(|axis| (window.extent(axis) - 1, 0)).collect()),
        other => bail!("{other} is not a kind of padding"),
    };
    Ok(window)
}

fn pool(c: &Cx, kind: Pooling) -> Result<ValueId> {
    let kernel = each_axis(c, "pool_size", &[2])?;
    let window = Window { strides: each_axis(c, "strides", &kernel)?, ..window(c, kernel)? };
    c.emit(Pool { kind, window, ceil: false }, &[float_input(c)?])
}

fn pool_globally(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &spatial_axes(c)?.map(|axis| axis as i64).collect::<Vec<_>>(), c.flag("keepdims")?)
}

fn resize(c: &Cx, x: ValueId, sizes: Vec<Dim>, default_interpolation: &'static str) -> Result<ValueId> {
    let (interpolation, coordinates) = match c.text("interpolation", default_interpolation)? {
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
fn target_size(c: &Cx) -> Result<[i64; 2]> {
    let sizes = [c.required_int("height")?, c.required_int("width")?];
    ensure!(sizes.iter().all(|size| (1..=limits::AXIS).contains(size)), "its height or width is out of range");
    Ok(sizes)
}

/// The height and the width of the layer's input.
fn input_size(c: &Cx) -> Result<[Dim; 2]> {
    let sides = c.dims(c.x()?)[spatial_axes(c)?].to_vec();
    sides.try_into().map_err(|_| invalid!("it needs a batch of pictures"))
}

fn center_crop(c: &Cx) -> Result<ValueId> {
    let target = target_size(c)?;
    let input = input_size(c)?;
    let sides = || input.iter().zip(target);
    if sides().all(|(length, size)| length.at_least(size)) {
        crop_centre(c, target.map(Dim::from))
    } else if sides().any(|(length, size)| length.known().is_some_and(|length| length < size)) {
        crop_and_resize(c)
    } else {
        unsupported!("it resizes an image that is smaller than the crop; set the input's shape")
    }
}

/// In inference it fitted the picture to the crop until Keras 3.5, and has passed it on since 3.8.
fn random_crop(c: &Cx) -> Result<ValueId> {
    match (c.release().major, c.release().minor) {
        (..3, _) | (3, ..6) => crop_and_resize(c),
        (3, 6..8) if !input_size(c)?.iter().zip(target_size(c)?).all(|(length, size)| length.is(size)) => {
            unsupported!("Keras 3.6 and 3.7 crop in a way of their own; save the model with a later release")
        }
        _ => passed_on(c),
    }
}

/// The middle part of the input that has these sizes.
fn crop_centre(c: &Cx, sizes: [Dim; 2]) -> Result<ValueId> {
    let axes = spatial_axes(c)?;
    let mut x = float_input(c)?;
    for (axis, size) in axes.zip(sizes) {
        x = c.narrow(x, axis, (&c.dims(x)[axis] - &size) / 2, size)?;
    }
    Ok(x)
}

/// The largest middle part of the input that has the result's proportions.
fn cropped_to_proportions(c: &Cx) -> Result<ValueId> {
    let [height, width] = input_size(c)?;
    let [rows, columns] = target_size(c)?;
    let cropped_height = height.least((&width * rows / columns).greatest(1));
    let cropped_width = width.least((&height * columns / rows).greatest(1));
    crop_centre(c, [cropped_height, cropped_width])
}

fn crop_and_resize(c: &Cx) -> Result<ValueId> {
    resize(c, cropped_to_proportions(c)?, target_size(c)?.map(Dim::from).into(), "bilinear")
}

/// Pools one axis at a time, to the sizes that the layer asks for.
fn pool_adaptively(c: &Cx, kind: Reduction) -> Result<ValueId> {
    let window_counts = spatial_axes(c)?.zip(each_axis(c, "output_size", &[1])?);
    let mut x = float_input(c)?;
    for (axis, count) in window_counts {
        x = pool_axis_adaptively(c, kind, x, axis, count)?;
    }
    Ok(x)
}

/// Window `i` of `count` runs from `i * length / count` to `(i + 1) * length / count`, both rounded outward.
fn pool_axis_adaptively(c: &Cx, kind: Reduction, x: ValueId, axis: usize, count: i64) -> Result<ValueId> {
    let (Some(length @ 1..), 1..=limits::AXIS) = (c.dims(x)[axis].known(), count) else {
        unsupported!("adaptive pooling needs fixed sizes; set the input's shape")
    };
    let tap_axis = axis as i64 + 1;
    if length % count == 0 {
        let mut dims = c.dims(x);
        dims.splice(axis..=axis, [count.into(), (length / count).into()]);
        return c.reduce(kind, c.reshape(x, dims)?, &[tap_axis], false);
    }

    let longest_window = length / count + 2;
    let shape = [count as usize, longest_window as usize];
    element_count(DType::I64, &shape)?;
    let mut indices = Vec::new();
    let mut tap_weights = Vec::new();
    for window in 0..count {
        let start = window * length / count;
        let end = ((window + 1) * length + count - 1) / count;
        // A shorter window repeats its last element, with no weight.
        for index in start..start + longest_window {
            indices.push(index.min(end - 1) as i32);
            tap_weights.push(f32::from(index < end) / (end - start) as f32);
        }
    }
    let taps = c.gather(x, c.constant(Tensor::new(&shape, indices)?), axis, 0)?;
    if kind == Reduction::Max {
        return c.reduce(kind, taps, &[tap_axis], false);
    }
    let tap_weights = c.lay_along(c.constant(Tensor::new(&shape, tap_weights)?), axis, c.rank(taps))?;
    c.reduce(Reduction::Sum, c.mul(taps, tap_weights)?, &[tap_axis], false)
}
