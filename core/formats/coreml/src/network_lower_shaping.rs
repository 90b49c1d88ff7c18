//! Lowers a neural network's layers that make, reshape and join tensors.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{PadMode, Tile, inverse, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_settings::{Settings, as_floats, at_least_a_vector, integers_at, on_images};

pub const RULES: &[(&str, Rule)] = &[
    ("AsFeature", as_feature),
    ("ToFiveAxes", |c| {
        let x = c.x()?;
        c.with_rank(if c.rank(x) < 3 { c.unsqueeze(x, &[-2, -1])? } else { x }, 5)
    }),
    ("Copy", |c| c.x()),
    ("LoadConstant", |c| c.with_rank(Settings::of(c).weights(c, "data")?, 5)),
    ("LoadConstantND", |c| Settings::of(c).weights(c, "data")),
    ("GetShape", |c| as_floats(c, c.sizes(DType::I32, &[c.rank(c.x()?)], c.dims(c.x()?))?)),
    ("FillLike FillStatic FillDynamic", |c| c.filled(DType::F32, Settings::of(c).float("value"), target_shape(c, 0)?)),
    ("BroadcastToLike BroadcastToStatic BroadcastToDynamic", |c| c.broadcast_to(c.x()?, target_shape(c, 1)?)),
    ("ReshapeLike ReshapeStatic ReshapeDynamic", |c| c.reshape_inferring(c.x()?, target_shape(c, 1)?)),
    ("RankPreservingReshape", |c| {
        let kept = |(wanted, size): (Dim, Dim)| if wanted.is(0) { size } else { wanted };
        c.reshape_inferring(c.x()?, target_shape(c, 1)?.into_iter().zip(c.dims(c.x()?)).map(kept).collect())
    }),
    ("RangeStatic RangeDynamic", range),
    ("Flatten", |c| on_images(c, c.x()?, &|x| flatten(c, x))),
    ("FlattenTo2D", flatten_to_matrix),
    ("Reshape", reshape_images),
    ("ExpandDims", |c| c.unsqueeze(c.x()?, &Settings::of(c).ints("axes"))),
    ("Squeeze", |c| {
        let layer = Settings::of(c);
        let axes = if layer.flag("squeezeAll") { vec![] } else { layer.ints("axes") };
        at_least_a_vector(c, c.squeeze_some_or_all(c.x()?, &axes)?)
    }),
    ("Transpose", |c| c.transpose_by(c.x()?, &Settings::of(c).ints("axes"))),
    ("Permute", permute_images),
    ("Concat", |c| c.concat(&c.args(), if Settings::of(c).flag("sequenceConcat") { -5 } else { -3 })),
    ("ConcatND", concat),
    ("Stack", |c| c.stack(&c.args(), Settings::of(c).int("axis"))),
    ("Tile", |c| {
        let repeats =
            if c.optional(1).is_some() { c.read_sizes(integers_at(c, 1)?)? } else { Settings::of(c).sizes("reps") };
        tile(c, repeats)
    }),
    ("SequenceRepeat", |c| tile(c, [Settings::of(c).int("nRepetitions").max(1), 1, 1, 1, 1].map(Dim::from).into())),
    ("ConstantPadding", pad),
    ("Reverse", |c| {
        let flags = Settings::of(c).ints("reverseDim");
        c.reverse(c.x()?, &(0..flags.len()).filter(|&axis| flags[axis] != 0).collect::<Vec<_>>())
    }),
];

/// The result's stored shape counts only if it is fixed, and holds as many elements as the input.
fn as_feature(c: &Cx) -> Result<ValueId> {
    let stored = c.stored();
    let x = c.cast(c.x()?, stored.dtype.unwrap_or(DType::F32))?;
    let fixed = |size: &Size| if let Size::Fixed(size) = size { Some(Dim::from(*size as i64)) } else { None };
    match stored.shape.and_then(|sizes| sizes.iter().map(fixed).collect::<Option<Vec<_>>>()) {
        Some(dims) if Dim::product(&dims) == Dim::product(&c.dims(x)) => c.reshape(x, dims),
        _ => Ok(x),
    }
}

/// The shape that a layer has as a field, or takes from its input at `position`, as its name says.
fn target_shape(c: &Cx, position: usize) -> Result<Vec<Dim>> {
    match c.node.op.as_str() {
        "ReshapeDynamic" => c.read_values(integers_at(c, position)?),
        op if op.ends_with("Dynamic") => c.read_sizes(integers_at(c, position)?),
        op if op.ends_with("Like") => Ok(c.dims(c.arg(position)?)),
        _ => Ok(Settings::of(c).sizes("targetShape")),
    }
}

fn range(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let bound = |position, name| c.optional(position).map_or_else(|| c.scalar(DType::F32, layer.float(name)), Ok);
    c.range(bound(1, "startValue")?, bound(0, "endValue")?, bound(2, "stepSizeValue")?)
}

fn has_channels_last(c: &Cx) -> bool {
    Settings::of(c).word("mode") == "CHANNEL_LAST"
}

fn flatten(c: &Cx, images: ValueId) -> Result<ValueId> {
    let dims = c.dims(images);
    let ordered = if has_channels_last(c) { c.move_axis(images, 1, 3)? } else { images };
    c.reshape(ordered, vec![dims[0].clone(), Dim::product(&dims[1..]), Dim::ONE, Dim::ONE])
}

fn flatten_to_matrix(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let axis = Settings::of(c).int("axis");
    let (rows, columns) = dims.split_at(if axis == dims.len() as i64 { dims.len() } else { c.axis(x, axis)? });
    c.reshape(x, vec![Dim::product(rows), Dim::product(columns)])
}

/// The target is channels, height and width, which may follow the sequence's length. The batch stays.
fn reshape_images(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let (length, image) = match &target_shape(c, 0)?[..] {
        [length, image @ ..] if image.len() == 3 => (Some(length.clone()), image.to_vec()),
        image => (None, image.to_vec()),
    };
    ensure!(dims.len() == 5 && image.len() == 3, "it takes 5 axes, and a target of 3 or 4");
    // With the batch first, each of its sequences is reshaped separately.
    let order = if has_channels_last(c) { [1, 0, 3, 4, 2] } else { [1, 0, 2, 3, 4] };
    let target = [&[length.unwrap_or(dims[0].clone()), dims[1].clone()], &image[..]].concat();
    c.transpose(c.reshape_inferring(c.transpose(x, &order)?, permute(&target, &order))?, &inverse(&order))
}

/// The order is of the sequence, the channels, the height and the width. The batch stays second.
fn permute_images(c: &Cx) -> Result<ValueId> {
    let mut order: Vec<i64> = Settings::of(c)
        .ints("axis")
        .into_iter()
        .map(|axis| if axis > 0 { axis.saturating_add(1) } else { axis })
        .collect();
    if order.is_empty() {
        return c.x();
    }
    order.insert(1, 1);
    c.transpose_by(c.x()?, &order)
}

fn concat(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let parts = c.args();
    let axis = c.axis(c.x()?, layer.int("axis"))?;
    if !layer.flag("interleave") {
        return c.concat(&parts, axis as i64);
    }
    let mut dims = c.dims(c.x()?);
    dims[axis] = &dims[axis] * parts.len();
    c.reshape(c.stack(&parts, axis as i64 + 1)?, dims)
}

/// The `repeats` are for the last axes.
fn tile(c: &Cx, repeats: Vec<Dim>) -> Result<ValueId> {
    Settings::of(c);
    let x = c.x()?;
    c.emit(Tile { repeats: [vec![Dim::ONE; c.rank(x).saturating_sub(repeats.len())], repeats].concat() }, &[x])
}

fn pad(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let amounts = if c.optional(1).is_some() { c.read_sizes(integers_at(c, 1)?)? } else { layer.sizes("padAmounts") };
    ensure!(amounts.len() == 2 * c.rank(x), "it needs two amounts for each axis");
    let mut pads = Vec::new();
    for ([before, after], size) in amounts.as_chunks::<2>().0.iter().zip(c.dims(x)) {
        let amount = |given: &Dim| {
            if layer.flag("padToGivenOutputSizeMode") { (given - &size).greatest(0) } else { given.clone() }
        };
        pads.push((amount(before), amount(after)));
    }
    c.pad(x, pads, PadMode::Constant, Some(c.scalar(DType::F32, layer.float("value"))?))
}
