//! Lowers ONNX's searches, scatters and random ops.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, Random, Reduction};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::codes::dtype_or;
use crate::lower_tensor::element_positions;

pub const RULES: &[(&str, Rule)] = &[
    ("NonZero", |c| c.transpose(c.non_zero(c.x()?)?, &[1, 0])),
    ("Compress", |c| match c.attr("axis") {
        Some(_) => c.compress(c.x()?, c.arg(1)?, c.axis(c.x()?, c.int("axis", 0)?)?),
        None => c.compress(c.flatten(c.x()?)?, c.arg(1)?, 0),
    }),
    ("ScatterND", scatter_nd),
    ("Scatter ScatterElements", scatter_elements),
    ("ReverseSequence", |c| {
        let x = c.x()?;
        let batch_axis = c.axis(x, c.int("batch_axis", 1)?)?;
        let time_axis = c.axis(x, c.int("time_axis", 0)?)?;
        c.reverse_sequence(x, c.arg(1)?, [batch_axis, time_axis])
    }),
    ("NonMaxSuppression", suppress),
    ("Bernoulli", |c| {
        let draws = c.emit(Random { normal: false, dims: c.dims(c.x()?) }, &[])?;
        c.cast(c.less(draws, c.cast(c.x()?, DType::F32)?)?, dtype_or(c, "dtype", c.dtype(c.x()?))?)
    }),
    ("Multinomial", |c| c.multinomial(c.x()?, c.int("sample_size", 1)?.into(), dtype_or(c, "dtype", DType::I32)?)),
    ("RandomNormalLike RandomUniformLike", |c| random(c, c.dims(c.x()?), c.dtype(c.x()?))),
    ("RandomNormal RandomUniform", |c| {
        random(c, c.ints("shape")?.unwrap_or_default().into_iter().map(Dim::from).collect(), DType::F32)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("TopK", top_k), ("Unique", unique)];

/// How a scatter combines an update with what is there. With `None` it overwrites that.
fn combination(c: &Cx) -> Result<Option<Reduction>> {
    Ok(Some(match c.text("reduction", "none")? {
        "none" => return Ok(None),
        "add" => Reduction::Sum,
        "mul" => Reduction::Prod,
        "max" => Reduction::Max,
        "min" => Reduction::Min,
        other => bail!("{other} is not a reduction"),
    }))
}

fn scatter_elements(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let flat = c.flatten(x)?;
    let positions = element_positions(c, c.arg(1)?)?;
    let scattered = c.scatter_rows(flat, positions, c.arg(2)?, combination(c)?)?;
    c.reshape(scattered, c.dims(x))
}

/// A negative coordinate counts from the end of its axis.
fn scatter_nd(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let indices = c.arg(1)?;
    let depth = c.dims(indices).pop().and_then(|depth| depth.known()).map_or(0, |depth| depth as usize);
    let lengths: Vec<Dim> = c.dims(x).into_iter().take(depth).collect();
    let wrapped = c.wrap_coordinates(indices, c.sizes(c.dtype(indices), &[lengths.len()], lengths)?)?;
    c.scatter(x, wrapped, c.arg(2)?, combination(c)?)
}

fn top_k(c: &Cx) -> Result<Vec<ValueId>> {
    let k = if c.optional(1).is_some() { only(c.sizes_at(1)?)? } else { c.required_int("k")?.into() };
    c.attr("sorted");
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", -1)?)?;
    let wants_largest = c.int("largest", 1)? != 0;
    let [values, positions] = c.top_k(x, k, axis, wants_largest)?;
    Ok(vec![values, c.cast(positions, DType::I64)?])
}

fn unique(c: &Cx) -> Result<Vec<ValueId>> {
    let (x, axis) = match c.attr("axis") {
        Some(_) => (c.x()?, c.axis(c.x()?, c.int("axis", 0)?)?),
        None => (c.flatten(c.x()?)?, 0),
    };
    let [distinct, first, inverse, counts] = c.unique_slices(x, axis, c.int("sorted", 1)? != 0)?;
    Ok(vec![distinct, c.cast(first, DType::I64)?, c.cast(inverse, DType::I64)?, c.cast(counts, DType::I64)?])
}

/// Suppresses the boxes of each image and class in turn. Gives a row of image, class and box for each that is kept.
///
/// <https://onnx.ai/onnx/operators/onnx__NonMaxSuppression.html>
fn suppress(c: &Cx) -> Result<ValueId> {
    let mut boxes = c.x()?;
    let scores = c.arg(1)?;
    let [images, classes, box_count] = &c.dims(scores)[..] else { bail!("its scores must have 3 axes") };
    if c.flag("center_point_box")? {
        boxes = corners_of(c, boxes)?;
    }
    let most_boxes = if c.optional(2).is_some() { only(c.values_at(2)?)?.greatest(0) } else { Dim::ZERO };
    let overlap_threshold = match c.optional(3) {
        Some(threshold) => threshold,
        None => c.scalar(DType::F32, 0.0)?,
    };
    let scalar_size = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
    let pair_count = images * classes;
    let scores = c.reshape(scores, vec![pair_count.clone(), box_count.clone()])?;
    let rows_of_pair = |pair: ValueId| {
        let image = c.div(pair, scalar_size(classes)?)?;
        let class = c.binary(Binary::FloorMod, pair, scalar_size(classes)?)?;
        let operands = [c.gather(boxes, image, 0, 0)?, c.gather(scores, pair, 0, 0)?, overlap_threshold];
        let kept = c.suppress(operands, c.optional(4), most_boxes.clone())?;
        c.stack(&[c.broadcast_to(image, c.dims(kept))?, c.broadcast_to(class, c.dims(kept))?, kept], 1)
    };
    let first_pair = c.scalar(DType::I32, 0.0)?;
    if pair_count.is(1) {
        return c.cast(rows_of_pair(first_pair)?, DType::I64);
    }

    // The state is the pair's number and the rows so far. Those start with one that is dropped in the end, so that no
    // runtime has to carry an empty tensor.
    let placeholder_row = c.filled(DType::I32, 0.0, vec![Dim::ONE, 3.into()])?;
    let has_more = |state: &[ValueId]| c.less(state[0], scalar_size(&pair_count)?);
    let next_state = |state: &[ValueId]| {
        let pair = state[0];
        let rows = state[1];
        Ok(vec![c.add(pair, 1.0)?, c.concat(&[rows, rows_of_pair(pair)?], 0)?])
    };
    let rows = c.repeat_while(&[first_pair, placeholder_row], &has_more, &next_state)?[1];
    c.cast(c.narrow(rows, 0, 1, &c.dims(rows)[0] - 1)?, DType::I64)
}

/// Turns boxes that are a centre and an extent into boxes that are two corners.
fn corners_of(c: &Cx, boxes: ValueId) -> Result<ValueId> {
    let parts = c.split_evenly(boxes, c.axis(boxes, 2)?, 2)?;
    let centres = parts[0];
    let half_extents = c.mul(parts[1], 0.5)?;
    c.concat(&[c.sub(centres, half_extents)?, c.add(centres, half_extents)?], 2)
}

/// Scales and shifts standard noise, which is normal or uniform as the op's name says.
fn random(c: &Cx, dims: Vec<Dim>, default_dtype: DType) -> Result<ValueId> {
    let is_normal = c.node.op.contains("Normal");
    let offset = c.float(if is_normal { "mean" } else { "low" }, 0.0)?;
    let scale = if is_normal { c.float("scale", 1.0)? } else { c.float("high", 1.0)? - offset };
    let mut noise = c.emit(Random { normal: is_normal, dims }, &[])?;
    if offset != 0.0 || scale != 1.0 {
        noise = c.add(c.mul(noise, scale)?, offset)?;
    }
    c.cast(noise, dtype_or(c, "dtype", default_dtype)?)
}
