//! Lowers OpenVINO's ops that sort and search.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, Reduction};
use tensorlathe_ir::{DType, Result, ValueId};

use crate::settings::{as_index_type, axis_at, is_on, size_at, word};

pub const RULES: &[(&str, Rule)] = &[
    ("NonZero", |c| as_index_type(c, c.transpose(c.non_zero(c.x()?)?, &[1, 0])?, "output_type")),
    ("Bucketize", |c| places(c, c.arg(1)?, c.x()?, !is_on(c, "with_right_bound")?)),
    ("SearchSorted", |c| places(c, c.x()?, c.arg(1)?, c.flag("right_mode")?)),
    ("ReverseSequence", |c| {
        let x = c.x()?;
        let axes = [c.axis(x, c.int("batch_axis", 0)?)?, c.axis(x, c.int("seq_axis", 1)?)?];
        c.reverse_sequence(x, c.cast(c.arg(1)?, DType::I32)?, axes)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("TopK", top_k), ("Unique", unique)];

/// For each of the `values`, how many elements of its row of `sorted` are below it, or with `counts_equal` not above it.
fn places(c: &Cx, sorted: ValueId, values: ValueId, counts_equal: bool) -> Result<ValueId> {
    let common = if c.dtype(sorted) == c.dtype(values) { c.dtype(sorted) } else { DType::F32 };
    let rows = c.unsqueeze(c.cast(sorted, common)?, &[-2])?;
    let rows = if c.rank(sorted) == 1 { c.flatten(rows)? } else { rows };
    let columns = c.unsqueeze(c.cast(values, common)?, &[-1])?;
    let is_before = c.binary(if counts_equal { Binary::LessEqual } else { Binary::Less }, rows, columns)?;
    as_index_type(c, c.reduce(Reduction::Sum, c.cast(is_before, DType::I32)?, &[-1], false)?, "output_type")
}

fn top_k(c: &Cx) -> Result<Vec<ValueId>> {
    // Equal elements always keep their order.
    c.attr("stable");
    let x = c.x()?;
    let axis = c.axis(x, c.required_int("axis")?)?;
    let count = size_at(c, 1)?.least(&c.dims(x)[axis]);
    let [mut values, mut positions] = c.top_k(x, count.clone(), axis, word(c, "mode", "max")? == "max")?;
    if word(c, "sort", "value")? == "index" {
        let [ascending, order] = c.top_k(positions, count, axis, false)?;
        values = c.gather(c.flatten(values)?, c.element_positions(values, order, axis)?, 0, 0)?;
        positions = ascending;
    }
    Ok(vec![values, c.cast(positions, c.dtype_attr("index_element_type", DType::I32)?)?])
}

fn unique(c: &Cx) -> Result<Vec<ValueId>> {
    let (x, axis) = if c.optional(1).is_some() { (c.x()?, axis_at(c, 1)?) } else { (c.flatten(c.x()?)?, 0) };
    let [distinct, first, inverse, counts] = c.unique_slices(x, axis, is_on(c, "sorted")?)?;
    Ok(vec![
        distinct,
        as_index_type(c, first, "index_element_type")?,
        as_index_type(c, inverse, "index_element_type")?,
        as_index_type(c, counts, "count_element_type")?,
    ])
}
