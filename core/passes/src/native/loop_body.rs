//! Reads how a loop steps through a sequence: its counters, its trip count, what it reads and what it collects.

use tensorlathe_ir::prim::{Binary, Gather, Prim, Select};
use tensorlathe_ir::{Dim, Graph, ValueId};

use crate::rewriting::{Matcher, Rewriter};

/// The body of a loop, and the loop's surroundings. A value is of the body unless it is said to be outside, which is in
/// the graph that `r` is building.
pub struct LoopBody<'a> {
    pub r: &'a Rewriter,
    pub graph: &'a Graph,
    /// One value outside for each input of the body: the initial carried values, and then what the body captures.
    pub arguments: &'a [ValueId],
    pub carried_count: usize,
}

/// What a list keeps of the values that are written to it.
pub enum Collected {
    EveryStep,
    LastStep,
}

impl LoopBody<'_> {
    /// A carried value at the start of an iteration.
    pub fn current(&self, position: usize) -> ValueId {
        self.graph.inputs[position].value
    }

    /// A carried value at the end of an iteration. The body's first output says whether the loop goes on.
    pub fn next(&self, position: usize) -> ValueId {
        self.graph.outputs[1 + position].value
    }

    pub fn dims(&self, value: ValueId) -> &[Dim] {
        &self.graph.ty(value).dims
    }

    /// The value outside that equals `value`, if that is the same at every iteration.
    pub fn invariant(&self, value: ValueId) -> Option<ValueId> {
        let Some(producer) = self.graph.producer(value) else {
            let mut captured = self.carried_count..self.arguments.len();
            let position = captured.find(|&position| self.graph.inputs[position].value == value)?;
            return Some(self.arguments[position]);
        };
        match producer.op {
            Prim::Const(_) | Prim::Sizes(_) | Prim::Iota(_) => self.r.emit(producer.op.clone(), &[]).ok(),
            _ => None,
        }
    }

    /// The elements of an invariant integer tensor, if they are known as expressions.
    fn invariant_sizes(&self, value: ValueId) -> Option<Vec<Dim>> {
        self.r.known_sizes(self.invariant(value)?)
    }

    /// Whether `value` is a carried integer that starts at 0 and goes up by 1.
    pub fn is_counter(&self, value: ValueId) -> bool {
        let Some(position) = (0..self.carried_count).find(|&position| self.current(position) == value) else {
            return false;
        };
        let Some(increment) = self.graph.match_with(self.next(position), Binary::Add, value) else { return false };
        let ty = self.graph.ty(value);
        ty.dtype.is_integer()
            && ty.rank() == 0
            && self.r.match_splat(self.arguments[position]) == Some(0.0)
            && self.graph.match_splat(increment) == Some(1.0)
    }

    /// Whether `value` numbers the steps of a sequence of this length. It may be clamped to their range.
    fn is_step_index(&self, value: ValueId, length: &Dim) -> bool {
        let below_length = self.match_bounded(value, Binary::Min, length - 1);
        let unclamped = below_length.and_then(|index| self.match_bounded(index, Binary::Max, Dim::ZERO));
        self.is_counter(unclamped.unwrap_or(value))
    }

    /// The `x` of `min(x, limit)` or `max(x, limit)`, as `op` says.
    fn match_bounded(&self, value: ValueId, op: Binary, limit: Dim) -> Option<ValueId> {
        let (x, bound) = self.graph.match_binary(value, op)?;
        (self.invariant_sizes(bound)? == [limit]).then_some(x)
    }

    /// Whether the loop, once it has started, takes exactly `count` iterations.
    pub fn has_trip_count(&self, count: &Dim) -> bool {
        let condition = self.graph.outputs[0].value;
        let ends_at_count = |test| self.match_counter_limit(test).as_ref() == Some(count);
        match self.graph.match_binary(condition, Binary::And) {
            Some((first, second)) => ends_at_count(first) && ends_at_count(second),
            None => ends_at_count(condition),
        }
    }

    /// The limit of `counter + 1 < limit`.
    fn match_counter_limit(&self, test: ValueId) -> Option<Dim> {
        let (incremented, limit) = self.graph.match_binary(test, Binary::Less)?;
        let is_tested_counter =
            |position| self.next(position) == incremented && self.is_counter(self.current(position));
        if !(0..self.carried_count).any(is_tested_counter) {
            return None;
        }
        self.invariant_sizes(limit)?.pop()
    }

    /// The sequence `[time, batch, features]` outside, of which `value` is the current step.
    pub fn match_step_of_sequence(&self, value: ValueId) -> Option<ValueId> {
        let operands = self.graph.match_op(value, Gather { axis: 0, wraps: false }.into())?;
        let sequence = self.invariant(operands[0])?;
        let dims = self.r.dims(sequence);
        (dims.len() == 3 && self.is_step_index(operands[1], &dims[0])).then_some(sequence)
    }

    /// What the carried value at position `list` keeps, if each iteration writes the one at position `item` to it.
    ///
    /// A write to a list is `select(mask, item, list)`.
    pub fn collected_in(&self, list: usize, item: usize, length: &Dim) -> Option<Collected> {
        let [mask, written, unwritten] = self.graph.match_op(self.next(list), Select {}.into())?[..] else {
            return None;
        };
        let list_dims = self.dims(self.next(list));
        let item_dims = self.dims(self.current(item));
        let writes_item =
            self.graph.before_reshape(written) == self.next(item) && self.dims(written).get(1..) == Some(item_dims);
        if !(writes_item && unwritten == self.current(list) && list_dims[1..] == *item_dims) {
            return None;
        }
        if list_dims[0].is(1) {
            return (self.graph.match_splat(mask) == Some(1.0)).then_some(Collected::LastStep);
        }

        // The mask must be `iota(length) == step`, along the axis of time.
        let is_along_time = self.dims(mask) == [length.clone(), Dim::ONE, Dim::ONE] && list_dims[0] == *length;
        let orders = self.graph.match_commutative(self.graph.before_reshape(mask), Binary::Equal)?;
        let picks_current_step = orders.into_iter().any(|(rows, index)| {
            self.is_iota(rows, length) && self.is_step_index(self.graph.before_reshape(index), length)
        });
        (is_along_time && picks_current_step).then_some(Collected::EveryStep)
    }

    /// Whether `value` is an iota, or a constant that counts from 0 up to `length`.
    fn is_iota(&self, value: ValueId, length: &Dim) -> bool {
        match self.invariant(value).and_then(|outside| self.r.producer(outside)) {
            Some((Prim::Iota(_), _)) => true,
            Some((Prim::Const(constant), _)) => match (constant.tensor(), length.known()) {
                (Ok(tensor), Some(length)) => tensor.to_ints().into_iter().eq(0..length),
                _ => false,
            },
            _ => false,
        }
    }
}
