//! Lowers the ops that make, reshape, slice and pad tensors.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{PadMode, Random, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Symbol, ValueId, limits, list};

use crate::lower_math::{narrowed, result_dtype};

pub const RULES: &[(&str, Rule)] = &[
    ("stablehlo.reshape", |c| c.reshape(c.x()?, stored_dims(c)?)),
    ("stablehlo.dynamic_reshape", |c| c.reshape(c.x()?, given_dims(c, 1)?)),
    ("stablehlo.broadcast_in_dim", |c| broadcast(c, stored_dims(c)?)),
    ("stablehlo.dynamic_broadcast_in_dim", |c| broadcast(c, given_dims(c, 1)?)),
    ("stablehlo.broadcast", |c| c.broadcast_to(c.x()?, [dims(c, "broadcast_sizes")?, c.dims(c.x()?)].concat())),
    ("stablehlo.iota", |c| iota(c, stored_dims(c)?)),
    ("stablehlo.dynamic_iota", |c| iota(c, given_dims(c, 0)?)),
    ("stablehlo.transpose", |c| c.transpose(c.x()?, &axes(c, "permutation", c.rank(c.x()?))?)),
    ("stablehlo.reverse", |c| c.reverse(c.x()?, &axes(c, "dimensions", c.rank(c.x()?))?)),
    ("stablehlo.concatenate", |c| c.concat(&c.args(), axis(c, "dimension", c.rank(c.x()?))? as i64)),
    ("stablehlo.slice", |c| slice(c, dims(c, "start_indices")?, dims(c, "limit_indices")?, ints(c, "strides")?)),
    ("stablehlo.real_dynamic_slice", |c| match crate::lower_index::sliding_slice(c)? {
        Some(slice) => Ok(slice),
        None => slice(c, c.sizes_at(1)?, c.sizes_at(2)?, c.ints_at(3)?),
    }),
    ("stablehlo.pad", |c| {
        let pads = dims(c, "edge_padding_low")?.into_iter().zip(dims(c, "edge_padding_high")?).collect::<Vec<_>>();
        padded(c, c.x()?, c.arg(1)?, &pads, &dims(c, "interior_padding")?)
    }),
    ("stablehlo.dynamic_pad", |c| {
        let pads = c.values_at(2)?.into_iter().zip(c.values_at(3)?).collect::<Vec<_>>();
        padded(c, c.x()?, c.arg(1)?, &pads, &c.sizes_at(4)?)
    }),
    ("stablehlo.get_dimension_size", |c| {
        let size = c.dims(c.x()?).swap_remove(axis(c, "dimension", c.rank(c.x()?))?);
        c.sizes(c.stored().dtype.unwrap_or(DType::I32), &[], vec![size])
    }),
    // A tensor of bounded size is kept at its true size. What it gains by growing is undefined.
    ("stablehlo.set_dimension_size", |c| {
        let axis = axis(c, "dimension", c.rank(c.x()?))?;
        let size = only(c.sizes_at(1)?)?;
        let length = c.dims(c.x()?).swap_remove(axis);
        if let Some(symbol) = size.symbol().filter(|own| !Symbol::is_input(own) && length.known().is_some()) {
            c.limit(symbol, &length);
        }
        c.fit(c.x()?, axis, &size)
    }),
    ("stablehlo.rng", random),
];

pub fn ints(c: &Cx, name: &str) -> Result<Vec<i64>> {
    let all = c.ints(name)?.unwrap_or_default();
    ensure!(all.iter().all(|n| (-limits::AXIS..=limits::AXIS).contains(n)), "its {name} {} are too large", list(&all));
    Ok(all)
}

pub fn dims(c: &Cx, name: &str) -> Result<Vec<Dim>> {
    Ok(ints(c, name)?.into_iter().map(Dim::Known).collect())
}

/// Distinct axes of a tensor of `rank`.
pub fn distinct(all: &[i64], name: &str, rank: usize) -> Result<Vec<usize>> {
    let fits = |(at, axis): (usize, &i64)| (0..rank as i64).contains(axis) && !all[..at].contains(axis);
    ensure!(all.iter().enumerate().all(fits), "its {name} {} are not distinct axes of {rank}", list(all));
    Ok(all.iter().map(|&axis| axis as usize).collect())
}

pub fn axes(c: &Cx, name: &str, rank: usize) -> Result<Vec<usize>> {
    distinct(&ints(c, name)?, name, rank)
}

pub fn axis(c: &Cx, name: &str, rank: usize) -> Result<usize> {
    only(distinct(&[c.int(name, 0)?], name, rank)?)
}

/// The result's sizes, for an op that has no other word on them. A bounded one is the operand's.
fn stored_dims(c: &Cx) -> Result<Vec<Dim>> {
    let mut free = c.optional(0).map(|x| c.dims(x)).into_iter().flatten().filter(|size| size.known().is_none());
    let size = |size: Size| if let Size::Fixed(size) = size { Some(Dim::from(size as i64)) } else { free.next() };
    let dims = c.stored().shape.and_then(|sizes| sizes.into_iter().map(size).collect());
    dims.ok_or_else(|| invalid!("its result needs fixed sizes"))
}

/// The sizes in an operand, but for those that are only known while running and that the result's type fixes.
fn given_dims(c: &Cx, position: usize) -> Result<Vec<Dim>> {
    let mut dims = c.sizes_at(position)?;
    for (own, stored) in dims.iter_mut().zip(c.stored().shape.unwrap_or_default()) {
        if let (Size::Fixed(size), false) = (stored, own.symbols().iter().all(Symbol::is_input)) {
            *own = (size as i64).into();
        }
    }
    Ok(dims)
}

fn broadcast(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    let whole = c.x()?;
    let places = axes(c, "broadcast_dimensions", dims.len())?;
    if dims.is_empty() {
        return Ok(whole);
    }
    ensure!(places.len() == c.rank(whole), "its broadcast_dimensions {} do not fit its operand", list(&places));
    let x = narrowed(c, whole)?;
    let mut laid = vec![Dim::ONE; dims.len()];
    for ((&place, own), size) in places.iter().zip(c.dims(x)).zip(c.dims(whole)) {
        ensure!(size.broadcast(&dims[place]).is_some(), "cannot broadcast it to {}", list(&dims));
        laid[place] = own;
    }
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    c.broadcast_to(c.reshape(c.transpose(x, &order)?, laid)?, dims)
}

fn iota(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    let axis = axis(c, "iota_dimension", dims.len())?;
    c.broadcast_to(c.lay_along(c.iota(result_dtype(c)?, dims[axis].clone())?, axis, dims.len())?, dims)
}

fn slice(c: &Cx, starts: Vec<Dim>, limits: Vec<Dim>, steps: Vec<i64>) -> Result<ValueId> {
    let fits = [starts.len(), limits.len(), steps.len()] == [c.rank(c.x()?); 3];
    ensure!(fits && steps.iter().all(|&step| step > 0), "it needs a start, a limit and a stride for each axis");
    let range =
        |((start, limit), step): ((Dim, Dim), i64)| SliceAxis { size: (limit - &start).div_ceil(step), start, step };
    c.slice(c.x()?, starts.into_iter().zip(limits).zip(steps).map(range).enumerate())
}

/// Puts `gaps` elements between neighbours, and then pads the ends, or crops those whose pads are negative.
pub fn padded(b: &Builder, mut x: ValueId, fill: ValueId, pads: &[(Dim, Dim)], gaps: &[Dim]) -> Result<ValueId> {
    ensure!([pads.len(), gaps.len()] == [b.rank(x); 2], "it needs pads for each axis of {}", b.ty(x));
    for (axis, gap) in gaps.iter().enumerate().filter(|(_, gap)| !gap.is(0)) {
        let mut dims = b.dims(x);
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); 4];
        let apart = vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::ONE, Dim::product(&dims[axis + 1..])];
        dims[axis] = &dims[axis] * (gap + 1);
        pads[2].1 = gap.clone();
        let length = &dims[axis] - gap;
        let spaced = b.pad(b.reshape(x, apart)?, pads, PadMode::Constant, Some(fill))?;
        x = b.narrow(b.reshape(spaced, dims)?, axis, 0, length.greatest(0))?;
    }
    let kept = pads.iter().zip(b.dims(x)).map(|((before, after), length)| SliceAxis {
        start: (before * -1).greatest(0),
        size: length + before + after,
        step: 1,
    });
    let grown = pads.iter().map(|(before, after)| (before.greatest(0), after.greatest(0))).collect();
    b.slice(b.pad(x, grown, PadMode::Constant, Some(fill))?, kept.enumerate())
}

fn random(c: &Cx) -> Result<ValueId> {
    let normal = c.text("rng_distribution", "")? == "NORMAL";
    let dtype = c.dtype(c.x()?);
    let real = if dtype == DType::F64 { dtype } else { DType::F32 };
    let [a, b] = [c.cast(c.x()?, real)?, c.cast(c.arg(1)?, real)?];
    let noise = c.cast(c.emit(Random { normal, dims: given_dims(c, 2)? }, &[])?, real)?;
    let spread = c.mul(noise, if normal { b } else { c.sub(b, a)? })?;
    if dtype.is_float() { c.cast(c.add(spread, a)?, dtype) } else { c.add(c.cast(spread, dtype)?, c.x()?) }
}
