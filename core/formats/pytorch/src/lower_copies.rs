//! Lowers the ops that copy elements into a new tensor: joining, repeating, rolling, shuffling and padding.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, PadMode, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::arguments::{Argument, Arguments};
use crate::lower_views::axis_or_scalar;

pub const RULES: &[(&str, Rule)] = &[
    ("clone contiguous alias alias_copy lift lift_fresh lift_fresh_copy _lazy_clone", |c| c.x()),
    ("detach detach_copy", |c| c.stop_gradient(c.x()?)),
    ("copy", |c| fitted(c, c.get("src").tensor_as(c.dtype(c.x()?))?, c.dims(c.x()?))),
    ("cat concat concatenate", |c| join(c, &parts(c)?, c.get("dim").or(0).int()?)),
    ("stack", |c| c.stack(&parts(c)?, c.get("dim").or(0).int()?)),
    ("hstack", |c| {
        let parts = each(parts(c)?, &|part| c.with_rank(part, 1))?;
        join(c, &parts, i64::from(parts.first().is_some_and(|&first| c.rank(first) > 1)))
    }),
    ("vstack row_stack", |c| join(c, &each(parts(c)?, &|part| c.with_rank(part, 2))?, 0)),
    ("dstack", |c| join(c, &each(parts(c)?, &|part| at_least_3d(c, part))?, 2)),
    ("column_stack", |c| join(c, &each(parts(c)?, &|part| c.lay_along(part, 0, c.rank(part).max(2)))?, 1)),
    ("repeat", |c| tile(c, c.get("repeats").sizes()?)),
    ("tile", |c| tile(c, c.get("dims").sizes()?)),
    ("flip", |c| {
        let axes = c.get("dims").ints()?.into_iter().map(|axis| axis_or_scalar(c, c.x()?, axis));
        c.reverse(c.x()?, &axes.collect::<Result<Vec<_>>>()?)
    }),
    ("fliplr", |c| c.reverse(c.x()?, &[1])),
    ("flipud", |c| c.reverse(c.x()?, &[0])),
    ("roll", roll),
    ("tril", |c| c.select(c.binary(Binary::LessEqual, c.diagonals(c.x()?)?, boundary(c)?)?, c.x()?, 0.0)),
    ("triu", |c| c.select(c.binary(Binary::LessEqual, boundary(c)?, c.diagonals(c.x()?)?)?, c.x()?, 0.0)),
    ("pixel_shuffle", |c| shuffle_pixels(c, c.get("upscale_factor").int()?, false)),
    ("pixel_unshuffle", |c| shuffle_pixels(c, c.get("downscale_factor").int()?, true)),
    ("channel_shuffle native_channel_shuffle", |c| c.shuffle_channels(c.x()?, c.get("groups").size()?)),
    ("view_as_real view_as_real_copy", |c| c.stack(&c.both_parts(c.x()?)?, -1)),
    ("view_as_complex view_as_complex_copy", |c| {
        let parts = c.unstack(c.x()?, -1, 2)?;
        c.complex((parts[0], Some(parts[1])))
    }),
    ("constant_pad_nd", |c| pad(c, "pad", PadMode::Constant)),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", |c| pad(c, "padding", PadMode::Reflect)),
    ("replication_pad1d replication_pad2d replication_pad3d", |c| pad(c, "padding", PadMode::Edge)),
    ("_pad_circular", |c| pad(c, "pad", PadMode::Wrap)),
    ("pad", |c| match c.get("mode").or("constant").text()? {
        "constant" => pad(c, "pad", PadMode::Constant),
        "reflect" => pad(c, "pad", PadMode::Reflect),
        "replicate" => pad(c, "pad", PadMode::Edge),
        "circular" => pad(c, "pad", PadMode::Wrap),
        other => bail!("{other} is not a mode of padding"),
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("atleast_1d", |c| each(operands(c), &|x| c.with_rank(x, 1))),
    ("atleast_2d", |c| each(operands(c), &|x| c.with_rank(x, 2))),
    ("atleast_3d", |c| each(operands(c), &|x| at_least_3d(c, x))),
    ("broadcast_tensors", |c| broadcast_together(c, operands(c))),
    ("meshgrid", |c| match c.get("indexing").or("ij").text()? {
        "ij" => grids(c, operands(c)),
        "xy" => Ok(with_first_two_swapped(grids(c, with_first_two_swapped(operands(c)))?)),
        other => bail!("{other} is not a way of indexing"),
    }),
];

fn each(values: Vec<ValueId>, change: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<Vec<ValueId>> {
    values.into_iter().map(change).collect()
}

/// The one tensor of an op, or the list that another of its overloads takes.
fn operands(c: &Cx) -> Vec<ValueId> {
    c.ignore(&["tensors"]);
    c.args()
}

/// The tensors to join, in the type of the result.
pub fn parts(c: &Cx) -> Result<Vec<ValueId>> {
    each(c.get("tensors").tensors()?, &|part| c.cast(part, c.result_dtype()?))
}

/// For old programs' sake, an empty vector may be joined to a tensor of any shape.
fn join(c: &Cx, parts: &[ValueId], axis: i64) -> Result<ValueId> {
    let shaped: Vec<ValueId> = parts.iter().copied().filter(|&part| c.dims(part) != [Dim::ZERO]).collect();
    if shaped.is_empty() { c.concat(parts, 0) } else { c.concat(&shaped, axis) }
}

fn at_least_3d(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.lay_along(c.with_rank(x, 2)?, 0, c.rank(x).max(3))
}

/// Broadcasts what is assigned to a tensor of `dims`. It may have further leading axes of length 1.
pub fn fitted(c: &Cx, source: ValueId, dims: Vec<Dim>) -> Result<ValueId> {
    let surplus: Vec<usize> = (0..c.rank(source).saturating_sub(dims.len())).collect();
    c.broadcast_to(c.squeeze(source, &surplus)?, dims)
}

pub fn broadcast_together(c: &Cx, tensors: Vec<ValueId>) -> Result<Vec<ValueId>> {
    let rank = tensors.iter().map(|&x| c.rank(x)).max().unwrap_or(0);
    let mut dims = vec![Dim::ONE; rank];
    for &x in &tensors {
        for (size, next) in dims.iter_mut().rev().zip(c.dims(x).iter().rev()) {
            *size = size.broadcast(next).ok_or_else(|| invalid!("cannot broadcast {size} and {next}"))?;
        }
    }
    each(tensors, &|x| c.broadcast_to(x, dims.clone()))
}

/// Lays each vector along an axis, in order, and repeats it along the others.
pub fn grids(c: &Cx, vectors: Vec<ValueId>) -> Result<Vec<ValueId>> {
    let along_axis = |(axis, &vector): (usize, &ValueId)| c.lay_along(c.flatten(vector)?, axis, vectors.len());
    broadcast_together(c, vectors.iter().enumerate().map(along_axis).collect::<Result<_>>()?)
}

fn with_first_two_swapped(mut values: Vec<ValueId>) -> Vec<ValueId> {
    if values.len() > 1 {
        values.swap(0, 1);
    }
    values
}

fn tile(c: &Cx, repeats: Vec<Dim>) -> Result<ValueId> {
    let x = c.with_rank(c.x()?, repeats.len())?;
    let repeats = [vec![Dim::ONE; c.rank(x) - repeats.len()], repeats].concat();
    c.emit(Tile { repeats }, &[x])
}

/// With no axes given, the tensor is rolled as one vector.
fn roll(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let shifts = c.get("shifts").sizes()?;
    let axes = c.get("dims").optional(Argument::ints)?.unwrap_or_default();
    ensure!(shifts.len() == axes.len().max(1), "the shifts {} do not fit the axes {}", list(&shifts), list(&axes));
    let mut rolled = if axes.is_empty() { c.flatten(x)? } else { c.with_rank(x, 1)? };
    for (position, shift) in shifts.iter().enumerate() {
        let axis = c.axis(rolled, axes.get(position).copied().unwrap_or(0))?;
        let length = c.dims(rolled).swap_remove(axis);
        let period = length.greatest(1);
        let wrapped = shift - shift / &period * &period;
        let staying = &length - &wrapped;
        let halves = [c.narrow(rolled, axis, &staying, wrapped)?, c.narrow(rolled, axis, 0, staying)?];
        rolled = c.concat(&halves, axis as i64)?;
    }
    c.reshape(rolled, c.dims(x))
}

/// The last diagonal that a triangle has.
fn boundary(c: &Cx) -> Result<ValueId> {
    let diagonal = c.get("diagonal").or(0).size()?;
    let in_range = diagonal.known().map(|diagonal| diagonal.clamp(i32::MIN.into(), i32::MAX.into()).into());
    c.sizes(DType::I32, &[], vec![in_range.unwrap_or(diagonal)])
}

/// Any number of axes may come before the channels.
fn shuffle_pixels(c: &Cx, block: i64, inverse: bool) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let (batch, image) = dims.split_at(c.axis(c.x()?, -3)?);
    let images = c.reshape(c.x()?, [&[Dim::product(batch)], image].concat())?;
    let shuffled = c.shuffle_pixels(images, block, inverse)?;
    c.reshape(shuffled, [batch, &c.dims(shuffled)[1..]].concat())
}

/// The argument `name` has a pair of amounts for each axis, from the last axis back. A negative amount crops.
fn pad(c: &Cx, name: &str, mode: PadMode) -> Result<ValueId> {
    let x = c.x()?;
    let amounts = c.get(name).sizes()?;
    let dims = c.dims(x);
    ensure!(amounts.len() % 2 == 0 && amounts.len() <= 2 * dims.len(), "cannot pad by {}", list(&amounts));
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); dims.len()];
    let mut crops = Vec::new();
    // Only circular padding leaves out what is cropped. A reflection may reach into it.
    let crops_first = mode == PadMode::Wrap;
    for (axis, pair) in (0..dims.len()).rev().zip(amounts.chunks(2)) {
        pads[axis] = (pair[0].greatest(0), pair[1].greatest(0));
        let padded = &dims[axis] + &pair[0] + &pair[1];
        let size = if crops_first { padded - &pads[axis].0 - &pads[axis].1 } else { padded };
        crops.push((axis, SliceAxis { start: &pads[axis].0 - &pair[0], size, step: 1 }));
    }
    let fill = Some(c.get("value").or(0).tensor_as(c.dtype(x))?);
    if crops_first { c.pad(c.slice(x, crops)?, pads, mode, fill) } else { c.slice(c.pad(x, pads, mode, fill)?, crops) }
}
