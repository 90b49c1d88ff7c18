//! Works out how many iterations a loop takes, and which row each of them writes.

use std::collections::BTreeSet;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{Dim, Result, ValueId};

use super::trial::{Limit, Trial};
use super::writes::{Place, Write};
use super::{List, Loop};
use crate::rewriting::Matcher;

/// The number of a loop's iterations.
pub enum TripCount {
    /// It follows from the sizes around the loop.
    FromSizes(Dim),
    /// It is read from a tensor before the loop starts.
    FromData(Dim),
    Unknown,
}

impl Loop<'_> {
    pub(super) fn trip_count(&self) -> Result<TripCount> {
        let b = self.b;
        let Some(limits) = self.limits()? else { return Ok(TripCount::Unknown) };

        // The count only holds if the loop starts exactly when the same tests pass before its first iteration.
        let mut expected_start = Conjunction::always();
        let mut counts = vec![];
        for limit in limits {
            match limit {
                Limit::Iterations(count) => {
                    expected_start.on_sizes = expected_start.on_sizes.least(Dim::ZERO.is_less(&count));
                    counts.push(count.greatest(0));
                }
                Limit::Below { first, bound } => {
                    let start = b.sizes(b.dtype(bound), &[], vec![first.clone()])?;
                    expected_start.tests.insert(b.less(start, bound)?);
                    let distance = if first.is(0) { bound } else { b.sub(bound, start)? };
                    counts.extend(b.read_sizes(b.max(distance, 0.0)?)?);
                }
            }
        }
        let Some(count) = counts.into_iter().reduce(|fewest, count| fewest.least(count)) else {
            return Ok(TripCount::Unknown);
        };
        Ok(if Conjunction::of(b, self.starts) != expected_start {
            TripCount::Unknown
        } else if expected_start.tests.is_empty() {
            TripCount::FromSizes(count)
        } else {
            TripCount::FromData(count)
        })
    }

    /// What each test in the loop's condition allows, if all of them are limits on counters.
    fn limits(&self) -> Result<Option<Vec<Limit>>> {
        let (trial, outputs) = Trial::begin(self, vec![self.condition()], None)?;
        let condition = Conjunction::of(self.b, outputs[0]);
        let limits: Option<Vec<Limit>> = condition.tests.iter().map(|&test| trial.limit(test)).collect();
        trial.undo();
        Ok(if condition.on_sizes.is(1) { limits } else { None })
    }

    /// The lists to which each iteration appends, or writes the row next to that of the one before.
    pub(super) fn lists_written_in_order(&self, writes: Vec<Write>, trip_count: Option<&Dim>) -> Result<Vec<List>> {
        // The trial gives two values for each write. Those of an append are not looked at.
        let values_of_writes = writes.iter().flat_map(|write| match write.place {
            Place::Row { mask, .. } => [mask, self.next(write.position)],
            Place::End { .. } => [write.item; 2],
        });
        let (trial, outputs) = Trial::begin(self, values_of_writes.collect(), trip_count)?;
        let mut lists = Vec::new();
        for (write, values) in writes.into_iter().zip(outputs.chunks(2)) {
            let Place::Row { grows, .. } = write.place else {
                lists.push(List { write, rows: None });
                continue;
            };
            let mask = values[0];
            let next_list = values[1];
            if let Some(rows) = trial.written_rows(mask, next_list)
                && (!grows || trial.grows_by_written_row(write.position, next_list, &rows))
            {
                lists.push(List { write, rows: Some(rows.progression) });
            }
        }
        trial.undo();
        Ok(lists)
    }
}

/// A condition, split into the parts that must all hold.
#[derive(PartialEq)]
struct Conjunction {
    /// The parts that depend only on sizes, as an expression that is 0 or 1.
    on_sizes: Dim,
    /// The parts that depend on tensors.
    tests: BTreeSet<ValueId>,
}

impl Conjunction {
    fn always() -> Self {
        Self { on_sizes: Dim::ONE, tests: BTreeSet::new() }
    }

    fn of(b: &Builder, condition: ValueId) -> Self {
        let mut conjunction = Self::always();
        let mut visited = BTreeSet::new();
        let mut pending = vec![condition];
        while let Some(part) = pending.pop() {
            let part = b.before_reshape(part);
            if !visited.insert(part) {
                continue;
            }
            if let Some(holds) = b.known_size(part) {
                conjunction.on_sizes = conjunction.on_sizes.least(holds);
            } else if let Some((left, right)) = b.match_binary(part, Binary::And) {
                pending.extend([left, right]);
            } else {
                conjunction.tests.insert(part);
            }
        }
        conjunction
    }
}
