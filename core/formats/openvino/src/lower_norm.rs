//! Lowers OpenVINO's softmax and normalisation layers.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Layout, Padding, Pool, Pooling, Reduction, Unary, Window};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::settings::{axes_from, ints, is_on, opset, word};

pub const RULES: &[(&str, Rule)] = &[
    ("Softmax LogSoftmax", |c| c.softmax(c.x()?, c.int("axis", 1)?, c.is("LogSoftmax"))),
    ("BatchNormInference", batch_norm),
    ("MVN", mean_variance),
    ("GroupNormalization", group_norm),
    ("NormalizeL2", normalize_l2),
    ("GRN", |c| {
        let bias = c.float("bias", 0.0)?;
        c.precisely(c.x()?, |x| c.div(x, c.unary(Unary::Sqrt, c.add(sum_of_squares(c, x, &[1])?, bias)?)?))
    }),
    ("LRN", local_response),
];

/// Before opset 5 the data comes after the scale and the offset.
fn batch_norm(c: &Cx) -> Result<ValueId> {
    let [data, scale, offset] = if opset(c)? < 5 { [2, 0, 1] } else { [0, 1, 2] };
    let vectors = [c.arg(scale)?, c.arg(offset)?, c.arg(3)?, c.arg(4)?];
    c.batch_norm(c.arg(data)?, 1, vectors, c.float("epsilon", 0.0)?)
}

fn mean_variance(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let listed = if opset(c)? < 6 { ints(c, "reduction_axes")? } else { c.ints_at(1)? };
    let first_axis = if c.flag("across_channels")? { 1 } else { 2 };
    let axes = if listed.is_empty() && opset(c)? < 6 { axes_from(c, x, first_axis) } else { listed };
    let epsilon = c.float("eps", 0.0)?;
    let is_inside_root = word(c, "eps_mode", "inside_sqrt")? == "inside_sqrt";
    if !is_on(c, "normalize_variance")? {
        return c.sub(x, c.reduce(Reduction::Mean, x, &axes, true)?);
    }
    if is_inside_root {
        return c.standardize(x, &axes, epsilon);
    }
    c.precisely(x, |x| {
        let (mean, variance) = c.moments(x, &axes)?;
        c.div(c.sub(x, mean)?, c.add(c.unary(Unary::Sqrt, variance)?, epsilon)?)
    })
}

fn group_norm(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let groups = c.required_int("num_groups")?;
    let ([batch, channels, space @ ..], 1..) = (&dims[..], groups) else { bail!("it needs channels, and a group") };
    let grouped = c.reshape(x, vec![batch.clone(), groups.into(), channels / groups * Dim::product(space)])?;
    let standard = c.reshape(c.standardize(grouped, &[2], c.float("epsilon", 0.0)?)?, dims.clone())?;
    let by_channel = |position| c.lay_along(c.arg(position)?, 1, dims.len());
    c.add(c.mul(standard, by_channel(1)?)?, by_channel(2)?)
}

fn sum_of_squares(c: &Cx, x: ValueId, axes: &[i64]) -> Result<ValueId> {
    c.reduce(Reduction::Sum, c.square(x)?, axes, true)
}

fn normalize_l2(c: &Cx) -> Result<ValueId> {
    let axes = c.ints_at(1)?;
    if axes.is_empty() {
        unsupported!("normalising along no axes is not supported");
    }
    let epsilon = c.float("eps", 0.0)?;
    let adds = word(c, "eps_mode", "add")? == "add";
    c.precisely(c.x()?, |x| {
        let squares = sum_of_squares(c, x, &axes)?;
        c.mul(x, c.unary(Unary::Rsqrt, if adds { c.add(squares, epsilon)? } else { c.max(squares, epsilon)? })?)
    })
}

fn local_response(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let size = c.required_int("size")?;
    let alpha = c.float("alpha", 0.0)?;
    let beta = c.float("beta", 0.0)?;
    let bias = c.float("bias", 1.0)?;
    let reach = (size / 2, size / 2);
    match c.axis_set(x, &c.ints_at(1)?)?[..] {
        _ if size % 2 != 1 => unsupported!("only windows of an odd size are supported"),
        [axis] => c.local_response(x, axis, reach, [bias, alpha / size as f64, beta]),
        [2, 3] if c.rank(x) == 4 => {
            let window = Window {
                layout: Layout::ChannelsFirst,
                kernel: vec![size; 2],
                strides: vec![1; 2],
                dilations: vec![1; 2],
                padding: Padding::Explicit(vec![reach; 2]),
            };
            let mean = c.emit(Pool { kind: Pooling::AverageWithPadding, window, ceil: false }, &[c.square(x)?])?;
            c.div(x, c.pow(c.add(c.mul(mean, alpha)?, bias)?, beta)?)
        }
        _ => unsupported!("only one axis, or the two of an image, are supported"),
    }
}
