//! Lowers the ops that make, reshape, slice and pad tensors.

use tensorlathe_builder::Builder;
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{PadMode, Random, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, Symbol, ValueId, list};

use crate::attrs::{axes, axis, dims, ints};
use crate::elementwise::{before_broadcast, result_dtype};
use crate::lower_index::sliding_slice;

pub(crate) const RULES: &[(&str, Rule)] = &[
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
    ("stablehlo.real_dynamic_slice", |c| match sliding_slice(c)? {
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
    ("stablehlo.set_dimension_size", set_dimension_size),
    ("stablehlo.rng", random),
];

/// The result's sizes, for an op that has only its type to give them. Free ones are the operand's free ones, in order.
fn stored_dims(c: &Cx) -> Result<Vec<Dim>> {
    let operand_dims = c.optional(0).map(|x| c.dims(x)).unwrap_or_default();
    let mut free_sizes = operand_dims.into_iter().filter(|size| size.known().is_none());
    let resolve = |size: Size| match size {
        Size::Fixed(size) => Some(Dim::from(size as i64)),
        _ => free_sizes.next(),
    };
    let dims = c.stored().shape.and_then(|sizes| sizes.into_iter().map(resolve).collect());
    dims.ok_or_else(|| invalid!("its result needs fixed sizes"))
}

/// The sizes in an operand. Where one depends on data and the result's type fixes it, the type's is used.
fn given_dims(c: &Cx, position: usize) -> Result<Vec<Dim>> {
    let mut dims = c.sizes_at(position)?;
    for (size, stored) in dims.iter_mut().zip(c.stored().shape.unwrap_or_default()) {
        if let Size::Fixed(fixed) = stored
            && !size.symbols().iter().all(Symbol::is_input)
        {
            *size = (fixed as i64).into();
        }
    }
    Ok(dims)
}

/// A tensor of bounded size is kept at its true size. What it gains by growing is undefined.
fn set_dimension_size(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = axis(c, "dimension", c.rank(x))?;
    let size = only(c.sizes_at(1)?)?;
    let bound = c.dims(x).swap_remove(axis);
    if let Some(symbol) = size.symbol()
        && !symbol.is_input()
        && bound.known().is_some()
    {
        c.limit(symbol, &bound);
    }
    c.fit(x, axis, &size)
}

/// The attribute gives the result's axis for each of the operand's, in any order, so this may also transpose.
fn broadcast(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    let operand = c.x()?;
    let result_axes = axes(c, "broadcast_dimensions", dims.len())?;
    if dims.is_empty() {
        return Ok(operand);
    }
    ensure!(
        result_axes.len() == c.rank(operand),
        "its broadcast_dimensions {} do not fit its operand",
        list(&result_axes)
    );
    let source = before_broadcast(c, operand)?;
    let mut aligned_dims = vec![Dim::ONE; dims.len()];
    for ((&axis, source_size), operand_size) in result_axes.iter().zip(c.dims(source)).zip(c.dims(operand)) {
        ensure!(operand_size.broadcast(&dims[axis]).is_some(), "cannot broadcast it to {}", list(&dims));
        aligned_dims[axis] = source_size;
    }
    let mut permutation: Vec<usize> = (0..result_axes.len()).collect();
    permutation.sort_by_key(|&axis| result_axes[axis]);
    c.broadcast_to(c.reshape(c.transpose(source, &permutation)?, aligned_dims)?, dims)
}

fn iota(c: &Cx, dims: Vec<Dim>) -> Result<ValueId> {
    let axis = axis(c, "iota_dimension", dims.len())?;
    c.broadcast_to(c.lay_along(c.iota(result_dtype(c)?, dims[axis].clone())?, axis, dims.len())?, dims)
}

fn slice(c: &Cx, starts: Vec<Dim>, limits: Vec<Dim>, strides: Vec<i64>) -> Result<ValueId> {
    let fits = [starts.len(), limits.len(), strides.len()] == [c.rank(c.x()?); 3];
    ensure!(fits && strides.iter().all(|&stride| stride > 0), "it needs a start, a limit and a stride for each axis");
    let mut ranges = Vec::new();
    for ((start, limit), step) in starts.into_iter().zip(limits).zip(strides) {
        ranges.push(SliceAxis { size: (limit - &start).div_ceil(step), start, step });
    }
    c.slice(c.x()?, ranges.into_iter().enumerate())
}

/// Puts `gaps` elements between neighbours, and then pads the ends, or crops those whose pads are negative.
pub fn padded(b: &Builder, mut x: ValueId, fill: ValueId, pads: &[(Dim, Dim)], gaps: &[Dim]) -> Result<ValueId> {
    ensure!([pads.len(), gaps.len()] == [b.rank(x); 2], "it needs pads for each axis of {}", b.ty(x));
    for (axis, gap) in gaps.iter().enumerate().filter(|(_, gap)| !gap.is(0)) {
        x = pad_interior(b, x, fill, axis, gap)?;
    }
    let kept = pads.iter().zip(b.dims(x)).map(|((before, after), length)| SliceAxis {
        start: (before * -1).greatest(0),
        size: length + before + after,
        step: 1,
    });
    let positive_pads = pads.iter().map(|(before, after)| (before.greatest(0), after.greatest(0))).collect();
    b.slice(b.pad(x, positive_pads, PadMode::Constant, Some(fill))?, kept.enumerate())
}

/// Pads a new axis after `axis`, which puts a gap after each element, merges the two, and drops the last gap.
fn pad_interior(b: &Builder, x: ValueId, fill: ValueId, axis: usize, gap: &Dim) -> Result<ValueId> {
    let mut dims = b.dims(x);
    let with_gap_axis =
        vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::ONE, Dim::product(&dims[axis + 1..])];
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); 4];
    pads[2] = (Dim::ZERO, gap.clone());
    let spaced = b.pad(b.reshape(x, with_gap_axis)?, pads, PadMode::Constant, Some(fill))?;
    dims[axis] = &dims[axis] * (gap + 1);
    let length = &dims[axis] - gap;
    b.narrow(b.reshape(spaced, dims)?, axis, 0, length.greatest(0))
}

/// The operands are a normal distribution's mean and standard deviation, or a uniform one's bounds.
fn random(c: &Cx) -> Result<ValueId> {
    let normal = c.text("rng_distribution", "")? == "NORMAL";
    let dtype = c.dtype(c.x()?);
    let float_dtype = if dtype == DType::F64 { dtype } else { DType::F32 };
    let offset = c.cast(c.x()?, float_dtype)?;
    let deviation_or_limit = c.cast(c.arg(1)?, float_dtype)?;
    let noise = c.cast(c.emit(Random { normal, dims: given_dims(c, 2)? }, &[])?, float_dtype)?;
    let scale = if normal { deviation_or_limit } else { c.sub(deviation_or_limit, offset)? };
    let scaled = c.mul(noise, scale)?;
    if dtype.is_float() { c.cast(c.add(scaled, offset)?, dtype) } else { c.add(c.cast(scaled, dtype)?, c.x()?) }
}
