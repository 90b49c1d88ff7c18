//! Lowers a neural network's convolutions, pools and other layers on images, whose axes are the last three.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, ConvTranspose, Coordinates, DepthToSpace, Interpolation, Layout, PadMode, Padding, Pool, Pooling,
    Reduction, Resize, ResizeAxis, Rounding, SliceAxis, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_settings::{Settings, on_images};

pub const RULES: &[(&str, Rule)] = &[
    ("ImageScaler", |c| c.add(c.mul(c.x()?, c.arg(1)?)?, c.arg(2)?)),
    ("MeanImage", |c| c.sub(c.x()?, c.reshape(c.arg(1)?, c.dims(c.x()?))?)),
    ("Convolution", |c| on_images(c, c.x()?, &|x| convolution(c, x))),
    ("Convolution3D", |c| convolution(c, c.x()?)),
    ("Pooling", |c| on_images(c, c.x()?, &|x| pool(c, x))),
    ("Pooling3D GlobalPooling3D", |c| pool(c, c.x()?)),
    ("Padding", pad),
    ("Crop", crop),
    ("Upsample", |c| on_images(c, c.x()?, &|x| upsample(c, x))),
    ("ResizeBilinear", |c| on_images(c, c.x()?, &|x| resize_bilinear(c, x))),
    ("ReorganizeData", |c| on_images(c, c.x()?, &|x| reorganize(c, x))),
];

/// The window that a layer of two or three spatial axes makes with this `kernel`.
fn window(c: &Cx, x: ValueId, kernel: Vec<i64>) -> Result<Window> {
    let layer = Settings::of(c);
    let layout = Layout::ChannelsFirst;
    let window = if c.node.op.ends_with("3D") {
        let amount = |side: &str| layer.int(&format!("customPadding{side}"));
        let custom =
            [("Front", "Back"), ("Top", "Bottom"), ("Left", "Right")].map(|(start, end)| (amount(start), amount(end)));
        let padding = match layer.word("paddingType") {
            "SAME" => Padding::Same,
            "VALID" => Padding::Explicit(vec![(0, 0); 3]),
            _ => Padding::Explicit(custom.into()),
        };
        let dilations = layer.triple("dilation").into_iter().map(|dilation| dilation.max(1)).collect();
        Window { layout, kernel, strides: layer.triple("stride"), dilations, padding }
    } else {
        let padding = match (layer.part("same"), layer.part("includeLastPixel")) {
            (Some(same), _) if same.word("asymmetryMode") == "TOP_LEFT_HEAVY" => Padding::SameLower,
            (Some(_), _) => Padding::Same,
            (_, Some(complete)) => {
                Padding::Explicit(complete.pair("paddingAmounts", 0).into_iter().map(|pad| (pad, pad)).collect())
            }
            _ => Padding::Explicit(layer.part("valid").unwrap_or_default().borders("paddingAmounts")),
        };
        Window { layout, kernel, strides: layer.pair("stride", 1), dilations: layer.pair("dilationFactor", 1), padding }
    };
    ensure!(c.rank(x) > 2, "{} is no image", c.ty(x));
    window.validate(c.rank(x) - 2)?;
    Ok(window)
}

fn convolution(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let groups = layer.int("nGroups").max(1);
    let weights = layer.input(c, 1).map_or_else(|| layer.weights(c, "weights"), Ok)?;
    let filter = if layer.flag("isDeconvolution") {
        c.transposed_conv_filter(weights, groups)?
    } else {
        c.conv_filter(weights)?
    };
    let window = window(c, x, c.kernel_of(filter)?)?;
    let mut operands = vec![x, filter];
    operands.extend(layer.weights_if(c, "hasBias", "bias")?);
    if !layer.flag("isDeconvolution") {
        return c.emit(Conv { window, groups, activation: Activation::None }, &operands);
    }

    let space = c.dims(x).split_off(2);
    let given_sizes = layer.sizes("outputShape");
    let mut crop = Vec::new();
    let mut sizes = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&window, &space).into_iter().enumerate() {
        let (before, after) = if let Padding::Explicit(pads) = &window.padding { pads[axis] } else { (0, 0) };
        let size = match (given_sizes.get(axis), &window.padding) {
            (Some(size), _) => size.clone(),
            (None, Padding::Explicit(_)) => &full_size - before - after,
            (None, _) => &space[axis] * window.strides[axis],
        };
        let excess = (full_size - &size).greatest(0);
        crop.push(match window.padding {
            Padding::Explicit(_) if before + after > 0 => before.into(),
            Padding::SameLower => excess.div_ceil(2),
            _ => excess / 2,
        });
        sizes.push(size);
    }
    c.emit(ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups, crop, sizes }, &operands)
}

fn pool(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let kind = layer.word("type");
    let root = |x| c.unary(Unary::Sqrt, x);
    if layer.flag("globalPooling") || c.is("GlobalPooling3D") {
        let space: Vec<i64> = (2..c.rank(x) as i64).collect();
        return match kind {
            "MAX" => c.reduce(Reduction::Max, x, &space, true),
            "AVERAGE" => c.reduce(Reduction::Mean, x, &space, true),
            _ => root(c.reduce(Reduction::Sum, c.square(x)?, &space, true)?),
        };
    }
    let window = window(c, x, if c.is("Pooling") { layer.pair("kernelSize", 3) } else { layer.triple("kernel") })?;
    let ceil = layer.part("includeLastPixel").is_some();
    let has_gaps = window.strides.iter().zip(&window.kernel).any(|(stride, size)| stride > size);
    if ceil && (kind == "L2" || has_gaps) {
        unsupported!("includeLastPixel is not supported for L2, nor with gaps between the windows");
    }
    let area: f64 = window.kernel.iter().map(|&size| size as f64).product();
    let by = |kind, x| c.emit(Pool { kind, window: window.clone(), ceil }, &[x]);
    match kind {
        "MAX" => by(Pooling::Max, x),
        "AVERAGE" if layer.flag("avgPoolExcludePadding") || layer.flag("countExcludePadding") => {
            by(Pooling::Average, x)
        }
        "AVERAGE" => by(Pooling::AverageWithPadding, x),
        _ => root(c.mul(by(Pooling::AverageWithPadding, c.square(x)?)?, area)?),
    }
}

fn pad(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.axis(x, -2)?];
    pads.extend(layer.borders("paddingAmounts").into_iter().map(|(before, after)| (before.into(), after.into())));
    let mode = match (layer.part("reflection"), layer.part("replication")) {
        (Some(_), _) => PadMode::Reflect,
        (_, Some(_)) => PadMode::Edge,
        _ => PadMode::Constant,
    };
    let fill = c.scalar(DType::F32, layer.part("constant").unwrap_or_default().float("value"))?;
    c.pad(x, pads, mode, Some(fill))
}

/// Takes amounts off the borders, or with a second input cuts out that one's height and width.
fn crop(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let mut ranges = Vec::new();
    for ((from_end, (before, after)), offset) in (-2..0).zip(layer.borders("cropAmounts")).zip(layer.pair("offset", 0))
    {
        let axis = c.axis(x, from_end)?;
        let range = match c.optional(1) {
            Some(model) => {
                SliceAxis { start: offset.into(), size: c.dims(model).remove(c.axis(model, from_end)?), step: 1 }
            }
            None => SliceAxis { start: before.into(), size: &c.dims(x)[axis] - before - after, step: 1 },
        };
        ranges.push((axis, range));
    }
    c.slice(x, ranges)
}

fn resize(
    c: &Cx,
    x: ValueId,
    sizes: Vec<Dim>,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<ValueId> {
    ensure!(sizes.len() == 2, "it needs a height and a width");
    let axes = (2..).zip(sizes).map(|(axis, size)| ResizeAxis { axis, size, scale: None }).collect();
    c.emit(Resize { axes, interpolation, coordinates, multiplies: false }, &[x])
}

fn upsample(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let space = c.dims(x).split_off(2);
    let mut sizes: Vec<Dim> =
        space.iter().zip(layer.pair("scalingFactor", 1)).map(|(size, factor)| size * factor).collect();
    for (size, factor) in sizes.iter_mut().zip(layer.floats("fractionalScalingFactor")) {
        let scaled = c.cast(c.mul(c.float_size(&*size)?, f64::from(factor))?, DType::I32)?;
        *size = Dim::product(&c.read_sizes(scaled)?);
    }
    match (layer.word("mode"), layer.word("linearUpsampleMode")) {
        ("NN", _) => resize(c, x, sizes, Interpolation::Nearest(Rounding::Floor), Coordinates::Asymmetric),
        (_, "ALIGN_CORNERS_TRUE") => resize(c, x, sizes, Interpolation::Linear, Coordinates::AlignCorners),
        (_, "ALIGN_CORNERS_FALSE") => resize(c, x, sizes, Interpolation::Linear, Coordinates::HalfPixel),
        _ => resize(c, x, sizes, Interpolation::Linear, Coordinates::Asymmetric),
    }
}

fn resize_bilinear(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let sizes = layer.pair("targetSize", 1);
    let coordinates = match layer.part("mode").unwrap_or_default().word("samplingMethod") {
        "" | "STRICT_ALIGN_ENDPOINTS_MODE" => Coordinates::AlignCorners,
        "ALIGN_ENDPOINTS_MODE" if !sizes.contains(&1) => Coordinates::AlignCorners,
        "UPSAMPLE_MODE" => Coordinates::Asymmetric,
        other => unsupported!("{other} is not supported for this size"),
    };
    resize(c, x, sizes.into_iter().map(Dim::from).collect(), Interpolation::Linear, coordinates)
}

fn reorganize(c: &Cx, x: ValueId) -> Result<ValueId> {
    let layer = Settings::of(c);
    let block = layer.int("blockSize");
    match layer.word("mode") {
        "PIXEL_SHUFFLE" => c.shuffle_pixels(x, block, false),
        mode => c.emit(DepthToSpace { block, inverse: mode == "SPACE_TO_DEPTH", layout: Layout::ChannelsFirst }, &[x]),
    }
}
