//! Lowers the ops that make tensors, and those that reshape, cut and join them.

use tensorlathe_builder::clamped_range;
use tensorlathe_builder::update::update_at;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, CumSum, PadMode, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::dialect::{axes_or_all, integers, required_integers};

pub const RULES: &[(&str, Rule)] = &[
    ("shape", |c| c.sizes(DType::I32, &[c.rank(c.x()?)], c.dims(c.x()?))),
    ("fill", |c| fill(c, c.sizes_at(0)?)),
    ("fill_like", |c| fill(c, c.dims(c.x()?))),
    ("range_1d", |c| c.range(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("one_hot", one_hot),
    ("reshape", reshape),
    ("reshape_like", reshape_like),
    ("expand_dims", |c| c.unsqueeze(c.x()?, &required_integers(c, "axes")?)),
    ("squeeze", squeeze),
    ("flatten2d", flatten),
    ("transpose", |c| c.transpose_by(c.x()?, &required_integers(c, "perm")?)),
    ("concat", concat),
    ("stack", |c| c.stack(&c.args(), c.required_int("axis")?)),
    ("tile", |c| c.emit(Tile { repeats: c.sizes_at(1)? }, &[c.x()?])),
    ("pad", pad),
    ("reverse", |c| c.reverse(c.x()?, &c.axis_set(c.x()?, &axes_or_all(c)?)?)),
    ("reverse_sequence", reverse_sequence),
    ("slice_by_index", slice_by_index),
    ("slice_by_size", slice_by_size),
    ("slice_update", slice_update),
    ("sliding_windows", sliding_windows),
    ("band_part", band_part),
    ("cumsum", cumsum),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("split", split)];

fn fill(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    c.broadcast_to(c.optional(1).map_or_else(|| c.scalar(DType::F32, 0.0), Ok)?, dims)
}

fn one_hot(c: &Cx) -> Result<ValueId> {
    let on = c.optional(2).map_or_else(|| c.scalar(DType::I32, 1.0), Ok)?;
    let off = c.optional(3).map_or_else(|| c.scalar(c.dtype(on), 0.0), Ok)?;
    c.one_hot(c.x()?, only(c.sizes_at(1)?)?, c.int("axis", -1)?, [on, off])
}

/// A size of 0 copies the input's that lies as far from the end.
fn reshape(c: &Cx) -> Result<ValueId> {
    let mut given = c.dims(c.x()?);
    let mut target = c.values_at(1)?;
    for size in target.iter_mut().rev() {
        let copied = given.pop().unwrap_or(Dim::ONE);
        if size.is(0) {
            *size = copied;
        }
    }
    c.reshape_inferring(c.x()?, target)
}

/// The shape is a run of sizes from each of the further inputs.
fn reshape_like(c: &Cx) -> Result<ValueId> {
    let begins = required_integers(c, "begins")?;
    let ends = required_integers(c, "ends")?;
    let end_masks = required_integers(c, "end_masks")?;
    let mut target = Vec::new();
    for (((reference, begin), end), reaches_end) in c.args().into_iter().skip(1).zip(begins).zip(ends).zip(end_masks) {
        let dims = c.dims(reference);
        let rank = dims.len() as i64;
        let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let end = if reaches_end != 0 { dims.len() } else { position(end) };
        target.extend_from_slice(dims.get(position(begin)..end).unwrap_or_default());
    }
    c.reshape(c.x()?, target)
}

/// An axis that is named, but is longer than 1, stays. The stored rank tells what becomes of one of free length.
fn squeeze(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let mut axes = c.axis_set(x, &axes_or_all(c)?)?;
    axes.retain(|&axis| !dims[axis].differs(&Dim::ONE));
    if c.stored().shape.is_some_and(|shape| shape.len() + axes.len() != dims.len()) {
        axes.retain(|&axis| dims[axis].is(1));
    }
    c.squeeze(x, &axes)
}

fn flatten(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let axis = c.int("axis", 1)?;
    let (rows, columns) = dims.split_at(if axis == dims.len() as i64 { dims.len() } else { c.axis(x, axis)? });
    c.reshape(x, vec![Dim::product(rows), Dim::product(columns)])
}

fn concat(c: &Cx) -> Result<ValueId> {
    let parts = c.args().into_iter().map(|part| c.with_rank(part, 1)).collect::<Result<Vec<_>>>()?;
    let axis = c.required_int("axis")?;
    let joined = c.concat(&parts, axis)?;
    if !c.flag("interleave")? {
        return Ok(joined);
    }
    c.reshape(c.stack(&parts, c.axis(joined, axis)? as i64 + 1)?, c.dims(joined))
}

fn split(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let axis = c.axis(x, c.required_int("axis")?)?;
    c.attr("num_splits");
    match integers(c, "split_sizes")? {
        Some(sizes) => c.split(x, axis, &Vec::from_iter(sizes.into_iter().map(Dim::from))),
        None => c.split_evenly(x, axis, c.node.outputs.len()),
    }
}

/// The amounts are pairs, for the last axes.
fn pad(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let amounts = c.sizes_at(1)?;
    let (pairs, rest) = amounts.as_chunks::<2>();
    ensure!(rest.is_empty() && pairs.len() <= c.rank(x), "{} amounts do not pad {}", amounts.len(), c.ty(x));
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x) - pairs.len()];
    pads.extend(pairs.iter().map(|[before, after]| (before.clone(), after.clone())));
    let mode = match c.text("mode", "constant")? {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Edge,
        mode => unsupported!("its mode \"{mode}\" is not supported"),
    };
    c.pad(x, pads, mode, Some(c.scalar(c.dtype(x), c.float("constant_val", 0.0)?)?))
}

fn reverse_sequence(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    c.reverse_sequence(x, c.arg(1)?, [c.axis(x, c.int("batch_axis", 0)?)?, c.axis(x, c.int("seq_axis", 0)?)?])
}

/// What a slice by indices takes of each axis, and the axes that it drops.
struct Indexed {
    ranges: Vec<SliceAxis>,
    dropped: Vec<usize>,
}

fn from_start(position: &Dim, length: &Dim) -> Dim {
    position + position.is_less(0) * length
}

/// `begin_position` is that of the input with the starts, which the ends follow.
fn indexed(c: &Cx, begin_position: usize) -> Result<Indexed> {
    let dims = c.dims(c.x()?);
    let begins = c.values_at(begin_position)?;
    let ends = c.values_at(begin_position + 1)?;
    let for_each_axis = |name: &str, default: i64| -> Result<Vec<i64>> {
        let values = integers(c, name)?.unwrap_or_else(|| vec![default; dims.len()]);
        ensure!(values.len() == dims.len(), "its {name} has {} items for {} axes", values.len(), dims.len());
        Ok(values)
    };
    let strides = for_each_axis("stride", 1)?;
    let lacks_begin = for_each_axis("begin_mask", 0)?;
    let lacks_end = for_each_axis("end_mask", 0)?;
    let is_dropped = for_each_axis("squeeze_mask", 0)?;
    ensure!(begins.len() == dims.len() && ends.len() == dims.len(), "it needs a begin and an end for each axis");

    let mut indexed = Indexed { ranges: vec![], dropped: vec![] };
    for (axis, length) in dims.iter().enumerate() {
        let begin = (lacks_begin[axis] == 0).then_some(&begins[axis]);
        if is_dropped[axis] != 0 {
            let start = begin.map_or(Dim::ZERO, |begin| from_start(begin, length));
            indexed.ranges.push(SliceAxis { start, size: Dim::ONE, step: 1 });
            indexed.dropped.push(axis);
        } else {
            let end = (lacks_end[axis] == 0).then_some(&ends[axis]);
            indexed.ranges.push(clamped_range(length, begin, end, strides[axis])?);
        }
    }
    Ok(indexed)
}

fn slice_by_index(c: &Cx) -> Result<ValueId> {
    let Indexed { ranges, dropped } = indexed(c, 1)?;
    c.squeeze(c.slice(c.x()?, ranges.into_iter().enumerate())?, &dropped)
}

/// A size of -1 reaches to the end.
fn slice_by_size(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let begins = c.values_at(1)?;
    let sizes = c.values_at(2)?;
    ensure!(begins.len() == dims.len() && sizes.len() == dims.len(), "it needs a begin and a size for each axis");
    let range = |((length, begin), size): ((&Dim, &Dim), &Dim)| {
        let start = from_start(begin, length);
        let size = size + size.is_less(0) * (length - &start - size);
        SliceAxis { start, size, step: 1 }
    };
    c.slice(c.x()?, dims.iter().zip(&begins).zip(&sizes).map(range).enumerate())
}

fn slice_update(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let Indexed { ranges, dropped } = indexed(c, 2)?;
    let update = c.unsqueeze(c.arg(1)?, &Vec::from_iter(dropped.into_iter().map(|axis| axis as i64)))?;
    let fits =
        c.rank(update) == ranges.len() && !c.dims(update).iter().zip(&ranges).any(|(n, range)| n.differs(&range.size));
    ensure!(fits, "the update {} does not fit the slice", c.ty(update));
    if ranges.iter().all(|range| range.step == 1) {
        let starts = ranges.into_iter().map(|range| c.sizes(DType::I32, &[], vec![range.start]));
        return update_at(c, x, update, &starts.collect::<Result<Vec<_>>>()?);
    }
    let dims = c.dims(x);
    let all_positions = c.reshape(c.iota(DType::I32, Dim::product(&dims))?, dims.clone())?;
    let positions = c.flatten(c.slice(all_positions, ranges.into_iter().enumerate())?)?;
    c.reshape(c.scatter_rows(c.flatten(x)?, positions, c.flatten(update)?, None)?, dims)
}

fn sliding_windows(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let size = c.required_int("size")?;
    let stride = c.int("stride", 1)?;
    ensure!(size > 0 && stride > 0, "its size and its stride must be positive");
    c.frames(x, c.axis(x, c.required_int("axis")?)?, &size.into(), &stride.into())
}

/// A negative number of diagonals keeps all on that side.
fn band_part(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let diagonals = c.diagonals(x)?;
    let count = |name: &str| c.int(name, -1).map(|count| if count < 0 { f64::from(i32::MAX) } else { count as f64 });
    let is_above_lowest = c.binary(Binary::LessEqual, -count("lower")?, diagonals)?;
    let is_below_highest = c.binary(Binary::LessEqual, diagonals, count("upper")?)?;
    c.select(c.binary(Binary::And, is_above_lowest, is_below_highest)?, x, 0.0)
}

fn cumsum(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    c.emit(CumSum { axis, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? }, &[x])
}
