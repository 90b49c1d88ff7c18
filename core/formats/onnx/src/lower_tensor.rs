//! Lowers ONNX's ops that make, reshape, cut and index tensors.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, DepthToSpace, Gather, GatherNd, Layout, PadMode, SliceAxis, Tile};
use tensorlathe_ir::{DType, Dim, Result, ValueId, list};

use crate::codes::dtype_of;

pub const RULES: &[(&str, Rule)] = &[
    ("Identity", |c| c.x()),
    ("Constant", |_| unsupported!("constants of this kind are not supported")),
    ("Shape", shape),
    ("Size", |c| c.sizes(DType::I64, &[], vec![Dim::product(&c.dims(c.x()?))])),
    ("ConstantOfShape", constant_of_shape),
    ("Range", |c| c.range(c.x()?, c.arg(1)?, c.arg(2)?)),
    ("EyeLike", eye_like),
    ("Trilu", trilu),
    ("OneHot", one_hot),
    ("Reshape", reshape),
    ("Flatten", flatten),
    ("Squeeze", |c| c.squeeze_some_or_all(c.x()?, &axes(c, 1)?)),
    ("Unsqueeze", |c| c.unsqueeze(c.x()?, &axes(c, 1)?)),
    ("Transpose", |c| {
        let reversed = (0..c.rank(c.x()?) as i64).rev().collect();
        c.transpose_by(c.x()?, &c.ints("perm")?.unwrap_or(reversed))
    }),
    ("Expand", expand),
    ("Tile", |c| c.emit(Tile { repeats: c.sizes_at(1)? }, &[c.x()?])),
    ("Concat", |c| c.concat(&c.args(), c.required_int("axis")?)),
    ("Slice", slice),
    ("Pad", pad),
    ("Gather", |c| c.emit(Gather { axis: c.axis(c.x()?, c.int("axis", 0)?)?, wraps: true }, &[c.x()?, c.arg(1)?])),
    ("GatherElements", gather_elements),
    ("GatherND", gather_nd),
    ("DepthToSpace SpaceToDepth", depth_to_space),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("Split", split), ("Dropout", dropout)];

/// Axes, which early opsets give as an attribute and later ones as an input.
pub fn axes(c: &Cx, position: usize) -> Result<Vec<i64>> {
    match (c.ints("axes")?, c.optional(position)) {
        (Some(axes), _) => Ok(axes),
        (None, Some(_)) => c.ints_at(position),
        (None, None) => Ok(vec![]),
    }
}

/// Like `axes`, for integers that need not be constant.
fn attr_or_input(c: &Cx, name: &str, position: usize) -> Result<Vec<Dim>> {
    match c.ints(name)? {
        Some(ints) => Ok(ints.into_iter().map(Dim::from).collect()),
        None => c.values_at(position),
    }
}

/// The given axes, or the first `count`.
pub fn axes_or_leading(c: &Cx, position: usize, count: usize) -> Result<Vec<usize>> {
    let given = axes(c, position)?;
    let axes = if given.is_empty() { (0..count as i64).collect() } else { given };
    ensure!(axes.len() == count, "{count} values do not fit the axes {}", list(&axes));
    axes.into_iter().map(|axis| c.axis(c.x()?, axis)).collect()
}

fn shape(c: &Cx) -> Result<ValueId> {
    let dims = c.dims(c.x()?);
    let rank = dims.len() as i64;
    let clamped = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = clamped(c.int("start", 0)?);
    let end = clamped(c.int("end", rank)?);
    let part = dims.get(start..end).unwrap_or_default();
    c.sizes(DType::I64, &[part.len()], part.to_vec())
}

fn constant_of_shape(c: &Cx) -> Result<ValueId> {
    let value = match c.attr("value") {
        Some(Attr::Tensor(value)) => c.reshape(c.constant(value.clone()), vec![])?,
        _ => c.scalar(DType::F32, 0.0)?,
    };
    c.broadcast_to(value, c.sizes_at(0)?)
}

fn eye_like(c: &Cx) -> Result<ValueId> {
    let dtype = if c.attr("dtype").is_some() { dtype_of(c.int("dtype", 1)?) } else { c.dtype(c.x()?) };
    c.cast(c.equal(c.diagonals(c.x()?)?, c.int("k", 0)? as f64)?, dtype)
}

/// Keeps the elements on and above, or on and below, the diagonal `k`.
fn trilu(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let diagonals = c.diagonals(x)?;
    let k = match c.optional(1) {
        Some(k) => c.cast(c.reshape(k, vec![])?, DType::I32)?,
        None => c.scalar(DType::I32, 0.0)?,
    };
    let is_kept = if c.int("upper", 1)? != 0 {
        c.binary(Binary::LessEqual, k, diagonals)?
    } else {
        c.binary(Binary::LessEqual, diagonals, k)?
    };
    c.select(is_kept, x, 0.0)
}

fn one_hot(c: &Cx) -> Result<ValueId> {
    let depth = only(c.read_sizes(c.cast(c.arg(1)?, DType::I64)?)?)?;
    let mut indices = c.x()?;
    // An index past 32 bits is out of range, and must not wrap around into it.
    if c.dtype(indices) == DType::I64 {
        indices = c.max(c.min(indices, f64::from(i32::MAX))?, f64::from(i32::MIN))?;
    }
    let indices = c.wrap_indices(c.cast(indices, DType::I32)?, &depth)?;
    // ONNX has the value for "off" first.
    let values = c.unstack(c.arg(2)?, 0, 2)?;
    c.one_hot(indices, depth, c.int("axis", -1)?, [values[1], values[0]])
}

/// Unless the node allows zeros, a size of 0 means the input's size along the same axis.
fn reshape(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let mut target = attr_or_input(c, "shape", 1)?;
    if !c.flag("allowzero")? {
        let input_dims = c.dims(x);
        for (size, input_size) in target.iter_mut().zip(&input_dims) {
            // A size taken from a shape is 0 only if the tensor is empty. One that comes from data may mean "keep".
            if size.is(0) || (size.has_signed_symbol() && !input_dims.contains(size)) {
                *size = &*size + size.is_equal(0) * input_size;
            }
        }
    }
    c.reshape_inferring(x, target)
}

fn flatten(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.int("axis", 1)?;
    let dims = c.dims(x);
    // The axis may also be the rank itself.
    let split = if axis == dims.len() as i64 { dims.len() } else { c.axis(x, axis)? };
    let (rows, columns) = dims.split_at(split);
    c.reshape(x, vec![Dim::product(rows), Dim::product(columns)])
}

/// The input and the shape are broadcast against each other, so a 1 in the shape keeps the input's size.
fn expand(c: &Cx) -> Result<ValueId> {
    let target = c.sizes_at(1)?;
    let x = c.with_rank(c.x()?, target.len())?;
    let padded = std::iter::repeat_n(&Dim::ONE, c.rank(x) - target.len()).chain(&target);
    let dims: Option<Vec<Dim>> = c.dims(x).iter().zip(padded).map(|(from, to)| from.broadcast(to)).collect();
    c.broadcast_to(x, dims.ok_or_else(|| invalid!("cannot broadcast {} to {}", c.ty(x), list(&target)))?)
}

fn slice(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let starts = attr_or_input(c, "starts", 1)?;
    let ends = attr_or_input(c, "ends", 2)?;
    let steps = if c.optional(4).is_some() { c.ints_at(4)? } else { vec![1; starts.len()] };
    ensure!(starts.len() == ends.len() && starts.len() == steps.len(), "starts, ends and steps differ in length");
    let mut ranges = Vec::new();
    for (index, axis) in axes_or_leading(c, 3, starts.len())?.into_iter().enumerate() {
        let length = &c.dims(x)[axis];
        // Going backward, ONNX clamps a start before the axis to its first element, where Python takes nothing.
        let may_precede = steps[index] < 0 && !starts[index].at_least(-1);
        let start = if may_precede { starts[index].greatest(length * -1) } else { starts[index].clone() };
        ranges.push((axis, clamped_range(length, Some(&start), Some(&ends[index]), steps[index])?));
    }
    c.slice(x, ranges)
}

/// A negative amount crops. <https://onnx.ai/onnx/operators/onnx__Pad.html>
fn pad(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let amounts = attr_or_input(c, "pads", 1)?;
    let mode = match c.text("mode", "constant")? {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "edge" => PadMode::Edge,
        "wrap" => PadMode::Wrap,
        other => unsupported!("the mode {other} is not supported"),
    };
    let (befores, afters) = amounts.split_at(amounts.len() / 2);
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(x)];
    let mut crops = Vec::new();
    for ((axis, before), after) in axes_or_leading(c, 3, afters.len())?.into_iter().zip(befores).zip(afters) {
        pads[axis] = (before.greatest(0), after.greatest(0));
        let size = &c.dims(x)[axis] + before.least(0) + after.least(0);
        crops.push((axis, SliceAxis { start: before.least(0) * -1, size, step: 1 }));
    }
    let fill = match c.optional(2) {
        Some(fill) if c.ty(fill).count() != Some(0) => fill,
        _ => c.scalar(c.dtype(x), c.float("value", 0.0)?)?,
    };
    if mode != PadMode::Constant || crops.iter().all(|(_, crop)| crop.size.at_least(0)) {
        return c.pad(c.slice(x, crops)?, pads, mode, Some(fill));
    }
    // A crop may reach past the data, and into the padding at the other end.
    for (axis, crop) in &mut crops {
        let (before, after) = &pads[*axis];
        crop.size = &crop.size + before + after;
    }
    c.slice(c.pad(x, pads, mode, Some(fill))?, crops)
}

/// For indices along the node's axis, their positions in the flattened first input.
pub fn element_positions(c: &Cx, indices: ValueId) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    c.element_positions(x, c.wrap_indices(c.cast(indices, DType::I32)?, &c.dims(x)[axis])?, axis)
}

fn gather_elements(c: &Cx) -> Result<ValueId> {
    c.gather(c.flatten(c.x()?)?, element_positions(c, c.arg(1)?)?, 0, 0)
}

/// The primitive has no batch axes, so each element's position along those goes before its coordinates.
fn gather_nd(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.cast(c.arg(1)?, DType::I32)?;
    let batch = c.int("batch_dims", 0)?;
    let dims = c.dims(x);
    let index_dims = c.dims(indices);
    let Some((&Dim::Known(depth), outer)) = index_dims.split_last() else {
        unsupported!("the indices need a fixed last axis")
    };
    let batch_rank = usize::try_from(batch).ok().filter(|&batch| batch <= outer.len());
    let Some(lengths) = batch_rank.and_then(|batch| dims.get(batch..batch + depth as usize)) else {
        bail!("{} does not hold coordinates into {}", c.ty(indices), c.ty(x))
    };
    let lengths = c.sizes(DType::I32, &[lengths.len()], lengths.to_vec())?;
    let mut coordinates = Vec::new();
    for (axis, length) in outer.iter().enumerate().take(batch as usize) {
        let batch_coordinate = c.positions_along(length, axis, index_dims.len())?;
        coordinates.push(c.broadcast_to(batch_coordinate, [outer, &[Dim::ONE]].concat())?);
    }
    coordinates.push(c.wrap_coordinates(indices, lengths)?);
    c.emit(GatherNd {}, &[x, c.concat(&coordinates, -1)?])
}

fn depth_to_space(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let block = c.required_int("blocksize")?;
    let inverse = c.is("SpaceToDepth");
    if c.text("mode", "DCR")? == "CRD" {
        return c.shuffle_pixels(x, block, inverse);
    }
    c.emit(DepthToSpace { block, inverse, layout: Layout::ChannelsFirst }, &[x])
}

fn split(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let parts = c.int("num_outputs", c.node.outputs.len() as i64)?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    if c.attr("split").is_some() || c.optional(1).is_some() {
        return c.split(x, axis, &attr_or_input(c, "split", 1)?);
    }
    ensure!(
        parts > 0 && parts == c.node.outputs.len() as i64,
        "has {} outputs for {parts} parts",
        c.node.outputs.len()
    );
    // The last part gets what is left, and may be shorter.
    let mut sizes = vec![c.dims(x)[axis].div_ceil(parts); parts as usize - 1];
    sizes.push((-1).into());
    c.split(x, axis, &sizes)
}

/// Outside training it gives its input, and a mask that keeps everything.
fn dropout(c: &Cx) -> Result<Vec<ValueId>> {
    let is_zero = |value| c.splat(value) == Some(0.0);
    let may_train = c.optional(2).is_some_and(|training_mode| !is_zero(training_mode));
    if may_train && !c.optional(1).is_some_and(is_zero) {
        unsupported!("dropout in training mode is not supported");
    }
    let x = c.x()?;
    let mask_dtype = if c.opset() < 10 { c.dtype(x) } else { DType::Bool };
    Ok(vec![x, c.filled(mask_dtype, 1.0, c.dims(x))?])
}
