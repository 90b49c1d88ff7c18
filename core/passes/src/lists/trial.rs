//! Analyses the integers in a loop's body as linear functions of the iteration's number.
//!
//! The body is tried out on placeholders, so that what does not change between iterations folds to sizes.

use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{DType, Dim, Mark, Result, ValueId};

use super::Loop;
use crate::rewriting::Matcher;

/// Index arithmetic is a few ops deep. The bound keeps a body that shares its operands from taking exponential time.
const MOST_DEPTH: usize = 10;

/// An integer that is `first + step * iteration`.
#[derive(Clone)]
pub struct Progression {
    pub first: Dim,
    pub step: i64,
}

impl Progression {
    /// Whether it is 0, 1, 2 and so on.
    pub fn counts_from_zero(&self) -> bool {
        self.first.is(0) && self.step == 1
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        self.plus_multiple(other, 1)
    }

    fn minus(&self, other: &Self) -> Option<Self> {
        self.plus_multiple(other, -1)
    }

    fn plus_multiple(&self, other: &Self, factor: i64) -> Option<Self> {
        let step = self.step.checked_add(other.step.checked_mul(factor)?)?;
        Some(Self { first: &self.first + &other.first * factor, step })
    }
}

/// What a test that ends a loop allows.
pub enum Limit {
    Iterations(Dim),
    /// A counter goes up by ones from `first`, for as long as it is less than a tensor from outside the loop.
    Below {
        first: Dim,
        bound: ValueId,
    },
}

/// The rows of a list that the iterations write.
pub struct WrittenRows {
    /// The trial's value for the number of the row.
    index: ValueId,
    pub progression: Progression,
}

/// One iteration of a loop, built on placeholders.
pub struct Trial<'a> {
    b: &'a Builder,
    /// Where the graph ended before the trial.
    mark: Mark,
    /// What stands for each carried value.
    placeholders: Vec<ValueId>,
    /// The placeholders that start at a known size and change by a constant.
    counters: HashMap<ValueId, Progression>,
    trip_count: Option<&'a Dim>,
}

impl<'a> Trial<'a> {
    /// Adds one iteration to the graph, until [`Self::undo`]. Also gives what the body's `values` are in it.
    pub(super) fn begin(
        source: &Loop<'a>,
        values: Vec<ValueId>,
        trip_count: Option<&'a Dim>,
    ) -> Result<(Self, Vec<ValueId>)> {
        let b = source.b;
        let mark = b.mark();
        let carried_count = source.carried_count();
        let placeholders: Vec<ValueId> = source.op.types.iter().map(|ty| b.opaque(ty.clone())).collect();
        let next_values = (0..carried_count).map(|position| source.next(position));
        let body = source.body_with_outputs(next_values.chain(values).collect());
        let mut outputs = b.inline(&body, &[&placeholders, &source.arguments[carried_count..]].concat())?;

        let mut counters = HashMap::new();
        for (position, &placeholder) in placeholders.iter().enumerate() {
            if let Some(first) = b.known_size(source.arguments[position])
                && let Some(step) = step_between(b, placeholder, outputs[position])
            {
                counters.insert(placeholder, Progression { first, step });
            }
        }
        Ok((Self { b, mark, placeholders, counters, trip_count }, outputs.split_off(carried_count)))
    }

    /// Takes the iteration out of the graph again.
    pub fn undo(self) {
        self.b.undo(self.mark);
    }

    /// `value` as a progression. `depth` counts the ops that have been followed to reach it.
    fn progression(&self, value: ValueId, depth: usize) -> Option<Progression> {
        if let Some(counter) = self.counters.get(&value) {
            return Some(counter.clone());
        }
        if let Some(first) = self.b.known_size(value) {
            return Some(Progression { first, step: 0 });
        }
        if depth >= MOST_DEPTH || !self.is_index(value) {
            return None;
        }
        let (op, operands) = self.b.producer(value)?;
        let follow = |operand: ValueId| self.progression(operand, depth + 1);
        match (op, &operands[..]) {
            (Prim::Reshape(_) | Prim::Cast(_), &[x]) => follow(x),
            (Prim::Binary(Binary::Add), &[left, right]) => follow(left)?.plus(&follow(right)?),
            (Prim::Binary(Binary::Sub), &[left, right]) => follow(left)?.minus(&follow(right)?),
            // XLA clamps its indices.
            (Prim::Binary(op @ (Binary::Min | Binary::Max)), &[left, right]) => {
                let [lesser, greater] = self.sorted(follow(left)?, follow(right)?)?;
                Some(if op == Binary::Min { lesser } else { greater })
            }
            // JAX lets a negative index count from the end: `select(index < 0, index + length, index)`.
            (Prim::Select(_), &[condition, _, if_false]) => {
                let (left, right) = self.b.match_binary(condition, Binary::Less)?;
                let is_always_false = self.is_never_negative(&follow(left)?.minus(&follow(right)?)?);
                if is_always_false { follow(if_false) } else { None }
            }
            _ => None,
        }
    }

    /// Whether a value is one integer, of a type in which a count of iterations does not wrap.
    fn is_index(&self, value: ValueId) -> bool {
        let ty = self.b.ty(value);
        ty.count() == Some(1) && reaches_lowest_int32(ty.dtype) && ty.dtype.is_integer()
    }

    fn is_never_negative(&self, progression: &Progression) -> bool {
        if progression.step >= 0 {
            return progression.first.at_least(0);
        }
        let Some(trip_count) = self.trip_count else { return false };
        let last = &progression.first + (trip_count - 1) * progression.step;
        last.at_least(0)
    }

    /// The two in rising order, if that is the same at every iteration.
    fn sorted(&self, left: Progression, right: Progression) -> Option<[Progression; 2]> {
        if self.is_never_negative(&right.minus(&left)?) {
            return Some([left, right]);
        }
        self.is_never_negative(&left.minus(&right)?).then_some([right, left])
    }

    /// What a test in the loop's condition allows. It tests the values that the next iteration would start from, so it
    /// is one step ahead.
    pub fn limit(&self, test: ValueId) -> Option<Limit> {
        let (Prim::Binary(op @ (Binary::Less | Binary::LessEqual)), operands) = self.b.producer(test)? else {
            return None;
        };
        let counter = self.progression(operands[0], 0)?;
        let bound = operands[1];
        if let Some(bound) = self.progression(bound, 0) {
            let room = bound.minus(&counter)?;
            return (room.step == -1).then(|| Limit::Iterations(room.first + 1 + i64::from(op == Binary::LessEqual)));
        }
        let is_from_outside = self.mark.had(bound);
        let counts_up_to_bound = op == Binary::Less && counter.step == 1 && is_from_outside && self.is_index(bound);
        counts_up_to_bound.then(|| Limit::Below { first: counter.first - 1, bound })
    }

    /// The rows of `list` that a write's `mask` picks, if it is `iota(length) == index` along the first axis, and each
    /// row is next to the one before.
    pub fn written_rows(&self, mask: ValueId, list: ValueId) -> Option<WrittenRows> {
        let b = self.b;
        let length = b.dims(list).remove(0);
        let orders = b.match_commutative(b.before_reshape(mask), Binary::Equal)?;
        let mask_dims = b.dims(mask);
        if mask_dims[0] != length || !mask_dims[1..].iter().all(|size| size.is(1)) {
            return None;
        }
        let (_, index) = orders.into_iter().find(|&(row_numbers, _)| self.is_iota(row_numbers, &length))?;
        let progression = self.progression(index, 0)?;
        (progression.step.abs() == 1).then_some(WrittenRows { index, progression })
    }

    /// Whether the list at `position` is written from its first row on, and becomes `next_list` by growing just enough
    /// to have the written row.
    pub fn grows_by_written_row(&self, position: usize, next_list: ValueId, rows: &WrittenRows) -> bool {
        let b = self.b;
        let Some(row) = b.read_sizes(rows.index).ok().and_then(|mut sizes| sizes.pop()) else { return false };
        let old_length = &b.dims(self.placeholders[position])[0];
        rows.progression.counts_from_zero() && b.dims(next_list)[0] == (row + 1).greatest(old_length)
    }

    /// Whether `value` counts from 0 up to `length`, in any shape.
    fn is_iota(&self, value: ValueId, length: &Dim) -> bool {
        match self.b.producer(self.b.before_reshape(value)) {
            Some((Prim::Iota(iota), _)) => iota.length == *length,
            Some((Prim::Const(constant), _)) if constant.dtype().is_integer() => {
                let Some(length) = length.known() else { return false };
                constant.tensor().is_ok_and(|tensor| tensor.to_ints().into_iter().eq(0..length))
            }
            _ => false,
        }
    }
}

/// This rules out the integer types that are unsigned or narrow, in which a counter may wrap.
fn reaches_lowest_int32(dtype: DType) -> bool {
    let (lowest, _) = dtype.range();
    lowest <= f64::from(i32::MIN)
}

/// The constant by which `next` is greater than `counter`.
fn step_between(b: &Builder, counter: ValueId, next: ValueId) -> Option<i64> {
    if !reaches_lowest_int32(b.dtype(counter)) {
        return None;
    }
    if let Some(increment) = b.match_with(next, Binary::Add, counter) {
        return b.known_size(increment)?.known();
    }
    let (minuend, decrement) = b.match_binary(next, Binary::Sub)?;
    if minuend != counter {
        return None;
    }
    b.known_size(decrement)?.known()?.checked_neg()
}
