//! Lowers the ops that make a tensor from numbers and sizes.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::arguments::{Arguments, Kind};
use crate::promotion::{real, widened};

/// A range of floats up to this long is worked out here, in `float64` as PyTorch does it.
const LONGEST_STORED_RANGE: i64 = 1 << 16;

pub const RULES: &[(&str, Rule)] = &[
    ("zeros zeros_like new_zeros zero", |c| c.filled(made_dtype(c)?, 0.0, made_dims(c)?)),
    // Zeros serve for memory that may hold anything.
    ("empty empty_like new_empty empty_strided new_empty_strided empty_permuted", |c| {
        c.ignore(&["stride", "physical_layout"]);
        c.filled(made_dtype(c)?, 0.0, made_dims(c)?)
    }),
    ("ones ones_like new_ones", |c| c.filled(made_dtype(c)?, 1.0, made_dims(c)?)),
    ("full full_like new_full", |c| filled_with(c, "fill_value")),
    ("fill", |c| filled_with(c, "value")),
    ("scalar_tensor", |c| c.get("s").tensor_as(made_dtype(c)?)),
    ("arange", arange),
    ("linspace", |c| evenly_spaced(c, made_dtype(c)?.is_integer())),
    ("logspace", |c| c.pow(c.get("base").or(10.0).float()?, evenly_spaced(c, false)?)),
    ("eye", |c| {
        let rows = c.get("n").size()?;
        let columns = if c.get("m").is_given() { c.get("m").size()? } else { rows.clone() };
        identity(c, made_dtype(c)?, rows, columns)
    }),
];

pub fn made_dtype(c: &Cx) -> Result<DType> {
    c.ignore(&["dtype"]);
    c.result_dtype()
}

/// The argument `size`, or else the shape of the first tensor.
pub fn made_dims(c: &Cx) -> Result<Vec<Dim>> {
    if c.get("size").is_given() { c.get("size").sizes() } else { Ok(c.dims(c.x()?)) }
}

pub fn identity(c: &Cx, dtype: DType, rows: Dim, columns: Dim) -> Result<ValueId> {
    c.cast(c.equal(c.unsqueeze(c.iota(DType::I32, rows)?, &[1])?, c.iota(DType::I32, columns)?)?, dtype)
}

fn filled_with(c: &Cx, name: &str) -> Result<ValueId> {
    c.broadcast_to(c.get(name).tensor_as(made_dtype(c)?)?, made_dims(c)?)
}

/// `start + step * i`, for each `i` below `length`. `start` and `step` are scalars of floats.
fn progression(c: &Cx, start: ValueId, step: ValueId, length: Dim) -> Result<ValueId> {
    let dtype = if made_dtype(c)?.is_float() { widened(made_dtype(c)?) } else { DType::F64 };
    if let (Some(start), Some(step), Some(length @ 0..=LONGEST_STORED_RANGE)) =
        (c.splat(start), c.splat(step), length.known())
    {
        let values = (0..length).map(|index| start + step * index as f64);
        return Ok(c.constant(Tensor::from_floats(dtype, &[length as usize], values)?));
    }
    c.add(c.mul(c.iota(dtype, length)?, c.cast(step, dtype)?)?, c.cast(start, dtype)?)
}

fn arange(c: &Cx) -> Result<ValueId> {
    let bounds = [c.get("start").or(0), c.get("end"), c.get("step").or(1)];
    let is_whole = made_dtype(c)? == DType::I64 || bounds.iter().all(|bound| bound.kind() != Some(Kind::Float));
    let dtype = if is_whole { DType::I64 } else { DType::F64 };
    let [start, end, step] = bounds.map(|bound| bound.tensor_as(dtype));
    let start = start?;
    let step = step?;
    let range = c.range(start, end?, step)?;
    if is_whole {
        return Ok(range);
    }
    if made_dtype(c)?.is_integer() {
        unsupported!("a range of {} with bounds that are floats is not supported", made_dtype(c)?);
    }
    progression(c, start, step, c.dims(range).remove(0))
}

/// `steps` numbers from `start` to `end`. Integers are spaced between bounds that have been truncated.
fn evenly_spaced(c: &Cx, truncates_bounds: bool) -> Result<ValueId> {
    let steps = c.get("steps").size()?;
    // Not every target can compute in `float64`.
    let has_tensor = c.get("start").is_tensor() || c.get("end").is_tensor();
    let dtype = if has_tensor && made_dtype(c)?.is_float() { widened(made_dtype(c)?) } else { DType::F64 };
    let bound = |name: &str| {
        let bound = c.reshape(real(c, c.get(name).tensor()?)?, vec![])?;
        c.cast(if truncates_bounds { c.cast(bound, DType::I64)? } else { bound }, dtype)
    };
    let start = bound("start")?;
    let end = bound("end")?;
    let intervals = c.cast(c.sizes(DType::I64, &[], vec![(&steps - 1).greatest(1)])?, dtype)?;
    let values = progression(c, start, c.div(c.sub(end, start)?, intervals)?, steps.clone())?;
    // The last is `end` itself, whatever the steps have rounded to.
    let last = c.sizes(DType::I32, &[], vec![(&steps - 1).greatest(1)])?;
    c.select(c.equal(c.iota(DType::I32, steps)?, last)?, c.cast(end, c.dtype(values))?, values)
}
