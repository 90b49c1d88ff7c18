//! Lowers ONNX's products, convolutions, pools and softmax.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{
    Activation, Conv, ConvTranspose, Layout, Padding, Pool, Pooling, Reduction, Softmax, Unary, Window,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_resize::resize;

pub const RULES: &[(&str, Rule)] = &[
    ("MatMul", |c| c.matmul(c.x()?, c.arg(1)?)),
    ("Gemm", gemm),
    ("Einsum", |c| c.einsum(c.text("equation", "")?, &c.args())),
    ("Conv", |c| conv(c, c.x()?, c.arg(1)?, c.optional(2))),
    ("ConvTranspose", conv_transpose),
    ("LpPool", lp_pool),
    ("GlobalLpPool", |c| lp_norm_by(c, |powers| global_pool(c, Reduction::Sum, powers))),
    ("AveragePool", average_pool),
    ("GlobalAveragePool", |c| global_pool(c, Reduction::Mean, c.x()?)),
    ("GlobalMaxPool", |c| global_pool(c, Reduction::Max, c.x()?)),
    ("Softmax LogSoftmax", softmax),
    ("Hardmax", hardmax),
    ("Resize Upsample", resize),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("MaxPool", max_pool)];

/// The axes of `x` from `first` to the last.
pub fn axes_from(c: &Cx, x: ValueId, first: usize) -> Vec<i64> {
    (first as i64..c.rank(x) as i64).collect()
}

/// Adds the input at `position` to `x`, if that input is given.
pub fn plus_input(c: &Cx, x: ValueId, position: usize) -> Result<ValueId> {
    match c.optional(position) {
        Some(addend) => c.add(x, addend),
        None => Ok(x),
    }
}

/// `alpha * A * B + beta * C`.
pub fn gemm(c: &Cx) -> Result<ValueId> {
    let scaled = |x, factor: f64| if factor == 1.0 { Ok(x) } else { c.mul(x, factor) };
    let alpha = c.float("alpha", 1.0)?;
    let beta = c.float("beta", 1.0)?;
    if !c.dtype(c.x()?).is_float() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        unsupported!("fractional factors on integers are not supported");
    }
    // Before opset 29 allowed vectors, ONNX Runtime took one for a matrix of one row.
    let left = if c.opset() < 29 { c.with_rank(c.x()?, 2)? } else { c.x()? };
    let product = c.matmul_transposed((left, c.flag("transA")?), (c.arg(1)?, c.flag("transB")?))?;
    let product = scaled(product, alpha)?;
    match c.optional(2) {
        Some(addend) if beta != 0.0 => c.add(product, scaled(addend, beta)?),
        _ => Ok(product),
    }
}

/// A list of integers, or the `default` if it is missing or empty.
fn ints_or(c: &Cx, name: &str, default: Vec<i64>) -> Result<Vec<i64>> {
    Ok(c.ints(name)?.filter(|given| !given.is_empty()).unwrap_or(default))
}

/// The window that the node's padding, strides and dilations make with this `kernel`.
pub fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let kernel_rank = kernel.len();
    let pads = ints_or(c, "pads", vec![0; 2 * kernel_rank])?;
    let (befores, afters) = pads.split_at(pads.len() / 2);
    let padding = match c.text("auto_pad", "NOTSET")? {
        "NOTSET" | "" => Padding::Explicit(befores.iter().copied().zip(afters.iter().copied()).collect()),
        "VALID" => Padding::Explicit(vec![(0, 0); kernel_rank]),
        "SAME_UPPER" => Padding::Same,
        "SAME_LOWER" => Padding::SameLower,
        other => bail!("{other} is not a kind of padding"),
    };
    let strides = ints_or(c, "strides", vec![1; kernel_rank])?;
    let dilations = ints_or(c, "dilations", vec![1; kernel_rank])?;
    let window = Window { layout: Layout::ChannelsFirst, kernel, strides, dilations, padding };
    // The input of `Col2Im` is no image.
    let spatial_rank = if c.is("Col2Im") {
        kernel_rank
    } else {
        let input = c.ty(c.x()?);
        let (_, space, _) = Layout::ChannelsFirst.split(&input)?;
        space.len()
    };
    window.validate(spatial_rank)?;
    Ok(window)
}

/// The window of a node whose kernel is an attribute.
pub fn pool_window(c: &Cx) -> Result<Window> {
    window(c, c.ints("kernel_shape")?.unwrap_or_default())
}

pub fn conv(c: &Cx, x: ValueId, weights: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let filter = c.conv_filter(weights)?;
    let window = window(c, c.kernel_of(filter)?)?;
    let mut operands = vec![x, filter];
    operands.extend(bias);
    c.emit(Conv { window, groups: c.int("group", 1)?, activation: Activation::None }, &operands)
}

/// <https://onnx.ai/onnx/operators/onnx__ConvTranspose.html>
fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let weights = c.arg(1)?;
    let groups = c.int("group", 1)?;
    let filter = c.transposed_conv_filter(weights, groups)?;
    let window = window(c, c.kernel_of(filter)?)?;
    let space = c.dims(x).split_off(2);
    let output_padding = ints_or(c, "output_padding", vec![0; space.len()])?;
    // The shape may or may not start with the batch and the channels.
    let output_shape = c.ints("output_shape")?.map(|sizes| sizes[sizes.len().saturating_sub(space.len())..].to_vec());
    ensure!(
        output_padding.len() == space.len() && output_shape.as_ref().is_none_or(|sizes| sizes.len() == space.len()),
        "needs a size for each spatial axis"
    );

    let mut crop = Vec::new();
    let mut sizes = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&window, &space).into_iter().enumerate() {
        let full_size = full_size + output_padding[axis];
        let size = match (&output_shape, &window.padding) {
            (Some(shape), _) => shape[axis].into(),
            (None, Padding::Explicit(pads)) => {
                let (before, after) = pads[axis];
                crop.push(before.into());
                sizes.push(&full_size - before - after);
                continue;
            }
            (None, _) => (&space[axis] * window.strides[axis]).least(&full_size),
        };
        // The excess is shared between the two ends. Only `SAME_UPPER` crops the odd element at the far one.
        let excess = (&full_size - &size).greatest(0);
        crop.push(if window.padding == Padding::Same { excess / 2 } else { &excess - &excess / 2 });
        sizes.push(size);
    }
    let op = ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups, crop, sizes };
    let mut operands = vec![x, filter];
    operands.extend(c.optional(2));
    c.emit(op, &operands)
}

/// Reduces all the spatial axes of `x` to length 1.
pub fn global_pool(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    c.reduce(kind, x, &axes_from(c, x, 2), true)
}

fn pool(c: &Cx, kind: Pooling) -> Result<ValueId> {
    c.emit(Pool { kind, window: pool_window(c)?, ceil: c.flag("ceil_mode")? }, &[c.x()?])
}

pub fn average_pool(c: &Cx) -> Result<ValueId> {
    pool(c, if c.flag("count_include_pad")? { Pooling::AverageWithPadding } else { Pooling::Average })
}

fn lp_pool(c: &Cx) -> Result<ValueId> {
    let window = pool_window(c)?;
    let kernel_size: f64 = window.kernel.iter().map(|&size| size as f64).product();
    lp_norm_by(c, |powers| {
        if c.flag("ceil_mode")? {
            // The mean leaves out what a last window has beyond the padding, so such windows are summed tap by tap.
            let (patches, _) = c.patches(powers, &window, true, 0.0)?;
            return c.reduce(Reduction::Sum, patches, &[-1], false);
        }
        let mean =
            c.emit(Pool { kind: Pooling::AverageWithPadding, window: window.clone(), ceil: false }, &[powers])?;
        c.mul(mean, kernel_size)
    })
}

/// The `p`-norm of the first input, where `sum` says which of the powers are added up.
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
    let window = pool_window(c)?;
    let mut pixel_indices = c.largest_pixels(c.cast(x, DType::F32)?, &window, c.flag("ceil_mode")?)?;
    let (leading, space) = dims.split_at(2);
    if c.flag("storage_order")? {
        pixel_indices = c.gather(column_major_indices(c, space)?, pixel_indices, 0, 0)?;
    }
    let plane_indices = c.reshape(c.iota(DType::I32, &leading[0] * &leading[1])?, leading.to_vec())?;
    let plane_size = c.sizes(DType::I32, &[], vec![Dim::product(space)])?;
    let plane_starts = c.lay_along(c.mul(plane_indices, plane_size)?, 0, dims.len())?;
    Ok(vec![largest, c.cast(c.add(plane_starts, pixel_indices)?, DType::I64)?])
}

/// For each pixel in row-major order, its index in column-major order.
fn column_major_indices(c: &Cx, space: &[Dim]) -> Result<ValueId> {
    let indices = c.reshape(c.iota(DType::I32, Dim::product(space))?, space.iter().rev().cloned().collect())?;
    let reversed_axes: Vec<usize> = (0..space.len()).rev().collect();
    c.flatten(c.transpose(indices, &reversed_axes)?)
}

/// Applies `op`, which works on the last axis, along the node's. Before opset 13 that is flattened with all after it.
fn along_axis(c: &Cx, op: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let x = c.x()?;
    if c.opset() >= 13 {
        return c.along(x, c.axis(x, c.int("axis", -1)?)?, op);
    }
    let dims = c.dims(x);
    let axis = c.axis(x, c.int("axis", 1)?)?;
    let rows = c.reshape(x, [&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?;
    c.reshape(op(rows)?, dims)
}

fn softmax(c: &Cx) -> Result<ValueId> {
    along_axis(c, |x| c.emit(Softmax { log: c.is("LogSoftmax") }, &[x]))
}

fn hardmax(c: &Cx) -> Result<ValueId> {
    along_axis(c, |x| {
        let on = c.scalar(c.dtype(x), 1.0)?;
        let off = c.scalar(c.dtype(x), 0.0)?;
        let largest = c.arg_reduce(true, x, -1, DType::I32, false)?;
        let depth = c.dims(x).remove(c.rank(x) - 1);
        c.one_hot(largest, depth, -1, [on, off])
    })
}
