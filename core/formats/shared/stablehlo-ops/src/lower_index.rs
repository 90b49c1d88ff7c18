//! Lowers gathers and dynamic slices: <https://openxla.org/stablehlo/spec#gather>.

use tensorlathe_builder::Builder;
use tensorlathe_builder::update::{clamped, slack, update_at};
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Prim, inverse, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::attrs::{axis, dims};
use crate::indexing::{AttrNames, IndexedAxis, Indexing, Start};

pub(crate) const RULES: &[(&str, Rule)] = &[
    ("stablehlo.gather", |c| gather(c, dims(c, "slice_sizes")?)),
    ("stablehlo.dynamic_gather", |c| gather(c, c.sizes_at(2)?)),
    ("stablehlo.dynamic_slice", |c| {
        slice_at(c, c.x()?, c.args().get(1..).unwrap_or_default(), &dims(c, "slice_sizes")?)
    }),
    ("stablehlo.dynamic_update_slice", |c| update_at(c, c.x()?, c.arg(1)?, c.args().get(2..).unwrap_or_default())),
    ("stablehlo.torch_index_select", |c| {
        let x = c.x()?;
        let batch = axis(c, "batch_dims", c.rank(c.arg(1)?) + 1)?;
        let along = c.axis(x, c.required_int("dim")?)?;
        c.gather(x, clamped(c, c.arg(1)?, &(&c.dims(x)[along] - 1))?, along, batch)
    }),
];

const GATHER_ATTR_NAMES: AttrNames = AttrNames {
    window_axes: "offset_dims",
    collapsed_axes: "collapsed_slice_dims",
    operand_batch_axes: "operand_batching_dims",
    indices_batch_axes: "start_indices_batching_dims",
    indexed_axes: "start_index_map",
};

/// A slice whose starts are scalars. One that would reach outside `x` is moved inside.
pub fn slice_at(b: &Builder, mut x: ValueId, starts: &[ValueId], sizes: &[Dim]) -> Result<ValueId> {
    ensure!([starts.len(), sizes.len()] == [b.rank(x); 2], "it needs a start and a size for each axis");
    for (axis, (&start, size)) in starts.iter().zip(sizes).enumerate() {
        let slack = slack(&b.dims(x)[axis], size)?;
        let start = clamped(b, b.reshape(start, vec![])?, &slack)?;
        x = match b.known_size(start) {
            _ if slack.is(0) => x,
            Some(start) => b.narrow(x, axis, start, size)?,
            None if size.is(1) => b.unsqueeze(b.gather(x, start, axis, 0)?, &[axis as i64])?,
            None => b.gather(x, b.add(b.iota(DType::I32, size.clone())?, start)?, axis, 0)?,
        };
    }
    Ok(x)
}

/// Lowers a `real_dynamic_slice` whose limits are its starts plus known sizes. That is JAX's dynamic slice at free
/// sizes.
pub(crate) fn sliding_slice(c: &Cx) -> Result<Option<ValueId>> {
    let x = c.x()?;
    let starts = c.arg(1)?;
    let has_unit_strides = c.ints_at(3)?.iter().all(|&stride| stride == 1);
    let sizes = match binary_with_sizes(c, c.arg(2)?, Binary::Add, c.rank(x)) {
        Some((base, sizes)) if base == starts && has_unit_strides => sizes,
        _ => return Ok(None),
    };
    let starts = before_clamping(c, starts, &c.dims(x), &sizes).unwrap_or(starts);
    let starts = match c.producer(starts) {
        Some((Prim::Concat(_), parts)) if parts.len() == sizes.len() => parts,
        _ => c.unstack(starts, 0, sizes.len())?,
    };
    slice_at(c, x, &starts, &sizes).map(Some)
}

/// JAX clamps the starts as `min(max(starts, 0), lengths - sizes)`. Since [`slice_at`] does that too, this looks past
/// it.
fn before_clamping(c: &Cx, starts: ValueId, lengths: &[Dim], sizes: &[Dim]) -> Option<ValueId> {
    let slack: Vec<Dim> = lengths.iter().zip(sizes).map(|(length, size)| length - size).collect();
    let (non_negative, upper_bounds) = binary_with_sizes(c, starts, Binary::Min, lengths.len())?;
    if upper_bounds != slack {
        return None;
    }
    let (unclamped, lower_bounds) = binary_with_sizes(c, non_negative, Binary::Max, lengths.len())?;
    lower_bounds.iter().all(|bound| bound.is(0)).then_some(unclamped)
}

/// If `value` is `op` of some operand and of `count` known sizes, gives those two.
fn binary_with_sizes(c: &Cx, value: ValueId, op: Binary, count: usize) -> Option<(ValueId, Vec<Dim>)> {
    let (_, operands) = c.producer(value).filter(|(producer, _)| *producer == op.into())?;
    let sizes = c.known_sizes(c.broadcast_to(operands[1], vec![count.into()]).ok()?)?;
    Some((operands[0], sizes))
}

/// `sizes` are a slice's, along each axis of the operand. One that would reach outside the operand is moved inside.
pub fn gather(c: &Cx, sizes: Vec<Dim>) -> Result<ValueId> {
    let lengths = c.dims(c.x()?);
    let indexing = Indexing::new(c, lengths.len(), c.arg(1)?, &GATHER_ATTR_NAMES)?;
    ensure!(sizes.len() == lengths.len(), "it needs a slice size for each axis, not {}", list(&sizes));
    let (x, indexed) = slice_at_known_starts(c, &indexing, c.x()?, &sizes)?;

    // The indexed axes are flattened into one, in the place of the first, for the primitive to gather along.
    let indexed_axes: Vec<usize> = indexed.iter().map(|indexed| indexed.axis).collect();
    let first_indexed = indexed_axes.first().copied().unwrap_or(0);
    let before: Vec<usize> = (0..first_indexed).collect();
    let after: Vec<usize> = (first_indexed..sizes.len()).filter(|axis| !indexed_axes.contains(axis)).collect();
    let flat_length = Dim::product(&permute(&lengths, &indexed_axes));
    let table_dims = [permute(&sizes, &before), vec![flat_length], permute(&sizes, &after)].concat();
    let table = c.reshape(c.transpose(x, &[&before[..], &indexed_axes, &after].concat())?, table_dims)?;
    let positions = indexing.flat_positions(c, &indexed)?;
    let is_one_known_slice = indexed.is_empty() && Dim::product(&indexing.batch).is(1);
    let slices = if is_one_known_slice { x } else { c.gather(table, positions, before.len(), 0)? };

    let permutation = indexing.permutation(&before, &[indexed_axes, after].concat());
    let gathered_dims = permute(&indexing.slices_dims(&sizes), &permutation);
    c.transpose(c.reshape(slices, gathered_dims)?, &inverse(&permutation))
}

/// Slices `x` along each axis on which all slices have the same known start. Also gives the axes that are left to
/// index.
fn slice_at_known_starts(
    c: &Cx,
    indexing: &Indexing,
    mut x: ValueId,
    sizes: &[Dim],
) -> Result<(ValueId, Vec<IndexedAxis>)> {
    let mut indexed = Vec::new();
    for (axis, (length, size)) in c.dims(x).into_iter().zip(sizes).enumerate() {
        let slack = slack(&length, size)?;
        let start = match indexing.starts[axis] {
            Start::Given(start) if !slack.is(0) => clamped(c, start, &slack)?,
            Start::Batched(start) => start,
            Start::Given(_) | Start::Zero => c.scalar(DType::I32, 0.0)?,
        };
        match c.known_size(start) {
            Some(start) => x = c.narrow(x, axis, start, size)?,
            None => indexed.push(IndexedAxis { axis, length, start, slice_size: size.clone() }),
        }
    }
    Ok((x, indexed))
}
