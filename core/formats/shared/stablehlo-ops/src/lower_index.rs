//! Lowers gathers, scatters and dynamic slices.

use tensorlathe_builder::Builder;
use tensorlathe_builder::update::{clamped, signed, slack, update_at};
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, PadMode, Prim, inverse, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::lower_reduce::Combiner;
use crate::lower_shape::{axes, axis, dims};

pub const RULES: &[(&str, Rule)] = &[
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

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("stablehlo.scatter", scatter)];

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

/// A `real_dynamic_slice` whose limits are its starts plus known sizes. That is JAX's dynamic slice at free sizes, which
/// first clamps the starts.
pub(crate) fn sliding_slice(c: &Cx) -> Result<Option<ValueId>> {
    let x = c.x()?;
    let starts = c.arg(1)?;
    let with_sizes = |value, op: Binary| {
        let (_, pair) = c.producer(value).filter(|own| own.0 == op.into())?;
        Some((pair[0], c.known_sizes(c.broadcast_to(pair[1], vec![c.rank(x).into()]).ok()?)?))
    };
    let is_dense = c.ints_at(3)?.iter().all(|&step| step == 1);
    let Some((_, sizes)) = with_sizes(c.arg(2)?, Binary::Add).filter(|own| own.0 == starts && is_dense) else {
        return Ok(None);
    };
    let slack: Vec<Dim> = c.dims(x).iter().zip(&sizes).map(|(length, size)| length - size).collect();
    let floored = with_sizes(starts, Binary::Min).filter(|own| own.1 == slack);
    let given = floored.and_then(|own| with_sizes(own.0, Binary::Max)).filter(|own| own.1.iter().all(|low| low.is(0)));
    let starts = given.map_or(starts, |own| own.0);
    let starts = match c.producer(starts) {
        Some((Prim::Concat(_), parts)) if parts.len() == sizes.len() => parts,
        _ => c.unstack(starts, 0, sizes.len())?,
    };
    slice_at(c, x, &starts, &sizes).map(Some)
}

/// Where the slices of a gather or a scatter start along one of the operand's axes.
#[derive(Clone, Copy)]
enum Start {
    Zero,
    Given(ValueId),
    /// At each slice's own place in the batch.
    Own(ValueId),
}

struct Indexing {
    /// The sizes of the batch of slices.
    batch: Vec<Dim>,
    starts: Vec<Start>,
    /// For each axis of the result or the updates: the operand's axis, or `None` for the next one of the batch.
    roles: Vec<Option<usize>>,
}

impl Indexing {
    /// The names are those of the attributes: the slices' axes, the dropped axes, the operand's and the indices' batch
    /// axes, and the axes that the indices are for.
    fn new(c: &Cx, rank: usize, indices: ValueId, [window, dropped, own, paired, map]: [&str; 5]) -> Result<Self> {
        let vector = axis(c, "index_vector_dim", c.rank(indices) + 1)?;
        let indices = if vector == c.rank(indices) { c.unsqueeze(indices, &[-1])? } else { indices };
        let mut batch = c.dims(indices);
        let mut starts = vec![Start::Zero; rank];
        let own = axes(c, own, rank)?;
        let paired = axes(c, paired, batch.len())?;
        let map = axes(c, map, rank)?;
        let fits = batch.remove(vector).is(map.len() as i64) && own.len() == paired.len() && !paired.contains(&vector);
        ensure!(fits, "its dimension numbers do not fit the indices {}", c.ty(indices));
        for (at, &axis) in map.iter().enumerate() {
            starts[axis] = Start::Given(c.squeeze(c.narrow(indices, vector, at, 1)?, &[vector])?);
        }
        for (&axis, place) in own.iter().zip(paired.into_iter().map(|axis| axis - usize::from(axis > vector))) {
            starts[axis] = Start::Own(c.lay_along(c.iota(DType::I32, batch[place].clone())?, place, batch.len())?);
        }
        let dropped = [axes(c, dropped, rank)?, own].concat();
        let kept: Vec<usize> = (0..rank).filter(|axis| !dropped.contains(axis)).collect();
        let window = axes(c, window, batch.len() + kept.len())?;
        let mut roles = vec![None; batch.len() + kept.len()];
        ensure!(window.len() == kept.len(), "its slices have {} axes, not {}", kept.len(), list(&window));
        window.into_iter().zip(kept).for_each(|(place, axis)| roles[place] = Some(axis));
        Ok(Self { batch, starts, roles })
    }

    /// The positions that the slices cover in the `picked` axes, flattened. Each has its axis, its length, its starts
    /// and its slices' size. The result's axes are the batch's, and one for each slice that is longer than 1.
    fn positions(&self, b: &Builder, picked: &[(usize, Dim, ValueId, Dim)]) -> Result<ValueId> {
        let wide = picked.iter().map(|own| own.3.clone()).filter(|size| !size.is(1));
        let dims = self.batch.iter().cloned().chain(wide).collect::<Vec<_>>();
        let mut next = self.batch.len();
        let mut all = None;
        for (_, length, start, size) in picked {
            let mut own = b.lay_along(*start, 0, dims.len())?;
            if !size.is(1) {
                own = b.add(own, b.lay_along(b.iota(DType::I32, size.clone())?, next, dims.len())?)?;
                next += 1;
            }
            let length = b.sizes(DType::I32, &[], vec![length.clone()])?;
            all = Some(all.map_or(Ok(own), |all| b.add(b.mul(all, length)?, own))?);
        }
        b.broadcast_to(all.map_or_else(|| b.scalar(DType::I32, 0.0), Ok)?, dims)
    }

    /// The axes of the result or the updates in another order: the operand's `before`, the batch, and those `after`.
    fn ordered(&self, before: &[usize], after: &[usize]) -> Vec<usize> {
        let place = |&axis: &usize| self.roles.iter().position(|own| *own == Some(axis));
        let batch = (0..self.roles.len()).filter(|&at| self.roles[at].is_none());
        before.iter().filter_map(place).chain(batch).chain(after.iter().filter_map(place)).collect()
    }
}

/// A slice that would reach outside the operand is moved inside.
pub fn gather(c: &Cx, sizes: Vec<Dim>) -> Result<ValueId> {
    let mut x = c.x()?;
    let lengths = c.dims(c.x()?);
    let mut picked = vec![];
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let indexing = Indexing::new(c, lengths.len(), c.arg(1)?, names)?;
    ensure!(sizes.len() == lengths.len(), "it needs a slice size for each axis, not {}", list(&sizes));
    for (axis, (length, size)) in lengths.iter().zip(&sizes).enumerate() {
        let slack = slack(length, size)?;
        let start = match indexing.starts[axis] {
            Start::Given(start) if !slack.is(0) => clamped(c, start, &slack)?,
            Start::Own(start) => start,
            _ => c.scalar(DType::I32, 0.0)?,
        };
        match c.known_size(start) {
            Some(start) => x = c.narrow(x, axis, start, size)?,
            None => picked.push((axis, length.clone(), start, size.clone())),
        }
    }
    // The picked axes become one, at the place of the first.
    let first = picked.first().map_or(0, |own| own.0);
    let middle = picked.iter().map(|own| own.0).collect::<Vec<_>>();
    let (before, after): (Vec<_>, Vec<_>) =
        (0..sizes.len()).filter(|own| !middle.contains(own)).partition(|&own| own < first);
    let table = [permute(&sizes, &before), vec![Dim::product(&permute(&lengths, &middle))], permute(&sizes, &after)];
    let table = c.reshape(c.transpose(x, &[&before[..], &middle, &after].concat())?, table.concat())?;
    let positions = indexing.positions(c, &picked)?;
    let mut batch = indexing.batch.iter();
    let slices = match picked.is_empty() && Dim::product(&indexing.batch).is(1) {
        true => x,
        false => c.gather(table, positions, before.len(), 0)?,
    };
    let result: Vec<Dim> = indexing
        .roles
        .iter()
        .filter_map(|role| role.map_or_else(|| batch.next(), |axis| sizes.get(axis)))
        .cloned()
        .collect();
    let order = indexing.ordered(&before, &[middle, after].concat());
    c.transpose(c.reshape(slices, permute(&result, &order))?, &inverse(&order))
}

/// As in XLA, a slice that would reach outside the operand is left out.
fn scatter(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = c.node.outputs.len();
    ensure!(count > 0 && args.len() > 2 * count, "it needs indices, and an update for each operand");
    let operands = &args[..count];
    let updates = &args[count + 1..=2 * count];
    let lengths = c.dims(args[0]);
    #[rustfmt::skip]
    let names = [
        "update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let indexing = Indexing::new(c, lengths.len(), args[count], names)?;
    let given = c.dims(updates[0]);
    let mut picked = vec![];
    let mut is_inside = c.scalar(DType::Bool, 1.0)?;
    ensure!(given.len() == indexing.roles.len(), "its updates must have {} axes", indexing.roles.len());
    for (axis, length) in lengths.iter().enumerate() {
        let size = indexing.roles.iter().position(|own| *own == Some(axis)).map_or(Dim::ONE, |at| given[at].clone());
        let start = match indexing.starts[axis] {
            Start::Zero if size == *length => continue,
            Start::Zero => c.scalar(DType::I32, 0.0)?,
            Start::Own(start) => start,
            Start::Given(start) => {
                let (start, inside) = (signed(c, start)?, clamped(c, start, &slack(length, &size)?)?);
                let is_same = c.equal(start, c.cast(inside, c.dtype(start))?)?;
                is_inside =
                    if c.splat(is_inside) == Some(1.0) { is_same } else { c.binary(Binary::And, is_inside, is_same)? };
                inside
            }
        };
        picked.push((axis, length.clone(), start, size));
    }
    let rest = (0..lengths.len()).filter(|axis| picked.iter().all(|own| own.0 != *axis));
    let order: Vec<usize> = picked.iter().map(|own| own.0).chain(rest).collect();
    let turned = permute(&lengths, &order);
    let rows = Dim::product(&turned[..picked.len()]);
    let width = Dim::product(&turned[picked.len()..]);
    // What is left out goes to one more row.
    let mut targets = indexing.positions(c, &picked)?;
    let spare = Dim::from(i64::from(c.splat(is_inside) != Some(1.0)));
    if spare.is(1) {
        let last = c.sizes(DType::I32, &[], vec![rows.clone()])?;
        targets = c.select(c.lay_along(is_inside, 0, c.rank(targets))?, targets, last)?;
    }
    let targets = c.flatten(targets)?;
    let combiner = Combiner::new(c, 0, operands, &args[2 * count + 1..])?;
    let table = |(at, &x): (usize, &ValueId)| {
        let matrix = c.reshape(c.transpose(combiner.cast(at, x)?, &order)?, vec![rows.clone(), width.clone()])?;
        c.pad(matrix, vec![(Dim::ZERO, spare.clone()), (Dim::ZERO, Dim::ZERO)], PadMode::Constant, None)
    };
    let listed = |(at, &x): (usize, &ValueId)| {
        let dims = vec![c.dims(targets).remove(0), width.clone()];
        c.reshape(c.transpose(combiner.cast(at, x)?, &indexing.ordered(&[], &order))?, dims)
    };
    let tables = operands.iter().enumerate().map(table).collect::<Result<Vec<_>>>()?;
    let updates = updates.iter().enumerate().map(listed).collect::<Result<Vec<_>>>()?;
    let restored = |x| c.transpose(c.reshape(c.narrow(x, 0, 0, &rows)?, turned.clone())?, &inverse(&order));
    update_rows(c, &combiner, &tables, targets, &updates, c.flag("unique_indices")?)?
        .into_iter()
        .map(restored)
        .collect()
}

/// Combines the rows of `tables` that `targets` names with those of `updates`.
pub(crate) fn update_rows(
    c: &Cx,
    combiner: &Combiner,
    tables: &[ValueId],
    targets: ValueId,
    updates: &[ValueId],
    are_unique: bool,
) -> Result<Vec<ValueId>> {
    let write = |table, targets, rows, kind| {
        let wide = if c.dtype(table) == DType::Bool { DType::I32 } else { c.dtype(table) };
        c.cast(c.scatter_rows(c.cast(table, wide)?, targets, c.cast(rows, wide)?, kind)?, c.dtype(table))
    };
    if combiner.reduction().is_some() || combiner.name == Some("replace") {
        return Ok(vec![write(tables[0], targets, updates[0], combiner.reduction())?]);
    }
    let pick = |all: &[ValueId], rows| all.iter().map(|&x| c.gather(x, rows, 0, 0)).collect::<Result<Vec<_>>>();
    let at_once = |tables: &[ValueId], targets, updates: &[ValueId]| {
        let combined = combiner.apply(&[&pick(tables, targets)?, updates].concat())?;
        tables.iter().zip(combined).map(|(&table, rows)| write(table, targets, rows, None)).collect::<Result<Vec<_>>>()
    };
    if are_unique {
        return at_once(tables, targets, updates);
    }
    let turn = |step, tables: &[ValueId]| {
        let row = c.unsqueeze(step, &[0])?;
        at_once(tables, c.gather(targets, row, 0, 0)?, &pick(updates, row)?)
    };
    c.repeat_counted(&c.dims(targets)[0], tables, &turn)
}
