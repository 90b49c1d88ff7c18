//! Works out how many turns a loop takes, and which row each turn writes.
//!
//! The body is tried out on placeholders, so that what does not change from turn to turn folds to sizes.

use std::collections::{BTreeSet, HashMap};

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{Dim, Mark, Result, ValueId};

use super::writes::{Place, Write};
use super::{List, Loop};

/// Index arithmetic is a few ops deep. The bound keeps a body that shares its operands from taking exponential time.
const MOST_DEPTH: usize = 10;

pub enum Turns {
    /// The number follows from the sizes around the loop.
    Known(Dim),
    /// The number is read from a tensor before the loop starts.
    FromData(Dim),
    Uncounted,
}

/// An integer that is `first + step * turn`.
#[derive(Clone)]
pub struct Progression {
    pub first: Dim,
    pub step: i64,
}

impl Progression {
    pub fn is_from_zero(&self) -> bool {
        self.first.is(0) && self.step == 1
    }

    fn plus(&self, other: &Self, times: i64) -> Option<Self> {
        let step = self.step.checked_add(other.step.checked_mul(times)?)?;
        Some(Self { first: &self.first + &other.first * times, step })
    }
}

/// One turn of a loop, built on placeholders.
struct Trial<'a> {
    builder: &'a Builder,
    mark: Mark,
    /// What stands for each carried value.
    placeholders: Vec<ValueId>,
    counters: HashMap<ValueId, Progression>,
    turns: Option<&'a Dim>,
}

/// What a test that ends a loop allows.
enum Limit {
    Turns(Dim),
    /// A counter goes up by ones from `first`, for as long as it is less than a tensor from outside the loop.
    Below {
        first: Dim,
        bound: ValueId,
    },
}

impl Loop<'_> {
    /// Lets `examine` look at the body's `values` in a trial, of which nothing stays in the graph.
    fn tried<T>(
        &self,
        values: Vec<ValueId>,
        turns: Option<&Dim>,
        examine: impl FnOnce(&Trial, &[ValueId]) -> T,
    ) -> Result<T> {
        let builder = self.builder;
        let mark = builder.mark();
        let carried = self.op.types.len();
        let placeholders: Vec<ValueId> = self.op.types.iter().map(|ty| builder.opaque(ty.clone())).collect();
        let body = self.body_giving((0..carried).map(|position| self.next(position)).chain(values));
        let outputs = builder.inline(&body, &[&placeholders, &self.args[carried..]].concat())?;

        let mut trial = Trial { builder, mark, placeholders, counters: HashMap::new(), turns };
        for (position, &placeholder) in trial.placeholders.iter().enumerate() {
            let first = builder.known_size(self.args[position]);
            let step = step_between(builder, placeholder, outputs[position]);
            trial.counters.extend(first.zip(step).map(|(first, step)| (placeholder, Progression { first, step })));
        }
        let found = examine(&trial, &outputs[carried..]);
        builder.undo(mark);
        Ok(found)
    }

    pub(super) fn count_turns(&self) -> Result<Turns> {
        let builder = self.builder;
        let limits = self.tried(vec![self.goes_on()], None, |trial, values| {
            let (sizes, tests) = conjunction(builder, values[0]);
            let limits = tests.into_iter().map(|test| trial.limit(test)).collect::<Option<Vec<_>>>();
            limits.filter(|_| sizes.is(1))
        })?;
        let Some(limits) = limits else { return Ok(Turns::Uncounted) };

        // The count only holds if the loop starts exactly when the same tests pass before its first turn.
        let mut expected_start = (Dim::ONE, BTreeSet::new());
        let mut counts = vec![];
        for limit in limits {
            match limit {
                Limit::Turns(turns) => {
                    expected_start.0 = expected_start.0.least(Dim::ZERO.is_less(&turns));
                    counts.push(turns.greatest(0));
                }
                Limit::Below { first, bound } => {
                    let start = builder.sizes(builder.dtype(bound), &[], vec![first.clone()])?;
                    expected_start.1.insert(builder.less(start, bound)?);
                    let distance = if first.is(0) { bound } else { builder.sub(bound, start)? };
                    counts.extend(builder.read_sizes(builder.max(distance, 0.0)?)?);
                }
            }
        }
        let is_from_data = !expected_start.1.is_empty();
        Ok(match counts.into_iter().reduce(|fewest, count| fewest.least(count)) {
            Some(turns) if conjunction(builder, self.starts) == expected_start => {
                if is_from_data {
                    Turns::FromData(turns)
                } else {
                    Turns::Known(turns)
                }
            }
            _ => Turns::Uncounted,
        })
    }

    /// The lists to which each turn appends, or writes the row next to the last turn's.
    pub(super) fn ordered(&self, writes: Vec<Write>, turns: Option<&Dim>) -> Result<Vec<List>> {
        let asked = writes.iter().flat_map(|write| match write.place {
            Place::Row { mask, .. } => [mask, self.next(write.position)],
            Place::End { .. } => [write.item; 2],
        });
        self.tried(asked.collect(), turns, |trial, values| {
            let ordered = |(write, values): (Write, &[ValueId])| match write.place {
                Place::End { .. } => Some(List { write, rows: None }),
                Place::Row { grows, .. } => {
                    let rows = trial.rows(values[0], trial.placeholders[write.position], values[1], grows)?;
                    Some(List { write, rows: Some(rows) })
                }
            };
            writes.into_iter().zip(values.chunks(2)).filter_map(ordered).collect()
        })
    }
}

impl Trial<'_> {
    fn progression(&self, value: ValueId, depth: usize) -> Option<Progression> {
        if let Some(counter) = self.counters.get(&value) {
            return Some(counter.clone());
        }
        if let Some(first) = self.builder.known_size(value) {
            return Some(Progression { first, step: 0 });
        }
        let (op, operands) = self.builder.producer(value).filter(|_| depth < MOST_DEPTH && self.is_index(value))?;
        let operand = |position: usize| self.progression(operands[position], depth + 1);
        match op {
            Prim::Reshape(_) | Prim::Cast(_) => operand(0),
            Prim::Binary(Binary::Add) => operand(0)?.plus(&operand(1)?, 1),
            Prim::Binary(Binary::Sub) => operand(0)?.plus(&operand(1)?, -1),
            // XLA clamps its indices.
            Prim::Binary(op @ (Binary::Min | Binary::Max)) => {
                let [less, greater] = self.in_order(operand(0)?, operand(1)?)?;
                Some(if op == Binary::Min { less } else { greater })
            }
            // JAX lets a negative index count from the end: `select(index < 0, index + length, index)`.
            Prim::Select(_) => {
                let (Prim::Binary(Binary::Less), pair) = self.builder.producer(operands[0])? else { return None };
                let excess = self.progression(pair[0], depth + 1)?.plus(&self.progression(pair[1], depth + 1)?, -1)?;
                self.is_never_negative(&excess).then(|| operand(2))?
            }
            _ => None,
        }
    }

    /// Whether a value is one integer, of a type in which a count of turns does not wrap.
    fn is_index(&self, value: ValueId) -> bool {
        let ty = self.builder.ty(value);
        ty.count() == Some(1) && ty.dtype.range().0 <= f64::from(i32::MIN) && ty.dtype.is_integer()
    }

    fn is_never_negative(&self, progression: &Progression) -> bool {
        match self.turns {
            _ if progression.step >= 0 => progression.first.at_least(0),
            Some(turns) => (&progression.first + (turns - 1) * progression.step).at_least(0),
            None => false,
        }
    }

    /// The two in rising order, if that is the same at every turn.
    fn in_order(&self, a: Progression, b: Progression) -> Option<[Progression; 2]> {
        if self.is_never_negative(&b.plus(&a, -1)?) {
            return Some([a, b]);
        }
        self.is_never_negative(&a.plus(&b, -1)?).then_some([b, a])
    }

    /// A test is of the values that the next turn would start from, so it is one step ahead.
    fn limit(&self, test: ValueId) -> Option<Limit> {
        let (Prim::Binary(op @ (Binary::Less | Binary::LessEqual)), pair) = self.builder.producer(test)? else {
            return None;
        };
        let lower = self.progression(pair[0], 0)?;
        let Some(upper) = self.progression(pair[1], 0) else {
            let is_plain = op == Binary::Less && lower.step == 1 && self.mark.had(pair[1]) && self.is_index(pair[1]);
            return is_plain.then(|| Limit::Below { first: lower.first - 1, bound: pair[1] });
        };
        let room = upper.plus(&lower, -1)?;
        (room.step == -1).then(|| Limit::Turns(room.first + 1 + i64::from(op == Binary::LessEqual)))
    }

    /// The rows that a write's `mask` picks, as it takes the list from `before` to `after`.
    fn rows(&self, mask: ValueId, before: ValueId, after: ValueId, grows: bool) -> Option<Progression> {
        let builder = self.builder;
        let length = builder.dims(after).remove(0);
        let dims = builder.dims(mask);
        let (Prim::Binary(Binary::Equal), pair) = builder.producer(builder.before_reshape(mask))? else { return None };
        let index = match (self.is_iota(pair[0], &length), self.is_iota(pair[1], &length)) {
            _ if dims[0] != length || !dims[1..].iter().all(|size| size.is(1)) => return None,
            (true, _) => pair[1],
            (_, true) => pair[0],
            _ => return None,
        };
        let rows = self.progression(index, 0).filter(|rows| rows.step.abs() == 1)?;
        if !grows {
            return Some(rows);
        }
        let needed = builder.read_sizes(index).ok()?.pop()? + 1;
        (rows.is_from_zero() && length == needed.greatest(&builder.dims(before)[0])).then_some(rows)
    }

    fn is_iota(&self, value: ValueId, length: &Dim) -> bool {
        match self.builder.producer(self.builder.before_reshape(value)) {
            Some((Prim::Iota(iota), _)) => iota.length == *length,
            Some((Prim::Const(constant), _)) if constant.dtype().is_integer() => {
                let counts = |length: i64| constant.tensor().is_ok_and(|all| all.to_ints().into_iter().eq(0..length));
                length.known().is_some_and(counts)
            }
            _ => false,
        }
    }
}

/// The constant by which `next` is greater than the counter `now`.
fn step_between(builder: &Builder, now: ValueId, next: ValueId) -> Option<i64> {
    let ty = builder.ty(now);
    let (op, pair) = builder.producer(next).filter(|_| ty.dtype.range().0 <= f64::from(i32::MIN))?;
    let step = |value: ValueId| builder.known_size(value)?.known();
    match (op, &pair[..]) {
        (Prim::Binary(Binary::Add), &[a, b]) if a == now || b == now => step(if a == now { b } else { a }),
        (Prim::Binary(Binary::Sub), &[a, b]) if a == now => step(b)?.checked_neg(),
        _ => None,
    }
}

/// Splits a condition into what must all hold: an expression of sizes that is 0 or 1, and tests of tensors.
fn conjunction(builder: &Builder, condition: ValueId) -> (Dim, BTreeSet<ValueId>) {
    let mut sizes = Dim::ONE;
    let mut tests = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut pending = vec![condition];
    while let Some(value) = pending.pop().map(|value| builder.before_reshape(value)) {
        match (builder.known_size(value), builder.producer(value)) {
            _ if !seen.insert(value) => {}
            (Some(holds), _) => sizes = sizes.least(holds),
            (_, Some((Prim::Binary(Binary::And), pair))) => pending.extend(pair),
            _ => _ = tests.insert(value),
        }
    }
    (sizes, tests)
}
