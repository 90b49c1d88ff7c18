//! Lowers ONNX's sequences, which are lists, and its optional values, whose presence must follow from the graph.

use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

/// The type of an optional that holds nothing. One that holds something is lowered to that.
const ABSENT: DType = DType::Other("absent");
/// A split into more parts than this gives a list whose elements are not followed one by one.
const MOST_ITEMS: i64 = 1024;

/// The ops whose result is a sequence.
pub const MAKERS: [&str; 5] =
    ["SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"];

pub const RULES: &[(&str, Rule)] = &[
    ("SequenceEmpty", |c| {
        c.attr("dtype");
        c.list_of_items(vec![])
    }),
    ("SequenceConstruct", |c| c.list_of_items(c.args())),
    ("SequenceLength", |c| c.sizes(DType::I64, &[], vec![c.list_length(c.x()?)?])),
    ("SequenceAt", |c| match known(c, 1, 0)? {
        Some((items, at)) => Ok(items[at]),
        None => c.list_get(c.x()?, position(c, 1)?),
    }),
    ("SequenceInsert", insert),
    ("SequenceErase", erase),
    ("SplitToSequence", split),
    ("ConcatFromSequence", concat),
    ("Optional", |c| {
        c.attr("type");
        Ok(c.optional(0).unwrap_or_else(|| c.opaque(Type::new(ABSENT, vec![]))))
    }),
    ("OptionalHasElement", |c| c.scalar(DType::Bool, c.optional(0).is_some_and(|x| c.dtype(x) != ABSENT).into())),
    ("OptionalGetElement", |c| {
        ensure!(c.dtype(c.x()?) != ABSENT, "its input holds nothing");
        c.x()
    }),
];

/// The sequence's elements and the position that an input gives, if both are known. `past` allows the end itself.
fn known(c: &Cx, input: usize, past: usize) -> Result<Option<(Vec<ValueId>, usize)>> {
    let Some(items) = c.items_of(c.x()?) else { return Ok(None) };
    let Some(at) = c.splat(position(c, input)?) else { return Ok(None) };
    ensure!((0.0..(items.len() + past) as f64).contains(&at), "its position is outside {} elements", items.len());
    Ok(Some((items, at as usize)))
}

/// By default, an insertion is at the end, and an erasure just before it.
fn position(c: &Cx, input: usize) -> Result<ValueId> {
    let length = c.list_length(c.x()?)?;
    match c.optional(input) {
        Some(at) => c.wrap_indices(c.cast(c.reshape(at, vec![])?, DType::I32)?, &length),
        None => c.sizes(DType::I32, &[], vec![length - i64::from(c.is("SequenceErase"))]),
    }
}

fn insert(c: &Cx) -> Result<ValueId> {
    if let Some((mut items, at)) = known(c, 2, 1)? {
        items.insert(at, c.arg(1)?);
        return c.list_of_items(items);
    }
    let pushed = c.list_push(c.x()?, c.arg(1)?)?;
    let length = c.list_length(c.x()?)?;
    if c.optional(2).is_none() {
        return Ok(pushed);
    }
    let places = c.iota(DType::I32, &length + 1)?;
    let at = position(c, 2)?;
    let moved = c.sub(places, c.cast(c.less(at, places)?, DType::I32)?)?;
    c.list_pick(pushed, c.select(c.equal(places, at)?, c.sizes(DType::I32, &[], vec![length])?, moved)?)
}

fn erase(c: &Cx) -> Result<ValueId> {
    if let Some((mut items, at)) = known(c, 1, 0)? {
        items.remove(at);
        return c.list_of_items(items);
    }
    let places = c.iota(DType::I32, c.list_length(c.x()?)? - 1)?;
    c.list_pick(c.x()?, c.add(places, c.cast(c.binary(Binary::LessEqual, position(c, 1)?, places)?, DType::I32)?)?)
}

fn split(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(c.x()?, c.int("axis", 0)?)?;
    let keeps = c.int("keepdims", 1)? != 0;
    let total = c.dims(x).remove(axis);
    let is_flat = c.optional(1).is_none() && !keeps;
    let lengths = match c.optional(1) {
        Some(lengths) if c.rank(lengths) > 0 => lengths,
        given => {
            let step = given.map_or(Ok(Dim::ONE), |_| only(c.sizes_at(1)?))?;
            ensure!(!step.is(0), "cannot split into parts of length 0");
            let size = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
            let count = (&total + &step - 1) / &step;
            if step.is(1) && count.known().is_none_or(|count| count > MOST_ITEMS) {
                let rows = c.move_axis(x, axis, 0)?;
                return if is_flat { Ok(rows) } else { c.unsqueeze(rows, &[axis as i64 + 1]) };
            }
            c.min(c.sub(size(&total)?, c.mul(c.iota(DType::I32, count)?, size(&step)?)?)?, size(&step)?)?
        }
    };
    if c.ty(lengths).count().is_none_or(|count| count as i64 > MOST_ITEMS) {
        return c.list_move_axis(c.list_split(c.move_axis(x, axis, 0)?, lengths)?, 0, axis);
    }
    let parts = c.split(x, axis, &c.read_sizes(lengths)?)?.into_iter();
    c.list_of_items(parts.map(|part| if is_flat { c.squeeze(part, &[axis]) } else { Ok(part) }).collect::<Result<_>>()?)
}

fn concat(c: &Cx) -> Result<ValueId> {
    let list = c.x()?;
    let axis = c.required_int("axis")?;
    let is_new = c.flag("new_axis")?;
    if let Some(items) = c.items_of(list) {
        return if is_new { c.stack(&items, axis) } else { c.concat(&items, axis) };
    }
    let Some(element) = c.element_type(list).filter(|_| !c.is_blank(list)) else { bail!("its sequence is empty") };
    let axis = tensorlathe_builder::axis_of(axis, element.rank() + usize::from(is_new))?;
    c.move_axis(
        if is_new { c.list_stack(list)? } else { c.list_concat(c.list_move_axis(list, axis, 0)?, None)?[0] },
        0,
        axis,
    )
}
