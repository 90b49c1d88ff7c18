//! Lowers OpenVINO's ops that reduce bags of a table's rows.

use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{scalar_at, size_at, size_value, word};

pub const RULES: &[(&str, Rule)] = &[
    ("EmbeddingBagPackedSum EmbeddingBagPacked", |c| c.reduce(reduction(c)?, weighted_rows(c, 2)?, &[1], false)),
    ("EmbeddingBagOffsetsSum EmbeddingBagOffsets", bags_by_offsets),
    ("EmbeddingSegmentsSum", |c| {
        let bags = c.cast(c.arg(2)?, DType::I32)?;
        reduce_bags(c, weighted_rows(c, 5)?, bags, size_at(c, 3)?, Reduction::Sum, default_row(c, 4)?)
    }),
    ("SegmentMax", segment_max),
];

fn reduction(c: &Cx) -> Result<Reduction> {
    Ok(if word(c, "reduction", "sum")? == "mean" { Reduction::Mean } else { Reduction::Sum })
}

/// The rows that the second input picks, each times its weight if the input at `weights` is given.
fn weighted_rows(c: &Cx, weights: usize) -> Result<ValueId> {
    let rows = c.gather(c.x()?, c.arg(1)?, 0, 0)?;
    c.optional(weights).map_or(Ok(rows), |weights| c.mul(rows, c.lay_along(weights, 0, c.rank(rows))?))
}

/// What an empty bag gives: the row that the input at `position` names, or zeros if that is left out or is -1.
fn default_row(c: &Cx, position: usize) -> Result<ValueId> {
    if c.optional(position).is_none() {
        return c.scalar(c.dtype(c.x()?), 0.0);
    }
    let index = scalar_at(c, position)?;
    c.select(c.less(index, 0.0)?, 0.0, c.gather(c.x()?, c.max(index, 0.0)?, 0, 0)?)
}

/// Reduces the `rows` of each of `count` bags. A row whose bag is not among those is left out.
fn reduce_bags(c: &Cx, rows: ValueId, bags: ValueId, count: Dim, kind: Reduction, empty: ValueId) -> Result<ValueId> {
    let spare = size_value(c, &count)?;
    let bags = c.select(c.less(bags, 0.0)?, spare, c.min(bags, spare)?)?;
    let by_bag = |x, kind| c.narrow(c.segments(x, bags, &count + 1, kind)?, 0, 0, &count);
    let members = by_bag(c.filled(DType::I32, 1.0, c.dims(bags))?, Reduction::Sum)?;
    c.select(c.lay_along(c.equal(members, 0.0)?, 0, c.rank(rows))?, empty, by_bag(rows, kind)?)
}

fn bags_by_offsets(c: &Cx) -> Result<ValueId> {
    let offsets = c.cast(c.arg(2)?, DType::I32)?;
    let positions = c.iota(DType::I32, only(c.dims(c.arg(1)?))?)?;
    let bags = c.sub(c.cast(c.bucketize(positions, offsets)?, DType::I32)?, 1.0)?;
    reduce_bags(c, weighted_rows(c, 4)?, bags, only(c.dims(offsets))?, reduction(c)?, default_row(c, 3)?)
}

fn segment_max(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let segments = c.cast(c.arg(1)?, DType::I32)?;
    let count = match c.optional(2) {
        Some(_) => size_at(c, 2)?,
        None => only(c.read_sizes(c.max(c.add(c.reduce(Reduction::Max, segments, &[0], false)?, 1.0)?, 0.0)?)?)?,
    };
    let (lowest, _) = c.dtype(x).range();
    let fill = if word(c, "fill_mode", "zero")? == "zero" { 0.0 } else { lowest };
    reduce_bags(c, x, segments, count, Reduction::Max, c.scalar(c.dtype(x), fill)?)
}
