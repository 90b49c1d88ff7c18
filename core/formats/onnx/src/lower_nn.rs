//! Lowers ONNX's neural-network layers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, ConvTranspose, Float, LayerNorm, Layout, Padding, Pool, Pooling, Reduction, Softmax, Unary,
    Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::dtype_of;

pub const RULES: &[(&str, Rule)] = &[
    ("MatMul", |c| c.matmul(c.x()?, c.arg(1)?)),
    ("Gemm", gemm),
    ("Einsum", |c| c.einsum(c.text("equation", "")?, &c.args())),
    ("Conv", |c| conv(c, c.x()?, c.arg(1)?, c.optional(2))),
    ("ConvTranspose", conv_transpose),
    ("LpPool", |c| {
        let count = c.ints("kernel_shape")?.unwrap_or_default().iter().map(|&size| size as f64).product::<f64>();
        let window = window(c, c.ints("kernel_shape")?.unwrap_or_default())?;
        // The mean leaves out what a last window has beyond the padding, so such windows are summed tap by tap.
        lp_norm_by(c, |powers| match c.flag("ceil_mode")? {
            true => c.reduce(Reduction::Sum, c.patches(powers, &window, true, 0.0)?.0, &[-1], false),
            false => c.mul(
                c.emit(Pool { kind: Pooling::AverageWithPadding, window: window.clone(), ceil: false }, &[powers])?,
                count,
            ),
        })
    }),
    ("GlobalLpPool", |c| lp_norm_by(c, |powers| c.reduce(Reduction::Sum, powers, &axes_from(c, powers, 2), true))),
    ("AveragePool", average_pool),
    ("GlobalAveragePool", |c| c.reduce(Reduction::Mean, c.x()?, &axes_from(c, c.x()?, 2), true)),
    ("GlobalMaxPool", |c| c.reduce(Reduction::Max, c.x()?, &axes_from(c, c.x()?, 2), true)),
    ("Softmax LogSoftmax", softmax),
    ("Hardmax", hardmax),
    ("InstanceNormalization", |c| {
        let x = c.x()?;
        per_channel(c, c.standardize(x, &axes_from(c, x, 2), c.float("epsilon", 1e-5)?)?)
    }),
    ("GroupNormalization", group_norm),
    ("RMSNormalization", rms_norm),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", |c| {
        let axes = c.ints("axes")?.unwrap_or(vec![0, 2, 3]);
        c.precisely(c.x()?, |x| {
            let (mean, variance) = moments(c, x, &axes)?;
            c.div(c.sub(x, mean)?, c.add(c.unary(Unary::Sqrt, variance)?, c.float("epsilon", 1e-9)?)?)
        })
    }),
    ("LRN", lrn),
    ("Resize Upsample", crate::lower_resize::resize),
];

pub const MULTI_RULES: &[(&str, MultiRule)] =
    &[("MaxPool", max_pool), ("BatchNormalization", batch_norm), ("LayerNormalization", layer_norm_and_moments)];

fn axes_from(c: &Cx, x: ValueId, first: usize) -> Vec<i64> {
    (first as i64..c.rank(x) as i64).collect()
}

pub fn gemm(c: &Cx) -> Result<ValueId> {
    let scaled = |x, factor: f64| if factor == 1.0 { Ok(x) } else { c.mul(x, factor) };
    let alpha = c.float("alpha", 1.0)?;
    let beta = c.float("beta", 1.0)?;
    if !c.dtype(c.x()?).is_float() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        unsupported!("fractional factors on integers are not supported");
    }
    // Before opset 29 allowed vectors, ONNX Runtime took one for a matrix of one row.
    let left = if c.opset() < 29 { c.with_rank(c.x()?, 2)? } else { c.x()? };
    let product = scaled(c.matmul_transposed((left, c.flag("transA")?), (c.arg(1)?, c.flag("transB")?))?, alpha)?;
    c.optional(2).filter(|_| beta != 0.0).map_or(Ok(product), |addend| c.add(product, scaled(addend, beta)?))
}

pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let count = kernel.len();
    let pads = c.ints("pads")?.filter(|pads| !pads.is_empty()).unwrap_or(vec![0; 2 * count]);
    let (befores, afters) = pads.split_at(pads.len() / 2);
    let padding = match c.text("auto_pad", "NOTSET")? {
        "NOTSET" | "" => Padding::Explicit(befores.iter().copied().zip(afters.iter().copied()).collect()),
        "VALID" => Padding::Explicit(vec![(0, 0); count]),
        "SAME_UPPER" => Padding::Same,
        "SAME_LOWER" => Padding::SameLower,
        other => bail!("{other} is not a kind of padding"),
    };
    let or_ones = |name| {
        Ok::<_, tensorlathe_ir::Error>(c.ints(name)?.filter(|given| !given.is_empty()).unwrap_or(vec![1; count]))
    };
    let window = Window {
        layout: Layout::ChannelsFirst,
        kernel,
        strides: or_ones("strides")?,
        dilations: or_ones("dilations")?,
        padding,
    };
    window.validate(if c.is("Col2Im") { count } else { Layout::ChannelsFirst.split(&c.ty(c.x()?))?.1.len() })?;
    Ok(window)
}

pub fn conv(c: &Cx, x: ValueId, weights: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let filter = c.transpose(weights, &(2..c.rank(weights)).chain([1, 0]).collect::<Vec<_>>())?;
    let op =
        Conv { window: window(c, c.kernel_of(filter)?)?, groups: c.int("group", 1)?, activation: Activation::None };
    c.emit(op, &[x, filter].into_iter().chain(bias).collect::<Vec<_>>())
}

fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let weights = c.arg(1)?;
    let groups = c.int("group", 1)?;
    let [inputs, outputs, kernel @ ..] = &c.dims(weights)[..] else { bail!("{} is not a filter", c.ty(weights)) };
    ensure!(groups > 0, "cannot have {groups} groups");
    let grouped = c.reshape(weights, vec![groups.into(), inputs / groups, outputs.clone(), Dim::product(kernel)])?;
    let filter =
        c.reshape(c.transpose(grouped, &[3, 1, 0, 2])?, [kernel, &[inputs / groups, outputs * groups]].concat())?;
    let window = window(c, c.kernel_of(filter)?)?;
    let space = c.dims(x).split_off(2);
    let extra = c.ints("output_padding")?.filter(|given| !given.is_empty()).unwrap_or(vec![0; space.len()]);
    let wanted = c.ints("output_shape")?.map(|sizes| sizes[sizes.len().saturating_sub(space.len())..].to_vec());
    ensure!(
        extra.len() == space.len() && wanted.as_ref().is_none_or(|sizes| sizes.len() == space.len()),
        "needs a size for each spatial axis"
    );
    let mut crop = Vec::new();
    let mut sizes = Vec::new();
    for (axis, full) in ConvTranspose::full_sizes(&window, &space).into_iter().enumerate() {
        let full = full + extra[axis];
        let size = match (&wanted, &window.padding) {
            (Some(wanted), _) => wanted[axis].into(),
            (None, Padding::Explicit(pads)) => &full - pads[axis].0 - pads[axis].1,
            (None, _) => (&space[axis] * window.strides[axis]).least(&full),
        };
        let total = (&full - &size).greatest(0);
        crop.push(match (&wanted, &window.padding) {
            (None, Padding::Explicit(pads)) => pads[axis].0.into(),
            (_, Padding::Same) => total / 2,
            _ => &total - &total / 2,
        });
        sizes.push(size);
    }
    let op = ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups, crop, sizes };
    c.emit(op, &[x, filter].into_iter().chain(c.optional(2)).collect::<Vec<_>>())
}

pub fn average_pool(c: &Cx) -> Result<ValueId> {
    pool(c, if c.flag("count_include_pad")? { Pooling::AverageWithPadding } else { Pooling::Average })
}

fn pool(c: &Cx, kind: Pooling) -> Result<ValueId> {
    let window = window(c, c.ints("kernel_shape")?.unwrap_or_default())?;
    c.emit(Pool { kind, window, ceil: c.flag("ceil_mode")? }, &[c.x()?])
}

/// Applies `op` along the node's axis. Before opset 13 that axis is flattened with all that follow it.
fn along_axis(c: &Cx, op: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let x = c.x()?;
    if c.opset() >= 13 {
        return c.along(x, c.axis(x, c.int("axis", -1)?)?, op);
    }
    let dims = c.dims(x);
    let axis = c.axis(x, c.int("axis", 1)?)?;
    c.reshape(op(c.reshape(x, [&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?)?, dims)
}

fn softmax(c: &Cx) -> Result<ValueId> {
    along_axis(c, |x| c.emit(Softmax { log: c.is("LogSoftmax") }, &[x]))
}

fn hardmax(c: &Cx) -> Result<ValueId> {
    along_axis(c, |x| {
        let values = [c.scalar(c.dtype(x), 1.0)?, c.scalar(c.dtype(x), 0.0)?];
        c.one_hot(c.arg_reduce(true, x, -1, DType::I32, false)?, c.dims(x).remove(c.rank(x) - 1), -1, values)
    })
}

fn lp_norm_by(c: &Cx, sum: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let p = c.float("p", 2.0)?;
    c.precisely(c.x()?, |x| c.pow(sum(c.pow(c.unary(Unary::Abs, x)?, p)?)?, 1.0 / p))
}

/// The largest elements, and their positions in the flattened input.
fn max_pool(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let largest = pool(c, Pooling::Max)?;
    if c.node.outputs.len() < 2 {
        return Ok(vec![largest]);
    }
    let dims = c.dims(x);
    let window = window(c, c.ints("kernel_shape")?.unwrap_or_default())?;
    let mut pixels = c.largest_pixels(c.cast(x, DType::F32)?, &window, c.flag("ceil_mode")?)?;
    let count = Dim::product(&dims[2..]);
    if c.flag("storage_order")? {
        let columns = c.reshape(c.iota(DType::I32, count.clone())?, dims[2..].iter().rev().cloned().collect())?;
        pixels =
            c.gather(c.flatten(c.transpose(columns, &(0..dims.len() - 2).rev().collect::<Vec<_>>())?)?, pixels, 0, 0)?;
    }
    let images = c.reshape(c.iota(DType::I32, &dims[0] * &dims[1])?, dims[..2].to_vec())?;
    let starts = c.lay_along(c.mul(images, c.sizes(DType::I32, &[], vec![count])?)?, 0, dims.len())?;
    Ok(vec![largest, c.cast(c.add(starts, pixels)?, DType::I64)?])
}

/// The mean and the variance over `axes`, which stay.
fn moments(c: &Cx, x: ValueId, axes: &[i64]) -> Result<(ValueId, ValueId)> {
    let mean = c.reduce(Reduction::Mean, x, axes, true)?;
    Ok((mean, c.reduce(Reduction::Mean, c.square(c.sub(x, mean)?)?, axes, true)?))
}

fn batch_norm(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let is_training = c.flag("training_mode")?;
    let epsilon = c.float("epsilon", 1e-5)?;
    if !is_training && c.node.outputs.len() > 1 {
        unsupported!("the training mode that this op had before opset 14 is not supported");
    }
    let axis = usize::from(c.rank(x) > 1);
    let _ = c.attr("spatial");
    if !is_training {
        return Ok(vec![c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, c.arg(3)?, c.arg(4)?], epsilon)?]);
    }
    let (mean, variance) = moments(c, x, &[vec![0], axes_from(c, x, 2)].concat())?;
    let mean = c.flatten(mean)?;
    let variance = c.flatten(variance)?;
    let momentum = c.float("momentum", 0.9)?;
    let running = |position, now| {
        c.add(c.mul(c.arg(position)?, momentum)?, c.mul(c.cast(now, c.dtype(c.arg(position)?))?, 1.0 - momentum)?)
    };
    Ok(vec![
        c.batch_norm(x, axis, [c.arg(1)?, c.arg(2)?, mean, variance], epsilon)?,
        running(3, mean)?,
        running(4, variance)?,
    ])
}

fn layer_norm_and_moments(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let normal = layer_norm(c)?;
    if c.node.outputs.len() < 2 {
        return Ok(vec![normal]);
    }
    let axes = axes_from(c, x, c.axis(x, c.int("axis", -1)?)?);
    let (mean, variance) = moments(c, c.cast(x, dtype_of(c.int("stash_type", 1)?))?, &axes)?;
    Ok(vec![normal, mean, c.unary(Unary::Rsqrt, c.add(variance, c.float("epsilon", 1e-5)?)?)?])
}

/// Applies the node's scale and bias along axis 1.
fn per_channel(c: &Cx, x: ValueId) -> Result<ValueId> {
    let laid = |position| c.lay_along(c.arg(position)?, 1, c.rank(x));
    c.add(c.mul(x, laid(1)?)?, laid(2)?)
}

/// Runs a normalisation in the node's `stash_type`, where that is wider than the data.
fn stashed(c: &Cx, x: ValueId, normalise: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let own = c.dtype(x);
    let stash = dtype_of(c.int("stash_type", 1)?);
    c.cast(normalise(c.cast(x, if stash.size() > own.size() { stash } else { own })?)?, own)
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let groups = c.required_int("num_groups")?;
    let epsilon = c.float("epsilon", 1e-5)?;
    let dims = c.dims(x);
    ensure!(dims.len() > 1 && groups > 0, "cannot divide {} into {groups} groups", c.ty(x));
    let grouped = c.reshape(x, vec![dims[0].clone(), groups.into(), Dim::product(&dims[1..]) / groups])?;
    let normal = stashed(c, grouped, |x| c.standardize(x, &[2], epsilon))?;
    // Until opset 21, scale and bias had one element for each group.
    if c.opset() < 21 { c.reshape(per_channel(c, normal)?, dims) } else { per_channel(c, c.reshape(normal, dims)?) }
}

fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let scale = c.arg(1)?;
    let epsilon = c.float("epsilon", 1e-5)?;
    let first = c.axis(x, c.int("axis", -1)?)?;
    let is_vector = |value| c.dims(value) == c.dims(x)[first..] && c.rank(value) == 1;
    if c.int("stash_type", 1)? == 1 && is_vector(scale) && c.optional(2).is_none_or(is_vector) {
        let bias = c.optional(2).map_or_else(|| c.filled(c.dtype(x), 0.0, c.dims(scale)), Ok)?;
        return c.emit(LayerNorm { epsilon: Float(epsilon as f32) }, &[x, scale, bias]);
    }
    let scaled = c.mul(stashed(c, x, |x| c.standardize(x, &axes_from(c, x, first), epsilon))?, scale)?;
    c.optional(2).map_or(Ok(scaled), |bias| c.add(scaled, bias))
}

pub fn rms_norm(c: &Cx) -> Result<ValueId> {
    let normal = stashed(c, c.x()?, |x| {
        let mean = c.reduce(Reduction::Mean, c.square(x)?, &axes_from(c, x, c.axis(x, c.int("axis", -1)?)?), true)?;
        c.mul(x, c.unary(Unary::Rsqrt, c.add(mean, c.float("epsilon", 1e-5)?)?)?)
    })?;
    c.mul(c.cast(normal, c.dtype(c.arg(1)?))?, c.arg(1)?)
}

fn lp_norm(c: &Cx) -> Result<ValueId> {
    let total = |x| c.reduce(Reduction::Sum, x, &[c.int("axis", -1)?], true);
    let norm = match c.int("p", 2)? {
        1 => total(c.apply(Unary::Abs)?)?,
        2 => c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, total(c.square(x)?)?))?,
        p => bail!("p must be 1 or 2, not {p}"),
    };
    c.div(c.x()?, c.select(c.equal(norm, 0.0)?, 1.0, norm)?)
}

fn lrn(c: &Cx) -> Result<ValueId> {
    let size = c.required_int("size")?;
    ensure!(size > 0, "cannot have a size of {size}");
    let terms = [c.float("bias", 1.0)?, c.float("alpha", 1e-4)? / size as f64, c.float("beta", 0.75)?];
    c.precisely(c.x()?, |x| c.local_response(x, 1, ((size - 1) / 2, size / 2), terms))
}
