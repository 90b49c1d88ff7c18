//! Lowers OpenVINO's ops that make, reshape, join and pad tensors.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{PadMode, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::settings::{axes_at, axis_at, scalar_at, size_at, word};

pub const RULES: &[(&str, Rule)] = &[
    ("ShapeOf", |c| c.sizes(c.dtype_attr("output_type", DType::I64)?, &[c.rank(c.x()?)], c.dims(c.x()?))),
    ("Range", |c| {
        let dtype = c.dtype_attr("output_type", c.dtype(c.x()?))?;
        c.range(c.cast(c.x()?, dtype)?, c.cast(c.arg(1)?, dtype)?, c.cast(c.arg(2)?, dtype)?)
    }),
    ("Eye", eye),
    ("Reshape", reshape),
    ("Squeeze", squeeze),
    ("Unsqueeze", |c| c.unsqueeze(c.x()?, &c.ints_at(1)?)),
    ("Transpose", |c| {
        let order = c.ints_at(1)?;
        let reversed: Vec<i64> = (0..c.rank(c.x()?) as i64).rev().collect();
        c.transpose_by(c.x()?, if order.is_empty() { &reversed } else { &order })
    }),
    ("Concat", |c| c.concat(&c.args(), c.required_int("axis")?)),
    ("Broadcast", broadcast),
    ("Tile", |c| {
        let repeats = c.sizes_at(1)?;
        let x = c.with_rank(c.x()?, repeats.len())?;
        c.emit(Tile { repeats: with_leading_ones(repeats, c.rank(x)) }, &[x])
    }),
    ("Pad", pad),
    ("Reverse", reverse),
    ("Roll", roll),
    ("ShuffleChannels", shuffle_channels),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("Split", |c| {
        let parts = c.node.outputs.len();
        ensure!(c.required_int("num_splits")? == parts as i64, "it needs an output for each of its parts");
        c.split_evenly(c.x()?, axis_at(c, 1)?, parts)
    }),
    ("VariadicSplit", |c| c.split(c.x()?, axis_at(c, 1)?, &c.values_at(2)?)),
];

fn with_leading_ones(sizes: Vec<Dim>, rank: usize) -> Vec<Dim> {
    [vec![Dim::ONE; rank.saturating_sub(sizes.len())], sizes].concat()
}

fn eye(c: &Cx) -> Result<ValueId> {
    let mut dims = if c.optional(3).is_some() { c.sizes_at(3)? } else { vec![] };
    let rows = size_at(c, 0)?;
    let columns = size_at(c, 1)?;
    let diagonals = c.sub(c.iota(DType::I32, columns.clone())?, c.positions_along(&rows, 0, 2)?)?;
    let is_one = c.equal(diagonals, c.cast(scalar_at(c, 2)?, DType::I32)?)?;
    dims.extend([rows, columns]);
    c.broadcast_to(c.cast(is_one, c.dtype_attr("output_type", DType::F32)?)?, dims)
}

/// With `special_zero`, a 0 stands for the input's size on that axis.
fn reshape(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let mut target = c.values_at(1)?;
    let copies_zeros = c.flag("special_zero")?;
    for (wanted, size) in target.iter_mut().zip(&dims).filter(|_| copies_zeros) {
        if wanted.is(0) {
            *wanted = size.clone();
        } else if wanted.has_signed_symbol() && !dims.contains(wanted) {
            *wanted = wanted.is_equal(0) * size + &*wanted;
        }
    }
    c.reshape_inferring(x, target)
}

/// A listed axis stays if its length is not 1.
fn squeeze(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let may_skip = c.flag("allow_axis_skip")?;
    let listed = if c.optional(1).is_some() { c.ints_at(1)? } else { vec![] };
    if listed.is_empty() {
        return c.squeeze_some_or_all(x, &[]);
    }
    let dims = c.dims(x);
    let mut axes = c.axis_set(x, &listed)?;
    axes.retain(|&axis| !dims[axis].differs(&Dim::ONE));
    if let Some(&axis) = axes.iter().find(|&&axis| may_skip && !dims[axis].is(1)) {
        unsupported!("the result's rank depends on whether {} is 1; set the input's shape", dims[axis]);
    }
    c.squeeze(x, &axes)
}

fn broadcast(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let target = c.sizes_at(1)?;
    match word(c, "mode", "numpy")?.as_str() {
        "numpy" => c.broadcast_to(x, target),
        "bidirectional" => {
            let dims = with_leading_ones(c.dims(x), target.len());
            let padded = with_leading_ones(target, dims.len());
            let both: Option<Vec<Dim>> = dims.iter().zip(&padded).map(|(size, other)| size.broadcast(other)).collect();
            c.broadcast_to(x, both.ok_or_else(|| invalid!("it cannot broadcast to {}", list(&padded)))?)
        }
        "explicit" | "none" => {
            let places = c.ints_at(2)?;
            ensure!(places.is_sorted(), "the axes {} must ascend", list(&places));
            let added: Vec<i64> = (0..target.len() as i64).filter(|axis| !places.contains(axis)).collect();
            c.broadcast_to(c.unsqueeze(x, &added)?, target)
        }
        other => unsupported!("the mode {other} is not supported"),
    }
}

/// A negative amount crops. What is mirrored comes from the input before that.
fn pad(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mode = match word(c, "pad_mode", "constant")?.as_str() {
        "constant" => PadMode::Constant,
        "edge" => PadMode::Edge,
        "reflect" => PadMode::Reflect,
        "symmetric" => PadMode::Symmetric,
        other => bail!("{other} is not a mode of padding"),
    };
    let befores = c.values_at(1)?;
    let afters = c.values_at(2)?;
    ensure!(befores.len() == c.rank(x) && afters.len() == c.rank(x), "it needs two amounts for each axis");
    let mut pads = Vec::new();
    let mut kept = Vec::new();
    for ((before, after), length) in befores.iter().zip(&afters).zip(c.dims(x)) {
        pads.push((before.greatest(0), after.greatest(0)));
        kept.push(SliceAxis { start: (before * -1).greatest(0), size: length + before + after, step: 1 });
    }
    c.slice(c.pad(x, pads, mode, c.optional(3))?, kept.into_iter().enumerate())
}

fn reverse(c: &Cx) -> Result<ValueId> {
    let mut axes = c.ints_at(1)?;
    if word(c, "mode", "index")? == "mask" {
        axes = (0..).zip(axes).filter_map(|(axis, is_reversed)| (is_reversed != 0).then_some(axis)).collect();
    }
    c.reverse(c.x()?, &c.axis_set(c.x()?, &axes)?)
}

fn roll(c: &Cx) -> Result<ValueId> {
    let mut x = c.x()?;
    let count = c.ints_at(2)?.len();
    let shifts = c.values_at(1)?;
    ensure!(shifts.len() == count || shifts.len() == 1, "it needs one shift, or one for each axis");
    for (axis, shift) in axes_at(c, 2, count)?.into_iter().zip(shifts.iter().cycle()) {
        let length = c.dims(x).remove(axis);
        let period = length.greatest(1);
        let moved = shift - shift / &period * &period;
        let staying = length - &moved;
        let parts = [c.narrow(x, axis, &staying, moved)?, c.narrow(x, axis, 0, staying)?];
        x = c.reshape(c.concat(&parts, axis as i64)?, c.dims(x))?;
    }
    Ok(x)
}

fn shuffle_channels(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 1)?)?;
    let groups = c.int("group", 1)?;
    ensure!(groups > 0, "it cannot have {groups} groups");
    let dims = c.dims(x);
    let grouped =
        vec![Dim::product(&dims[..axis]), groups.into(), &dims[axis] / groups, Dim::product(&dims[axis + 1..])];
    c.reshape(c.transpose(c.reshape(x, grouped)?, &[0, 2, 1, 3])?, dims)
}
