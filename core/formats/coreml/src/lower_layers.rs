//! Lowers products, convolutions, pools, normalisations and attention. Images have their channels first.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{
    Activation, Attention, AttentionOperands, Conv, ConvTranspose, Float, LayerNorm, Layout, Padding, Pool, Pooling,
    Reduction, Unary, Window, inverse, permute,
};
use tensorlathe_ir::{DType, Dim, Result, ValueId, limits};

use crate::dialect::{axes_or_all, integers, like_first, required_integers, required_like_first};

pub const RULES: &[(&str, Rule)] = &[
    ("linear", linear),
    ("matmul", matmul),
    ("einsum", |c| c.einsum(c.text("equation", "")?, &c.args())),
    ("conv", conv),
    ("conv_transpose", conv_transpose),
    ("max_pool", |c| pool(c, Pooling::Max, c.x()?)),
    ("avg_pool", average_pool),
    ("l2_pool", l2_pool),
    ("softmax", |c| c.softmax(c.x()?, c.int("axis", -1)?, false)),
    ("batch_norm", batch_norm),
    ("instance_norm", instance_norm),
    ("layer_norm", layer_norm),
    ("l2_norm", l2_norm),
    ("local_response_norm", local_response),
    ("scaled_dot_product_attention", attention),
];

fn linear(c: &Cx) -> Result<ValueId> {
    let product = c.matmul_transposed((c.x()?, false), (required_like_first(c, 1)?, true))?;
    match like_first(c, 2)?.filter(|&bias| !c.is_filled_with(bias, 0.0)) {
        Some(bias) => c.add(product, bias),
        None => Ok(product),
    }
}

/// A constant takes the element type of the other operand.
fn matmul(c: &Cx) -> Result<ValueId> {
    let dtype = c.stored().dtype.unwrap_or(c.dtype(c.x()?));
    let left = (c.cast(c.x()?, dtype)?, c.flag("transpose_x")?);
    c.matmul_transposed(left, (c.cast(c.arg(1)?, dtype)?, c.flag("transpose_y")?))
}

fn window(c: &Cx, kernel: Vec<i64>) -> Result<Window> {
    let axes = kernel.len();
    let amounts = integers(c, "pad")?.unwrap_or_else(|| vec![0; 2 * axes]);
    let padding = match c.text("pad_type", "valid")? {
        "valid" => Padding::Explicit(vec![(0, 0); axes]),
        "custom" => {
            Padding::Explicit(amounts.as_chunks::<2>().0.iter().map(|&[before, after]| (before, after)).collect())
        }
        "same" => Padding::Same,
        "same_lower" => Padding::SameLower,
        other => unsupported!("its pad_type \"{other}\" is not supported"),
    };
    let window = Window {
        layout: Layout::ChannelsFirst,
        strides: integers(c, "strides")?.unwrap_or_else(|| vec![1; axes]),
        dilations: integers(c, "dilations")?.unwrap_or_else(|| vec![1; axes]),
        kernel,
        padding,
    };
    window.validate(window.layout.split(&c.ty(c.x()?))?.1.len())?;
    Ok(window)
}

fn with_filter(c: &Cx, filter: ValueId) -> Result<Vec<ValueId>> {
    Ok([c.x()?, filter].into_iter().chain(like_first(c, 2)?).collect())
}

fn conv(c: &Cx) -> Result<ValueId> {
    let filter = c.conv_filter(required_like_first(c, 1)?)?;
    let window = window(c, c.kernel_of(filter)?)?;
    c.emit(Conv { window, groups: c.int("groups", 1)?, activation: Activation::None }, &with_filter(c, filter)?)
}

/// Its padding is cut off the result. A stated shape may then add less than a stride at the end.
fn conv_transpose(c: &Cx) -> Result<ValueId> {
    let groups = c.int("groups", 1)?;
    ensure!((1..=limits::AXIS).contains(&groups), "it cannot have {groups} groups");
    let filter = c.transposed_conv_filter(required_like_first(c, 1)?, groups)?;
    let window = window(c, c.kernel_of(filter)?)?;
    let space = c.dims(c.x()?).split_off(2);
    let stated = integers(c, "output_shape")?;
    let mut crop = Vec::new();
    let mut sizes = Vec::new();
    for (axis, full_size) in ConvTranspose::full_sizes(&window, &space).into_iter().enumerate() {
        let stated = stated.as_ref().and_then(|shape| shape.get(axis + 2)).map(|&size| Dim::from(size));
        if let Padding::Explicit(pads) = &window.padding {
            let (before, after) = pads[axis];
            let size = full_size - before - after;
            let is_stale = stated.as_ref().is_some_and(|stated| {
                size.at_least(stated + 1) || stated.at_least(&size + window.strides[axis].max(window.dilations[axis]))
            });
            ensure!(!is_stale, "its output_shape does not fit {}", c.ty(c.x()?));
            crop.push(before.into());
            sizes.push(stated.unwrap_or(size));
        } else {
            let size = stated.unwrap_or_else(|| &space[axis] * window.strides[axis]);
            crop.push((full_size - &size).greatest(0) / 2);
            sizes.push(size);
        }
    }
    let window = Window { padding: window.no_padding(), ..window };
    c.emit(ConvTranspose { window, groups, crop, sizes }, &with_filter(c, filter)?)
}

fn pool(c: &Cx, kind: Pooling, x: ValueId) -> Result<ValueId> {
    let window = window(c, required_integers(c, "kernel_sizes")?)?;
    c.emit(Pool { kind, window, ceil: c.flag("ceil_mode")? }, &[x])
}

fn average_pool(c: &Cx) -> Result<ValueId> {
    let kind = if c.flag("exclude_padding_from_average")? { Pooling::Average } else { Pooling::AverageWithPadding };
    pool(c, kind, c.x()?)
}

fn l2_pool(c: &Cx) -> Result<ValueId> {
    if c.flag("ceil_mode")? {
        unsupported!("its ceil_mode is not supported");
    }
    let area: f64 = required_integers(c, "kernel_sizes")?.into_iter().map(|size| size as f64).product();
    c.precisely(c.x()?, |x| c.unary(Unary::Sqrt, c.mul(pool(c, Pooling::AverageWithPadding, c.square(x)?)?, area)?))
}

/// The optional input at `position`, or else a tensor of `dims` that is filled with `default`.
fn given_or_filled(c: &Cx, position: usize, default: f64, dims: Vec<Dim>) -> Result<ValueId> {
    like_first(c, position)?.map_or_else(|| c.filled(c.dtype(c.x()?), default, dims), Ok)
}

fn batch_norm(c: &Cx) -> Result<ValueId> {
    let mean = c.arg(1)?;
    let scale = given_or_filled(c, 3, 1.0, c.dims(mean))?;
    let offset = given_or_filled(c, 4, 0.0, c.dims(mean))?;
    c.batch_norm(c.x()?, 1, [scale, offset, mean, c.arg(2)?], c.float("epsilon", 1e-5)?)
}

fn instance_norm(c: &Cx) -> Result<ValueId> {
    let rank = c.rank(c.x()?);
    let mut result = c.standardize(c.x()?, &Vec::from_iter(2..rank as i64), c.float("epsilon", 1e-5)?)?;
    if let Some(scale) = like_first(c, 1)? {
        result = c.mul(result, c.lay_along(scale, 1, rank)?)?;
    }
    like_first(c, 2)?.map_or(Ok(result), |offset| c.add(result, c.lay_along(offset, 1, rank)?))
}

/// The primitive takes one last axis, so the axes are moved to the end and merged.
fn layer_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axes = c.axis_set(x, &axes_or_all(c)?)?;
    let others = Vec::from_iter((0..c.rank(x)).filter(|axis| !axes.contains(axis)));
    let order = [&others[..], &axes].concat();
    let moved = c.transpose(x, &order)?;
    let length = Dim::product(&permute(&c.dims(x), &axes));
    let rows = c.reshape(moved, [permute(&c.dims(x), &others), vec![length.clone()]].concat())?;
    let scale = c.flatten(given_or_filled(c, 1, 1.0, vec![length.clone()])?)?;
    let offset = c.flatten(given_or_filled(c, 2, 0.0, vec![length])?)?;
    let normalized = c.emit(LayerNorm { epsilon: Float(c.float("epsilon", 1e-5)? as f32) }, &[rows, scale, offset])?;
    c.transpose(c.reshape(normalized, c.dims(moved))?, &inverse(&order))
}

fn l2_norm(c: &Cx) -> Result<ValueId> {
    let epsilon = c.float("epsilon", 1e-6)?;
    c.precisely(c.x()?, |x| {
        let squares = c.reduce(Reduction::Sum, c.square(x)?, &[-3, -2, -1], true)?;
        c.mul(x, c.unary(Unary::Rsqrt, c.add(squares, epsilon)?)?)
    })
}

fn local_response(c: &Cx) -> Result<ValueId> {
    let size = c.required_int("size")?;
    ensure!((1..=limits::AXIS).contains(&size), "its size cannot be {size}");
    let numbers = [c.float("k", 1.0)?, c.float("alpha", 1e-4)? / size as f64, c.float("beta", 0.75)?];
    c.local_response(c.x()?, 1, (size / 2, (size - 1) / 2), numbers)
}

fn attention(c: &Cx) -> Result<ValueId> {
    let (queries, scale) = c.with_usual_scale(c.x()?)?;
    let keys = c.arg(1)?;
    let values = c.arg(2)?;
    if c.rank(queries) == 4 {
        let operands = AttentionOperands { mask: c.optional(3), ..AttentionOperands::new(queries, keys, values) };
        return c.attention(Attention { scale, ..Attention::default() }, operands);
    }
    let scores = c.mul(c.matmul_transposed((queries, false), (keys, true))?, f64::from(scale.0))?;
    let masked = match c.optional(3) {
        Some(mask) if c.dtype(mask) == DType::Bool => c.select(mask, scores, f64::NEG_INFINITY)?,
        Some(mask) => c.add(scores, c.cast(mask, c.dtype(scores))?)?,
        None => scores,
    };
    c.matmul(c.softmax(masked, -1, false)?, values)
}
