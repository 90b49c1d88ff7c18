//! Lowers scatters, as updates to the rows of a matrix: <https://openxla.org/stablehlo/spec#scatter>.

use tensorlathe_builder::update::{clamped, signed, slack};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Binary, PadMode, Reduction, inverse, permute};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::combiner::Combiner;
use crate::indexing::{AttrNames, IndexedAxis, Indexing, Start};

pub const RULES: &[(&str, MultiRule)] = &[("stablehlo.scatter", scatter)];

const ATTR_NAMES: AttrNames = AttrNames {
    window_axes: "update_window_dims",
    collapsed_axes: "inserted_window_dims",
    operand_batch_axes: "input_batching_dims",
    indices_batch_axes: "scatter_indices_batching_dims",
    indexed_axes: "scatter_dims_to_operand_dims",
};

/// As in XLA, a slice that would reach outside the operand is left out.
fn scatter(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = c.node.outputs.len();
    ensure!(count > 0 && args.len() > 2 * count, "it needs indices, and an update for each operand");
    let operands = &args[..count];
    let updates = &args[count + 1..=2 * count];
    let lengths = c.dims(operands[0]);
    let indexing = Indexing::new(c, lengths.len(), args[count], &ATTR_NAMES)?;
    let (indexed, is_inside) = indexed_axes(c, &indexing, &lengths, &c.dims(updates[0]))?;

    // Each operand becomes a table: its indexed axes are flattened into the rows, and the others into the columns.
    let mut permutation: Vec<usize> = indexed.iter().map(|indexed| indexed.axis).collect();
    permutation.extend((0..lengths.len()).filter(|&axis| indexed.iter().all(|indexed| indexed.axis != axis)));
    let transposed_dims = permute(&lengths, &permutation);
    let row_count = Dim::product(&transposed_dims[..indexed.len()]);
    let width = Dim::product(&transposed_dims[indexed.len()..]);

    // The updates that are left out go to a spare row, which is dropped at the end.
    let mut targets = indexing.flat_positions(c, &indexed)?;
    let needs_spare_row = c.splat(is_inside) != Some(1.0);
    if needs_spare_row {
        let spare_row = c.sizes(DType::I32, &[], vec![row_count.clone()])?;
        targets = c.select(c.lay_along(is_inside, 0, c.rank(targets))?, targets, spare_row)?;
    }
    let targets = c.flatten(targets)?;

    let combiner = Combiner::new(c, 0, operands, &args[2 * count + 1..])?;
    let pads = vec![(Dim::ZERO, i64::from(needs_spare_row).into()), (Dim::ZERO, Dim::ZERO)];
    let mut tables = Vec::new();
    for (index, &operand) in operands.iter().enumerate() {
        let transposed = c.transpose(combiner.cast(index, operand)?, &permutation)?;
        let table = c.reshape(transposed, vec![row_count.clone(), width.clone()])?;
        tables.push(c.pad(table, pads.clone(), PadMode::Constant, None)?);
    }
    let mut new_rows = Vec::new();
    for (index, &update) in updates.iter().enumerate() {
        let transposed = c.transpose(combiner.cast(index, update)?, &indexing.permutation(&[], &permutation))?;
        new_rows.push(c.reshape(transposed, vec![c.dims(targets).remove(0), width.clone()])?);
    }

    let mut results = Vec::new();
    for table in update_rows(c, &combiner, &tables, targets, &new_rows, c.flag("unique_indices")?)? {
        let transposed = c.reshape(c.narrow(table, 0, 0, &row_count)?, transposed_dims.clone())?;
        results.push(c.transpose(transposed, &inverse(&permutation))?);
    }
    Ok(results)
}

/// The operand's axes that a slice does not simply cover, and for each slice whether it lies inside the operand.
fn indexed_axes(
    c: &Cx,
    indexing: &Indexing,
    lengths: &[Dim],
    update_dims: &[Dim],
) -> Result<(Vec<IndexedAxis>, ValueId)> {
    let mut is_inside = c.scalar(DType::Bool, 1.0)?;
    let slices_rank = indexing.operand_axes.len();
    ensure!(update_dims.len() == slices_rank, "its updates must have {slices_rank} axes");
    let mut indexed = Vec::new();
    for (axis, length) in lengths.iter().enumerate() {
        let slice_size = indexing.window_axis(axis).map_or(Dim::ONE, |window_axis| update_dims[window_axis].clone());
        let start = match indexing.starts[axis] {
            Start::Zero if slice_size == *length => continue,
            Start::Zero => c.scalar(DType::I32, 0.0)?,
            Start::Batched(start) => start,
            Start::Given(given) => {
                let unclamped = signed(c, given)?;
                let start = clamped(c, given, &slack(length, &slice_size)?)?;
                let is_in_range = c.equal(unclamped, c.cast(start, c.dtype(unclamped))?)?;
                let is_always_inside = c.splat(is_inside) == Some(1.0);
                is_inside = if is_always_inside { is_in_range } else { c.binary(Binary::And, is_inside, is_in_range)? };
                start
            }
        };
        indexed.push(IndexedAxis { axis, length: length.clone(), start, slice_size });
    }
    Ok((indexed, is_inside))
}

/// Combines the rows of `tables` that `targets` names with those of `updates`. `are_unique` promises that no row is
/// named twice.
pub fn update_rows(
    c: &Cx,
    combiner: &Combiner,
    tables: &[ValueId],
    targets: ValueId,
    updates: &[ValueId],
    are_unique: bool,
) -> Result<Vec<ValueId>> {
    if combiner.reduction().is_some() || combiner.sole_op == Some("replace") {
        return Ok(vec![write_rows(c, tables[0], targets, updates[0], combiner.reduction())?]);
    }
    if are_unique {
        return update_distinct_rows(c, combiner, tables, targets, updates);
    }
    // An update may have to be combined with the result of an earlier one, so they are applied one by one.
    let body = |step, tables: &[ValueId]| {
        let row = c.unsqueeze(step, &[0])?;
        update_distinct_rows(c, combiner, tables, c.gather(targets, row, 0, 0)?, &read_rows(c, updates, row)?)
    };
    c.repeat_counted(&c.dims(targets)[0], tables, &body)
}

fn update_distinct_rows(
    c: &Cx,
    combiner: &Combiner,
    tables: &[ValueId],
    targets: ValueId,
    updates: &[ValueId],
) -> Result<Vec<ValueId>> {
    let combined = combiner.apply(&[&read_rows(c, tables, targets)?, updates].concat())?;
    tables.iter().zip(combined).map(|(&table, rows)| write_rows(c, table, targets, rows, None)).collect()
}

fn read_rows(c: &Cx, tables: &[ValueId], rows: ValueId) -> Result<Vec<ValueId>> {
    tables.iter().map(|&table| c.gather(table, rows, 0, 0)).collect()
}

/// Booleans are scattered as integers.
fn write_rows(c: &Cx, table: ValueId, targets: ValueId, rows: ValueId, combine: Option<Reduction>) -> Result<ValueId> {
    let dtype = c.dtype(table);
    let numeric = if dtype == DType::Bool { DType::I32 } else { dtype };
    c.cast(c.scatter_rows(c.cast(table, numeric)?, targets, c.cast(rows, numeric)?, combine)?, dtype)
}
