//! Lowers the ops that write single elements or slices at indices along one axis, or combine them with what is there.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction, SliceAxis};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::arguments::{Argument, Arguments};
use crate::lower_indexing::scatter_slices;
use crate::lower_views::axis_or_scalar;

pub const RULES: &[(&str, Rule)] = &[
    ("scatter scatter_reduce", |c| scatter_elements(c, reduction(c)?)),
    ("scatter_add", |c| scatter_elements(c, Some(Reduction::Sum))),
    ("index_copy index_reduce", |c| scatter_along(c, c.tensor("index")?, c.tensor("source")?, reduction(c)?)),
    ("index_add", |c| {
        let mut source = c.tensor("source")?;
        if c.get("alpha").is_given() {
            let scale = if c.dtype(source) == DType::Bool { Binary::And } else { Binary::Mul };
            source = c.binary(scale, source, c.get("alpha").tensor_as(c.dtype(source))?)?;
        }
        scatter_along(c, c.tensor("index")?, source, Some(Reduction::Sum))
    }),
    ("index_fill", |c| {
        let x = c.with_rank(c.x()?, 1)?;
        let indices = c.wrap_indices(c.tensor("index")?, &c.dims(x)[c.axis(x, c.get("dim").int()?)?])?;
        scatter_along(c, indices, c.get("value").tensor_as(c.dtype(x))?, None)
    }),
    ("put", |c| {
        let flat = c.flatten(c.x()?)?;
        let positions = c.wrap_indices(c.flatten(c.tensor("index")?)?, &c.dims(flat)[0])?;
        let combine = c.get("accumulate").flag()?.then_some(Reduction::Sum);
        c.reshape(scatter_slices(c, flat, 0, positions, c.flatten(c.tensor("source")?)?, combine)?, c.dims(c.x()?))
    }),
];

/// How an update is combined with what is there. With `None` it overwrites that.
fn reduction(c: &Cx) -> Result<Option<Reduction>> {
    let Some(name) = c.get("reduce").optional(Argument::text)? else { return Ok(None) };
    Ok(Some(match name {
        "sum" | "add" => Reduction::Sum,
        "prod" | "multiply" => Reduction::Prod,
        "amax" | "max" => Reduction::Max,
        "amin" | "min" => Reduction::Min,
        "mean" => Reduction::Mean,
        other => bail!("{other} is not a reduction"),
    }))
}

/// Each index places one element along the node's axis. The source may be larger than the indices, or a number.
fn scatter_elements(c: &Cx, combine: Option<Reduction>) -> Result<ValueId> {
    let x = c.x()?;
    let axis = axis_or_scalar(c, x, c.get("dim").int()?)?;
    let indices = c.with_rank(c.tensor("index")?, 1)?;
    let mut source = c.get(if c.get("src").is_given() { "src" } else { "value" }).tensor_as(c.dtype(x))?;
    if c.dims(indices).contains(&Dim::ZERO) {
        c.ignore(&["include_self"]);
        return Ok(x);
    }
    if c.rank(source) > 0 {
        source = c.slice(source, c.dims(indices).iter().map(SliceAxis::whole).enumerate())?;
    }
    let positions = c.element_positions(c.with_rank(x, 1)?, indices, axis)?;
    c.reshape(reduce_into(c, c.flatten(x)?, 0, positions, source, combine)?, c.dims(x))
}

/// Each index places one slice along the node's axis.
fn scatter_along(c: &Cx, indices: ValueId, source: ValueId, combine: Option<Reduction>) -> Result<ValueId> {
    let x = c.with_rank(c.x()?, 1)?;
    let axis = c.axis(x, c.get("dim").int()?)?;
    c.reshape(reduce_into(c, x, axis, c.flatten(indices)?, source, combine)?, c.dims(c.x()?))
}

/// Like `scatter_slices`, but it can take means, and leaves out what is there if the node says so.
fn reduce_into(
    c: &Cx,
    x: ValueId,
    axis: usize,
    indices: ValueId,
    source: ValueId,
    combine: Option<Reduction>,
) -> Result<ValueId> {
    let includes_self = c.get("include_self").or(true).flag()?;
    let dtype = c.dtype(x);
    let reduce = |x: ValueId, source: ValueId, kind: Reduction| {
        let neutral = match kind {
            Reduction::Sum | Reduction::Mean => c.scalar(c.dtype(x), 0.0)?,
            Reduction::Prod => c.scalar(c.dtype(x), 1.0)?,
            // Any one of the updates serves, since it may be met twice.
            Reduction::Max | Reduction::Min => source,
        };
        let start = if includes_self { x } else { scatter_slices(c, x, axis, indices, neutral, None)? };
        scatter_slices(c, start, axis, indices, source, Some(kind))
    };
    match combine {
        None => scatter_slices(c, x, axis, indices, source, None),
        Some(Reduction::Mean) => {
            let ones = c.filled(DType::I32, 1.0, c.dims(x))?;
            let counts = c.cast(reduce(ones, c.scalar(DType::I32, 1.0)?, Reduction::Sum)?, dtype)?;
            let divide = if dtype.is_integer() { Binary::FloorDiv } else { Binary::Div };
            c.binary(divide, reduce(x, source, Reduction::Sum)?, counts)
        }
        Some(kind) => reduce(x, source, kind),
    }
}
