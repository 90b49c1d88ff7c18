//! Lowers ONNX's searches, scatters and random ops.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, Random, Reduction};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::dtype_or;
use crate::lower_tensor::element_positions;

pub const RULES: &[(&str, Rule)] = &[
    ("NonZero", |c| c.transpose(c.non_zero(c.x()?)?, &[1, 0])),
    ("Compress", |c| match c.attr("axis") {
        Some(_) => c.compress(c.x()?, c.arg(1)?, c.axis(c.x()?, c.int("axis", 0)?)?),
        None => c.compress(c.flatten(c.x()?)?, c.arg(1)?, 0),
    }),
    ("ScatterND", scatter_nd),
    ("Scatter ScatterElements", |c| {
        let scattered =
            c.scatter_rows(c.flatten(c.x()?)?, element_positions(c, c.arg(1)?)?, c.arg(2)?, combination(c)?)?;
        c.reshape(scattered, c.dims(c.x()?))
    }),
    ("ReverseSequence", |c| {
        let axes = [c.axis(c.x()?, c.int("batch_axis", 1)?)?, c.axis(c.x()?, c.int("time_axis", 0)?)?];
        c.reverse_sequence(c.x()?, c.arg(1)?, axes)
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
    let [values, positions] = c.top_k(c.x()?, k, c.axis(c.x()?, c.int("axis", -1)?)?, c.int("largest", 1)? != 0)?;
    Ok(vec![values, c.cast(positions, DType::I64)?])
}

/// The distinct slices, where each first occurs, each slice's position among them, and how often each occurs.
fn unique(c: &Cx) -> Result<Vec<ValueId>> {
    let (x, axis) = match c.attr("axis") {
        Some(_) => (c.x()?, c.axis(c.x()?, c.int("axis", 0)?)?),
        None => (c.flatten(c.x()?)?, 0),
    };
    let dims = c.dims(c.move_axis(x, axis, 0)?);
    let length = dims[0].clone();
    let is_sorted = c.int("sorted", 1)? != 0;
    let rows = c.reshape(c.move_axis(x, axis, 0)?, vec![length.clone(), Dim::product(&dims[1..])])?;
    let keys = if dims.len() == 1 { x } else { row_ranks(c, rows)? };
    let found = c.unique(keys)?;
    let steps = c.iota(DType::I32, length.clone())?;
    let count = only(c.dims(found[0]))?;
    let mut places = found[1];
    if is_sorted {
        let order = c.top_k(found[0], count.clone(), 0, false)?[1];
        places = c.gather(c.scatter_rows(order, order, c.iota(DType::I32, count.clone())?, None)?, places, 0, 0)?;
    }
    let firsts = c.segments(steps, places, count.clone(), Reduction::Min)?;
    let counts = c.segments(c.filled(DType::I32, 1.0, vec![length])?, places, count, Reduction::Sum)?;
    let numbers = [firsts, places, counts].map(|numbers| c.cast(numbers, DType::I64));
    [c.gather(x, firsts, axis, 0)].into_iter().chain(numbers).collect()
}

/// For each row, how many rows come before it in the order of a dictionary.
fn row_ranks(c: &Cx, rows: ValueId) -> Result<ValueId> {
    let own = c.unsqueeze(rows, &[1])?;
    let other = c.unsqueeze(rows, &[0])?;
    let columns = c.iota(DType::I32, c.dims(rows).remove(1))?;
    let first_where = |holds| c.reduce(Reduction::Min, c.select(holds, columns, f64::from(i32::MAX))?, &[2], false);
    let is_before = c.less(first_where(c.less(other, own)?)?, first_where(c.less(own, other)?)?)?;
    c.reduce(Reduction::Sum, c.cast(is_before, DType::I32)?, &[1], false)
}

/// Suppresses the boxes of each image and class in turn.
fn suppress(c: &Cx) -> Result<ValueId> {
    let mut boxes = c.x()?;
    let scores = c.arg(1)?;
    let [images, classes, count] = &c.dims(scores)[..] else { bail!("its scores must have 3 axes") };
    if c.flag("center_point_box")? {
        let halves = c.split_evenly(boxes, c.axis(boxes, 2)?, 2)?;
        boxes = c.concat(&[c.sub(halves[0], c.mul(halves[1], 0.5)?)?, c.add(halves[0], c.mul(halves[1], 0.5)?)?], 2)?;
    }
    let most = if c.optional(2).is_some() { only(c.values_at(2)?)?.greatest(0) } else { Dim::ZERO };
    let overlap = c.optional(3).map_or_else(|| c.scalar(DType::F32, 0.0), Ok)?;
    let size = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
    let turns = images * classes;
    let scores = c.reshape(scores, vec![turns.clone(), count.clone()])?;
    let kept_in = |turn: ValueId| {
        let image = c.div(turn, size(classes)?)?;
        let class = c.binary(Binary::FloorMod, turn, size(classes)?)?;
        let operands = [c.gather(boxes, image, 0, 0)?, c.gather(scores, turn, 0, 0)?, overlap];
        let kept = c.suppress(operands, c.optional(4), most.clone())?;
        c.stack(&[c.broadcast_to(image, c.dims(kept))?, c.broadcast_to(class, c.dims(kept))?, kept], 1)
    };
    let first = c.scalar(DType::I32, 0.0)?;
    if turns.is(1) {
        return c.cast(kept_in(first)?, DType::I64);
    }
    // The rows start with one that is dropped in the end, so that no runtime has to carry an empty tensor.
    let start = [first, c.filled(DType::I32, 0.0, vec![Dim::ONE, 3.into()])?];
    let turn = |state: &[ValueId]| Ok(vec![c.add(state[0], 1.0)?, c.concat(&[state[1], kept_in(state[0])?], 0)?]);
    let rows = c.repeat_while(&start, &|state| c.less(state[0], size(&turns)?), &turn)?[1];
    c.cast(c.narrow(rows, 0, 1, &c.dims(rows)[0] - 1)?, DType::I64)
}

fn random(c: &Cx, dims: Vec<Dim>, default: DType) -> Result<ValueId> {
    let normal = c.node.op.contains("Normal");
    let (offset, scale) = match normal {
        true => (c.float("mean", 0.0)?, c.float("scale", 1.0)?),
        false => (c.float("low", 0.0)?, c.float("high", 1.0)? - c.float("low", 0.0)?),
    };
    let noise = c.emit(Random { normal, dims }, &[])?;
    let noise = if (offset, scale) == (0.0, 1.0) { noise } else { c.add(c.mul(noise, scale)?, offset)? };
    c.cast(noise, dtype_or(c, "dtype", default)?)
}
