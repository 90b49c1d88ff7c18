//! Lowers a neural network's layers that slice, split, gather, scatter and search.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_ir::prim::{Binary, Gather, GatherNd, Reduction, SliceAxis, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_settings::{Settings, as_floats, at_least_a_vector, integers_at};

pub const RULES: &[(&str, Rule)] = &[
    ("Slice", slice_image),
    ("SliceStatic SliceDynamic", slice),
    ("SliceBySize", |c| {
        c.narrow(c.x()?, axis(c)?, only(c.read_sizes(integers_at(c, 1)?)?)?, Settings::of(c).int("size"))
    }),
    ("SlidingWindows", |c| {
        let layer = Settings::of(c);
        ensure!(layer.int("step") > 0, "it needs a step");
        c.frames(c.x()?, axis(c)?, &layer.int("windowSize").into(), &layer.int("step").into())
    }),
    ("Embedding EmbeddingND", embedding),
    ("Gather", |c| c.emit(Gather { axis: axis(c)?, wraps: true }, &[c.x()?, integers_at(c, 1)?])),
    ("GatherND", |c| at_least_a_vector(c, c.emit(GatherNd {}, &[c.x()?, integers_at(c, 1)?])?)),
    ("GatherAlongAxis", |c| c.gather(c.flatten(c.x()?)?, element_positions(c)?, 0, 0)),
    ("Scatter", scatter_slices),
    ("ScatterND", |c| {
        let (combine, updates) = combination(c)?;
        c.scatter(c.x()?, integers_at(c, 1)?, updates, combine)
    }),
    ("ScatterAlongAxis", |c| {
        let (combine, updates) = combination(c)?;
        c.reshape(c.scatter_rows(c.flatten(c.x()?)?, element_positions(c)?, updates, combine)?, c.dims(c.x()?))
    }),
    ("ReverseSeq", |c| {
        let layer = Settings::of(c);
        let axes = [c.axis(c.x()?, layer.int("batchAxis"))?, c.axis(c.x()?, layer.int("sequenceAxis"))?];
        c.reverse_sequence(c.x()?, integers_at(c, 1)?, axes)
    }),
    ("OneHot", one_hot),
    ("MatrixBandPart UpperTriangular LowerTriangular", band),
    ("WhereNonZero", |c| as_floats(c, c.non_zero(c.x()?)?)),
    ("ArgMax ArgMin", |c| {
        let layer = Settings::of(c);
        let positions =
            c.arg_reduce(c.is("ArgMax"), c.x()?, layer.int("axis"), DType::I32, !layer.flag("removeDim"))?;
        at_least_a_vector(c, as_floats(c, positions)?)
    }),
    ("ArgSort", |c| {
        let length = c.dims(c.x()?).remove(axis(c)?);
        let [_, order] = c.top_k(c.x()?, length, axis(c)?, Settings::of(c).flag("descending"))?;
        as_floats(c, order)
    }),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("Split SplitND", split), ("TopK", top_k)];

fn axis(c: &Cx) -> Result<usize> {
    c.axis(c.x()?, Settings::of(c).int("axis"))
}

fn slice_image(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let from_end = match layer.word("axis") {
        "CHANNEL_AXIS" => -3,
        "HEIGHT_AXIS" => -2,
        _ => -1,
    };
    let axis = c.axis(x, from_end)?;
    let [start, end] = ["startIndex", "endIndex"].map(|name| Dim::from(layer.int(name)));
    c.slice(x, [(axis, clamped_range(&c.dims(x)[axis], Some(&start), Some(&end), layer.int("stride"))?)])
}

/// Each list is a field, unless the layer has an input for it. The first may hold expressions, and the rest constants.
fn slice(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let x = c.x()?;
    let bounds = |position, name| {
        if c.optional(position).is_some() { c.read_values(integers_at(c, position)?) } else { Ok(layer.sizes(name)) }
    };
    let constants = |position, name| match c.optional(position) {
        Some(_) => Result::Ok(c.floats_at(position)?.into_iter().map(|number| number as i64).collect::<Vec<_>>()),
        None => Ok(layer.ints(name)),
    };
    let starts = bounds(1, "beginIds")?;
    let ends = bounds(2, "endIds")?;
    let steps = constants(3, "strides")?;
    let masks = [constants(4, "beginMasks")?, constants(5, "endMasks")?, constants(6, "squeezeMasks")?];
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [c.rank(x); 3],
        "it needs a start, an end and a stride for each axis"
    );
    let mut ranges = Vec::new();
    let mut dropped = Vec::new();
    for (axis, length) in c.dims(x).iter().enumerate() {
        let [lacks_start, lacks_end, is_index] =
            masks.each_ref().map(|mask| mask.get(axis).is_some_and(|&flag| flag != 0));
        let start = &starts[axis];
        if is_index {
            ranges.push((axis, SliceAxis { start: start.is_less(0) * length + start, size: Dim::ONE, step: 1 }));
            dropped.push(axis);
        } else {
            let end = (!lacks_end).then_some(&ends[axis]);
            ranges.push((axis, clamped_range(length, (!lacks_start).then_some(start), end, steps[axis])?));
        }
    }
    at_least_a_vector(c, c.squeeze(c.slice(x, ranges)?, &dropped)?)
}

fn split(c: &Cx) -> Result<Vec<ValueId>> {
    let x = c.x()?;
    let sizes = Settings::of(c).sizes("splitSizes");
    let axis = if c.is("Split") { c.axis(x, -3)? } else { axis(c)? };
    if sizes.is_empty() { c.split_evenly(x, axis, c.node.outputs.len()) } else { c.split(x, axis, &sizes) }
}

/// Each token has an axis of length 1 for its features, which in the older layer is the third from the end.
fn embedding(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let tokens = integers_at(c, 0)?;
    let axis = c.axis(tokens, if c.is("Embedding") { -3 } else { -1 })?;
    let table = c.transpose(layer.weights(c, "weights")?, &[1, 0])?;
    let rows = c.gather(table, c.squeeze(tokens, &[axis])?, 0, 0)?;
    let rows = layer.weights_if(c, "hasBias", "bias")?.map_or(Ok(rows), |bias| c.add(rows, bias))?;
    c.move_axis(rows, c.rank(rows) - 1, axis)
}

fn wrapped_indices(c: &Cx) -> Result<ValueId> {
    c.wrap_indices(integers_at(c, 1)?, &c.dims(c.x()?)[axis(c)?])
}

fn element_positions(c: &Cx) -> Result<ValueId> {
    c.element_positions(c.x()?, wrapped_indices(c)?, axis(c)?)
}

/// How a scatter's updates meet what is there, and those updates.
fn combination(c: &Cx) -> Result<(Option<Reduction>, ValueId)> {
    let updates = c.arg(2)?;
    Ok(match Settings::of(c).word("mode") {
        "SCATTER_ADD" => (Some(Reduction::Sum), updates),
        "SCATTER_SUB" => (Some(Reduction::Sum), c.unary(Unary::Neg, updates)?),
        "SCATTER_MUL" => (Some(Reduction::Prod), updates),
        "SCATTER_DIV" => (Some(Reduction::Prod), c.div(1.0, updates)?),
        "SCATTER_MAX" => (Some(Reduction::Max), updates),
        "SCATTER_MIN" => (Some(Reduction::Min), updates),
        _ => (None, updates),
    })
}

fn scatter_slices(c: &Cx) -> Result<ValueId> {
    let axis = axis(c)?;
    let (combine, updates) = combination(c)?;
    let rows = c.flatten(wrapped_indices(c)?)?;
    let mut dims = c.dims(c.x()?);
    dims[axis] = Dim::product(&c.dims(rows));
    let slices_first = |x| c.move_axis(x, axis, 0);
    c.move_axis(
        c.scatter_rows(slices_first(c.x()?)?, rows, slices_first(c.reshape(updates, dims)?)?, combine)?,
        0,
        axis,
    )
}

/// The size that the second input holds, or else the field `name`.
fn size_or_field(c: &Cx, name: &str) -> Result<Dim> {
    let field = Settings::of(c).int(name);
    if c.optional(1).is_some() { only(c.read_sizes(integers_at(c, 1)?)?) } else { Ok(field.into()) }
}

fn one_hot(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let values = [c.scalar(DType::F32, layer.float("onValue"))?, c.scalar(DType::F32, layer.float("offValue"))?];
    c.one_hot(integers_at(c, 0)?, size_or_field(c, "oneHotVectorSize")?, layer.int("axis"), values)
}

fn top_k(c: &Cx) -> Result<Vec<ValueId>> {
    let [values, positions] = c.top_k(c.x()?, size_or_field(c, "K")?, axis(c)?, !Settings::of(c).flag("useBottomK"))?;
    Ok(vec![values, as_floats(c, positions)?])
}

/// Keeps the diagonals from a lowest to a highest.
fn band(c: &Cx) -> Result<ValueId> {
    let layer = Settings::of(c);
    let reach = |name| Some(layer.int(name)).filter(|&count| count >= 0);
    let (lowest, highest) = match c.node.op.as_str() {
        "UpperTriangular" => (Some(layer.int("k")), None),
        "LowerTriangular" => (None, Some(layer.int("k"))),
        _ => (reach("numLower").map(|count| -count), reach("numUpper")),
    };
    let diagonals = c.diagonals(c.x()?)?;
    let is_high_enough = c.binary(Binary::LessEqual, lowest.unwrap_or(i32::MIN.into()) as f64, diagonals)?;
    let is_low_enough = c.binary(Binary::LessEqual, diagonals, highest.unwrap_or(i32::MAX.into()) as f64)?;
    c.select(c.binary(Binary::And, is_high_enough, is_low_enough)?, c.x()?, 0.0)
}
