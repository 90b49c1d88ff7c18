//! Lowers ONNX's sequences, which are lists, and its optional values, whose presence must follow from the graph.

use tensorlathe_builder::axis_of;
use tensorlathe_format::lower::{Cx, Rule, only};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

/// The type of an optional that holds nothing. One that holds something is lowered to that.
const ABSENT: DType = DType::Other("absent");
/// A split into more parts than this gives a list whose elements are not followed one by one.
const MOST_ITEMS: i64 = 1024;

/// The ops whose result is a sequence.
pub const SEQUENCE_PRODUCERS: [&str; 5] =
    ["SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"];

pub const RULES: &[(&str, Rule)] = &[
    ("SequenceEmpty", |c| {
        c.attr("dtype");
        c.list_of_items(vec![])
    }),
    ("SequenceConstruct", |c| c.list_of_items(c.args())),
    ("SequenceLength", |c| c.sizes(DType::I64, &[], vec![c.list_length(c.x()?)?])),
    ("SequenceAt", element),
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

/// The sequence's elements and the position that an `input` gives, if both are known.
fn known_items_and_position(c: &Cx, input: usize) -> Result<Option<(Vec<ValueId>, usize)>> {
    let Some(items) = c.items_of(c.x()?) else { return Ok(None) };
    let Some(index) = c.splat(position(c, input)?) else { return Ok(None) };
    // Only an insertion may be at the end itself.
    let end = if c.is("SequenceInsert") { items.len() + 1 } else { items.len() };
    ensure!((0.0..end as f64).contains(&index), "its position is outside {} elements", items.len());
    Ok(Some((items, index as usize)))
}

/// The position that an `input` gives. By default, an insertion is at the end, and an erasure just before it.
fn position(c: &Cx, input: usize) -> Result<ValueId> {
    let length = c.list_length(c.x()?)?;
    match c.optional(input) {
        Some(index) => c.wrap_indices(c.cast(c.reshape(index, vec![])?, DType::I32)?, &length),
        None => c.sizes(DType::I32, &[], vec![length - i64::from(c.is("SequenceErase"))]),
    }
}

fn element(c: &Cx) -> Result<ValueId> {
    match known_items_and_position(c, 1)? {
        Some((items, index)) => Ok(items[index]),
        None => c.list_get(c.x()?, position(c, 1)?),
    }
}

fn insert(c: &Cx) -> Result<ValueId> {
    if let Some((mut items, index)) = known_items_and_position(c, 2)? {
        items.insert(index, c.arg(1)?);
        return c.list_of_items(items);
    }
    let appended = c.list_push(c.x()?, c.arg(1)?)?;
    let length = c.list_length(c.x()?)?;
    if c.optional(2).is_none() {
        return Ok(appended);
    }
    // The new element is picked from the end, and each after it from one position earlier.
    let indices = c.iota(DType::I32, &length + 1)?;
    let inserted_index = position(c, 2)?;
    let old_indices = c.sub(indices, c.cast(c.less(inserted_index, indices)?, DType::I32)?)?;
    let is_inserted = c.equal(indices, inserted_index)?;
    let last_index = c.sizes(DType::I32, &[], vec![length])?;
    c.list_pick(appended, c.select(is_inserted, last_index, old_indices)?)
}

fn erase(c: &Cx) -> Result<ValueId> {
    if let Some((mut items, index)) = known_items_and_position(c, 1)? {
        items.remove(index);
        return c.list_of_items(items);
    }
    let list = c.x()?;
    let indices = c.iota(DType::I32, c.list_length(list)? - 1)?;
    let is_shifted = c.binary(Binary::LessEqual, position(c, 1)?, indices)?;
    c.list_pick(list, c.add(indices, c.cast(is_shifted, DType::I32)?)?)
}

/// The second input is the length of each part, or one length for all, which is 1 by default.
fn split(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let axis = c.axis(x, c.int("axis", 0)?)?;
    let keeps_dims = c.int("keepdims", 1)? != 0;
    let total = c.dims(x).remove(axis);
    let drops_axis = c.optional(1).is_none() && !keeps_dims;
    let lengths = match c.optional(1) {
        Some(lengths) if c.rank(lengths) > 0 => lengths,
        given => {
            let part_length = if given.is_some() { only(c.sizes_at(1)?)? } else { Dim::ONE };
            ensure!(!part_length.is(0), "cannot split into parts of length 0");
            let part_count = (&total + &part_length - 1) / &part_length;
            if part_length.is(1) && part_count.known().is_none_or(|count| count > MOST_ITEMS) {
                // A tensor stands for the list of its rows.
                let rows = c.move_axis(x, axis, 0)?;
                return if drops_axis { Ok(rows) } else { c.unsqueeze(rows, &[axis as i64 + 1]) };
            }
            equal_lengths(c, &total, &part_length, part_count)?
        }
    };
    if c.ty(lengths).count().is_none_or(|count| count as i64 > MOST_ITEMS) {
        let list = c.list_split(c.move_axis(x, axis, 0)?, lengths)?;
        return c.list_move_axis(list, 0, axis);
    }
    let mut parts = c.split(x, axis, &c.read_sizes(lengths)?)?;
    if drops_axis {
        for part in &mut parts {
            *part = c.squeeze(*part, &[axis])?;
        }
    }
    c.list_of_items(parts)
}

/// The lengths of the parts of `total`, which all have `part_length` but for a shorter last one.
fn equal_lengths(c: &Cx, total: &Dim, part_length: &Dim, part_count: Dim) -> Result<ValueId> {
    let scalar_size = |size: &Dim| c.sizes(DType::I32, &[], vec![size.clone()]);
    let total = scalar_size(total)?;
    let starts = c.mul(c.iota(DType::I32, part_count)?, scalar_size(part_length)?)?;
    c.min(c.sub(total, starts)?, scalar_size(part_length)?)
}

fn concat(c: &Cx) -> Result<ValueId> {
    let list = c.x()?;
    let axis = c.required_int("axis")?;
    let adds_axis = c.flag("new_axis")?;
    if let Some(items) = c.items_of(list) {
        return if adds_axis { c.stack(&items, axis) } else { c.concat(&items, axis) };
    }
    let Some(element) = c.element_type(list).filter(|_| !c.is_blank(list)) else { bail!("its sequence is empty") };
    let axis = axis_of(axis, element.rank() + usize::from(adds_axis))?;
    // Lists are joined along their first axis.
    let joined =
        if adds_axis { c.list_stack(list)? } else { c.list_concat(c.list_move_axis(list, axis, 0)?, None)?[0] };
    c.move_axis(joined, 0, axis)
}
