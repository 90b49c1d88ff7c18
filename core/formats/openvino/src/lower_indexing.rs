//! Lowers OpenVINO's slices, gathers and scatters.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Gather, Reduction, SliceAxis, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{axes_at, axis_at, ints, is_on, opset, size_at, word};

pub const RULES: &[(&str, Rule)] = &[
    ("Slice", |c| c.slice(c.x()?, ranges_from(c, 1)?)),
    ("StridedSlice", strided_slice),
    ("SliceScatter", slice_scatter),
    ("Gather", gather),
    ("GatherElements", |c| {
        let positions = element_positions(c, c.axis(c.x()?, c.required_int("axis")?)?)?;
        c.gather(c.flatten(c.x()?)?, positions, 0, 0)
    }),
    ("GatherND", gather_nd),
    ("ScatterUpdate", scatter_slices),
    ("ScatterNDUpdate", scatter_nd),
    ("ScatterElementsUpdate", scatter_elements),
    ("OneHot", one_hot),
];

/// The ranges that the inputs from `first` on give: starts, ends, steps, and optionally axes.
fn ranges_from(c: &Cx, first: usize) -> Result<Vec<(usize, SliceAxis)>> {
    let dims = c.dims(c.x()?);
    let starts = c.values_at(first)?;
    let ends = c.values_at(first + 1)?;
    let steps = c.ints_at(first + 2)?;
    ensure!(starts.len() == ends.len() && starts.len() == steps.len(), "its starts, ends and steps differ in length");
    let range = |(index, axis): (usize, usize)| {
        Ok((axis, clamped_range(&dims[axis], Some(&starts[index]), Some(&ends[index]), steps[index])?))
    };
    axes_at(c, first + 3, starts.len())?.into_iter().enumerate().map(range).collect()
}

/// NumPy's indexing, in which masks say what each entry of the index is.
fn strided_slice(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let dims = c.dims(x);
    let starts = c.values_at(1)?;
    let ends = c.values_at(2)?;
    let count = starts.len();
    let steps = if c.optional(3).is_some() { c.ints_at(3)? } else { vec![1; count] };
    ensure!(ends.len() == count && steps.len() == count, "its starts, ends and steps differ in length");
    let mask = |name: &str| -> Result<Vec<bool>> {
        Ok(ints(c, name)?.into_iter().map(|bit| bit != 0).chain(std::iter::repeat(false)).take(count).collect())
    };
    let lacks_start = mask("begin_mask")?;
    let lacks_end = mask("end_mask")?;
    let is_new_axis = mask("new_axis_mask")?;
    let is_index = mask("shrink_axis_mask")?;
    let is_ellipsis = mask("ellipsis_mask")?;
    let named_axes = (0..count).filter(|&entry| !is_new_axis[entry] && !is_ellipsis[entry]).count();
    let ellipses = is_ellipsis.iter().filter(|&&is_set| is_set).count();
    ensure!(named_axes <= dims.len() && ellipses <= 1, "its index does not fit {}", c.ty(x));

    let mut ranges = Vec::new();
    let mut result_dims = Vec::new();
    let mut axis = 0;
    for entry in 0..count {
        if is_ellipsis[entry] {
            let skipped = dims.len() - named_axes;
            result_dims.extend_from_slice(&dims[axis..axis + skipped]);
            axis += skipped;
        } else if is_new_axis[entry] {
            result_dims.push(Dim::ONE);
        } else if is_index[entry] {
            let index = if lacks_start[entry] { Dim::ZERO } else { starts[entry].clone() };
            ranges.push((axis, SliceAxis { start: index.is_less(0) * &dims[axis] + index, size: Dim::ONE, step: 1 }));
            axis += 1;
        } else {
            let start = (!lacks_start[entry]).then_some(&starts[entry]);
            let end = (!lacks_end[entry]).then_some(&ends[entry]);
            let range = clamped_range(&dims[axis], start, end, steps[entry])?;
            result_dims.push(range.size.clone());
            ranges.push((axis, range));
            axis += 1;
        }
    }
    result_dims.extend_from_slice(&dims[axis..]);
    c.reshape(c.slice(x, ranges)?, result_dims)
}

fn slice_scatter(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let positions = c.reshape(c.iota(DType::I32, Dim::product(&c.dims(x)))?, c.dims(x))?;
    let written = c.flatten(c.slice(positions, ranges_from(c, 2)?)?)?;
    c.reshape(c.scatter_rows(c.flatten(x)?, written, c.flatten(c.arg(1)?)?, None)?, c.dims(x))
}

/// An index that is out of range gives zeros. That is kept for constants, and a computed one makes the run fail.
fn gather(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.arg(1)?;
    let axis = axis_at(c, 2)?;
    let length = c.dims(x).remove(axis);
    let batch_dims = c.int("batch_dims", 0)?;
    let batch = if batch_dims < 0 { c.axis(indices, batch_dims)? } else { batch_dims as usize };
    if batch > 0 {
        return c.gather(x, c.wrap_indices(indices, &length)?, axis, batch);
    }
    let known = c.as_constant(indices).and_then(|indices| Some(indices.small()?.to_ints())).unwrap_or_default();
    if length.known().is_none_or(|length| known.iter().all(|index| (-length..length).contains(index))) {
        return c.emit(Gather { axis, wraps: true }, &[x, indices]);
    }
    let count = c.sizes(c.dtype(indices), &[], vec![length.clone()])?;
    let wrapped = c.wrap_indices(indices, &length)?;
    let is_inside = c.binary(Binary::And, c.less(-1.0, wrapped)?, c.less(wrapped, count)?)?;
    c.gather(c.fit(x, axis, &(length + 1))?, c.select(is_inside, wrapped, count)?, axis, 0)
}

/// The second input's coordinates, with negative ones wrapped, and the lengths of their axes, which start at `first`.
fn coordinates(c: &Cx, first: usize) -> Result<(ValueId, Vec<Dim>)> {
    let indices = c.cast(c.arg(1)?, DType::I32)?;
    let Some(Dim::Known(depth)) = c.dims(indices).pop() else { unsupported!("its indices need a fixed last axis") };
    let lengths: Vec<Dim> = c.dims(c.x()?).into_iter().skip(first).take(depth as usize).collect();
    ensure!(lengths.len() as i64 == depth, "{} does not hold coordinates into {}", c.ty(indices), c.ty(c.x()?));
    Ok((c.wrap_coordinates(indices, c.sizes(DType::I32, &[lengths.len()], lengths.clone())?)?, lengths))
}

/// Before opset 8, the batch axes of the result are merged into one.
fn gather_nd(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let batch = c.axis(x, c.int("batch_dims", 0)?)?;
    let (coordinates, lengths) = coordinates(c, batch)?;
    let mut dims = c.dims(x);
    dims.splice(batch..batch + lengths.len(), [Dim::product(&lengths)]);
    let picked = c.gather(c.reshape(x, dims)?, c.linear_indices(coordinates, &lengths)?, batch, batch)?;
    if opset(c)? >= 8 || batch < 2 {
        return Ok(picked);
    }
    let dims = c.dims(picked);
    c.reshape(picked, [&[Dim::product(&dims[..batch])], &dims[batch..]].concat())
}

fn scatter_slices(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = axis_at(c, 3)?;
    let mut dims = c.dims(x);
    let rows = c.wrap_indices(c.flatten(c.arg(1)?)?, &dims[axis])?;
    dims[axis] = c.dims(rows).remove(0);
    let updates = c.move_axis(c.reshape(c.arg(2)?, dims)?, axis, 0)?;
    c.move_axis(c.scatter_rows(c.move_axis(x, axis, 0)?, rows, updates, None)?, 0, axis)
}

/// How a scatter's updates meet what is there, and those updates. A mean starts as a sum.
fn combination(c: &Cx) -> Result<(Option<Reduction>, ValueId)> {
    let updates = c.arg(2)?;
    Ok(match word(c, "reduction", "none")?.as_str() {
        "none" | "copy" => (None, updates),
        "sum" | "mean" => (Some(Reduction::Sum), updates),
        "sub" => (Some(Reduction::Sum), c.unary(Unary::Neg, updates)?),
        "prod" => (Some(Reduction::Prod), updates),
        "min" => (Some(Reduction::Min), updates),
        "max" => (Some(Reduction::Max), updates),
        other => bail!("{other} is not a reduction"),
    })
}

fn scatter_nd(c: &Cx) -> Result<ValueId> {
    let (coordinates, _) = coordinates(c, 0)?;
    let (combine, updates) = combination(c)?;
    c.scatter(c.x()?, coordinates, updates, combine)
}

/// Where the second input's indices along `axis` lie in the flattened first input.
fn element_positions(c: &Cx, axis: usize) -> Result<ValueId> {
    let indices = c.wrap_indices(c.cast(c.arg(1)?, DType::I32)?, &c.dims(c.x()?)[axis])?;
    c.element_positions(c.x()?, indices, axis)
}

/// Without `use_init_val`, an element that gets updates does not count among them.
fn scatter_elements(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let positions = element_positions(c, axis_at(c, 3)?)?;
    let (combine, updates) = combination(c)?;
    let number = |number: f64| c.scalar(c.dtype(x), number);
    let counts_old = is_on(c, "use_init_val")?;
    let mut flat = c.flatten(x)?;
    if let Some(kind) = combine.filter(|_| !counts_old) {
        let neutral = match kind {
            Reduction::Sum | Reduction::Mean => number(0.0)?,
            Reduction::Prod => number(1.0)?,
            Reduction::Min | Reduction::Max => updates,
        };
        flat = c.scatter_rows(flat, positions, neutral, None)?;
    }
    flat = c.scatter_rows(flat, positions, updates, combine)?;
    if word(c, "reduction", "none")? == "mean" {
        let counts = c.filled(c.dtype(x), f64::from(u8::from(counts_old)), c.dims(flat))?;
        let counts = c.max(c.scatter_rows(counts, positions, number(1.0)?, Some(Reduction::Sum))?, 1.0)?;
        flat = c.binary(if c.dtype(x).is_float() { Binary::Div } else { Binary::FloorDiv }, flat, counts)?;
    }
    c.reshape(flat, c.dims(x))
}

fn one_hot(c: &Cx) -> Result<ValueId> {
    let depth = size_at(c, 1)?;
    let wraps = word(c, "negative_indices_mode", "ignore_negative")? == "normalize";
    let indices = if wraps { c.wrap_indices(c.x()?, &depth)? } else { c.x()? };
    c.one_hot(indices, depth, c.required_int("axis")?, [c.arg(2)?, c.arg(3)?])
}
